//! The threads of one job.

use std::sync::{Mutex, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The calling thread and some helpers, which start when work is first large enough to share.
#[derive(Debug)]
pub struct Team {
    threads: usize,
    helpers: OnceLock<Option<ThreadPool>>,
}

impl Team {
    /// A team of `threads`, the caller included.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), helpers: OnceLock::new() }
    }

    /// Its size.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Does all `shares`. Each thread takes the next when it is free, and has its own equal part of
    /// `scratch`. Unless there are `several`, or where the system has no threads to give, the
    /// caller works alone.
    pub(super) fn share<S>(
        &self,
        shares: impl Iterator<Item = S> + Send,
        several: bool,
        mut scratch: &mut [u8],
        work: impl Fn(S, &mut [u8]) + Sync,
    ) {
        let shares = Mutex::new(shares);
        let next = || shares.lock().ok()?.next();
        let worker = |scratch: &mut [u8]| {
            while let Some(share) = next() {
                work(share, scratch);
            }
        };
        let part = scratch.len() / self.threads;
        let mut take_part = || scratch.split_off_mut(..part).expect("there is a part each");
        match several.then(|| self.helpers()).flatten() {
            None => worker(take_part()),
            Some(helpers) => helpers.in_place_scope(|scope| {
                for _ in 1..self.threads {
                    let (worker, scratch) = (&worker, take_part());
                    scope.spawn(move |_| worker(scratch));
                }
                worker(take_part());
            }),
        }
    }

    fn helpers(&self) -> Option<&ThreadPool> {
        let start = || {
            let pool = ThreadPoolBuilder::new().num_threads(self.threads - 1);
            pool.thread_name(|index| format!("spmill-cpu-{index}")).build().ok()
        };
        (self.threads > 1).then(|| self.helpers.get_or_init(start).as_ref()).flatten()
    }
}
