//! Everything that a step works with.

use spmill_kernels::Arithmetic;
use spmill_matrix::{Dtype, Shape};
use spmill_planner::schedule::{Machine, Resident, Ring};
use spmill_storage::{IoContext, checkpoint::CheckpointScope, dense::Dense};

use crate::{
    Result,
    compute::copy::in_scratch,
    exec::{
        backend::{
            Backend,
            cpu::{Cpu, CpuBackend},
            cuda::{CudaBackend, Gpu},
        },
        pipeline::Pipeline,
    },
    observe::timing::Recorder,
};

pub struct ExecContext<'a> {
    pub cpu: &'a Cpu,
    /// The cards that the step computes on, if any.
    pub(super) gpus: Vec<&'a Gpu>,
    pub machine: Machine,
    pub io: IoContext<'a>,
}

impl<'a> ExecContext<'a> {
    /// A matrix in scratch, in C order.
    pub fn scratch(&self, shape: Shape, dtype: Dtype) -> Result<Dense<'static>> {
        in_scratch(&CheckpointScope::NONE, shape, dtype, self.io)
    }

    /// A pipeline on each of the step's devices, for panels no wider than `widest` says.
    pub fn pipelines(
        &self,
        resident: &Resident,
        widest: &Arithmetic,
        ring: Ring,
    ) -> Result<Vec<Pipeline<'a>>> {
        let pipeline =
            |backend: Box<dyn Backend + 'a>| Pipeline::new(backend, ring, self.io.progress);
        let Some(budget) = self.machine.gpu else {
            return Ok(vec![pipeline(Box::new(CpuBackend::new(self.cpu, resident, widest)?))?]);
        };
        let recorder = Recorder::of(self.io.progress);
        let on = |gpu| {
            pipeline(Box::new(CudaBackend::new(gpu, budget.streams, resident, widest, recorder)?))
        };
        self.gpus.iter().copied().map(on).collect()
    }
}
