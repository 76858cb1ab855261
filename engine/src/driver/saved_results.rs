//! Records in a job's checkpoints that a result is complete, and opens it again from that record.

use serde::{Deserialize, Serialize};
use spmill_matrix::{Dtype, Shape};
use spmill_planner::job::ResultName;
use spmill_storage::{File, Ids, IoContext, Store, checkpoint::CheckpointScope, dense::Dense};

use crate::{
    Result,
    data::{
        graph::Graph,
        ids::{AxisIds, IdOrigin, ValueIds},
        value::Value,
    },
    step::{bound::Destination, checkpoints},
};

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

/// Opens a result that an earlier run completed, if all of it is still there.
pub fn load_result(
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
