//! What an operation holds while it executes. Other modules add what it can do with that, such as
//! [fetch](super::fetching) its operands and [draft](super::drafting) its results.

use spmill_planner::job::Operand;
use spmill_storage::{Ids, IoContext, checkpoint::CheckpointScope};

use super::{
    bound::BoundStep,
    checkpoints,
    drafts::Drafts,
    job_context::JobContext,
    plan::Execution,
    plan_context::{PlanContext, PlanMode},
    shard::Shard,
    shard_progress::ShardProgress,
};
use crate::{
    Result,
    data::{ids::ValueIds, table::ValueTable, value::Value},
    exec::host::ExecContext,
};

/// A function that returns the ids of a step's main result.
type MainIds = fn(&mut StepContext<'_, '_>) -> Result<ValueIds>;

/// A step while it runs.
pub struct StepContext<'s, 'a> {
    pub job: &'s JobContext<'a>,
    pub table: &'s mut ValueTable<'a>,
    pub bound: BoundStep<'a>,
    pub drafts: Drafts<'a>,
    /// Where the operation may keep its work until the step ends.
    pub checkpoint: CheckpointScope,
    /// How the step runs, as the drafted plan says. Until then, it is one pass on the CPU.
    pub execution: Execution,
    /// The operands that the step has fetched, under their views.
    pub(super) fetched: Vec<(Operand, Value<'a>)>,
    /// How the ids of the main result are found, in a job that tracks ids.
    pub main_ids: Option<MainIds>,
    /// Each list or mask that has chosen by id, with the ids that it chose from.
    pub(super) choices: Vec<(Operand, Ids)>,
    /// This run's progress as a shard, if the step is divided among shards.
    pub(super) sharding: Option<&'s mut ShardProgress>,
    /// Where drafts go while the step makes one shard's part of its results.
    pub(super) shard_part: Option<CheckpointScope>,
}

impl<'s, 'a> StepContext<'s, 'a> {
    pub fn new(
        job: &'s JobContext<'a>,
        table: &'s mut ValueTable<'a>,
        bound: BoundStep<'a>,
        sharding: Option<&'s mut ShardProgress>,
    ) -> Self {
        let checkpoint = checkpoints::step(&job.checkpoint, bound.index);
        // Another run may fuse otherwise, and work on some rows must not pass for work on all.
        let work = checkpoint.child("work");
        let work = match bound.chooser {
            Some(chooser) => work.child("chosen").child(chooser),
            None => work,
        };
        Self {
            job,
            table,
            checkpoint: work,
            drafts: Drafts::new(checkpoint, bound.is_ranked),
            bound,
            execution: Execution::plain(&job.host),
            fetched: Vec::new(),
            main_ids: None,
            choices: Vec::new(),
            sharding,
            shard_part: None,
        }
    }

    /// Returns a context in which to plan the step again, against the operands fetched so far.
    pub fn planning(&self) -> PlanContext<'_, 'a> {
        let context = PlanContext::new(self.job, self.table, &self.bound, PlanMode::Execute);
        context.with_fetched(&self.fetched).for_shard(self.shard())
    }

    /// Returns the scope of all that the step keeps, its results included.
    pub(super) fn step_checkpoint(&self) -> CheckpointScope {
        checkpoints::step(&self.job.checkpoint, self.bound.index)
    }

    /// Returns this run's shard, if the step is divided among shards.
    pub fn shard(&self) -> Option<Shard> {
        self.job.shard.filter(|_| self.sharding.is_some())
    }

    /// Returns whether the step is divided, and cannot end until other shards have done their parts.
    pub fn awaits_shards(&self) -> bool {
        self.sharding.as_ref().is_some_and(|sharding| sharding.has_stopped())
    }

    /// Returns a context for storage that has the whole budget.
    pub fn io(&self) -> IoContext<'s> {
        self.job.io()
    }

    /// Returns a context for computing on the step's devices.
    pub fn exec(&self) -> ExecContext<'s> {
        self.job.exec(self.execution.machine)
    }
}
