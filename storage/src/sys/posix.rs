//! Calls that every POSIX system has, but that the standard library lacks.

use std::{fs::File, io, path::Path};

use memmap2::{Advice, Mmap};
use rustix::fs::{StatVfs, fstatvfs, statvfs};

/// The error code for a failure of the device.
pub const DEVICE_ERROR: i32 = libc::EIO;

/// The free bytes on the file system that holds `file`.
pub fn free_space(file: &File) -> io::Result<u64> {
    Ok(free_bytes(&fstatvfs(file)?))
}

/// The free bytes on the file system that holds `path`.
pub fn free_space_at(path: &Path) -> io::Result<u64> {
    Ok(free_bytes(&statvfs(path)?))
}

/// The free bytes on a file system. One that reports no size is taken to have no limit.
fn free_bytes(disk: &StatVfs) -> u64 {
    if disk.f_blocks == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) }
}

/// Hints that a page fault in `map` should not read the pages around it.
pub fn disable_read_around(map: &Mmap) {
    map.advise(Advice::Random).ok();
}

/// Unmaps the pages under some bytes. The next touch brings them back.
///
/// # Safety
///
/// The bytes must lie in a shared mapping, whose contents are its file's.
#[allow(unsafe_code)]
pub unsafe fn release_shared_pages(bytes: &[u8]) {
    let before = bytes.as_ptr().addr() % page_size();
    let start = bytes.as_ptr().wrapping_sub(before).cast_mut().cast();
    // This is BSD's name for `posix_madvise`. They are one call on macOS, but glibc ignores the other.
    // SAFETY: the advice leaves a shared mapping's contents as they are.
    unsafe { libc::madvise(start, before + bytes.len(), libc::MADV_DONTNEED) };
}

/// Whether an error from a well-formed call means that the file system does not offer that call.
pub fn is_unsupported(error: &io::Error) -> bool {
    // The last two are one code on Linux, and two on macOS.
    let codes = [libc::EINVAL, libc::ENODEV, libc::ENOSYS, libc::EOPNOTSUPP, libc::ENOTSUP];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

/// The bytes in a page of memory.
pub fn page_size() -> usize {
    rustix::param::page_size()
}
