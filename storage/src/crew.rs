//! Threads for one piece of work. They are never rayon's global pool, which hangs after `fork`.

use std::sync::OnceLock;

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

/// Threads that start when there is first work to share, and end when the crew is dropped.
pub(crate) struct Crew {
    threads: usize,
    pool: OnceLock<Option<ThreadPool>>,
}

impl Crew {
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), pool: OnceLock::new() }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The result of `work` on each item, in the items' order.
    pub fn map<T: Send, U: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> U + Sync,
    ) -> Vec<U> {
        let items: Vec<T> = items.into_iter().collect();
        // Where the system has no threads to give, the caller does the work.
        let start = || ThreadPoolBuilder::new().num_threads(self.threads).build().ok();
        match (self.threads.min(items.len()) > 1).then(|| self.pool.get_or_init(start)) {
            Some(Some(pool)) => pool.install(|| items.into_par_iter().map(&work).collect()),
            _ => items.into_iter().map(work).collect(),
        }
    }
}
