//! How a machine's memory and link are counted when a step runs on GPUs.

use serde::{Deserialize, Serialize};

use super::{Busy, Forecast, GpuBudget, Machine, PROGRAM, Rates, Ring, forecast::Phase};

/// The memory that a GPU is expected to have, before the driver is loaded.
pub const LIKELY_GPU_BYTES: u64 = 32 << 30;

/// `auto` takes a GPU only if it should be this many times as fast, since forecasts are rough.
pub const LEAST_GAIN: f64 = 1.5;

/// Seconds for a step to allocate and free its buffers on a GPU that is open.
const STEP_SECONDS: f64 = 5e-3;

/// What it costs to begin using a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuSetup {
    /// Loading the driver, opening a context and loading the kernels.
    pub start_seconds: f64,
    /// The rate at which host memory is pinned.
    pub pinning_bytes_per_second: f64,
    /// The host memory that a context takes.
    pub context_bytes: u64,
}

impl GpuSetup {
    /// What is expected where nothing has been measured.
    pub const DEFAULT: Self =
        Self { start_seconds: 0.5, pinning_bytes_per_second: 2e9, context_bytes: 384 << 20 };

    /// The same, once an earlier job has left the GPU open and its ring pinned.
    pub fn warmed(self) -> Self {
        Self { start_seconds: 0.0, pinning_bytes_per_second: f64::INFINITY, ..self }
    }

    /// Whether a machine could have these costs.
    pub fn is_sound(&self) -> bool {
        (0.0..1e6).contains(&self.start_seconds)
            && self.pinning_bytes_per_second >= 1.0
            && self.context_bytes < 1 << 40
    }

    /// Whether a memory budget can be expected to hold a context.
    pub fn fits(&self, budget: u64) -> bool {
        budget >= self.context_bytes + PROGRAM
    }
}

/// The part of a memory budget that is set aside for each of so many GPUs, so that its ring can stay
/// pinned between steps and jobs. A small budget has none to spare.
pub fn idle_ring_bytes(budget: u64, gpus: usize) -> u64 {
    if budget < 1 << 30 { 0 } else { (budget / 8 / gpus as u64).min(512 << 20) }
}

impl Machine {
    /// Returns the machine as each of some GPUs sees it. Each has its own ring of slots in an equal
    /// share of the host's memory, and its own link.
    pub fn with_gpus(&self, gpu: GpuBudget) -> Self {
        let (count, share) = (gpu.cards, self.spare() / gpu.cards as u64);
        Self {
            memory: self.memory - (self.spare() - share),
            gpu: Some(gpu),
            rates: Rates { link: self.rates.link * count as f64, ..self.rates },
            ..*self
        }
    }

    /// Returns the machine as it is expected to be once one GPU is opened.
    pub fn with_likely_gpu(&self, gpu: GpuBudget) -> Self {
        let taken = gpu.setup.context_bytes + idle_ring_bytes(self.memory, 1);
        Self { memory: self.memory.saturating_sub(taken), ..self.with_gpus(gpu) }
    }
}

impl Forecast {
    /// Adds the time before the first task of a step that has this `ring`, if it runs on a GPU.
    pub(super) fn add_gpu_setup(&mut self, machine: &Machine, ring: &Ring) {
        let Some(GpuBudget { setup, .. }) = machine.gpu else { return };
        let pinned = ring.slots as f64 * ring.slot_bytes as f64;
        let seconds = STEP_SECONDS + setup.start_seconds + pinned / setup.pinning_bytes_per_second;
        self.spend(Phase::Work, seconds, &Busy::default());
    }

    /// Extends the host memory of a schedule for one GPU's ring to the rings of all `count` GPUs.
    pub fn add_rings(&mut self, machine: &Machine, count: usize) {
        self.host_bytes += (count as u64 - 1) * self.host_bytes.saturating_sub(machine.overhead());
    }
}
