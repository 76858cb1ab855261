//! Lets a product go on on the CPU when a GPU that `auto` chose fails.

use spmill_planner::schedule::Problem;

use super::{context::StepContext, plan::Execution};
use crate::{Result, exec::host::ExecContext};

impl StepContext<'_, '_> {
    /// Has `run` carry out the `schedule` of some `work`. If a GPU fails that the job did not ask for,
    /// it is called again with a schedule for the CPU, and must then do whatever its drafts still lack.
    pub fn run_product<P: Problem>(
        &mut self,
        work: &P,
        schedule: &P::Schedule,
        run: impl Fn(&P::Schedule, &ExecContext<'_>) -> Result<()>,
    ) -> Result<()> {
        let Err(error) = run(schedule, &self.exec()) else { return Ok(()) };
        self.job.host.give_up_gpu(error)?;
        let on_cpu = self.planning().place(work, true)?;
        self.execution = Execution::from(&on_cpu);
        run(&on_cpu.schedule, &self.exec())
    }
}
