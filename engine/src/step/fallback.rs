//! Lets a product go on on the CPU when a GPU that `auto` chose fails.

use spmill_planner::schedule::{FixedPointSchedule, FixedPointWork, Problem};
use spmill_storage::dense::Dense;

use super::{context::StepContext, plan::Execution};
use crate::{Result, compute::iterative::FixedPoint, exec::host::ExecContext};

impl StepContext<'_, '_> {
    /// Has `run` carry out the `schedule` of some `work`. If a GPU fails that the job did not ask for,
    /// it is called again with a schedule for the CPU, and must then do whatever its drafts still lack.
    pub fn run_product<P: Problem, T>(
        &mut self,
        work: &P,
        schedule: &P::Schedule,
        run: impl Fn(&P::Schedule, &ExecContext<'_>) -> Result<T>,
    ) -> Result<T> {
        match run(schedule, &self.exec()) {
            Err(error) => self.job.host.give_up_gpu(error)?,
            done => return done,
        }
        let on_cpu = self.planning().place(work, true)?;
        self.execution = Execution::from(&on_cpu);
        run(&on_cpu.schedule, &self.exec())
    }

    /// Runs an iteration in the same way, and records how it ended.
    pub fn iterate(
        &mut self,
        iteration: &FixedPoint<'_>,
        work: &FixedPointWork,
        schedule: &FixedPointSchedule,
        to: &Dense<'_>,
    ) -> Result<()> {
        let checkpoint = self.checkpoint.child("iteration");
        let convergence = self.run_product(work, schedule, |schedule, exec| {
            iteration.run(to, (work, schedule), &checkpoint, exec)
        })?;
        self.execution.convergence = Some(convergence);
        Ok(())
    }
}
