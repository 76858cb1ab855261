//! Opens a job's journal, records each complete result in it, and finds the steps that a later run
//! can leave out.

use std::{collections::BTreeSet, path::PathBuf};

use serde::{Deserialize, Serialize};
use spmill_matrix::{Dtype, Shape};
use spmill_planner::job::ResultName;
use spmill_storage::{
    File, Ids, IoContext, Store,
    checkpoint::{CheckpointScope, Found, Journal},
    dense::Dense,
    record::{JobRecords, Standing},
};

use super::{
    identity::{identity, same_steps},
    outputs,
    resolve::ResolvedJob,
    shards,
};
use crate::{
    Error, ErrorKind, Result,
    data::{
        graph::Graph,
        ids::{AxisIds, IdOrigin, ValueIds},
        table::{ValueKey, ValueTable},
        value::Value,
    },
    step::{
        JobContext,
        bound::{BoundStep, Destination},
        checkpoints,
    },
};

/// The journal in which a run keeps its checkpoints.
pub struct JobJournal {
    /// A job on the caller's memory has none.
    journal: Option<Journal>,
    /// Whether the journal holds the work of an earlier run of this job.
    pub resumed: bool,
}

impl JobJournal {
    /// Opens the journal, and gives the `context` the job's identity and the root of its checkpoints.
    pub fn open(
        context: &mut JobContext<'_>,
        outputs: &[PathBuf],
        overwrite: bool,
    ) -> Result<Self> {
        let Some(first) = outputs.first().filter(|_| context.is_resumable) else {
            if context.shard.is_some() {
                return Err(Error::job(
                    "shards share only files; give every input and result a path",
                ));
            }

            return Ok(Self { journal: None, resumed: false });
        };
        let identity = identity(context.job, &context.stamps)?;
        // A shard that started afresh would undo the work of the others.
        let afresh = overwrite && context.shard.is_none();
        (context.records.job, context.records.afresh) = (Some(identity.clone()), afresh);
        let records = &context.records;
        let (journal, found) = match context.shard {
            None => Journal::open(&context.disk, records.journal_of(first), &identity, afresh)?,
            Some(shard) => {
                // Joining deletes the shared work of other jobs, which a refused run must not do.
                outputs::check_replaceable(outputs, records, overwrite)?;
                shards::join(context, shard, records, first, &identity)?
            }
        };
        if let Some(note) = note_on(&found, &identity).filter(|_| !afresh) {
            context.progress.note(&note);
        }
        context.checkpoint = journal.checkpoint();
        Ok(Self { journal: Some(journal), resumed: found == Found::Ours })
    }

    /// Starts to keep checkpoints, once the job is known to have work left.
    pub fn begin(&self) -> Result<()> {
        self.journal.as_ref().map(Journal::begin).transpose()?;
        Ok(())
    }

    /// Deletes the checkpoints, unless the run `failed` in a way that a later run may get past. Bad
    /// data calls for another input, and so for another job. Once the job is `complete`, deletes what
    /// its shards have left too.
    pub fn close(
        self,
        records: &JobRecords,
        failed: Option<ErrorKind>,
        complete: bool,
        outputs: &[PathBuf],
    ) {
        let Some(journal) = self.journal else { return };
        if matches!(failed, None | Some(ErrorKind::Data)) {
            journal.remove();
        }
        if failed.is_none() && complete {
            shards::clean_up(records, &outputs[0]);
        }
    }
}

/// Says of each step whether it has still to run. The results that those steps need from the
/// others are loaded into `table`.
pub fn recover(
    context: &JobContext<'_>,
    resolved: &ResolvedJob<'_>,
    table: &mut ValueTable<'_>,
) -> Result<Vec<bool>> {
    let mut outstanding = vec![true; resolved.steps.len()];
    if !context.checkpoint.is_enabled() || context.records.afresh {
        return Ok(outstanding);
    }
    let mut needed = BTreeSet::new();
    for bound in resolved.steps.iter().rev() {
        if has_published(context, bound, resolved)?
            && load_needed(context, bound, resolved.tracks_ids, &needed, table)?
        {
            outstanding[bound.index] = false;
        } else {
            needed.extend(bound.keys().cloned());
        }
    }
    Ok(outstanding)
}

/// Returns whether all of a step's files are there, with the ids of the inputs that it reads first.
fn has_published(
    context: &JobContext<'_>,
    bound: &BoundStep<'_>,
    resolved: &ResolvedJob<'_>,
) -> Result<bool> {
    let earlier = &resolved.steps[..bound.index];
    let read_first = bound.keys().filter(|key| !earlier.iter().any(|other| other.reads(key)));
    let id_files = read_first.filter_map(|key| resolved.relabel_files.get(key)).flatten();
    let mut published = true;
    for path in bound.files().chain(id_files.map(PathBuf::as_path)) {
        published &= context.records.standing(path)? == Standing::Ours;
    }
    Ok(published)
}

/// Returns what the user should hear about the journal that was found.
fn note_on(found: &Found, identity: &str) -> Option<String> {
    Some(match found {
        Found::Nothing => return None,
        Found::Ours => "resuming from a checkpoint".into(),
        Found::Other(other) if same_steps(other, identity) => {
            "an input has changed since the job was interrupted, so it starts afresh".into()
        }
        Found::Other(_) => {
            "the checkpoint of this output is another job's, so this one starts afresh".into()
        }
        Found::Unreadable(problem) => {
            format!("the checkpoint is damaged or too old ({problem}), so the job starts afresh")
        }
    })
}

/// How to read a dense value from a file that ends with its values. Checkpoints store this.
#[derive(Serialize, Deserialize)]
pub struct DenseLayout {
    axes: Vec<u64>,
    dtype: String,
    nominal: String,
}

impl DenseLayout {
    pub fn of(matrix: &Dense<'_>, nominal: Dtype) -> Self {
        let (axes, dtype) = (matrix.shape().axes().into(), matrix.dtype().to_string());
        Self { axes, dtype, nominal: nominal.to_string() }
    }

    /// Returns `None` if the layout does not describe the file.
    pub fn open(&self, file: File) -> Option<Value<'static>> {
        let (shape, dtype) = (Shape::new(&self.axes).ok()?, self.dtype.parse::<Dtype>().ok()?);
        let start = file.size().checked_sub(shape.count() * dtype.size() as u64)?;
        let panels = shape.panels();
        let matrix = Dense::in_file(file, start, shape, dtype, panels);
        Some(Value::Dense { matrix, nominal: self.nominal.parse().ok()? })
    }
}

/// What a checkpoint stores about a result that is complete.
#[derive(Serialize, Deserialize)]
struct SavedResult {
    /// Whether the values are in the published file, rather than in a file of the journal.
    published: bool,
    size: u64,
    /// The layout of a dense result. A sparse one is a store, which describes itself.
    dense: Option<DenseLayout>,
    /// Whether the rows, and whether the columns, have ids.
    has_ids: [bool; 2],
}

/// Records in a result's `checkpoint` that it is complete. It is `published` if its file is about to
/// become an output. It has `ids` only in a job that tracks them.
pub fn save_result(
    checkpoint: &CheckpointScope,
    value: &Value<'_>,
    ids: Option<&ValueIds>,
    published: bool,
    io: IoContext<'_>,
) -> Result<()> {
    let file = match value {
        Value::Graph(Graph::Stored(store)) => Some(store.file()),
        Value::Dense { matrix, .. } => matrix.file(),
        _ => None,
    };
    let Some(file) = file.filter(|file| file.is_kept()) else { return Ok(()) };
    let done = checkpoint.child("done");
    if let Some(ids) = ids {
        for (axis, own) in ids.iter().enumerate() {
            own.iter().try_for_each(|own| own.ids.keep(&done.child(axis), io))?;
        }
        let origins = ids.each_ref().map(|own| own.as_ref().map(|own| &own.origin));
        done.child("origins").set_state(&origins);
    }
    let dense = match value {
        Value::Dense { matrix, nominal } => Some(DenseLayout::of(matrix, *nominal)),
        _ => None,
    };
    let has_ids = ids.map_or([false; 2], |ids| ids.each_ref().map(Option::is_some));
    done.set_state(&SavedResult { published, size: file.size(), dense, has_ids });
    Ok(())
}

/// Drops any claim, this run's or another shard's, that a result of a `step` is complete.
pub fn forget_result(step: &CheckpointScope, name: ResultName) {
    let checkpoint = checkpoints::result(step, name);
    checkpoint.overlook();
    checkpoint.child("done").clear();
}

/// Loads those of a step's results that are `needed`. Returns false if one of them is lost.
fn load_needed(
    context: &JobContext<'_>,
    bound: &BoundStep<'_>,
    tracks_ids: bool,
    needed: &BTreeSet<ValueKey>,
    table: &mut ValueTable<'_>,
) -> Result<bool> {
    let step = checkpoints::step(&context.checkpoint, bound.index);
    for (&name, to) in &bound.results {
        let key = ValueKey::Result(bound.index, name);
        if needed.contains(&key) {
            let checkpoint = checkpoints::result(&step, name);
            let Some((value, ids)) = load_result(&checkpoint, to, tracks_ids, context.io())? else {
                return Ok(false);
            };
            table.values.insert(key.clone(), value);
            table.result_ids.insert(key, ids);
        }
    }
    Ok(true)
}

/// Opens a result that an earlier run completed, if all of it is still there.
fn load_result(
    checkpoint: &CheckpointScope,
    to: &Destination<'_>,
    tracks_ids: bool,
    io: IoContext<'_>,
) -> Result<Option<(Value<'static>, ValueIds)>> {
    let done = checkpoint.child("done");
    let Some(SavedResult { published, size, dense, has_ids }) = done.state() else {
        return Ok(None);
    };
    let (sound_bytes, file) = match to {
        Destination::File(path) if published => {
            io.disk.open(path).map(|file| (file.size(), file))?
        }
        _ => checkpoint.file(io).map(|file| (file.reach(0), file))?,
    };
    let origins = done.child("origins").state::<[Option<IdOrigin>; 2]>();
    // A result that was kept without regard to its ids is made again, so that they are checked.
    let lacks_ids = tracks_ids && origins.is_none();
    let mut ids = ValueIds::default();
    for (axis, origin) in origins.into_iter().flatten().enumerate() {
        ids[axis] = Ids::kept(&done.child(axis), io)?
            .zip(origin)
            .map(|(ids, origin)| AxisIds { ids, origin });
    }
    if lacks_ids || sound_bytes != size || ids.each_ref().map(Option::is_some) != has_ids {
        return Ok(None);
    }
    let value = match dense {
        Some(layout) => layout.open(file),
        None => Some(Graph::Stored(Store::open(file)?).into()),
    };
    Ok(value.map(|value| (value, ids)))
}
