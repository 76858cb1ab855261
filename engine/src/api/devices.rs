//! What this machine can compute on.

use std::fmt;

use serde::Serialize;
use spmill_matrix::Bytes;
use spmill_storage::sys;

use crate::exec::backend::cuda;

/// What this machine can compute on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Devices {
    /// The processor.
    pub cpu: CpuInfo,
    /// The GPUs.
    pub cuda: Vec<GpuInfo>,
    /// Why there are none, if the driver would not list them.
    pub cuda_error: Option<String>,
}

/// The processor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CpuInfo {
    /// The threads that a job uses by default.
    pub threads: usize,
    /// The instruction sets that the kernels can use here, best first.
    pub instruction_sets: Vec<&'static str>,
    /// The memory that is free.
    pub free_memory_bytes: u64,
}

/// A GPU.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GpuInfo {
    /// What `--device` calls it.
    pub device: String,
    /// Its model.
    pub name: String,
    /// Its memory.
    pub memory_bytes: u64,
    /// Its compute capability, such as `9.0`.
    pub compute_capability: String,
}

/// Lists the devices. It loads the CUDA driver, if there is one.
pub fn devices() -> Devices {
    let instruction_sets =
        spmill_kernels::cpu::Isa::available().iter().map(|isa| isa.name()).collect();
    let cpu =
        CpuInfo { threads: sys::cores(), instruction_sets, free_memory_bytes: sys::free_memory() };
    let (gpus, cuda_error) = cuda::list_gpus()
        .map_or_else(|error| (vec![], Some(error.to_string())), |gpus| (gpus, None));
    let cuda = gpus.into_iter().map(|gpu| GpuInfo {
        device: format!("cuda:{}", gpu.number),
        name: gpu.name,
        memory_bytes: gpu.memory,
        compute_capability: format!("{}.{}", gpu.capability.0, gpu.capability.1),
    });
    Devices { cpu, cuda: cuda.collect(), cuda_error }
}

impl fmt::Display for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let CpuInfo { threads, instruction_sets, free_memory_bytes } = &self.cpu;
        write!(
            f,
            "cpu     {threads} threads, {}, {} free",
            instruction_sets[0],
            Bytes(*free_memory_bytes)
        )?;
        for GpuInfo { device, name, memory_bytes, compute_capability } in &self.cuda {
            write!(
                f,
                "\n{device:7} {name}, {}, compute capability {compute_capability}",
                Bytes(*memory_bytes)
            )?;
        }
        self.cuda_error.iter().try_for_each(|why| write!(f, "\ncuda    none: {why}"))
    }
}
