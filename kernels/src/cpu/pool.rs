//! A fork-join pool for the compute kernels.
//!
//! A general thread pool takes tens of microseconds to start and end a call, which is all the time
//! that a small product has. This pool does only one thing. The caller opens a round and starts to
//! work, the helper threads that are awake join in, and the caller closes the round and waits only
//! for those that joined.

#![allow(unsafe_code)]

use std::{
    any::Any,
    hint, mem,
    panic::{self, AssertUnwindSafe},
    process, ptr,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{
            AtomicPtr, AtomicU64,
            Ordering::{AcqRel, Acquire, Relaxed, Release},
        },
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use spmill_matrix::lock;

/// How long an idle thread keeps its core, and how long it spins, yielding that, before it parks.
/// The first covers the gap between two small calls, which a yield would double.
const BUSY_TIME: Duration = Duration::from_micros(10);
const SPIN_TIME: Duration = Duration::from_micros(200);

/// The fields of the pool's state word: the number of helpers at work, two flags, and the number of
/// the round.
const AT_WORK: u64 = (1 << 30) - 1;
const OPEN: u64 = 1 << 30;
const SHUT_DOWN: u64 = 1 << 31;
const ROUND: u64 = 1 << 32;

/// The helpers of the last pool that was dropped. They stay parked until a pool of the same size
/// reuses them.
static SPARE: Mutex<Option<Helpers>> = Mutex::new(None);

/// The calling thread and some helpers, which start when work is first large enough to share.
#[derive(Debug)]
pub struct ForkJoinPool {
    threads: usize,
    helpers: OnceLock<Mutex<Helpers>>,
}

impl ForkJoinPool {
    /// Creates a pool of `threads` threads, including the caller.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), helpers: OnceLock::new() }
    }

    /// The number of threads, including the caller.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Runs `work` on all `shares`. Each thread takes the next share when it is free, and has its
    /// own equal part of `scratch`. Unless there are `several` shares, the caller works alone.
    pub fn share<S>(
        &self,
        shares: impl Iterator<Item = S> + Send,
        several: bool,
        mut scratch: &mut [u8],
        work: impl Fn(S, &mut [u8]) + Sync,
    ) {
        let part = scratch.len() / self.threads;
        let left = Mutex::new((shares, || scratch.split_off_mut(..part)));
        let next = || left.lock().ok()?.0.next();
        let worker = || {
            let Some(scratch) = left.lock().ok().and_then(|mut left| left.1()) else { return };
            while let Some(share) = next() {
                work(share, scratch);
            }
        };
        if !several || self.threads == 1 {
            return worker();
        }
        let helpers = self.helpers.get_or_init(|| Mutex::new(Helpers::acquire(self.threads - 1)));
        lock(helpers).round(&worker);
    }
}

impl Drop for ForkJoinPool {
    fn drop(&mut self) {
        // After a `fork` the lock may never be released, so this does not wait for it.
        if let (Some(helpers), Ok(mut spare)) = (self.helpers.take(), SPARE.try_lock()) {
            *spare = helpers.into_inner().ok();
        }
    }
}

#[derive(Debug)]
struct Helpers {
    shared: Arc<PoolState>,
    threads: Vec<Thread>,
    /// The id of the process that started the threads. A forked child has none of them.
    process: u32,
}

#[derive(Debug, Default)]
struct PoolState {
    state: AtomicU64,
    /// A pointer to the open `Round`, which is on its caller's stack.
    round: AtomicPtr<()>,
}

struct Round<'a> {
    work: &'a (dyn Fn() + Sync),
    caller: Thread,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Helpers {
    /// Reuses or starts `count` helpers. If the system refuses some threads, the pool makes do with
    /// fewer.
    fn acquire(count: usize) -> Self {
        let suits =
            |spare: &mut Self| spare.threads.len() == count && spare.process == process::id();
        SPARE.try_lock().ok().and_then(|mut spare| spare.take_if(suits)).unwrap_or_else(|| {
            let shared = Arc::<PoolState>::default();
            let start = |index| {
                let shared = shared.clone();
                let thread = thread::Builder::new().name(format!("spmill-cpu-{index}"));
                Some(thread.spawn(move || shared.help()).ok()?.thread().clone())
            };
            Self { threads: (1..=count).map_while(start).collect(), shared, process: process::id() }
        })
    }

    /// Runs `work` on this thread, and on each helper that joins before this thread has finished.
    fn round(&mut self, work: &(dyn Fn() + Sync)) {
        let shared = &self.shared;
        let round = Round { work, caller: thread::current(), panic: Mutex::new(None) };
        shared.round.store(ptr::from_ref(&round).cast_mut().cast(), Relaxed);
        shared.state.fetch_add(ROUND + OPEN, Release);
        self.threads.iter().for_each(Thread::unpark);

        round.run();
        shared.state.fetch_and(!OPEN, Relaxed);
        shared.wait_for(|state| state & AT_WORK == 0);
        if let Some(payload) = mem::take(&mut *lock(&round.panic)) {
            panic::resume_unwind(payload);
        }
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        self.shared.state.fetch_or(SHUT_DOWN, Release);
        self.threads.iter().for_each(Thread::unpark);
    }
}

impl Round<'_> {
    fn run(&self) {
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(self.work)) {
            lock(&self.panic).get_or_insert(payload);
        }
    }
}

impl PoolState {
    fn help(&self) {
        let mut last_round = 0;
        loop {
            let state = self.wait_for(|state| {
                state & SHUT_DOWN != 0 || (state & OPEN != 0 && state / ROUND != last_round)
            });
            if state & SHUT_DOWN != 0 {
                return;
            }
            if self.state.compare_exchange(state, state + 1, Acquire, Relaxed).is_err() {
                continue;
            }
            last_round = state / ROUND;
            // SAFETY: this thread was counted in while the round was open, which was after the
            // pointer was stored. The caller neither returns nor unwinds until the count is zero,
            // and the reference is not used after this thread is counted out.
            let round = unsafe { &*self.round.load(Relaxed).cast::<Round<'_>>() };
            round.run();
            let caller = round.caller.clone();
            if self.state.fetch_sub(1, AcqRel) & (OPEN | AT_WORK) == 1 {
                caller.unpark();
            }
        }
    }

    /// Spins and then parks until `ready` is true of the state. Whoever makes it true unparks this
    /// thread.
    fn wait_for(&self, ready: impl Fn(u64) -> bool) -> u64 {
        let mut since = None;
        loop {
            let state = self.state.load(Acquire);
            if ready(state) {
                return state;
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            if waited < BUSY_TIME {
                hint::spin_loop();
            } else if waited < SPIN_TIME {
                thread::yield_now();
            } else {
                thread::park();
                since = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_share_is_done_once_in_round_after_round() {
        for threads in [2, 5, 5] {
            let (pool, mut counts) = (ForkJoinPool::new(threads), [0; 40]);
            for round in 0..3000 {
                pool.share(counts.iter_mut(), true, &mut [], |count, _| *count += 1);
                if round % 500 == 0 {
                    thread::sleep(3 * SPIN_TIME);
                }
            }
            assert_eq!(counts, [3000; 40]);
        }
    }

    #[test]
    fn each_thread_has_its_own_scratch_and_a_panic_reaches_the_caller() {
        let pool = ForkJoinPool::new(3);
        let all_here = Barrier::new(3);
        let mut scratch = [0; 6];
        let meet = |fails: bool, scratch: &mut [u8]| {
            all_here.wait();
            scratch[0] += 1;
            if fails {
                panic::resume_unwind(Box::new(()));
            }
        };
        for failing in 0..4 {
            let shares = (0..3).map(|share| share == failing);
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                pool.share(shares, true, &mut scratch, meet)
            }));
            assert_eq!(outcome.is_err(), failing < 3);
        }
        assert_eq!(scratch, [4, 0, 4, 0, 4, 0]);
    }
}
