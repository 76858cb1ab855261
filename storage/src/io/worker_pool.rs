//! A thread pool for one piece of work. Rayon's global pool is never used, because it hangs after
//! `fork`.

use std::sync::{Mutex, OnceLock, mpsc};

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};
use spmill_matrix::lock;

/// A pool whose threads start when there is first work to share, and end when it is dropped.
pub(crate) struct WorkerPool {
    threads: usize,
    pool: OnceLock<Option<ThreadPool>>,
}

/// A handle to the result of work in the background. Dropping it waits for the work, so a write
/// that is under way when a job stops is in the job's last checkpoint, and cannot land during the
/// next run.
pub(crate) struct Started<T>(mpsc::Receiver<T>);

impl<T> Started<T> {
    pub fn wait(self) -> T {
        self.0.recv().expect("work that is started is finished")
    }
}

impl<T> Drop for Started<T> {
    fn drop(&mut self) {
        self.0.recv().ok();
    }
}

/// Calls `work` with each index below `count`. It is a trait object so that rayon is compiled once.
fn for_each_index(pool: &ThreadPool, count: usize, work: &(dyn Fn(usize) + Sync)) {
    pool.install(|| (0..count).into_par_iter().for_each(work));
}

impl WorkerPool {
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), pool: OnceLock::new() }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Applies `work` to each item in parallel, and returns the results in the items' order.
    pub fn map<T: Send, U: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> U + Sync,
    ) -> Vec<U> {
        let items: Vec<T> = items.into_iter().collect();
        let Some(pool) = (items.len() > 1).then(|| self.pool()).flatten() else {
            return items.into_iter().map(work).collect();
        };
        let cells = Vec::from_iter(items.into_iter().map(|item| Mutex::new((Some(item), None))));
        for_each_index(pool, cells.len(), &|index| {
            let (item, result) = &mut *lock(&cells[index]);
            *result = item.take().map(&work);
        });
        cells.iter().map(|cell| lock(cell).1.take().expect("each index has had its turn")).collect()
    }

    /// Sorts `items` in place, with ties in any order.
    pub fn sort_by_key<T: Send>(&self, items: &mut [T], key: impl Fn(&T) -> u64 + Send + Sync) {
        match (items.len() >= 1 << 15).then(|| self.pool()).flatten() {
            Some(pool) => pool.install(|| items.par_sort_unstable_by_key(key)),
            None => items.sort_unstable_by_key(key),
        }
    }

    /// Runs `here` on this thread and `aside` on another, or one after the other if the pool has no
    /// threads.
    pub fn beside<T, U: Send>(
        &self,
        here: impl FnOnce() -> T,
        aside: impl FnOnce() -> U + Send,
    ) -> (T, U) {
        let Some(pool) = self.pool() else { return (here(), aside()) };
        let mut result = None;
        let own = pool.in_place_scope(|scope| {
            scope.spawn(|_| result = Some(aside()));
            here()
        });
        (own, result.expect("the scope waits"))
    }

    /// Starts `work` on another thread, or runs it now if the pool has no threads.
    pub fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Started<T> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let work = move || drop(sender.send(work()));
        match self.pool() {
            Some(pool) => pool.spawn(work),
            None => work(),
        }
        Started(receiver)
    }

    /// Starts the threads on first use. Returns `None` if only one is wanted or the system refuses
    /// them, and the caller then does the work.
    fn pool(&self) -> Option<&ThreadPool> {
        let start = || ThreadPoolBuilder::new().num_threads(self.threads).build().ok();
        self.pool.get_or_init(|| (self.threads > 1).then(start).flatten()).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, thread, time::Duration};

    use super::*;

    #[test]
    fn started_work_is_over_once_its_handle_is_dropped() {
        let pool = WorkerPool::new(2);
        let is_over = Arc::new(OnceLock::new());
        let flag = is_over.clone();
        drop(pool.start(move || {
            // The pause gives a drop that does not wait its chance to be caught.
            thread::sleep(Duration::from_millis(20));
            flag.set(())
        }));
        assert!(is_over.get().is_some());
    }
}
