//! What the kernel reports about this process, and about the memory that is left for it.

use std::{fs, time::Duration};

use super::cgroup::container_free_memory;

const STATUS: &str = "/proc/self/status";

/// What the machine has free, or the process's container if that is less.
pub fn available_memory() -> u64 {
    listed_bytes("/proc/meminfo", "MemAvailable:").min(container_free_memory().unwrap_or(u64::MAX))
}

/// The process's resident memory.
pub fn resident_bytes() -> u64 {
    listed_bytes(STATUS, "VmRSS:")
}

/// The most resident memory that the process has had.
pub fn peak_resident_bytes() -> u64 {
    listed_bytes(STATUS, "VmHWM:")
}

/// The time for which the calling thread has run, or waited for a core.
pub fn runnable_time() -> Option<Duration> {
    let fields = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    fields.split(' ').take(2).map(|field| field.parse().ok().map(Duration::from_nanos)).sum()
}

/// Reads a size from a file that has a line in KiB for each field.
fn listed_bytes(file: &str, field: &str) -> u64 {
    let list = fs::read_to_string(file).unwrap_or_default();
    let kib =
        list.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    kib.unwrap_or(0u64) << 10
}
