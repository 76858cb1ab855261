//! Goes through a job without doing it, so that a mistake in its last step costs no time.

use std::collections::BTreeMap;

use spmill_planner::{job::Step, schedule::Forecast};
use spmill_storage::Site;

use super::{
    Session,
    scope::{Course, Occasion, Outline, Scope},
    value::Facts,
    wiring::Key,
};
use crate::{Error, Report, Result, StepReport, ops};

/// The most that sorting takes for each entry of its input: two directions, two buffers, a weight.
const SORT_BYTES: u64 = 64;

/// The most that the buffers of a copy, an import or an export take, however large the budget.
const BUFFER_BYTES: u64 = 192 << 20;

impl Session<'_> {
    /// The job's expected cost.
    pub(super) fn foresee(&self, occasion: Occasion) -> Result<Report> {
        let (mut foreseen, mut held) = (BTreeMap::new(), 0);
        let mut report = Report { outputs: self.outputs(), ..Report::default() };
        for (index, wired) in self.steps.iter().enumerate() {
            let in_step = |error: Error| error.in_step(&wired.step.name);
            let scope = Scope { session: self, wired, occasion, foreseen: &foreseen, fetched: &[] };
            let outline = ops::of(&wired.step.op).outline(&scope).map_err(in_step)?;
            let forecast = self.forecast(&scope, &outline).map_err(in_step)?;
            report.steps.push(self.report(wired.step, &outline.course, forecast.seconds));
            report.add(&forecast);
            for (part, made) in outline.results {
                held += if made.bytes() <= self.small { made.bytes() } else { 0 };
                foreseen.insert(Key::Result(index, part), made);
            }
        }
        report.peak_memory_bytes += self.host.context_bytes() + held.min(self.host.reserved);
        self.host.require_floor().map(|()| report)
    }

    /// The cost of a step's own course, and of the importing and copying around it.
    fn forecast(
        &self,
        scope: &Scope<'_, '_>,
        Outline { results, course }: &Outline,
    ) -> Result<Forecast> {
        let (machine, mut forecast) = (self.host.machine(), course.forecast.unwrap_or_default());
        let (mut read, mut sorted) = (0u64, 0);
        for (operand, ..) in &scope.wired.operands {
            let facts = scope.facts(operand)?;
            read = read.saturating_add(facts.bytes());
            let Facts::Sparse(graph) = facts else { continue };
            if !graph.exact && scope.occasion == Occasion::Explaining {
                scope.note(&format!(
                    "the figures for {} are estimates, until it is imported",
                    scope.name(operand)
                ));
            }
            if let Some(file_size) = graph.listed {
                forecast.add_transfer(&machine, file_size, graph.bytes(), graph.stats.nnz);
            }
            if course.sorts || graph.listed.is_some() {
                sorted = sorted.max(graph.stats.nnz);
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
            Site::FLOOR.0 + read.saturating_add(written).saturating_mul(8).min(BUFFER_BYTES);
        let phase = buffers.saturating_add(sorted.saturating_mul(SORT_BYTES));
        forecast.host_bytes =
            forecast.host_bytes.max(machine.overhead() + phase.min(machine.spare()));
        Ok(forecast)
    }

    pub(super) fn report(&self, step: &Step, course: &Course, seconds: f64) -> StepReport {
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
        }
    }
}
