//! The GPUs that a job has open, and how much of each it may use.

use std::{cell::Cell, cmp::Reverse};

use spmill_planner::{job::Device, schedule::gpus::LIKELY_CONTEXT_BYTES};
use spmill_storage::sys::resident_bytes;

use crate::{
    Error, ErrorKind, Result,
    exec::backend::cuda::{self, CudaDevice},
};

/// Host memory that the driver may take after a context is measured.
const DRIVER_GROWTH: u64 = 16 << 20;

/// GPU memory that is left for the driver, and for its rounding of allocations.
const RESERVE: u64 = 256 << 20;

pub struct GpuSet {
    all: Vec<Gpu>,
    /// What opening the GPUs added to the resident memory.
    pub host_bytes: u64,
}

pub struct Gpu {
    /// The opened device. A GPU that is only described, for a forecast, has none.
    pub device: Option<CudaDevice>,
    pub number: usize,
    /// The bytes that may be allocated on it.
    pub available: Cell<u64>,
}

impl GpuSet {
    /// Opens the GPUs that `device` names, each with at most `budget` bytes. Plain `cuda` takes every
    /// GPU that opens, as long as their contexts leave half of the host's `memory`.
    pub fn open(device: &Device, memory: u64, budget: u64) -> Result<Self> {
        let (before, listed) = (resident_bytes(), cuda::list_gpus()?);
        let mut gpus = Self { all: Vec::new(), host_bytes: 0 };
        for number in device.numbers(listed.len()) {
            let count = gpus.all.len() as u64;
            let is_extra = *device == Device::Cuda && count > 0;
            if is_extra && gpus.host_bytes / count * (count + 1) > memory / 2 {
                break;
            }
            let missing = || {
                Error::new(
                    ErrorKind::Device,
                    format!("there is no GPU {number}; the driver lists {}", listed.len()),
                )
            };
            let opened = listed.get(number).cloned().ok_or_else(missing).and_then(CudaDevice::open);
            let (free, opened) = match opened.and_then(|gpu| Ok((gpu.free_memory()?, gpu))) {
                Err(_) if is_extra => continue,
                opened => opened?,
            };
            gpus.all.push(Gpu {
                device: Some(opened),
                number,
                available: budget.min(free - RESERVE.min(free / 8)).into(),
            });
            gpus.host_bytes = resident_bytes().saturating_sub(before) + DRIVER_GROWTH * (count + 1);
        }
        Ok(gpus)
    }

    /// Describes GPUs of `available` bytes each for a forecast, without opening any.
    pub fn described(device: &Device, available: u64) -> Self {
        let all = Vec::from_iter(device.numbers(1).into_iter().map(|number| Gpu {
            device: None,
            number,
            available: available.into(),
        }));
        Self { host_bytes: LIKELY_CONTEXT_BYTES * all.len() as u64, all }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Returns the `count` GPUs that have the most memory, the largest first.
    pub fn largest(&self, count: usize) -> Vec<&Gpu> {
        let mut gpus = Vec::from_iter(&self.all);
        gpus.sort_by_key(|gpu| Reverse(gpu.available.get()));
        gpus.truncate(count);
        gpus
    }

    /// Returns the bytes uploaded to all the GPUs, and the bytes downloaded.
    pub fn traffic(&self) -> [u64; 2] {
        let each = self.all.iter().filter_map(|gpu| gpu.device.as_ref()).map(CudaDevice::traffic);
        each.fold([0; 2], |[up, down], [more_up, more_down]| [up + more_up, down + more_down])
    }
}

impl Gpu {
    /// Returns whether the GPU can really allocate `bytes`, which another process may have taken. If
    /// it cannot, later schedules count on less.
    pub fn confirm(&self, bytes: u64) -> Result<bool> {
        match self.device.as_ref().map_or(Ok(()), |gpu| gpu.try_allocating(bytes)) {
            Err(error) if error.kind() == ErrorKind::Memory => {
                self.available.set(bytes / 4 * 3);
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }
}
