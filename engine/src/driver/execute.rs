//! Runs a job's steps in order, publishes their results, and holds each value until its last use.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Instant,
};

use spmill_planner::job::ResultName;
use spmill_storage::saved_ids::may_have_ids;

use super::{
    id_files::{IdFile, IdFileChanges, IdFilePolicy},
    ids::{self, ResultIds},
    inputs, report, resume,
};
use crate::{
    Result, StepReport,
    data::{
        ids::ROWS,
        table::{ValueKey, ValueTable},
        value::Value,
    },
    ops,
    step::{
        Drafts, Execution, JobContext, PlanContext, PlanMode, StepContext, bound::BoundStep,
        checkpoints, shard::ShardProgress,
    },
};

pub struct Executor<'s, 'a> {
    pub context: &'s JobContext<'a>,
    pub table: &'s mut ValueTable<'a>,

    /// This run's progress, if it is a shard.
    pub sharding: Option<&'s mut ShardProgress>,
    /// The steps that could not be checked before the job began.
    pub unchecked: &'s BTreeSet<usize>,
    /// Whether any step compares ids or writes them.
    pub tracks_ids: bool,
    /// The files to which relabelled inputs' ids have still to be saved.
    pub relabel_files: BTreeMap<ValueKey, Vec<PathBuf>>,
    pub id_file_policy: IdFilePolicy<'s, 'a>,
}

impl<'a> Executor<'_, 'a> {
    /// Runs the steps that are `outstanding`, until the job ends or a shard has to stop. The others
    /// are reported as they were `estimated`, with no time.
    pub fn run(
        mut self,
        steps: Vec<BoundStep<'a>>,
        outstanding: &[bool],
        estimated: &[StepReport],
    ) -> Result<Vec<StepReport>> {
        let (mut steps, mut reports) = (steps.into_iter(), Vec::new());
        while let Some(bound) = steps.next() {
            let (step, began) = (bound.step, Instant::now());
            let _span = tracing::info_span!("step", name = &step.name).entered();
            if outstanding[bound.index] {
                let execution = self.run_step(bound).map_err(|error| error.in_step(&step.name))?;
                let elapsed = began.elapsed();
                self.context.recorder.end_step(&step.name, elapsed);
                reports.push(report::of_step(
                    step,
                    &execution,
                    &self.context.host,
                    elapsed.as_secs_f64(),
                ));
            } else {
                self.relabel_files.retain(|key, _| !bound.reads(key));
                reports.push(StepReport { seconds: 0.0, ..estimated[bound.index].clone() });
            }
            if self.sharding.as_ref().is_some_and(|sharding| sharding.has_stopped()) {
                break;
            }
            let later = steps.as_slice().iter().filter(|later| outstanding[later.index]);
            self.release_all_but(|key| later.clone().any(|later| later.reads(key)));
        }
        Ok(reports)
    }

    /// Runs a step or, in a shard, as much of it as it can.
    fn run_step(&mut self, bound: BoundStep<'a>) -> Result<Execution> {
        let (context, op) = (self.context, ops::of(&bound.step.op));
        let checkpoint = checkpoints::step(&context.checkpoint, bound.index);
        let is_divided = self.sharding.is_some()
            && op.is_divisible(&PlanContext::new(context, self.table, &bound, PlanMode::Execute));
        if let Some(sharding) = self.sharding.as_mut().filter(|_| !is_divided)
            && !sharding.take_turn(&checkpoint)?
        {
            return Ok(Execution::plain(&context.host));
        }

        if let Some(operands) = op.graph_and_features() {
            inputs::decode_beside_import(context, self.table, &bound, operands)?;
        }
        inputs::decode(context, self.table, |key, _| bound.reads(key))?;
        bound.results.keys().for_each(|&name| resume::forget_result(&checkpoint, name));

        let sharding = self.sharding.as_deref_mut().filter(|_| is_divided);
        let mut step = StepContext::new(context, self.table, bound, sharding);
        if self.tracks_ids {
            step.names_results = Some(op);
            step.match_ids(&op.shared_axes(&step.planning())?)?;
            op.check_ids(&mut step)?;
        }
        if self.unchecked.contains(&step.bound.index) {
            let guesses = op.size_guesses(&step.planning());
            step.check_with_true_sizes(guesses, |context| op.plan(context))?;
        }
        op.execute(&mut step)?;
        if step.awaits_shards() {
            return Ok(step.execution);
        }
        let ids = if self.tracks_ids { ids::of_results(op, &mut step)? } else { ResultIds::new() };
        let StepContext { bound, drafts, execution, .. } = step;
        self.publish(&bound, drafts, ids)?;
        Ok(execution)
    }

    /// Records a step's results as complete, gives their files their names, and holds them for
    /// later steps.
    fn publish(
        &mut self,
        bound: &BoundStep<'a>,
        mut drafts: Drafts<'a>,
        ids: ResultIds,
    ) -> Result<()> {
        let (checkpoint, io) =
            (checkpoints::step(&self.context.checkpoint, bound.index), self.context.io());
        let id_changes = self.draft_id_files(bound, &ids, &mut drafts)?;
        for (name, value, published) in drafts.results() {
            resume::save_result(
                &checkpoints::result(&checkpoint, name),
                value,
                ids.get(&name),
                published,
                io,
            )?;
        }
        let with_ids = bound.step.with_ids == Some(true);
        if with_ids && ids.values().flatten().all(Option::is_none) {
            let name = &bound.step.name;
            io.progress.note(&format!("the result of `{name}` has no ids, so none are written"));
        }
        let shown_ids = |name, count| {
            let rows = ids.get(&name)?[ROWS].as_ref().filter(|rows| rows.ids.count() == count)?;
            (rows.origin.is_shown || with_ids).then_some(&rows.ids)
        };
        drafts.finish(bound.step, shown_ids, io)?;
        self.context.stamps.check()?;
        for (name, ..) in drafts.results() {
            checkpoints::result(&checkpoint, name).share()?;
        }
        let results = drafts.publish(&self.context.records, io)?;
        id_changes.remove_stale(io)?;
        checkpoint.child("work").withdraw();
        checkpoint.child("shards").withdraw();

        let key = |name| ValueKey::Result(bound.index, name);
        self.table.result_ids.extend(ids.into_iter().map(|(name, ids)| (key(name), ids)));
        self.table.values.extend(results.into_iter().map(|(name, value)| (key(name), value)));
        Ok(())
    }

    /// Adds lists of ids to a step's drafts: those of each relabelled input that it is the first to
    /// read, and those that belong beside a sparse output.
    fn draft_id_files(
        &mut self,
        bound: &BoundStep<'_>,
        ids: &ResultIds,
        drafts: &mut Drafts<'_>,
    ) -> Result<IdFileChanges> {
        let mut relabelled: Vec<IdFile> = Vec::new();
        for key in bound.keys() {
            if let Some(paths) = self.relabel_files.remove(key)
                && let Value::Listed(edges) = &self.table.values[key]
            {
                relabelled.extend(edges.sorted_ids().iter().cloned().zip(paths));
            }
        }
        let mut changes = IdFileChanges::default();
        if let Some(matrix) = bound.files().find(|path| may_have_ids(path)) {
            let own = ids.get(&ResultName::Main).unwrap_or(&[None, None]);
            changes = self.id_file_policy.changes(matrix, own, &relabelled)?;
        }
        for (ids, path) in relabelled.iter().chain(&changes.written) {
            drafts.ids(ids, path, self.context.io())?;
        }
        Ok(changes)
    }

    /// Drops the values that are not `needed`, from memory and from the journal.
    fn release_all_but(&mut self, needed: impl Fn(&ValueKey) -> bool) {
        let job = &self.context.checkpoint;
        for key in self.table.values.keys().filter(|key| !needed(key)) {
            checkpoints::forms(job, key).withdraw();
            if let &ValueKey::Result(index, name) = key {
                checkpoints::result(&checkpoints::step(job, index), name).withdraw();
            }
        }
        self.table.retain(needed);
    }
}
