//! How a machine's memory and link are counted when a step runs on GPUs.

use super::{Forecast, GpuBudget, Machine, PROGRAM, Rates};

/// The host memory that a GPU's context is expected to take, before the driver is loaded.
pub const LIKELY_CONTEXT_BYTES: u64 = 384 << 20;

/// The memory that a GPU is expected to have, before the driver is loaded.
pub const LIKELY_GPU_BYTES: u64 = 32 << 30;

/// Returns whether a memory budget can be expected to hold a GPU's context.
pub fn fits_a_context(budget: u64) -> bool {
    budget >= LIKELY_CONTEXT_BYTES + PROGRAM
}

impl Machine {
    /// Returns the machine as each of `count` GPUs sees it, if each has `memory` bytes. Each GPU has
    /// its own ring of slots in an equal share of the host's memory, and its own link.
    pub fn with_gpus(&self, count: usize, memory: u64, streams: usize) -> Self {
        let share = self.spare() / count as u64;
        Self {
            memory: self.memory - (self.spare() - share),
            gpu: Some(GpuBudget { memory, streams, cards: count }),
            rates: Rates { link: self.rates.link * count as f64, ..self.rates },
            ..*self
        }
    }

    /// Returns the machine as it is expected to be once one GPU of `memory` bytes is opened.
    pub fn with_likely_gpu(&self, memory: u64, streams: usize) -> Self {
        let host_memory = self.memory.saturating_sub(LIKELY_CONTEXT_BYTES);
        Self { memory: host_memory, ..self.with_gpus(1, memory, streams) }
    }
}

impl Forecast {
    /// Extends the host memory of a schedule for one GPU's ring to the rings of all `count` GPUs.
    pub fn add_rings(&mut self, machine: &Machine, count: usize) {
        self.host_bytes += (count as u64 - 1) * self.host_bytes.saturating_sub(machine.overhead());
    }
}
