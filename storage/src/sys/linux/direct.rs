//! Direct I/O, which bypasses the page cache.

use std::{
    fs,
    io::{self, IoSliceMut},
    ops::Range,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
};

use rustix::fs::{FallocateFlags, OFlags};

/// Opens a file again, with the same access, for direct I/O. The file need not have a name.
pub fn reopen_direct(file: &fs::File) -> io::Result<fs::File> {
    let writable = rustix::fs::fcntl_getfl(file)?.contains(OFlags::RDWR);
    let mut options = fs::File::options();
    options.read(true).write(writable).custom_flags(libc::O_DIRECT);
    options.open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}

/// Fills `pieces` in turn with the bytes from `at` on, in one request, and returns how many it read.
pub fn read_vectored_at(
    file: &fs::File,
    pieces: &mut [IoSliceMut<'_>],
    at: u64,
) -> io::Result<usize> {
    Ok(rustix::io::preadv(file, pieces, at)?)
}

/// Asks for the blocks of a range to be allocated side by side, without changing the file's length.
pub fn preallocate(file: &fs::File, range: Range<u64>) {
    rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, range.start, range.end - range.start)
        .ok();
}
