//! Keeps a job's files within its share of the page cache.
//!
//! A file that has its share is left to the system. One that has not is treated as if there were no
//! cache: it is read only where it is asked for, and its pages are dropped once they are used.

use std::{
    collections::VecDeque,
    fs, io,
    num::NonZeroU64,
    ops::Range,
    os::fd::AsRawFd,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use rustix::fs::{Advice, fadvise};

use crate::error::is_unsupported;

/// How much of an uncached file may be on its way to the disk before its writer waits.
const WRITE_BACK_DEPTH: u64 = 16 << 20;

/// The same for any result. A large one would otherwise push what is read again out of the cache.
const RESULT_DEPTH: u64 = 128 << 20;

/// A result is flushed after every so many bytes, unless it is still being flushed.
const FLUSH_BYTES: u64 = 32 << 20;

/// The most that the system reads for one request. A read of at least half this is taken to be part
/// of a sweep, and what follows it is requested too.
const REQUEST: u64 = 512 << 10;
const READ_AHEAD: u64 = 2 << 20;

/// The cache drops only whole units. What we read comes in pages, and what we write in larger ones.
const PAGE: u64 = 4 << 10;
const FOLIO: u64 = 2 << 20;

/// One file's standing in the cache.
#[derive(Debug)]
pub struct Share {
    /// What the job's files have not claimed.
    unclaimed: Arc<AtomicU64>,
    claimed: AtomicU64,
    refused: AtomicBool,
    /// Ranges whose write-back has begun, oldest first, and their total length.
    writing: Mutex<(VecDeque<Range<u64>>, u64)>,
    /// The latest flush, and the bytes written since it began.
    flushing: Mutex<(Option<JoinHandle<io::Result<()>>>, u64)>,
}

impl Share {
    pub fn new(unclaimed: Arc<AtomicU64>) -> Self {
        let (writing, flushing) = Default::default();
        Self { unclaimed, claimed: 0.into(), refused: false.into(), writing, flushing }
    }

    pub fn is_cached(&self) -> bool {
        !self.refused.load(Relaxed)
    }

    /// Claims `bytes` more. Once that fails, the file is uncached for good.
    pub fn claim(&self, file: &fs::File, bytes: u64) {
        if self.unclaimed.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok() {
            self.claimed.fetch_add(bytes, Relaxed);
        } else if !self.refused.swap(true, Relaxed) {
            fadvise(file, 0, None, Advice::Random).ok();
            fadvise(file, 0, None, Advice::DontNeed).ok();
        }
    }

    /// Starts reading all of `range` at once, and in a sweep some of what follows.
    pub fn before_read(&self, file: &fs::File, range: &Range<u64>) {
        let len = range.end - range.start;
        let end = range.end + if len >= REQUEST / 2 { READ_AHEAD.min(2 * len) } else { 0 };
        for at in (range.start..end).step_by(REQUEST as usize).take_while(|_| !self.is_cached()) {
            fadvise(file, at, NonZeroU64::new(REQUEST.min(end - at)), Advice::WillNeed).ok();
        }
    }

    pub fn after_read(&self, file: &fs::File, range: &Range<u64>) {
        if !self.is_cached() {
            release(file, range, PAGE);
        }
    }

    /// Starts the write-back of a file that is uncached, or that is `durable` and so will be synced.
    /// Then waits for much older writes, and drops their pages.
    pub fn after_write(&self, file: &fs::File, range: Range<u64>, durable: bool) -> io::Result<()> {
        if range.is_empty() || (self.is_cached() && !durable) {
            return Ok(());
        }
        sync_range(file, &range, libc::SYNC_FILE_RANGE_WRITE)?;
        if durable {
            self.flush_meanwhile(file, range.end - range.start)?;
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
        due.iter().try_for_each(|range| {
            sync_range(file, range, libc::SYNC_FILE_RANGE_WAIT_BEFORE)
                .map(|()| release(file, range, FOLIO))
        })
    }

    /// Write-back ends in the disk's own cache, which on a virtual machine can hold a whole result.
    /// Flushing that as the work goes on leaves little for the final sync to wait for.
    fn flush_meanwhile(&self, file: &fs::File, written: u64) -> io::Result<()> {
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

    /// The system reports a failed write only once, so a sync must ask what the last flush heard.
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
        fadvise(file, start, NonZeroU64::new(range.end - start), Advice::DontNeed).ok();
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.unclaimed.fetch_add(*self.claimed.get_mut(), Relaxed);
    }
}

/// Writes a range back, and waits for that.
pub fn write_back(file: &fs::File, range: &Range<u64>) -> io::Result<()> {
    sync_range(file, range, libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER)
}

fn sync_range(file: &fs::File, range: &Range<u64>, flags: libc::c_uint) -> io::Result<()> {
    let len = range.end - range.start;
    // SAFETY: the call takes only integers, and the descriptor is open.
    #[allow(unsafe_code)]
    let failed =
        unsafe { libc::sync_file_range(file.as_raw_fd(), range.start as _, len as _, flags) } != 0;
    match failed.then(io::Error::last_os_error) {
        // Some sandboxes and file systems lack the call. The final sync then does all the work.
        Some(error) if !is_unsupported(&error) => Err(error),
        _ => Ok(()),
    }
}
