//! Gives each shard its columns of X.
//!
//! A row-major X has every shard's columns in every page. So the shards rewrite it together, in a
//! panel for each: a shard copies any band of rows that no other has taken, and then reads only its
//! own panel. A shard that runs alone thus lays out all of X, for itself and for those that follow.

use std::ops::Range;

use spmill_matrix::{Shape, Split};
use spmill_planner::schedule::shards::{JointLayout, copying_seconds};
use spmill_storage::{checkpoint::JointFile, dense::Dense};

use super::{context::StepContext, shard::Shard, shard_progress::Patience};
use crate::{
    Result,
    compute::copy::{copy_rows, in_scratch},
};

impl StepContext<'_, '_> {
    /// Returns a shard's columns of `x`, as a matrix of their own.
    pub(super) fn shard_columns(&self, shard: Shard, x: &Dense<'_>) -> Result<Dense<'static>> {
        let (rows, columns) = (x.shape().rows(), shard.of(x.shape().columns()));
        let shape = shard.columns_of(x.shape())?;
        if let Some(panel) = self.lay_out_jointly(shard, x, &shape)? {
            return Ok(panel);
        }
        let own = in_scratch(&self.checkpoint.child("columns"), shape, x.dtype(), self.io())?;
        let from = (x, [0, columns.start]);
        copy_rows(&self.exec(), "taking the shard's columns", from, (&own, 0..rows))?;
        Ok(own)
    }

    /// Deletes the panels that the shards have laid out together, if there are any.
    pub(super) fn remove_joint_layout(&self) {
        self.layout_file(0).iter().for_each(JointFile::remove);
    }

    fn layout_file(&self, bands: u64) -> Option<JointFile> {
        self.step_checkpoint().child("panels").joint_file(bands)
    }

    /// Returns the shard's panel, which has this `shape`. Returns `None` if the shard had better copy
    /// its columns alone: the layout would not pay or fit, another shard has stalled in the middle of a
    /// band, or the panel is damaged.
    fn lay_out_jointly(
        &self,
        shard: Shard,
        x: &Dense<'_>,
        shape: &Shape,
    ) -> Result<Option<Dense<'static>>> {
        let (rows, width, size) = (shape.rows(), x.shape().columns(), x.dtype().size() as u64);
        let bytes = rows * width * size;
        let layout = JointLayout::plan([rows, width], size, shard.count().into());
        let Some(JointLayout { bands, padded_rows }) = layout.filter(|_| x.panels().parts() == 1)
        else {
            return Ok(None);
        };
        // The shards' parts of the result need about as much room again.
        let joint = self.layout_file(bands.parts()).filter(|joint| joint.has_room(2 * bytes));
        let (Some(joint), Ok(padded)) = (joint, Shape::new(&[padded_rows, width])) else {
            return Ok(None);
        };

        let (exec, panels) = (self.exec(), Split::even(width, shard.count().into()));
        let mut patience = Patience::new(copying_seconds(&exec.machine, bytes));
        loop {
            while let Some(band) = joint.claim(shard.index().into())? {
                let (file, rows) = (band.open(0..u64::MAX, exec.io)?, bands.part(band.index()));
                let to = Dense::scratch(file.clone(), padded.clone(), x.dtype(), panels);
                copy_rows(&exec, "laying out the features", (x, [rows.start, 0]), (&to, rows))?;
                self.job.stamps.check()?;
                band.finish(&file)?;
            }
            if joint.is_complete() || !patience.wait(exec.io.progress)? {
                break;
            }
        }

        let start = shard.of(width).start * padded_rows * size;
        let own: Range<u64> = start..start + shape.count() * size;
        let panel = |file| Dense::in_file(file, start, shape.clone(), x.dtype(), shape.panels());
        Ok(joint.read(&own, exec.io)?.map(panel))
    }
}
