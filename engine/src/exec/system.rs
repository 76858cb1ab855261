//! What the operating system says of cores and memory. Asking takes longer than a small product
//! does, so answers are kept for a moment.

mod cgroup;
mod tmpfs;

use std::{
    cell::Cell,
    fs,
    num::NonZero,
    path::Path,
    sync::OnceLock,
    thread::{self, LocalKey},
    time::{Duration, Instant},
};

use sysinfo::System;
pub use tmpfs::{is_in_memory, prefer_disk, temporary_folder};

/// How long an answer stands.
const MOMENT: Duration = Duration::from_secs(1);

/// A job that is over this soon has had no time to move the peak by much.
const BRIEF: Duration = Duration::from_millis(2);

/// A figure, and when it was read.
type Answer = Cell<Option<(Instant, u64)>>;

fn recent(answer: &'static LocalKey<Answer>, age: Duration, ask: impl FnOnce() -> u64) -> u64 {
    let fresh = answer.get().filter(|(asked, _)| asked.elapsed() < age);
    let (asked, value) = fresh.unwrap_or_else(|| (Instant::now(), ask()));
    answer.set(Some((asked, value)));
    value
}

pub fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| thread::available_parallelism().map_or(1, NonZero::get))
}

/// What the machine has free, or the process's container if that is less. Cached files count as free.
pub fn free_memory() -> u64 {
    thread_local!(static FREE: Answer = const { Cell::new(None) });
    recent(&FREE, MOMENT, || {
        let Ok(mut system) = System::new() else { return 0 };
        system.refresh_memory();
        let in_container = cgroup::free_memory(Path::new("/"));
        system.available_memory().min(in_container.unwrap_or(u64::MAX))
    })
}

/// The process's resident memory.
pub fn resident_bytes() -> u64 {
    status("VmRSS:")
}

/// The most that it has been, after a job that took `job_time`.
pub fn peak_resident_bytes(job_time: Duration) -> u64 {
    thread_local!(static PEAK: Answer = const { Cell::new(None) });
    recent(&PEAK, if job_time < BRIEF { MOMENT } else { Duration::ZERO }, || status("VmHWM:"))
}

/// The time for which the calling thread has run, or waited for a core.
pub fn runnable_time() -> Option<Duration> {
    let fields = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    fields.split(' ').take(2).map(|field| field.parse().ok().map(Duration::from_nanos)).sum()
}

fn status(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib =
        status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    kib.unwrap_or(0u64) << 10
}
