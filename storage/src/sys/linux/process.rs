//! What the kernel reports about this process.

use std::{fs, time::Duration};

/// The process's resident memory.
pub fn resident_bytes() -> u64 {
    status_bytes("VmRSS:")
}

/// The most resident memory that the process has had.
pub fn peak_resident_bytes() -> u64 {
    status_bytes("VmHWM:")
}

/// The time for which the calling thread has run, or waited for a core.
pub fn runnable_time() -> Option<Duration> {
    let fields = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    fields.split(' ').take(2).map(|field| field.parse().ok().map(Duration::from_nanos)).sum()
}

fn status_bytes(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib =
        status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    kib.unwrap_or(0u64) << 10
}
