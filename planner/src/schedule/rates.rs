//! How fast a machine is.

use serde::{Deserialize, Serialize};

/// Bytes a second of cache lines at random, for all of memory, however many cores ask.
const MEMORY_GATHER: f64 = 150e9;

/// The rates that can be measured, in bytes a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    /// From the disk.
    pub disk_read: f64,
    /// To the disk.
    pub disk_write: f64,
    /// For one core that copies out of the file cache.
    pub cache_read: f64,
    /// For one that copies into it.
    pub cache_write: f64,
    /// For one that touches memory for the first time.
    pub fresh_memory: f64,
    /// For one that gathers and sums rows at random.
    pub kernel: f64,
    /// The same, where a row is one cache line, so that the work for each entry shows.
    pub narrow_kernel: f64,
    /// Over a GPU's link, each way.
    pub link: f64,
}

impl Rates {
    /// Those of an ordinary server. They rank schedules well, and foretell time only roughly.
    pub const DEFAULT: Self = Self {
        disk_read: 1e9,
        disk_write: 0.7e9,
        cache_read: 5e9,
        cache_write: 1e9,
        fresh_memory: 1e9,
        kernel: 8e9,
        narrow_kernel: 8e9,
        link: 20e9,
    };

    /// The cores that so many threads are worth, since they share one memory.
    pub fn cores(threads: usize) -> f64 {
        (threads as f64).min(MEMORY_GATHER / Self::DEFAULT.kernel)
    }

    /// Whether a machine could have them.
    pub fn are_sound(&self) -> bool {
        let files = [self.disk_read, self.disk_write, self.cache_read, self.cache_write];
        files
            .iter()
            .chain(&[self.fresh_memory, self.kernel, self.narrow_kernel, self.link])
            .all(|rate| (1.0..f64::INFINITY).contains(rate))
    }
}
