//! What this machine can compute on.

use std::fmt;

use serde::Serialize;
use spmill_matrix::{Bytes, FrontEnd};
use spmill_storage::sys;

use crate::{
    driver::self_test,
    exec::{
        backend::cuda::{self, DeviceProperties},
        host::verdicts,
    },
};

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
    /// The outcome of its self-test, if [`test_devices`] made this list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_test: Option<GpuTest>,
}

/// Whether a GPU gives the CPU's bytes, with what a report of a bug needs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GpuTest {
    /// What went wrong, unless it passed.
    pub failure: Option<String>,
    /// The version of spmill.
    pub spmill_version: &'static str,
    /// The newest CUDA that the driver runs, such as `12.4`.
    pub cuda_version: String,
    /// The driver's release, if the system says.
    pub driver_version: Option<String>,
}

/// Lists the devices. It loads the CUDA driver, if there is one.
pub fn devices() -> Devices {
    list(|_| None)
}

/// Lists the devices, and has each GPU compute a few small products that must have the CPU's bytes.
/// [`Device::Auto`](crate::Device::Auto) goes by these outcomes from then on.
pub fn test_devices() -> Devices {
    list(|gpu| Some(test(gpu)))
}

/// Frees what jobs have left on GPUs for later ones: contexts, kernels, streams and pinned memory. Any
/// job that is running keeps its own until it ends, and the next job sets them up again.
pub fn release_gpus() {
    cuda::release_all();
}

fn test(gpu: &DeviceProperties) -> GpuTest {
    let outcome = self_test::first_difference(gpu.number);
    if let Ok(difference) = &outcome {
        verdicts::remember(gpu, difference.is_none());
    }
    // A GPU that stays open would keep its earlier verdict.
    cuda::release_all();
    GpuTest {
        failure: outcome
            .unwrap_or_else(|error| Some(FrontEnd::Program.spell(error.marked_message()))),
        spmill_version: env!("CARGO_PKG_VERSION"),
        cuda_version: format!("{}.{}", gpu.cuda_version / 1000, gpu.cuda_version % 1000 / 10),
        driver_version: sys::gpu_driver_version(),
    }
}

fn list(test: impl Fn(&DeviceProperties) -> Option<GpuTest>) -> Devices {
    let instruction_sets =
        spmill_kernels::cpu::Isa::available().iter().map(|isa| isa.name()).collect();
    let cpu =
        CpuInfo { threads: sys::cores(), instruction_sets, free_memory_bytes: sys::free_memory() };
    let (gpus, cuda_error) = cuda::list_gpus()
        .map_or_else(|error| (vec![], Some(error.to_string())), |gpus| (gpus, None));
    let cuda = gpus.into_iter().map(|gpu| GpuInfo {
        self_test: test(&gpu),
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
        for GpuInfo { device, name, memory_bytes, compute_capability, self_test } in &self.cuda {
            write!(
                f,
                "\n{device:7} {name}, {}, compute capability {compute_capability}",
                Bytes(*memory_bytes)
            )?;
            if let Some(GpuTest { failure, spmill_version, cuda_version, driver_version }) =
                self_test
            {
                write!(f, "\n        spmill {spmill_version}, a driver for CUDA {cuda_version}")?;
                driver_version.iter().try_for_each(|version| write!(f, "\n        {version}"))?;
                match failure {
                    Some(why) => write!(f, "\n        the self-test FAILED: {why}")?,
                    None => write!(f, "\n        the self-test passed")?,
                }
            }
        }
        self.cuda_error.iter().try_for_each(|why| write!(f, "\ncuda    none: {why}"))
    }
}
