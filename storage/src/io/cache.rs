//! The page-cache policy, which keeps a job's files within the job's limit.
//!
//! Files claim page cache as they are opened and as they grow. A file whose claims succeed is
//! *cached*, and is left to the system. Any other is treated as if there were no cache. It uses direct
//! I/O or, where it cannot, reads only the requested ranges and drops their pages after use.

use std::{
    collections::VecDeque,
    fs, io,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use crate::sys;

/// The most bytes of an uncached file that may be under write-back before its writer waits.
const WRITE_BACK_DEPTH: u64 = 16 << 20;

/// The same limit for a cached result. Without it, a large result would evict data that is read
/// again.
const RESULT_DEPTH: u64 = 128 << 20;

/// A result is flushed in the background after this many bytes, unless the previous flush is still
/// running.
const FLUSH_BYTES: u64 = 32 << 20;

/// The most that the system reads for one prefetch request. A read of at least half this size is
/// taken to be sequential, and up to `READ_AHEAD` bytes after it are prefetched too.
const REQUEST: u64 = 512 << 10;
const READ_AHEAD: u64 = 2 << 20;

/// The system drops only whole units from the cache. Data that was read is held in pages, and data
/// that was written in folios of up to this size.
const FOLIO: u64 = 2 << 20;

/// How much of the page cache a job's files may claim.
#[derive(Debug)]
pub enum CacheLimit {
    /// All of them draw on these bytes.
    Shared(Arc<AtomicU64>),
    /// Each may have so many bytes, whatever the others have.
    EachFile(u64),
}

/// One file's claim on the page cache, and the state of its write-back.
#[derive(Debug)]
pub struct CacheClaim {
    /// The bytes of the job's limit that no file has claimed.
    unclaimed: Arc<AtomicU64>,
    claimed: AtomicU64,
    refused: AtomicBool,
    /// Ranges whose write-back has begun, oldest first, and their total length.
    writing: Mutex<(VecDeque<Range<u64>>, u64)>,
    /// The latest background flush, and the bytes written since it began.
    flushing: Mutex<(Option<JoinHandle<io::Result<()>>>, u64)>,
}

impl CacheClaim {
    pub fn new(limit: &CacheLimit) -> Self {
        let unclaimed = match limit {
            CacheLimit::Shared(unclaimed) => unclaimed.clone(),
            &CacheLimit::EachFile(bytes) => Arc::new(bytes.into()),
        };
        let (writing, flushing) = Default::default();
        Self { unclaimed, claimed: 0.into(), refused: false.into(), writing, flushing }
    }

    pub fn is_cached(&self) -> bool {
        !self.refused.load(Relaxed)
    }

    /// Claims `bytes` more of the cache. After one claim fails, the file stays uncached.
    pub fn claim(&self, file: &fs::File, bytes: u64) {
        if self.unclaimed.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok() {
            self.claimed.fetch_add(bytes, Relaxed);
        } else if !self.refused.swap(true, Relaxed) {
            sys::disable_read_ahead(file);
            sys::evict_all(file);
        }
    }

    /// For an uncached file, prefetches all of `range` at once, and some of what follows a
    /// sequential read.
    pub fn before_read(&self, file: &fs::File, range: &Range<u64>) {
        let len = range.end - range.start;
        let end = range.end + if len >= REQUEST / 2 { READ_AHEAD.min(2 * len) } else { 0 };
        for at in (range.start..end).step_by(REQUEST as usize).take_while(|_| !self.is_cached()) {
            sys::prefetch(file, at..end.min(at + REQUEST));
        }
    }

    pub fn after_read(&self, file: &fs::File, range: &Range<u64>) {
        if !self.is_cached() {
            release(file, range, sys::page_size() as u64);
        }
    }

    /// Starts the write-back of `range` if the file is uncached, or if it is `durable` and so will
    /// be synced. Then waits for much older writes, and drops their pages.
    pub fn after_write(&self, file: &fs::File, range: Range<u64>, durable: bool) -> io::Result<()> {
        if range.is_empty() || (self.is_cached() && !durable) {
            return Ok(());
        }
        sys::start_write_back(file, &range)?;
        if durable {
            self.flush_in_background(file, range.end - range.start)?;
        }
        let depth = if self.is_cached() { RESULT_DEPTH } else { WRITE_BACK_DEPTH };
        let mut due = Vec::new();
        {
            let (queue, total) = &mut *self.writing.lock().expect("no holder panics");
            *total += range.end - range.start;
            queue.push_back(range);
            while let Some(oldest) = queue.pop_front_if(|_| *total > depth) {
                *total -= oldest.end - oldest.start;
                due.push(oldest);
            }
        }
        for range in &due {
            sys::wait_for_write_back(file, range)?;
            release(file, range, FOLIO);
        }
        Ok(())
    }

    /// Flushes the file on a background thread, if a flush is due. Write-back ends in the disk's
    /// own cache, which on a virtual machine can hold a whole result. Flushing that cache as the
    /// work goes on leaves little for the final sync to wait for.
    fn flush_in_background(&self, file: &fs::File, written: u64) -> io::Result<()> {
        let (flush, since) = &mut *self.flushing.lock().expect("no holder panics");
        *since += written;
        if *since >= FLUSH_BYTES && flush.as_ref().is_none_or(JoinHandle::is_finished) {
            wait_for(flush.take())?;
            let started = file
                .try_clone()
                .and_then(|file| thread::Builder::new().spawn(move || file.sync_data()));
            (*flush, *since) = (started.ok(), 0);
        }
        Ok(())
    }

    /// Waits for the background flush, and returns its error. The system reports a failed write
    /// only once, so the sync that follows would not see it.
    pub fn before_sync(&self) -> io::Result<()> {
        wait_for(self.flushing.lock().expect("no holder panics").0.take())
    }
}

fn wait_for(flush: Option<JoinHandle<io::Result<()>>>) -> io::Result<()> {
    flush.map_or(Ok(()), |flush| flush.join().expect("a flush does not panic"))
}

/// Drops a range's pages. A unit that straddles the end stays for the next range, which drops it.
fn release(file: &fs::File, range: &Range<u64>, unit: u64) {
    let start = range.start - range.start % unit;
    if !range.is_empty() {
        sys::evict(file, start..range.end);
    }
}

impl Drop for CacheClaim {
    fn drop(&mut self) {
        self.unclaimed.fetch_add(*self.claimed.get_mut(), Relaxed);
    }
}
