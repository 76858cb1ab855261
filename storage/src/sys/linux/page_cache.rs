//! Control over a file's pages in the page cache, and over their write-back.
//!
//! None of these calls makes data durable. That takes a sync, which is correct without them.

use std::{fs::File, io, num::NonZeroU64, ops::Range, os::fd::AsRawFd};

use crate::sys::is_unsupported;
use rustix::fs::{Advice, fadvise};

/// Hints that a read of `file` should not read ahead.
pub fn disable_read_ahead(file: &File) {
    fadvise(file, 0, None, Advice::Random).ok();
}

/// Hints that `range` should be read into the cache in the background.
pub fn prefetch(file: &File, range: Range<u64>) {
    advise(file, range, Advice::WillNeed);
}

/// Hints that the clean pages in `range` should be dropped from the cache.
pub fn evict(file: &File, range: Range<u64>) {
    advise(file, range, Advice::DontNeed);
}

/// Hints that all the clean pages of `file` should be dropped from the cache.
pub fn evict_all(file: &File) {
    fadvise(file, 0, None, Advice::DontNeed).ok();
}

/// Starts to write the dirty pages in `range` to the disk, without waiting.
pub fn start_write_back(file: &File, range: &Range<u64>) -> io::Result<()> {
    sync_range(file, range, libc::SYNC_FILE_RANGE_WRITE)
}

/// Waits for the write-back that has been started in `range`.
pub fn wait_for_write_back(file: &File, range: &Range<u64>) -> io::Result<()> {
    sync_range(file, range, libc::SYNC_FILE_RANGE_WAIT_BEFORE)
}

/// Writes the dirty pages in `range` to the disk, and waits for that.
pub fn write_back(file: &File, range: &Range<u64>) -> io::Result<()> {
    sync_range(file, range, libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER)
}

fn advise(file: &File, range: Range<u64>, advice: Advice) {
    // To the system, a length of zero would mean the rest of the file.
    if let Some(len) = NonZeroU64::new(range.end - range.start) {
        fadvise(file, range.start, Some(len), advice).ok();
    }
}

fn sync_range(file: &File, range: &Range<u64>, flags: libc::c_uint) -> io::Result<()> {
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
