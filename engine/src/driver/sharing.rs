//! A job that several processes share, none of which ever waits for another.
//!
//! It advances a *stage* at a time. A sparse-by-dense product is divided: each shard makes a part of
//! its results, and whichever sees all the parts joins them. Any other step is done whole, by the
//! first shard to reach it. A run does no more than one stage, so that all begin the next together.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use spmill_matrix::Shape;
use spmill_planner::job::Axis;
use spmill_storage::{
    checkpoint::{CheckpointScope, Found, Journal, Turn},
    dense::Dense,
    fingerprint,
};

use super::{Facts, Outline, Part, Session, Task, Value, resume::dense_value, wiring::Key};
use crate::{
    Error, Result,
    compute::copy::{assemble, copy, in_scratch},
    shard::Shard,
};

/// A shard's part of a result, after its first row and column.
type Placed = ([u64; 2], Dense<'static>);

/// One run's part in a shared job.
pub struct Sharing {
    /// Whether it leaves its share of the next product to a later run.
    pub has_worked: bool,
    /// The shards that the job cannot go on without, once this run has stopped. There are none if
    /// another is at work on a step that is not divided.
    pub missing: Option<Vec<u32>>,
    turn: Option<Turn>,
}

impl Sharing {
    pub fn new(has_worked: bool) -> Self {
        Self { has_worked, missing: None, turn: None }
    }

    /// Takes the turn to complete a step, or else stops the run.
    pub fn take_turn(&mut self, step: &CheckpointScope) -> Result<bool> {
        self.turn = step.turn()?;
        self.has_worked = true;
        self.missing = self.turn.is_none().then(Vec::new);
        Ok(self.turn.is_some())
    }
}

/// Calls `take` with each of a shard's tags, until it finds one that no twin of this run holds.
pub fn under_free_tag<T>(
    shard: Shard,
    take: impl Fn(&str) -> spmill_storage::Result<T>,
) -> Result<T> {
    let free = (0..)
        .map(|twin| take(&format!("{}of{}-{twin}", shard.index(), shard.count())))
        .find(|taken| !matches!(taken, Err(spmill_storage::Error::Busy { .. })));
    Ok(free.expect("only so many runs can hold locks")?)
}

impl Session<'_> {
    /// Opens a journal that no other run has, though it be of the same shard.
    pub(super) fn shard_journal(
        &self,
        shard: Shard,
        first: &Path,
        identity: &str,
    ) -> Result<(Journal, Found)> {
        under_free_tag(shard, |tag| {
            let folder = self.records.journal_of(first).with_extension(format!("{tag}.work"));
            let (journal, found) = Journal::open(&self.disk, folder, identity, false)?;
            journal.begin()?;
            self.disk.tag_drafts(tag);
            Ok((journal, found))
        })
    }

    /// The folder in which the shards of this job meet. Those of any other with the same output go.
    pub(super) fn depot(&self, shard: Shard, first: &Path, identity: &str) -> Result<PathBuf> {
        let (home, job) = (
            self.records.depots_of(first),
            format!("{:016x}-of-", fingerprint(identity.as_bytes())),
        );
        let own = home.join(format!("{job}{}", shard.count()));
        for other in entries(&home).filter(|other| *other != own) {
            if let Some(count) =
                other.file_name().and_then(|name| name.to_str()?.strip_prefix(&job))
            {
                return Err(Error::job(format!(
                    "this is shard {shard}, but the job was begun in {count} shards; go on with --shard I/{count}, or delete {} to start afresh",
                    other.display()
                )));
            }
            self.progress.note(
                "the job or an input has changed since other shards ran, so it starts afresh",
            );
            fs::remove_dir_all(other).ok();
        }
        fs::create_dir_all(&own).map_err(spmill_storage::Error::io("make", &own))?;
        Ok(own)
    }

    /// A dense input, which only the first shard to need it has to `decode`.
    pub(super) fn decode_once(
        &self,
        key: &Key,
        decode: impl FnOnce() -> Result<Value<'static>>,
    ) -> Result<Value<'static>> {
        let (checkpoint, io) = (self.forms_checkpoint(key).child("values"), self.io());
        if let Some((axes, types)) = checkpoint.state::<(Vec<u64>, _)>()
            && let file = checkpoint.file(io)?
            && let Some(value) = dense_value(file, &axes, &types).filter(|_| checkpoint.is_shared())
        {
            return Ok(value);
        }
        let (matrix, nominal) = match decode()? {
            Value::Dense { matrix, nominal }
                if self.shard.is_some() && self.checkpoint.is_enabled() =>
            {
                (matrix, nominal)
            }
            value => return Ok(value),
        };
        let shared = in_scratch(&checkpoint, matrix.shape().clone(), matrix.dtype(), io)?;
        copy(
            &self.host.exec_context(self.host.machine(), io),
            "sharing an input",
            &matrix,
            None,
            &shared,
        )?;
        self.inputs.check()?;
        checkpoint.set_state(&(
            matrix.shape().axes(),
            [matrix.dtype(), nominal].map(|dtype| dtype.to_string()),
        ));
        checkpoint.share()?;
        self.forms_checkpoint(key).child("decoded").clear();
        Ok(Value::Dense { matrix: shared, nominal })
    }

    /// Deletes what shards have left of a job that is complete, unless they are still running.
    pub(super) fn clear_shards(&self, first: &Path) {
        let depots = self.records.depots_of(first);
        if fs::remove_dir_all(&depots).is_err_and(|_| !depots.exists()) {
            return;
        }
        let (own, stem) = (self.records.journal_of(first), depots.file_stem().unwrap_or_default());
        let is_ours = |path: &PathBuf| {
            path.file_prefix() == Some(stem) && path.extension() == own.extension()
        };
        for folder in entries(spmill_storage::folder_of(&own)).filter(is_ours) {
            Journal::discard(folder);
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl<'a> Task<'_, 'a> {
    /// The shard that this run is, if the step is to be divided.
    pub fn shard(&self) -> Option<Shard> {
        self.session.shard.filter(|_| self.sharing.is_some())
    }

    /// Has `make` fill this shard's part of each result, which is `len` long on `axis`. Then joins
    /// the parts of all shards into the results of `whole`, or else stops the run.
    pub fn divide(
        &mut self,
        whole: Outline,
        (axis, len): (Axis, u64),
        make: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (shard, &&mut Sharing { has_worked, .. }) =
            self.session.shard.zip(self.sharing.as_ref()).expect("it is a shard");
        let all = self.step_checkpoint.child("shards");
        let own = all.child(shard.index());
        if own.state::<u64>().is_none() && !has_worked {
            self.portion = Some(own.clone());
            (len > 0).then(|| make(self)).transpose()?;
            self.portion = None;
            self.session.inputs.check()?;
            own.set_state(&len);
            own.share()?;
            self.checkpoint.clear();
        }
        all.refresh();
        let scopes: Vec<_> = (0..shard.count()).map(|index| all.child(index)).collect();
        let missing = || {
            (0..)
                .zip(&scopes)
                .filter(|(_, checkpoint)| !checkpoint.is_shared())
                .map(|(index, _)| index)
                .collect::<Vec<_>>()
        };
        let sharing = self.sharing.as_mut().expect("it is a shard");
        if missing().is_empty() && sharing.take_turn(&self.step_checkpoint)? {
            let parts = self.parts(&scopes, &whole, axis)?;
            // A part that proves to be damaged is withdrawn.
            if missing().is_empty() {
                let drafts = self.draft(Outline { course: self.course, ..whole })?;
                return drafts
                    .iter()
                    .try_for_each(|(part, to)| assemble(&self.exec(), &parts[part], to));
            }
        }
        self.sharing.iter_mut().for_each(|sharing| sharing.missing = Some(missing()));
        Ok(())
    }

    /// The parts of each result.
    fn parts(
        &self,
        scopes: &[CheckpointScope],
        whole: &Outline,
        axis: Axis,
    ) -> Result<BTreeMap<Part, Vec<Placed>>> {
        let parts_of = |(&part, facts): (&Part, &Facts)| {
            let Facts::Dense(facts) = facts else { unreachable!("only dense results are divided") };
            let (mut parts, mut start) = (Vec::new(), 0);
            for (checkpoint, len) in scopes.iter().filter_map(|checkpoint| {
                Some((checkpoint, checkpoint.state::<u64>().filter(|&len| len > 0)?))
            }) {
                let (corner, shape) = match axis {
                    Axis::Rows => ([start, 0], facts.shape.with_rows(len)),
                    _ => ([0, start], Shape::new(&[facts.shape.rows(), len])),
                };
                parts.push((
                    corner,
                    in_scratch(
                        &part.on(checkpoint),
                        shape.map_err(Error::job)?,
                        facts.place.dtype,
                        self.io(),
                    )?,
                ));
                start += len;
            }
            Ok((part, parts))
        };
        whole.results.iter().map(parts_of).collect()
    }
}
