//! Goes through a job without doing it, so that a mistake in its last step costs no time.

use std::collections::{BTreeMap, BTreeSet};

use spmill_planner::{
    job::Step,
    schedule::{Forecast, Machine},
};
use spmill_storage::IoContext;

use super::{
    Session, Value,
    guesses::Guesses,
    room::{Needs, Size},
    scope::{Course, Occasion, Outline, Scope},
    value::Facts,
    wiring::{Destination, Key},
};
use crate::{Error, Report, Result, Shard, StepForecast, StepReport, ops};

/// The most that sorting takes for each entry of its input: two directions, two buffers, a weight.
const SORT_BYTES: u64 = 64;

/// The most that the buffers of a copy, an import or an export take, however large the budget.
const BUFFER_BYTES: u64 = 192 << 20;

/// What stays in scratch until its last use: values, and whether each is transposed.
type Kept = BTreeMap<(Key, bool), Size>;

/// A job's expected cost, and the steps that it leaves out because their operands' sizes are not known.
pub struct Foresight {
    pub report: Report,
    pub unchecked: BTreeSet<usize>,
}

impl Session<'_> {
    /// The job's expected cost, and what half and twice the budget would make of it.
    pub fn explain(mut self) -> Result<Report> {
        self.check()?;
        let (report, budget) = (self.foresee(Occasion::Explaining)?.report, self.host.budget());
        let [half_budget, twice_budget] = [budget / 2, budget.saturating_mul(2)].map(|budget| {
            self.host.suppose(budget, &self.job.resources);
            self.reserve();
            self.foresee(Occasion::Supposing).ok().map(|foresight| Box::new(foresight.report))
        });
        Ok(Report { half_budget, twice_budget, ..report })
    }

    /// The job's expected cost.
    pub(super) fn foresee(&self, occasion: Occasion) -> Result<Foresight> {
        let mut guesses = Guesses::default();
        let (mut foreseen, mut kept, mut held) = (self.described.clone(), Kept::new(), 0);
        let mut report = Report { outputs: self.outputs(), complete: true, ..Report::default() };
        for (index, wired) in self.steps.iter().enumerate() {
            let in_step = |error: Error| error.in_step(&wired.step.name);
            let scope = Scope { session: self, wired, occasion, foreseen: &foreseen, fetched: &[] };
            let Some(outline) = guesses.outline(index, &scope).map_err(in_step)? else {
                let nothing = Forecast::default();
                let step = StepReport {
                    forecast: (occasion != Occasion::Checking)
                        .then(|| StepForecast::new(&nothing, None)),
                    ..self.describe(wired.step, &Course::plain(&self.host), 0.0)
                };
                report.add(step, &nothing, Needs::default());
                continue;
            };
            let mut forecast = self.forecast(&scope, &outline, &mut kept).map_err(in_step)?;
            if let Some(shard) = self.shard {
                let (bytes, joining) =
                    self.shared_cost(shard, &scope, &outline, &forecast).map_err(in_step)?;
                report.shared_bytes = Some(report.shared_bytes.unwrap_or(0).saturating_add(bytes));
                *report.joining_seconds.get_or_insert(0.0) += joining;
            }
            for (&part, made) in &outline.results {
                let key = Key::Result(index, part);
                if made.bytes() <= self.small {
                    held += made.bytes();
                } else if matches!(wired.results.get(&part), Some(Destination::Scratch)) {
                    kept.insert((key.clone(), false), Size::of(made, &wired.step.op));
                }
                foreseen.insert(key, made.clone());
            }
            let own = Size { likely: forecast.scratch_bytes, sure: forecast.sure_scratch_bytes };
            let needs = Needs::of(wired, &outline, own + kept.values().copied().sum());
            let later = self.steps[index + 1..].iter().flat_map(|later| &later.operands);
            kept.retain(|(key, _), _| later.clone().any(|(.., used)| used == key));

            forecast.scratch_bytes = needs.scratch.likely;
            forecast.host_bytes += self.host.context_bytes() + held.min(self.host.reserved);
            let detail = || StepForecast::new(&forecast, outline.course.verdict);
            let step = StepReport {
                forecast: (occasion != Occasion::Checking).then(detail),
                ..self.describe(wired.step, &outline.course, forecast.seconds)
            };
            report.add(step, &forecast, needs);
        }
        self.host.require_floor()?;
        Ok(Foresight { report: self.concluded(report, false), unchecked: guesses.unchecked })
    }

    /// The cost of a step's own course, and of the importing and copying around it.
    fn forecast(
        &self,
        scope: &Scope<'_, '_>,
        Outline { results, course }: &Outline,
        kept: &mut Kept,
    ) -> Result<Forecast> {
        let (machine, mut forecast) = (self.host.machine(), course.forecast.unwrap_or_default());
        let (mut read, mut sorted) = (0u64, 0);
        for (operand, _, key) in &scope.wired.operands {
            let facts = scope.facts(operand)?;
            read = read.saturating_add(facts.bytes());
            // The size of the file that it must be made from, and its entries or rows.
            let (source, count) = match (&facts, self.values.get(key)) {
                (Facts::Sparse(graph), _) => {
                    if course.sorts || graph.listed.is_some() {
                        sorted = sorted.max(graph.stats.nnz);
                    }
                    (graph.listed, graph.stats.nnz)
                }
                (_, Some(Value::Encoded(x))) => (Some(x.decoder.sketch().bytes), facts.rows()),
                _ => continue,
            };
            let form = (key.clone(), operand.transpose);
            if let Some(source) = source.filter(|_| !kept.contains_key(&form)) {
                forecast.add_import(&machine, source, facts.bytes(), count);
                spill(&mut forecast, &machine, &facts);
                kept.insert(form, Size { likely: facts.bytes(), sure: 0 });
                if matches!((key, &facts), (Key::Input(_), Facts::Sparse(_))) {
                    let name = scope.name(operand);
                    scope.tell(&format!(
                        "the figures for {name} are estimates, until it is imported"
                    ));
                }
            }
        }
        let written = results.values().map(Facts::bytes).fold(0, u64::saturating_add);
        if course.forecast.is_none() {
            let entries = |facts: &Facts| match facts {
                Facts::Sparse(graph) => graph.stats.nnz,
                Facts::Dense(x) => x.shape.rows(),
            };
            let own = results.values().map(entries).max().filter(|_| course.sorts && sorted == 0);
            forecast.add_transfer(&machine, read, written, own.unwrap_or(0));
            sorted = own.unwrap_or(sorted);
        }
        let buffers =
            IoContext::FLOOR.0 + read.saturating_add(written).saturating_mul(8).min(BUFFER_BYTES);
        let phase = buffers.saturating_add(sorted.saturating_mul(SORT_BYTES));
        forecast.host_bytes =
            forecast.host_bytes.max(machine.overhead() + phase.min(machine.spare()));
        Ok(forecast)
    }

    /// The bytes that a step moves over the shared file system, given the `own` cost of one shard,
    /// and the time that joining its parts takes.
    fn shared_cost(
        &self,
        shard: Shard,
        scope: &Scope<'_, '_>,
        outline: &Outline,
        own: &Forecast,
    ) -> Result<(u64, f64)> {
        let (machine, traffic) =
            (self.host.machine(), own.bytes_read.saturating_add(own.bytes_written));
        if !ops::of(&scope.wired.step.op).is_divisible(scope) {
            return Ok((traffic, 0.0));
        }
        let operands = scope.wired.operands.iter().map(|(operand, ..)| scope.facts(operand));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let is_cached =
            |facts: &Facts| matches!(facts, Facts::Dense(_)) || facts.bytes() <= machine.page_cache;
        let (results, count) =
            (outline.results.values().map(Facts::bytes).sum::<u64>(), u64::from(shard.count()));
        // A shard with scratch of its own reads each operand once, if it can keep the graph in its cache.
        let each = match self.job.resources.scratch.is_some() && operands.iter().all(is_cached) {
            true => operands.iter().map(Facts::bytes).sum::<u64>() + results / count,
            false => traffic,
        };
        let mut joining = Forecast::default();
        joining.add_transfer(&machine, results, results, 0);
        Ok((each.saturating_mul(count).saturating_add(2 * results), joining.seconds))
    }

    pub(super) fn describe(&self, step: &Step, course: &Course, seconds: f64) -> StepReport {
        let [row_chunks, col_chunks, inner_chunks] = course.chunks;
        StepReport {
            name: step.name.clone(),
            op: step.op.name().into(),
            device: self.host.device_name(&course.machine),
            schedule: course.schedule.map(Into::into),
            row_chunks,
            col_chunks,
            inner_chunks,
            device_memory_bytes: course.forecast.map_or(0, |forecast| forecast.device_bytes),
            seconds,
            forecast: None,
        }
    }
}

/// Adds the runs of an import whose entries, with their rows, do not fit half the budget.
fn spill(forecast: &mut Forecast, machine: &Machine, imported: &Facts) {
    let Facts::Sparse(graph) = imported else { return };
    let runs = graph.stats.nnz.saturating_mul(if graph.stats.weights.is_some() { 16 } else { 8 });
    if runs > machine.spare() / 2 {
        forecast.add_import(machine, runs, runs, 0);
        forecast.scratch_bytes = forecast.scratch_bytes.max(runs);
    }
}
