//! What the operating system says of cores and memory. Asking takes longer than a small product
//! does, so answers are kept for a moment.

use std::{
    cell::Cell,
    num::NonZero,
    sync::OnceLock,
    thread::{self, LocalKey},
    time::{Duration, Instant},
};

use super::{available_memory, peak_resident_bytes};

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

/// The number of threads that the process can run at once.
pub fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| thread::available_parallelism().map_or(1, NonZero::get))
}

/// What the machine has free, or the process's container if that is less. Cached files count as free.
pub fn free_memory() -> u64 {
    thread_local!(static FREE: Answer = const { Cell::new(None) });
    recent(&FREE, MOMENT, available_memory)
}

/// The most resident memory that the process has had, after a job that took `job_time`.
pub fn peak_resident_bytes_after(job_time: Duration) -> u64 {
    thread_local!(static PEAK: Answer = const { Cell::new(None) });
    recent(&PEAK, if job_time < BRIEF { MOMENT } else { Duration::ZERO }, peak_resident_bytes)
}
