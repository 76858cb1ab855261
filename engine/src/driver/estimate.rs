//! Plans every step of a job without running any, so that a mistake in the last step costs no time.
//! The same walk adds up the job's cost, with the planner's formulas.

use std::collections::{BTreeMap, BTreeSet};

use spmill_planner::fusion::Group;
use spmill_planner::schedule::{Forecast, shards::DividedStep, step_cost::Traffic};
use spmill_storage::IoContext;

use super::{
    disk_space::{DiskNeeds, DiskSize},
    fusing::Fusion,
    group_estimate,
    id_forecast::{IdForecast, Matches},
    report,
    resolve::ResolvedJob,
};
use crate::{
    ErrorKind, Report, Result, StepForecast, StepReport,
    data::{
        meta::ValueMeta,
        table::{ValueKey, ValueTable},
        value::Value,
    },
    ops,
    step::{
        Execution, JobContext, PlanContext, PlanMode, StepPlan,
        bound::{BoundStep, Destination},
        join::joined_bytes,
    },
};

/// A job's expected cost.
#[derive(Default)]
pub struct Estimate {
    pub report: Report,
    /// What each step needs of the disks.
    pub disk_needs: Vec<DiskNeeds>,
    /// The steps that are left out, because they can be checked only once their operands exist.
    pub unchecked: BTreeSet<usize>,
    /// The steps whose results have estimated shapes.
    pub guessed: BTreeSet<usize>,
    /// The metadata of the results, and of the inputs that are only described.
    pub values: BTreeMap<ValueKey, ValueMeta>,
}

/// One walk through a job's steps.
pub struct Estimator<'s, 'a> {
    context: &'s JobContext<'a>,
    table: &'s ValueTable<'a>,
    resolved: &'s ResolvedJob<'a>,
    fusion: &'s Fusion,
    mode: PlanMode,
    /// The steps so far, in the order in which they run.
    order: Vec<usize>,
    /// For each value, the last step in that order that reads it.
    last_readers: BTreeMap<&'s ValueKey, usize>,
    /// What is in scratch until its last use: each value, and whether that copy is transposed.
    in_scratch: BTreeMap<(ValueKey, bool), DiskSize>,
    /// The size of the results so far that are held in memory.
    held_bytes: u64,
    ids: IdForecast<'s, 'a>,
    estimate: Estimate,
}

impl<'s, 'a> Estimator<'s, 'a> {
    pub fn new(
        context: &'s JobContext<'a>,
        table: &'s ValueTable<'a>,
        resolved: &'s ResolvedJob<'a>,
        fusion: &'s Fusion,
        mode: PlanMode,
    ) -> Self {
        let order = fusion.groups.iter().flat_map(Group::steps);
        let last_readers =
            order.flat_map(|step| resolved.steps[step].keys().map(move |key| (key, step)));
        let report = Report { outputs: resolved.outputs(), complete: true, ..Report::default() };
        let estimate = Estimate { report, ..Estimate::default() };
        Self {
            context,
            table,
            resolved,
            fusion,
            mode,
            order: Vec::new(),
            last_readers: last_readers.collect(),
            in_scratch: BTreeMap::new(),
            held_bytes: 0,
            ids: IdForecast::new(context.job, table),
            estimate,
        }
    }

    pub fn estimate(mut self) -> Result<Estimate> {
        let mut estimated = self.table.described.clone();
        let groups = self.fusion.groups.iter();
        for (group, step) in groups.flat_map(|group| group.steps().map(move |step| (group, step))) {
            let bound = &self.resolved.steps[step];
            self.order.push(step);
            let plan = self
                .add_step(bound, group, &estimated)
                .map_err(|error| error.in_step(&bound.step.name))?;
            let results = plan.into_iter().flat_map(|plan| plan.results);
            estimated
                .extend(results.map(|(name, meta)| (ValueKey::Result(bound.index, name), meta)));
        }
        self.context.host.require_floor()?;
        in_job_order(&mut self.estimate.report.steps, &self.order);
        in_job_order(&mut self.estimate.disk_needs, &self.order);
        for group in &self.fusion.groups {
            report::mark_fused(&mut self.estimate.report.steps, group);
        }
        let report = report::concluded(self.estimate.report, self.context, false);
        Ok(Estimate { report, values: estimated, ..self.estimate })
    }

    /// Plans one step, given the `estimated` results of earlier steps, and adds its cost.
    fn add_step(
        &mut self,
        bound: &BoundStep<'a>,
        group: &Group,
        estimated: &BTreeMap<ValueKey, ValueMeta>,
    ) -> Result<Option<StepPlan>> {
        let (op, host) = (ops::of(&bound.step.op), &self.context.host);
        let planning =
            PlanContext::new(self.context, self.table, bound, self.mode).with_estimates(estimated);
        let matches = self.matches(bound, &planning)?;
        let matched = (!matches.followers.is_empty()).then(|| {
            let read =
                bound.keys().filter_map(|key| Some((key.clone(), estimated.get(key)?.clone())));
            read.chain(matches.followers.clone()).collect()
        });
        let planning = planning.with_estimates(matched.as_ref().unwrap_or(estimated));
        let planning =
            planning.for_shard(self.context.shard.filter(|_| op.is_divisible(&planning)));
        let plan = match group.is_fused() {
            true => Some(group_estimate::plan(
                self.fusion,
                group,
                &self.resolved.steps,
                bound,
                &planning,
            )?),
            false => self.plan_unless_in_doubt(bound, &planning)?,
        };
        let Some(plan) = plan else {
            self.estimate.unchecked.insert(bound.index);
            self.record(bound, &Execution::plain(host), &Forecast::default(), DiskNeeds::default());
            return Ok(None);
        };
        if matches.is_guess {
            self.estimate.guessed.insert(bound.index);
        }
        if self.resolved.tracks_ids {
            self.ids.add(bound, &planning, &plan);
        }
        let mut forecast = self.price(bound, &planning, &plan)?;
        for meta in matches.followers.values() {
            // Whether the ids are in order already shows only when they are read.
            forecast.add_import(&host.machine(), meta.bytes(), meta.bytes(), records(meta));
            forecast.scratch_bytes = forecast.scratch_bytes.saturating_add(meta.bytes());
        }
        if self.context.shard.is_some() {
            self.add_sharing(bound, &planning, &plan, &forecast)?;
        }

        let needs = self.track_scratch(bound, &plan, &forecast);
        forecast.scratch_bytes = needs.scratch.likely;
        forecast.host_bytes += host.context_bytes() + self.held_bytes.min(host.reserved);
        self.record(bound, &plan.execution, &forecast, needs);
        Ok(Some(plan))
    }

    /// Foresees what matching by id does to a step's operands, unless some of those are in doubt.
    fn matches(&self, bound: &BoundStep<'_>, planning: &PlanContext<'_, '_>) -> Result<Matches> {
        if !self.resolved.tracks_ids || bound.reads_result_of(&self.estimate.unchecked) {
            return Ok(Matches::default());
        }
        self.ids.matches(bound, planning, &ops::of(&bound.step.op).shared_axes(planning)?)
    }

    /// Plans a step. Returns `None` if it makes no sense with sizes that are only estimated, or if it
    /// reads the result of such a step, because an estimate must not refuse a job.
    fn plan_unless_in_doubt(
        &mut self,
        bound: &BoundStep<'_>,
        planning: &PlanContext<'_, '_>,
    ) -> Result<Option<StepPlan>> {
        let (op, name) = (ops::of(&bound.step.op), &bound.step.name);
        if bound.reads_result_of(&self.estimate.unchecked) {
            planning.note_in_forecast(&format!("the forecast leaves out step `{name}` too"));
            return Ok(None);
        }
        let guesses = op.size_guesses(planning);
        guesses.made_dense.iter().for_each(|operand| planning.note_densifying(operand));
        let rests_on_guess = guesses.any_operand() || bound.reads_result_of(&self.estimate.guessed);
        if rests_on_guess || guesses.result_shape {
            self.estimate.guessed.insert(bound.index);
        }
        match op.plan(planning) {
            Err(error) if rests_on_guess && error.kind() == ErrorKind::Job => {
                planning.note_in_forecast(&format!(
                    "the forecast leaves out step `{name}`, which is checked once its operands' \
                     sizes are counted; by their estimates, {}",
                    error.marked_message()
                ));
                Ok(None)
            }
            plan => plan.map(Some),
        }
    }

    fn record(
        &mut self,
        bound: &BoundStep<'_>,
        execution: &Execution,
        forecast: &Forecast,
        needs: DiskNeeds,
    ) {
        let detail = || StepForecast::new(forecast, execution.verdict);
        let step = StepReport {
            forecast: (self.mode != PlanMode::Check).then(detail),
            ..report::of_step(bound.step, execution, &self.context.host, forecast.seconds)
        };
        self.estimate.report.add(step, forecast);
        self.estimate.disk_needs.push(needs);
    }

    /// Prices a step's own work, and the importing and copying around it.
    fn price(
        &mut self,
        bound: &BoundStep<'_>,
        planning: &PlanContext<'_, '_>,
        plan: &StepPlan,
    ) -> Result<Forecast> {
        let (machine, execution) = (self.context.host.machine(), &plan.execution);
        let mut forecast = execution.forecast.unwrap_or_default();
        let mut traffic = Traffic { read: 0, written: plan.result_bytes() };
        let mut sorted_entries = 0;
        for (operand, _, key) in &bound.operands {
            let meta = planning.meta(operand)?;
            traffic.read = traffic.read.saturating_add(meta.bytes());
            if let ValueMeta::Sparse(a) = &meta
                && (execution.sorts || a.listed.is_some())
            {
                sorted_entries = sorted_entries.max(a.stats.nnz);
            }
            let is_imported =
                self.add_import(&mut forecast, (key.clone(), operand.transpose), &meta);
            if is_imported && matches!((key, meta), (ValueKey::Input(_), ValueMeta::Sparse(_))) {
                let name = planning.name(operand);
                planning.note_in_forecast(&format!(
                    "the figures for {name} are estimates, until it is imported"
                ));
            }
        }
        if execution.forecast.is_none() {
            // A step that sorts, but has no sparse operand, sorts its results.
            let mut sorted_here = 0;
            if execution.sorts && sorted_entries == 0 {
                sorted_here = plan.results.values().map(records).max().unwrap_or(0);
                sorted_entries = sorted_here;
            }
            forecast.add_transfer(&machine, traffic.read, traffic.written, sorted_here);
        }
        forecast.allow_for_buffers(&machine, IoContext::FLOOR.0, traffic, sorted_entries);
        Ok(forecast)
    }

    /// Adds the cost of importing, transposing or decoding an operand, and returns true. Does nothing
    /// if the operand is ready, or if an earlier step has paid for this `form` of it.
    fn add_import(
        &mut self,
        forecast: &mut Forecast,
        form: (ValueKey, bool),
        meta: &ValueMeta,
    ) -> bool {
        let source_bytes = match (meta, self.table.values.get(&form.0)) {
            (ValueMeta::Sparse(a), _) => a.listed,
            (_, Some(Value::Encoded(x))) => Some(x.decoder.sketch().bytes),
            _ => None,
        };
        let Some(source_bytes) = source_bytes.filter(|_| !self.in_scratch.contains_key(&form))
        else {
            return false;
        };
        let machine = self.context.host.machine();
        forecast.add_import(&machine, source_bytes, meta.bytes(), records(meta));
        if let ValueMeta::Sparse(a) = meta {
            forecast.add_sorted_runs(&machine, &a.stats);
        }
        self.in_scratch.insert(form, DiskSize { likely: meta.bytes(), sure: 0 });
        true
    }

    /// Records where a step's results are held, and returns what the disks must hold while it runs.
    /// Then forgets the values that no later step reads.
    fn track_scratch(
        &mut self,
        bound: &BoundStep<'_>,
        plan: &StepPlan,
        forecast: &Forecast,
    ) -> DiskNeeds {
        for (&name, meta) in plan.results.iter().filter(|(_, meta)| !meta.is_fused()) {
            if meta.bytes() <= self.context.held_result_bytes {
                self.held_bytes += meta.bytes();
            } else if matches!(bound.results.get(&name), Some(Destination::Scratch)) {
                let form = (ValueKey::Result(bound.index, name), false);
                self.in_scratch.insert(form, DiskSize::of(meta, &plan.execution));
            }
        }
        let own = DiskSize { likely: forecast.scratch_bytes, sure: forecast.sure_scratch_bytes };
        let needs = DiskNeeds::of(bound, plan, own + self.in_scratch.values().copied().sum());
        self.in_scratch.retain(|(key, _), _| self.last_readers.get(key) != Some(&bound.index));
        needs
    }

    /// Adds what a step moves over the shared file system, given one shard's `forecast`, and the time
    /// that joining its parts takes.
    fn add_sharing(
        &mut self,
        bound: &BoundStep<'_>,
        planning: &PlanContext<'_, '_>,
        plan: &StepPlan,
        forecast: &Forecast,
    ) -> Result<()> {
        let shard_traffic = forecast.bytes_read.saturating_add(forecast.bytes_written);
        let (mut bytes, mut joining_seconds) = (shard_traffic, 0.0);
        if let Some(shard) = planning.shard() {
            let operands = bound.operands.iter().map(|(operand, ..)| planning.meta(operand));
            let operands = operands.collect::<Result<Vec<_>>>()?;
            let graphs = operands.iter().filter(|meta| matches!(meta, ValueMeta::Sparse(_)));
            let step = DividedStep {
                shards: shard.count().into(),
                part: forecast,
                operand_bytes: operands.iter().map(ValueMeta::bytes).fold(0, u64::saturating_add),
                graph_bytes: graphs.map(ValueMeta::bytes).max().unwrap_or(0),
                result_bytes: plan.result_bytes(),
                joined_bytes: joined_bytes(bound, plan, shard),
                has_own_scratch: self.context.job.resources.scratch.is_some(),
            };
            let machine = self.context.host.machine();
            (bytes, joining_seconds) =
                (step.shared_bytes(&machine), step.joining_seconds(&machine));
        }
        let report = &mut self.estimate.report;
        report.shared_bytes = Some(report.shared_bytes.unwrap_or(0).saturating_add(bytes));
        *report.joining_seconds.get_or_insert(0.0) += joining_seconds;
        Ok(())
    }
}

/// Sorts one item for each step, from the `order` in which the steps run.
fn in_job_order<T>(items: &mut Vec<T>, order: &[usize]) {
    let by_step = BTreeMap::from_iter(order.iter().zip(items.drain(..)));
    items.extend(by_step.into_values());
}

/// Counts what a sort or a parser handles one by one: a sparse value's entries, or a dense one's rows.
fn records(meta: &ValueMeta) -> u64 {
    match meta {
        ValueMeta::Sparse(a) => a.stats.nnz,
        ValueMeta::Dense(x) => x.shape.rows(),
    }
}
