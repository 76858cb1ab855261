//! Runs a job's steps in order, publishes their results, and holds each value until its last use.

mod fused;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Instant,
};

use spmill_planner::{fusion::Group, job::ResultName};
use spmill_storage::saved_ids::may_have_ids;

use super::{
    decoding,
    fusing::Fusion,
    id_files::{IdFile, IdFileChanges, IdFilePolicy},
    ids::{self, ResultIds},
    report, saved_results,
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
        Drafts, Execution, JobContext, Operation, PlanContext, PlanMode, ShardProgress,
        StepContext, bound::BoundStep, checkpoints,
    },
};

pub struct Executor<'s, 'a> {
    pub context: &'s JobContext<'a>,
    pub table: &'s mut ValueTable<'a>,
    /// This run's progress, if it is a shard.
    pub sharding: Option<&'s mut ShardProgress>,
    /// The steps that are still to be done, in their groups.
    pub fusion: &'s Fusion,
    /// The steps that could not be checked before the job began.
    pub unchecked: &'s BTreeSet<usize>,
    /// Whether any step compares ids or writes them.
    pub tracks_ids: bool,
    /// The files to which relabelled inputs' ids have still to be saved.
    pub relabel_files: BTreeMap<ValueKey, Vec<PathBuf>>,
    pub id_file_policy: IdFilePolicy<'s, 'a>,
}

impl<'a> Executor<'_, 'a> {
    /// Runs the groups, until the job ends or a shard has to stop. Steps that an earlier run did are
    /// reported as they were `estimated`, with no time.
    pub fn run(
        mut self,
        steps: Vec<BoundStep<'a>>,
        estimated: &[StepReport],
    ) -> Result<Vec<StepReport>> {
        let (job, host) = (self.context.job, &self.context.host);
        let mut waiting = BTreeMap::from_iter(steps.into_iter().enumerate());
        let untimed =
            |step: usize| report::of_step(&job.steps[step], &Execution::plain(host), host, 0.0);
        let not_run = |step: usize| match estimated.get(step) {
            Some(report) => StepReport { seconds: 0.0, fused_into: None, ..report.clone() },
            None => untimed(step),
        };
        let mut reports = Vec::from_iter((0..waiting.len()).map(not_run));
        let outstanding = BTreeSet::from_iter(self.fusion.groups.iter().flat_map(Group::steps));
        waiting.retain(|step, _| outstanding.contains(step));

        for group in &self.fusion.groups {
            let (lead, began) = (&job.steps[group.lead()], Instant::now());
            let _span = tracing::info_span!("step", name = &lead.name).entered();
            let mut take = |step| waiting.remove(&step).expect("a step is in one group");
            let execution = match group.is_fused() {
                true => self.run_fused(group, &mut take)?,
                false => {
                    self.run_alone(take(group.lead())).map_err(|error| error.in_step(&lead.name))?
                }
            };
            let elapsed = began.elapsed();
            self.context.recorder.end_step(&lead.name, elapsed);
            for step in group.steps() {
                reports[step] = untimed(step);
            }
            reports[group.lead()] = report::of_step(lead, &execution, host, elapsed.as_secs_f64());
            report::mark_fused(&mut reports, group);

            if self.sharding.as_ref().is_some_and(|sharding| sharding.has_stopped()) {
                let reached = group.steps().max().expect("a group has a step");
                reports.truncate(reached + 1);
                break;
            }
            self.release_all_but(|key| waiting.values().any(|later| later.reads(key)));
        }
        Ok(reports)
    }

    /// Runs a step or, in a shard, as much of it as it can.
    fn run_alone(&mut self, bound: BoundStep<'a>) -> Result<Execution> {
        let (context, op) = (self.context, ops::of(&bound.step.op));
        let checkpoint = checkpoints::step(&context.checkpoint, bound.index);
        let is_divided = self.sharding.is_some()
            && op.is_divisible(&PlanContext::new(context, self.table, &bound, PlanMode::Execute));
        if let Some(sharding) = self.sharding.as_mut().filter(|_| !is_divided)
            && !sharding.take_turn(&checkpoint)?
        {
            return Ok(Execution::plain(&context.host));
        }
        self.execute(bound, op, is_divided)
    }

    /// Has `op` make a step's results, and publishes them unless other shards are awaited.
    fn execute(
        &mut self,
        bound: BoundStep<'a>,
        op: &dyn Operation,
        is_divided: bool,
    ) -> Result<Execution> {
        let tracks_ids = self.tracks_ids;
        let mut step = self.begin(bound, is_divided)?;
        op.execute(&mut step)?;
        if step.awaits_shards() {
            return Ok(step.execution);
        }
        let ids = if tracks_ids { ids::of_results(op, &mut step)? } else { ResultIds::new() };
        let StepContext { bound, drafts, execution, .. } = step;
        self.publish(&bound, drafts, ids)?;
        Ok(execution)
    }

    /// Decodes a step's inputs, matches them by id, and checks what could not be checked before.
    fn begin(&mut self, bound: BoundStep<'a>, is_divided: bool) -> Result<StepContext<'_, 'a>> {
        let (context, op) = (self.context, ops::of(&bound.step.op));
        let checkpoint = checkpoints::step(&context.checkpoint, bound.index);
        if let Some(operands) = op.graph_and_features() {
            decoding::decode_beside_import(context, self.table, &bound, operands)?;
        }
        decoding::decode(context, self.table, |key, _| bound.reads(key))?;
        bound.results.keys().for_each(|&name| saved_results::forget_result(&checkpoint, name));

        let sharding = self.sharding.as_deref_mut().filter(|_| is_divided);
        let mut step = StepContext::new(context, self.table, bound, sharding);
        if self.tracks_ids {
            step.main_ids =
                Some(|step| ops::of(&step.bound.step.op).result_ids(ResultName::Main, step));
            step.match_ids(&op.shared_axes(&step.planning())?)?;
            op.check_ids(&mut step)?;
        }
        if self.unchecked.contains(&step.bound.index) {
            let guesses = op.size_guesses(&step.planning());
            step.check_with_true_sizes(guesses, |context| op.plan(context))?;
        }
        Ok(step)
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
            saved_results::save_result(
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
