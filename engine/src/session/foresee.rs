//! Goes through a job without doing it, so that a mistake in its last step costs no time.

use std::collections::BTreeMap;

use spmill_planner::{
    job::{Chunks, Op, Step},
    schedule::{Forecast, Sweep, Work},
};
use spmill_storage::Site;

use super::{
    Session,
    outline::{Outline, outline},
    value::Facts,
    wiring::{Key, Part, Wired},
};
use crate::{Error, Report, Result, StepReport, host::Placement};

/// The most that sorting takes for each entry of its input: two directions, two buffers, a weight.
const SORT_BYTES: u64 = 64;

/// The most that the buffers of a copy, an import or an export take, however large the budget.
const BUFFER_BYTES: u64 = 192 << 20;

impl Session<'_> {
    /// The job's expected cost. Unless it is to be `explained`, nothing is said aloud, and given
    /// counts are not held against an estimate.
    pub(super) fn foresee(&self, explained: bool) -> Result<Report> {
        let mut facts: BTreeMap<Key, Facts> =
            self.values.iter().map(|(key, value)| (key.clone(), value.facts())).collect();
        let outputs = self.steps.iter().flat_map(Wired::files).map(Into::into).collect();
        let mut report = Report { outputs, ..Report::default() };

        for (index, wired) in self.steps.iter().enumerate() {
            let in_step = |error: Error| error.in_step(&wired.step.name);
            let operands: Vec<_> =
                wired.operands.iter().map(|key| (facts[key].clone(), self.describe(key))).collect();
            let Outline { results, work } = outline(wired, &operands).map_err(in_step)?;
            let estimated =
                operands.iter().find(|(facts, _)| matches!(facts, Facts::Sparse(a) if !a.exact));
            if let (Some((_, name)), true) = (estimated, explained) {
                self.progress
                    .note(&format!("the figures for {name} are estimates, until it is imported"));
            }
            if let (Some(work), Some(_)) = (&work, estimated) {
                self.host.place(work, Chunks::new()).map_err(in_step)?;
            }
            let work = work.filter(|_| explained || estimated.is_none());
            let placement = work
                .map(|work| self.place(wired.step, &work, explained))
                .transpose()
                .map_err(in_step)?;

            let forecast = self.forecast(wired.step, &operands, &results, placement.as_ref());
            report.steps.push(self.report(wired.step, placement.as_ref(), forecast.seconds));
            report.add(&forecast);
            facts.extend(results.into_iter().map(|(part, made)| (Key::Result(index, part), made)));
        }
        report.peak_memory_bytes += self.host.context_bytes();
        self.host.require_floor().map(|()| report)
    }

    /// The cost of a step's products, and of the importing and copying around them.
    fn forecast(
        &self,
        step: &Step,
        operands: &[(Facts, String)],
        results: &BTreeMap<Part, Facts>,
        placement: Option<&Placement>,
    ) -> Forecast {
        let (machine, schedule) =
            (self.host.machine(), placement.map(|placement| &placement.schedule));
        let mut forecast = schedule.map_or_else(Forecast::default, |schedule| schedule.forecast);
        let (operands, results) = (operands.iter().map(|(facts, _)| facts), results.values());
        let size = |all: &mut dyn Iterator<Item = &Facts>| {
            all.map(Facts::bytes).fold(0, u64::saturating_add)
        };
        let (read, written) = (size(&mut operands.clone()), size(&mut results.clone()));
        let graph = operands.chain(results).find_map(|facts| match facts {
            Facts::Sparse(graph) => Some(graph),
            Facts::Dense(_) => None,
        });
        let (nnz, listed) = graph.map_or((0, None), |graph| (graph.stats.nnz, graph.listed));

        let mut sorts = schedule.is_some_and(|schedule| matches!(schedule.sweep, Sweep::Inner(_)));
        if matches!(step.op, Op::Convert(_) | Op::Generate(_)) {
            forecast.add_transfer(&machine, listed.unwrap_or(read), written, nnz);
            sorts = true;
        } else if let (Some(graph), Some(file_size)) = (graph, listed) {
            forecast.add_transfer(&machine, file_size, graph.bytes(), nnz);
            sorts = true;
        }
        let buffers =
            Site::FLOOR.0 + read.saturating_add(written).saturating_mul(8).min(BUFFER_BYTES);
        let phase = buffers.saturating_add(if sorts { nnz.saturating_mul(SORT_BYTES) } else { 0 });
        forecast.host_bytes =
            forecast.host_bytes.max(machine.overhead() + phase.min(machine.spare()));
        forecast
    }

    /// Chooses a step's device and schedule and, if `aloud`, says what was chosen.
    pub(super) fn place(&self, step: &Step, work: &Work, aloud: bool) -> Result<Placement> {
        let given @ Chunks { rows, columns, inner, .. } = step.chunks.or(self.job.chunks);
        if [rows, columns, inner].contains(&Some(0)) {
            return Err(Error::job("a chunk count is at least 1"));
        }
        let placement = self.host.place(work, given)?;
        let schedule = &placement.schedule;
        let counts = [
            ("row", rows, schedule.row_chunks),
            ("column", columns, schedule.panels.parts()),
            ("inner", inner, schedule.inner_chunks()),
        ];
        let capped = counts.into_iter().filter_map(|(axis, given, used)| {
            let given = given.filter(|&given| given != used)?;
            Some(format!("{given} {axis} chunks are more than the axis holds; capped at {used}"))
        });
        placement
            .reason
            .clone()
            .into_iter()
            .chain(capped)
            .filter(|_| aloud)
            .for_each(|note| self.progress.note(&note));
        Ok(placement)
    }

    pub(super) fn report(
        &self,
        step: &Step,
        placement: Option<&Placement>,
        seconds: f64,
    ) -> StepReport {
        let schedule = placement.map(|placement| &placement.schedule);
        StepReport {
            name: step.name.clone(),
            op: step.op.name().into(),
            device: self
                .host
                .device_name(&placement.map_or(self.host.machine(), |placement| placement.machine)),
            schedule: schedule.map(|schedule| schedule.name().into()),
            row_chunks: schedule.map_or(1, |schedule| schedule.row_chunks),
            col_chunks: schedule.map_or(1, |schedule| schedule.panels.parts()),
            inner_chunks: schedule.map_or(1, |schedule| schedule.inner_chunks()),
            device_memory_bytes: schedule.map_or(0, |schedule| schedule.forecast.device_bytes),
            seconds,
        }
    }

    /// What messages call a value: its file, or else its name.
    pub(super) fn describe(&self, key: &Key) -> String {
        match key {
            Key::Input(name) => self
                .job
                .inputs
                .get(name)
                .map_or(format!("`{name}`"), |input| input.path.display().to_string()),
            Key::Result(index, _) => format!("`{}`", self.job.steps[*index].name),
        }
    }
}
