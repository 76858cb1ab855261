//! What a job keeps between its steps, and which steps a later run can leave out.
//!
//! ```text
//! steps/N/PART           a result that only later steps read, or that is yet to be exported
//! steps/N/PART/done      what it is once it is complete, and its ids
//! steps/N/drafts/PART    a result that is filled under the name that it is published from
//! steps/N/shards/I/PART  one shard's part of it
//! steps/N/work           whatever the operation keeps until it ends
//! forms/KEY              an operand, decoded, imported or transposed
//! ```

use std::{collections::BTreeSet, path::PathBuf};

use serde::{Deserialize, Serialize};
use spmill_matrix::Shape;
use spmill_storage::{
    File, Ids, Store,
    checkpoint::{CheckpointScope, Found, Journal},
    dense::Dense,
    record::Standing,
};

use super::{
    Session, claim,
    ids::{Label, Labels, Origin},
    value::Value,
    wiring::{Destination, Key, Part, Wired},
};
use crate::{Error, Result, data::graph::Graph};

/// A result that is complete.
#[derive(Serialize, Deserialize)]
struct Done {
    /// Whether its file is the published one, and not one on its shelf.
    published: bool,
    size: u64,
    /// The axes, the type and the nominal type of a dense one, whose values end the file.
    dense: Option<(Vec<u64>, [String; 2])>,
    labelled: [bool; 2],
}

impl Session<'_> {
    /// Opens the journal of a job whose inputs and results are all files, and says whether it resumes.
    pub(super) fn open_journal(
        &mut self,
        outputs: &[PathBuf],
        overwrite: bool,
    ) -> Result<(Option<Journal>, bool)> {
        let first = match outputs.first().filter(|_| !self.borrows) {
            Some(first) => first,
            None if self.shard.is_none() => return Ok((None, false)),
            None => {
                return Err(Error::job(
                    "shards share only files; give every input and result a path",
                ));
            }
        };
        let identity = claim::identity(self.job, &self.inputs)?;
        // A shard that started afresh would undo the work of the others.
        let afresh = overwrite && self.shard.is_none();
        (self.records.job, self.records.afresh) = (Some(identity.clone()), afresh);
        let (journal, found) = match self.shard {
            None => Journal::open(&self.disk, self.records.journal_of(first), &identity, afresh)?,
            Some(shard) => {
                // Joining clears away other jobs' parts, which a run that is refused must not do.
                claim::free(outputs, &self.records, overwrite)?;
                let depot = self.depot(shard, first, &identity)?;
                self.shard_journal(shard, first, &identity)
                    .inspect(|(journal, _)| journal.join(depot))?
            }
        };
        let note = match &found {
            Found::Ours => Some("resuming from a checkpoint".into()),
            Found::Other(other) if claim::same_steps(other, &identity) => Some(
                "an input has changed since the job was interrupted, so it starts afresh".into(),
            ),
            Found::Other(_) => Some(
                "the checkpoint of this output is another job's, so this one starts afresh".into(),
            ),
            Found::Unreadable(problem) => Some(format!(
                "the checkpoint is damaged or too old ({problem}), so the job starts afresh"
            )),
            Found::Nothing => None,
        };
        note.iter().filter(|_| !afresh).for_each(|note: &String| self.progress.note(note));
        self.checkpoint = journal.checkpoint();
        Ok((Some(journal), found == Found::Ours))
    }

    pub(super) fn step_checkpoint(&self, index: usize) -> CheckpointScope {
        self.checkpoint.child("steps").child(index)
    }

    pub(super) fn forms_checkpoint(&self, key: &Key) -> CheckpointScope {
        self.checkpoint.child("forms").child(format_args!("{key:?}"))
    }

    /// Says of each step whether it has to run, and takes up what those need of the others.
    pub(super) fn outstanding(&mut self) -> Result<Vec<bool>> {
        let (mut outstanding, mut needed) = (vec![true; self.steps.len()], BTreeSet::new());
        let may_be_done = self.checkpoint.is_enabled() && !self.records.afresh;
        for (index, wired) in self.steps.iter().enumerate().rev().filter(|_| may_be_done) {
            let first_used = |key: &&Key| {
                self.steps[..index].iter().flat_map(Wired::keys).all(|used| used != *key)
            };
            let maps =
                wired.keys().filter(first_used).filter_map(|key| self.maps.get(key)).flatten();
            let mut done = true;
            for path in wired.files().chain(maps.map(|path| &**path)) {
                done &= self.records.standing(path)? == Standing::Ours;
            }
            for (&part, to) in &wired.results {
                let key = Key::Result(index, part);
                if done && needed.contains(&key) {
                    let found = self.recall(index, part, to)?;
                    done = found.is_some();
                    if let Some((value, labels)) = found {
                        self.values.insert(key.clone(), value);
                        self.labels.insert(key, labels);
                    }
                }
            }
            outstanding[index] = !done;
            needed.extend(wired.keys().filter(|_| !done).cloned());
        }
        Ok(outstanding)
    }

    /// Writes down that a result is complete. It is `published`, or about to be, in the same file.
    pub(super) fn remember(
        &self,
        index: usize,
        part: Part,
        value: &Value<'_>,
        labels: &Labels,
        published: bool,
    ) -> Result<()> {
        let checkpoint = part.on(&self.step_checkpoint(index)).child("done");
        let (file, dense) = match value {
            Value::Graph(Graph::Stored(store)) => (Some(store.file()), None),
            Value::Dense { matrix, nominal } => {
                let types = [matrix.dtype(), *nominal].map(|dtype| dtype.to_string());
                (matrix.file(), Some((matrix.shape().axes().into(), types)))
            }
            _ => (None, None),
        };
        let Some(file) = file.filter(|file| file.is_kept()) else { return Ok(()) };
        for (axis, label) in labels.iter().enumerate() {
            label
                .iter()
                .try_for_each(|label| label.ids.keep(&checkpoint.child(axis), self.io()))?;
        }
        if self.tracks_ids {
            let origins = labels.each_ref().map(|label| label.as_ref().map(|label| &label.origin));
            checkpoint.child("origins").set_state(&origins);
        }
        checkpoint.set_state(&Done {
            published,
            size: file.size(),
            dense,
            labelled: labels.each_ref().map(Option::is_some),
        });
        Ok(())
    }

    /// A result that an earlier run completed, if all of it is still there.
    fn recall(
        &self,
        index: usize,
        part: Part,
        to: &Destination<'_>,
    ) -> Result<Option<(Value<'static>, Labels)>> {
        let (own, io) = (part.on(&self.step_checkpoint(index)), self.io());
        let checkpoint = own.child("done");
        let Some(Done { published, size, dense, labelled }) = checkpoint.state() else {
            return Ok(None);
        };
        let (file, sound) = match to {
            Destination::File(path) if published => {
                self.disk.open(path).map(|file| (file.clone(), file.size()))?
            }
            _ => own.file(io).map(|file| (file.clone(), file.reach(0)))?,
        };
        let origins = checkpoint.child("origins").state::<[Option<Origin>; 2]>();
        // A result that was kept without regard to its ids is made again, so that they are checked.
        let lacks_ids = self.tracks_ids && origins.is_none();
        let mut labels = Labels::default();
        for (axis, origin) in origins.into_iter().flatten().enumerate() {
            let ids = Ids::kept(&checkpoint.child(axis), io)?;
            labels[axis] = ids.zip(origin).map(|(ids, origin)| Label { ids, origin });
        }
        if sound != size || lacks_ids || labels.each_ref().map(Option::is_some) != labelled {
            return Ok(None);
        }
        let value = match dense {
            Some((axes, types)) => dense_value(file, &axes, &types),
            None => Some(Graph::Stored(Store::open(file)?).into()),
        };
        Ok(value.map(|value| (value, labels)))
    }

    /// Lets go of every value but the `needed` ones, in memory and in the journal.
    pub(super) fn retain(&mut self, needed: impl Fn(&Key) -> bool) {
        for key in self.values.keys().filter(|key| !needed(key)) {
            self.forms_checkpoint(key).withdraw();
            if let &Key::Result(index, part) = key {
                part.on(&self.step_checkpoint(index)).withdraw();
            }
        }
        self.values.retain(|key, _| needed(key));
        self.labels.retain(|key, _| needed(key));
        self.forms.retain(|(key, _), _| needed(key));
    }
}

impl Part {
    /// Its own shelf, on one that has a shelf for each.
    pub fn on(self, checkpoint: &CheckpointScope) -> CheckpointScope {
        checkpoint.child(format_args!("{self:?}"))
    }
}

pub(super) fn dense_value(
    file: File,
    axes: &[u64],
    [dtype, nominal]: &[String; 2],
) -> Option<Value<'static>> {
    let (shape, dtype) = (Shape::new(axes).ok()?, dtype.parse::<spmill_matrix::Dtype>().ok()?);
    let start = file.size().checked_sub(shape.count() * dtype.size() as u64)?;
    let panels = shape.panels();
    Some(Value::Dense {
        matrix: Dense::in_file(file, start, shape, dtype, panels),
        nominal: nominal.parse().ok()?,
    })
}
