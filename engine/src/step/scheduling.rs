//! Asks the planner for a step's schedule, under the step's chunk counts and the host's budgets.
//! There are three kinds: a product on any device, one pass over dense tiles, and a sweep over
//! sparse rows.

use spmill_planner::{
    job::Chunks,
    schedule::{
        self, BudgetError, Demand, Forecast, GradientSchedule, GradientWork, Machine, Problem,
        SlabSchedule, SlabWork, Tiles, Verdict, step_cost::Traffic,
    },
};

use super::{
    plan::StepPlan,
    plan_context::{PlanContext, PlanMode},
};
use crate::{Result, data::meta::DenseMeta, exec::host::Placement};

/// What the forecast and the report need to know of a sweep's schedule.
pub struct SweepSummary {
    pub name: &'static str,
    /// The numbers of row chunks and of inner chunks.
    pub counts: [u64; 2],
    pub host_bytes: u64,
    /// The bytes of files that the sweep reads.
    pub read: u64,
    /// The time that its arithmetic would take on one core.
    pub nanoseconds: u64,
}

impl PlanContext<'_, '_> {
    /// Chooses the device and the schedule of a product, and tells the user what was chosen.
    /// `exact` says whether the problem's statistics were counted.
    pub fn place<P: Problem>(&self, work: &P, exact: bool) -> Result<Placement<P::Schedule>> {
        let placement = self.choose_device(work, exact)?;
        let given = if self.enforces_counts(exact) { self.chunks()? } else { Chunks::new() };
        for (axis, given, used) in given_and_used(given, placement.summary.chunks) {
            if given != used {
                self.note(&format!(
                    "{given} {axis} chunks are more than the axis holds; capped at {used}"
                ));
            }
        }
        Ok(placement)
    }

    /// As [`place`](Self::place), for a product that takes the given counts only as minimums.
    pub fn choose_device<P: Problem>(
        &self,
        work: &P,
        exact: bool,
    ) -> Result<Placement<P::Schedule>> {
        let asked = self.chunks()?;
        let given = if self.enforces_counts(exact) { asked } else { Chunks::new() };
        let mut placement = self.host().place(work, given)?;
        let confirm = |placement: &Placement<P::Schedule>| match self.mode {
            PlanMode::Execute => self.host().confirm(placement),
            _ => Ok(true),
        };
        loop {
            match confirm(&placement) {
                Ok(true) => break,
                Ok(false) => self
                    .note("a GPU has less free memory than it said, so the step is planned again"),
                Err(error) => self.host().give_up_gpu(error)?,
            }
            placement = self.host().place(work, given)?;
        }
        let Placement { machine, summary, verdict, .. } = &mut placement;
        *verdict = self.is_explaining().then(|| schedule::verdict(work, machine, given, summary));
        // Another schedule may win once the statistics are counted, so less scratch is certain.
        if !exact {
            let sure = &mut summary.forecast.sure_scratch_bytes;
            *sure = if given == asked { *sure / 2 } else { 0 };
        }
        placement.reason.iter().for_each(|reason| self.note(reason));
        Ok(placement)
    }

    /// Chooses the schedule of a product that only a CPU computes.
    pub fn place_on_cpu<P: Problem>(&self, work: &P) -> Result<Placement<P::Schedule>> {
        let (machine, given) = (self.host().machine(), self.chunks()?);
        let placement = self.host().place_on(work, given, machine)?;
        let verdict = || schedule::verdict(work, &machine, given, &placement.summary);
        Ok(Placement { verdict: self.is_explaining().then(verdict), ..placement })
    }

    /// Cuts the one pass that makes a plan's dense result into tiles, and records their counts and
    /// cost in the plan. A given number of row chunks is only a minimum here, because the job's count
    /// may be meant for its products.
    pub fn schedule_tiles(
        &self,
        plan: &mut StepPlan,
        demand: Demand,
        operands: &[DenseMeta],
    ) -> Result<Tiles> {
        let machine = self.host().machine();
        let demand = Demand { row_chunks: self.chunks()?.rows.unwrap_or(1), ..demand };
        let tiles = demand.cut(&machine).map_err(|error| self.host().budget_error(error))?;
        let read = operands.iter().map(DenseMeta::file_bytes).fold(0, u64::saturating_add);
        let traffic = Traffic { read, written: plan.dense().file_bytes() };
        let [rows, columns] = tiles.counts();
        plan.execution.chunks = [rows, columns, 1];
        plan.execution.forecast =
            Some(Forecast::of_tile_pass(&machine, &tiles, demand.scratch, traffic));
        Ok(tiles)
    }

    /// Schedules a sweep, which reads `read` bytes for each held block, and records it in the plan.
    pub fn schedule_sweep(
        &self,
        plan: &mut StepPlan,
        work: &SlabWork,
        exact: bool,
        read: u64,
    ) -> Result<SlabSchedule> {
        let schedule = self.fit(exact, |machine, given| work.plan(machine, given))?;
        let SlabSchedule { counts, host_bytes, .. } = schedule;
        let (read, nanoseconds) = (read.saturating_mul(counts[1]), work.nanoseconds);
        self.record_sweep(
            plan,
            SweepSummary { name: "row sweep", counts, host_bytes, read, nanoseconds },
        )?;
        Ok(schedule)
    }

    /// Schedules the gradient of a product, as sweeps or as a distribution, and records it in the plan.
    pub fn schedule_gradient(
        &self,
        plan: &mut StepPlan,
        work: &GradientWork,
        exact: bool,
    ) -> Result<GradientSchedule> {
        let (schedule, forecast) = self.fit(exact, |machine, given| work.plan(machine, given))?;
        let (name, counts, host_bytes) = match schedule {
            GradientSchedule::Sweeps(sweeps) => ("row sweep", sweeps.counts, sweeps.host_bytes),
            GradientSchedule::Distributed(distribution) => {
                ("distributed runs", distribution.counts, self.host().machine().memory)
            }
        };
        let (read, nanoseconds) = (work.a.read, work.sweep.nanoseconds);
        self.record_sweep(plan, SweepSummary { name, counts, host_bytes, read, nanoseconds })?;
        plan.execution.forecast = forecast.or(plan.execution.forecast);
        Ok(schedule)
    }

    /// Calls a sweep's planner with the CPU and with the given numbers of row and inner chunks.
    pub fn fit<S>(
        &self,
        exact: bool,
        planner: impl FnOnce(&Machine, [Option<u64>; 2]) -> Result<S, BudgetError>,
    ) -> Result<S> {
        let given = self.chunks()?;
        let inner = given.inner.filter(|_| self.enforces_counts(exact));
        planner(&self.host().machine(), [given.rows, inner])
            .map_err(|error| self.host().budget_error(error))
    }

    /// Records a sweep in the plan, and tells the user of any given count that it falls short of.
    pub fn record_sweep(&self, plan: &mut StepPlan, sweep: SweepSummary) -> Result<()> {
        let SweepSummary { name, counts: [rows, inner], host_bytes, read, nanoseconds } = sweep;
        let (given, chunks) = (self.chunks()?, [rows, 1, inner]);
        for (axis, given, used) in given_and_used(given, chunks) {
            if given > used {
                self.note(&format!(
                    "{given} {axis} chunks are more than this step has a use for; capped at {used}"
                ));
            }
        }
        let traffic = Traffic { read, written: plan.result_bytes() };
        let execution = &mut plan.execution;
        execution.schedule = Some(name);
        execution.chunks = chunks;
        execution.forecast =
            Some(Forecast::of_sweep(&self.host().machine(), host_bytes, nanoseconds, traffic));
        execution.verdict =
            Some(if given.inner.is_some() { Verdict::Given } else { Verdict::Preferred });
        Ok(())
    }

    /// The check before a run must not refuse given chunk counts because of estimated statistics.
    fn enforces_counts(&self, exact: bool) -> bool {
        exact || self.mode != PlanMode::Check
    }
}

/// Lists each axis that has a given count: its name, that count, and the count that is used.
fn given_and_used(given: Chunks, used: [u64; 3]) -> impl Iterator<Item = (&'static str, u64, u64)> {
    let axes = [("row", given.rows), ("column", given.columns), ("inner", given.inner)];
    axes.into_iter().zip(used).filter_map(|((axis, given), used)| Some((axis, given?, used)))
}
