//! Divides a step among shards. Each shard makes a part of every result, and those that find all the
//! parts there [join](super::join) them.

use std::ops::Range;

use spmill_planner::{job::Axis, schedule::shards::copying_seconds};
use spmill_storage::{checkpoint::CheckpointScope, dense::Dense};

use super::{
    context::StepContext,
    join::{JointResult, Parts},
    plan::StepPlan,
    shard::Shard,
    shard_progress::{Patience, ShardProgress},
};
use crate::Result;

impl StepContext<'_, '_> {
    /// Has `make` draft and fill this shard's part of each result, which is `len` long on `axis`. Then
    /// joins the parts of all shards into the results of `whole`, or stops the run if any is missing,
    /// or if another shard is to publish them.
    pub fn divide(
        &mut self,
        whole: StepPlan,
        (axis, len): (Axis, u64),
        make: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let shard = self.shard().expect("the step is divided");
        let step = self.step_checkpoint();
        let parts = Parts::new(&step, shard.count(), axis);
        let own = parts.of(shard.index());
        if !own.is_shared() && !self.shard_progress().has_worked {
            self.make_part(&own, len, make)?;
        }

        let joint = self.joint_results(&whole, &parts);
        self.wait_to_join(&joint, &parts)?;
        if parts.missing().is_empty() {
            self.remove_joint_layout();
            if self.write_bands(&joint, &parts)?
                && self.shard_progress().take_turn(&step)?
                && self.draft_joined(whole, joint, &parts)?
            {
                return Ok(());
            }
        }
        self.shard_progress().missing = Some(parts.missing());
        Ok(())
    }

    /// [Divides](Self::divide) a step in which each column of the results needs only that column of
    /// `x`. `make` is given the shard's columns as a matrix of their own, and their place in `x`.
    pub fn divide_by_columns(
        &mut self,
        whole: StepPlan,
        shard: Shard,
        x: &Dense<'_>,
        make: impl FnOnce(&mut Self, Dense<'static>, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let columns = shard.of(x.shape().columns());
        self.divide(whole, (Axis::Columns, columns.end - columns.start), |step| {
            let own = step.shard_columns(shard, x)?;
            make(step, own, columns)
        })
    }

    fn shard_progress(&mut self) -> &mut ShardProgress {
        self.sharding.as_mut().expect("the step is divided")
    }

    /// Makes this shard's part in its `own` scope, records its length, and shares it with the others.
    fn make_part(
        &mut self,
        own: &CheckpointScope,
        len: u64,
        make: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        // The lock shows the others that this part is on its way. A twin goes on without it.
        let _at_work = own.turn()?;
        if len > 0 {
            self.shard_part = Some(own.clone());
            make(self)?;
            self.shard_part = None;
        }
        self.job.stamps.check()?;
        own.set_state(&len);
        own.share()?;
        self.checkpoint.clear();
        Ok(())
    }

    /// Waits for the missing parts, so as to share in joining them, but only while every one of them
    /// is being made. A shard that has not started may need this one's machine.
    fn wait_to_join(&self, joint: &[JointResult], parts: &Parts) -> Result<()> {
        if joint.is_empty() {
            return Ok(());
        }
        let bytes = joint.iter().map(JointResult::bytes).sum();
        let mut patience = Patience::new(copying_seconds(&self.execution.machine, bytes));
        let mut missing = parts.missing();
        while !missing.is_empty() {
            let idle = missing.iter().find(|&&shard| !parts.of(shard).is_taken()).copied();
            if idle.is_none() && !patience.wait(self.job.progress)? {
                break;
            }
            // A shard lets go of its lock once it has shared its part.
            missing = parts.missing();
            if idle.is_some_and(|shard| missing.contains(&shard)) {
                break;
            }
        }
        Ok(())
    }
}
