//! The calls that differ between systems, with nothing but POSIX. macOS uses these.
//!
//! There is no direct I/O and no control over the page cache, so every file is mapped or buffered, and
//! the system decides what stays cached. Scratch may land on a file system in memory, if `TMPDIR` is one.

#![allow(unsafe_code)]

use std::{
    env, fs,
    io::{self, IoSliceMut},
    mem,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};

use memmap2::{Mmap, MmapMut};

/// The program takes no measures of its own to keep its code and its heap small.
pub mod frugal {
    /// Would say whether the size of the code and of the idle heap matters under a budget.
    pub fn is_tight(_: u64) -> bool {
        false
    }

    /// Would say that the process exists only to run the program.
    pub fn claim_process() {}

    /// Would make the program take less memory.
    pub fn economise() {}

    /// Would unmap the code of earlier phases.
    pub fn shed_code() {}

    /// Would give back the free pages amid the heap.
    pub fn trim_heap() {}
}

/// Declares hints that this system cannot pass on.
macro_rules! ignored {
    ($($name:ident($($Argument:ty),*) $(-> $Output:ty = $output:expr)?;)+) => {$(
        /// A hint, which this system ignores.
        pub fn $name($(_: $Argument),*) $(-> $Output)? { $($output)? }
    )+};
}

ignored! {
    preallocate(&fs::File, Range<u64>);
    disable_read_ahead(&fs::File);
    prefetch(&fs::File, Range<u64>);
    evict(&fs::File, Range<u64>);
    evict_all(&fs::File);
    start_write_back(&fs::File, &Range<u64>) -> io::Result<()> = Ok(());
    wait_for_write_back(&fs::File, &Range<u64>) -> io::Result<()> = Ok(());
    write_back(&fs::File, &Range<u64>) -> io::Result<()> = Ok(());
    prefer_huge_pages(&MmapMut);
    populate(&Mmap) -> io::Result<()> = Ok(());
}

/// A hint, which this system ignores.
pub fn prefer_huge_pages_for_vec<T>(_: &mut Vec<T>) {}

/// Fails, as a file system without direct I/O does.
pub fn reopen_direct(_: &fs::File) -> io::Result<fs::File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Fills the first of `pieces` that has room with the bytes from `at` on, and returns how many it read.
pub fn read_vectored_at(
    file: &fs::File,
    pieces: &mut [IoSliceMut<'_>],
    at: u64,
) -> io::Result<usize> {
    pieces.iter_mut().find(|piece| !piece.is_empty()).map_or(Ok(0), |piece| file.read_at(piece, at))
}

/// The folder for the scratch of a job that has no output file and names no folder itself.
pub fn temporary_folder() -> PathBuf {
    env::temp_dir()
}

/// Returns a temporary folder as it is.
pub fn prefer_disk(folder: PathBuf) -> PathBuf {
    folder
}

/// POSIX cannot tell whether a folder is in memory.
pub fn is_in_memory(_: &Path) -> bool {
    false
}

/// Creates an empty file that has no name. It stays in the page cache for as long as it is small.
pub fn file_in_memory() -> io::Result<fs::File> {
    tempfile::tempfile()
}

/// Half of the machine's memory, since nothing portable says how much of it is free.
pub fn available_memory() -> u64 {
    // SAFETY: it takes only an integer.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    pages.max(0) as u64 * super::page_size() as u64 / 2
}

/// NVIDIA has a driver only for Linux. A job that asks for a GPU looks for the library all the same.
pub fn has_gpu_driver() -> bool {
    false
}

/// The release of NVIDIA's driver is not known.
pub fn gpu_driver_version() -> Option<String> {
    None
}

/// POSIX cannot name the file that is mapped at an address.
pub(super) fn path_mapped_at(_: usize) -> Option<String> {
    None
}

/// The process's resident memory, for which its peak has to stand in.
pub fn resident_bytes() -> u64 {
    peak_resident_bytes()
}

/// The most resident memory that the process has had.
pub fn peak_resident_bytes() -> u64 {
    // SAFETY: zeros are a valid `rusage`, and the call only fills it in.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    let unit = if cfg!(target_os = "macos") { 1 } else { 1 << 10 };
    usage.ru_maxrss as u64 * unit
}

/// POSIX does not say how long a thread has waited for a core.
pub fn runnable_time() -> Option<Duration> {
    None
}
