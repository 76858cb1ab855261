//! The GPUs that a job has open, and how much of each it may use.

use std::{cell::Cell, cmp::Reverse};

use spmill_planner::{job::Device, schedule::gpus::idle_ring_bytes};
use spmill_storage::sys::resident_bytes;

use crate::{
    ErrorKind, Result,
    exec::backend::cuda::{self, CudaDevice, DeviceProperties, GpuLease},
};

/// Host memory that the driver may take after a context is measured.
const DRIVER_GROWTH: u64 = 16 << 20;

/// The part of that which a small ring may keep pinned between steps, under any budget.
const SMALL_RING: u64 = 2 << 20;

/// GPU memory that is left for the driver, and for its rounding of allocations.
const RESERVE: u64 = 256 << 20;

pub struct GpuSet {
    all: Vec<Gpu>,
    /// The resident memory of the driver, the contexts and the rings that stay pinned between steps.
    pub host_bytes: u64,
}

pub struct Gpu {
    /// The opened device. A GPU that is only described, for a forecast, has none.
    pub lease: Option<GpuLease>,
    pub number: usize,
    /// The bytes that may be allocated on it.
    pub available: Cell<u64>,
}

impl GpuSet {
    /// Opens the GPUs that `device` names, each with at most `budget` bytes.
    ///
    /// Plain `cuda` takes every GPU that opens, as long as their contexts leave half of the host's
    /// `memory`. `auto` takes the caller's current GPU if it has one, and else the first that opens.
    pub fn open(device: &Device, memory: u64, budget: u64) -> Result<Self> {
        let (before, listed) = (resident_bytes(), cuda::list_gpus()?);
        let numbers = match device {
            Device::Auto => cuda::current_gpu(&listed).map_or(Device::Cuda, Device::CudaAt),
            named => named.clone(),
        }
        .numbers(listed.len());
        let ring_bytes =
            idle_ring_bytes(memory, if *device == Device::Auto { 1 } else { numbers.len() });

        let driver_bytes = resident_bytes().saturating_sub(before);
        let (mut gpus, mut first_error) =
            (Self { all: Vec::new(), host_bytes: driver_bytes }, None);
        for number in numbers {
            let count = gpus.all.len() as u64;
            let has_enough = match device {
                Device::Auto => count > 0,
                Device::Cuda => count > 0 && gpus.host_bytes / count * (count + 1) > memory / 2,
                _ => false,
            };
            if has_enough {
                break;
            }
            match Gpu::open(&listed, number, budget, ring_bytes + SMALL_RING) {
                Ok((gpu, context_bytes)) => {
                    gpus.host_bytes += context_bytes + DRIVER_GROWTH + ring_bytes;
                    gpus.all.push(gpu);
                }
                Err(error) if matches!(device, Device::Auto | Device::Cuda) => {
                    first_error.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        first_error.filter(|_| gpus.all.is_empty()).map_or(Ok(gpus), Err)
    }

    /// Describes GPUs of `available` bytes each for a forecast, without opening any.
    pub fn described(device: &Device, memory: u64, available: u64, context_bytes: u64) -> Self {
        let gpu = |number| Gpu { lease: None, number, available: available.into() };
        let all = Vec::from_iter(device.numbers(1).into_iter().map(gpu));
        let each = context_bytes + idle_ring_bytes(memory, all.len());
        Self { host_bytes: each * all.len() as u64, all }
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
        let each = self.all.iter().filter_map(|gpu| gpu.lease.as_ref()).map(GpuLease::traffic);
        each.fold([0; 2], |[up, down], [more_up, more_down]| [up + more_up, down + more_down])
    }
}

impl Gpu {
    /// Opens one of the `listed` GPUs, and returns it with the resident memory of its context.
    fn open(
        listed: &[DeviceProperties],
        number: usize,
        budget: u64,
        idle_pinned_bytes: u64,
    ) -> Result<(Self, u64)> {
        let device = CudaDevice::open(cuda::find_gpu(listed, number)?)?;
        let (free, context_bytes) = (device.free_memory()?, device.host_bytes);
        let available = budget.min(free - RESERVE.min(free / 8)).into();
        let lease = Some(GpuLease::new(device, idle_pinned_bytes));
        Ok((Self { lease, number, available }, context_bytes))
    }

    /// Returns whether the GPU can really allocate `bytes`, which another process may have taken. If
    /// it cannot, later schedules count on less.
    pub fn confirm(&self, bytes: u64) -> Result<bool> {
        match self.lease.as_ref().map_or(Ok(()), |lease| lease.device.try_allocating(bytes)) {
            Err(error) if error.kind() == ErrorKind::Memory => {
                self.available.set(bytes / 4 * 3);
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }
}
