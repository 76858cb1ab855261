//! The devices, the budget and the storage that an algorithm runs with.

use std::sync::Arc;

use spmill_kernels::Arithmetic;
use spmill_matrix::{Bytes, Dtype, Shape};
use spmill_planner::schedule::{Machine, Resident, Ring};
use spmill_storage::{IoContext, dense::Dense};

use crate::{
    Result,
    exec::{
        backend::{
            Backend,
            cpu::{Cpu, CpuBackend},
            cuda::{CudaBackend, GpuLease},
            idle::Idle,
        },
        pipeline::{Pass, Pipeline},
    },
    observe::timing::Recorder,
};

pub struct ExecContext<'a> {
    pub cpu: &'a Arc<Cpu>,
    /// The GPUs that the step computes on, if any.
    pub(super) gpus: Vec<&'a GpuLease>,
    pub machine: Machine,
    pub io: IoContext<'a>,
    pub recorder: &'a Recorder,
}

impl<'a> ExecContext<'a> {
    /// The same context, for a phase that runs while `bytes` of the budget hold something else.
    pub fn with_less_memory(&self, bytes: u64) -> Self {
        Self {
            gpus: self.gpus.clone(),
            machine: Machine { memory: self.machine.memory - bytes, ..self.machine },
            io: IoContext { memory: Bytes(self.io.memory.0 - bytes), ..self.io },
            ..*self
        }
    }

    /// Makes a matrix in scratch, in C order.
    pub fn scratch(&self, shape: Shape, dtype: Dtype) -> Result<Dense<'static>> {
        let panels = shape.panels();
        Ok(Dense::scratch(self.io.scratch_file()?, shape, dtype, panels))
    }

    /// Runs a pass whose readers and writers do all the work.
    pub fn run_pass(&self, ring: Ring, pass: &impl Pass) -> Result<()> {
        Pipeline::new(Box::new(Idle), ring, self.io.progress, self.recorder)?.run(pass)
    }

    /// Makes a pipeline on each of the step's devices, for panels no wider than `widest` says.
    pub fn pipelines(
        &self,
        resident: &Resident,
        widest: &Arithmetic,
        ring: Ring,
    ) -> Result<Vec<Pipeline<'a>>> {
        let pipeline = |backend: Box<dyn Backend + 'a>| {
            Pipeline::new(backend, ring, self.io.progress, self.recorder)
        };
        let Some(budget) = self.machine.gpu else {
            return Ok(vec![pipeline(Box::new(CpuBackend::new(self.cpu, resident, widest)?))?]);
        };

        let on = |gpu| {
            pipeline(Box::new(CudaBackend::new(
                gpu,
                budget.streams,
                resident,
                widest,
                self.recorder,
            )?))
        };
        self.gpus.iter().copied().map(on).collect()
    }
}
