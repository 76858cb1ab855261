//! Files that are read and written by position, and through mapped windows.

mod direct;
mod disk;
mod window;
mod write_once;

use std::{
    fs, io,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use spmill_matrix::Bytes;

use self::direct::DirectFile;
pub use self::{direct::congruent_padding, disk::Disk, window::Window};
pub(crate) use self::{
    direct::{Congruent, SECTOR},
    write_once::WriteObserver,
};
use super::{Error, Result, cache::CacheClaim};
use crate::sys;

/// A file smaller than this is not worth a second descriptor for direct I/O.
const LEAST_DIRECT_FILE: u64 = 1 << 20;

/// A write smaller than this is buffered, since a direct one would wait for the disk.
const LEAST_DIRECT_WRITE: usize = 64 << 10;

/// The size of the pieces in which data is copied to or from a file. It is also the most that one
/// read or write of a dense matrix keeps resident.
pub const TRANSIT: usize = 1 << 20;

/// An open file. Clones share it, and any thread may read or write any part.
#[derive(Clone, Debug)]
pub struct File(Arc<FileInner>);

#[derive(Debug)]
struct FileInner {
    file: fs::File,
    path: PathBuf,
    disk: Arc<Disk>,
    /// Whether the file will be synced, in which case write-back starts as soon as data is written.
    durable: bool,
    len: AtomicU64,
    cache: CacheClaim,
    /// This is opened when it is first of use.
    direct: OnceLock<Option<DirectFile>>,
    write_once: OnceLock<write_once::WriteOnce>,
    /// The error code of the first failed write-back. The system reports such a failure only once,
    /// so it is remembered here.
    write_error: OnceLock<i32>,
    /// A sync holds this lock until it has recorded its outcome.
    syncing: Mutex<()>,
}

impl File {
    /// The path by which messages name the file.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The file's length when it was opened, or the end of the furthest write since.
    pub fn size(&self) -> u64 {
        self.0.len.load(Relaxed)
    }

    /// The free space on the file's disk.
    pub fn room(&self) -> Result<Bytes> {
        sys::free_space(&self.0.file)
            .map(Bytes)
            .map_err(Error::io("measure the disk of", self.path()))
    }

    /// An error about the file's contents.
    pub fn invalid(&self, problem: impl Into<String>) -> Error {
        Error::invalid(self.path(), problem)
    }

    /// Fills `into` with the bytes from `at` on.
    pub fn read_at(&self, at: u64, into: &mut [u8]) -> Result<()> {
        let range = self.check_range(at..at.saturating_add(into.len() as u64))?;
        if !self.direct_reader().is_some_and(|direct| direct.try_read(at, into)) {
            self.0.cache.before_read(&self.0.file, &range);
            self.0.file.read_exact_at(into, at).map_err(Error::io("read", self.path()))?;
            self.0.cache.after_read(&self.0.file, &range);
        }
        self.0.disk.read.fetch_add(into.len() as u64, Relaxed);
        Ok(())
    }

    /// Whether reads come straight from the disk, as they do for a file that would not stay cached.
    pub fn reads_directly(&self) -> bool {
        self.direct_reader().is_some()
    }

    fn direct_reader(&self) -> Option<&DirectFile> {
        let bypasses_cache = !self.0.cache.is_cached() && self.size() >= LEAST_DIRECT_FILE;
        bypasses_cache.then(|| self.direct())?
    }

    /// A file with room in the cache is written there, since write-back then overlaps the work that follows.
    fn direct_writer(&self, at: u64, len: usize) -> Option<&DirectFile> {
        let is_large = len >= LEAST_DIRECT_WRITE && at + len as u64 >= LEAST_DIRECT_FILE;
        (!self.0.cache.is_cached() && is_large).then(|| self.direct())?
    }

    fn direct(&self) -> Option<&DirectFile> {
        let direct = self.0.direct.get_or_init(|| DirectFile::reopen(&self.0.file));
        direct.as_ref().filter(|direct| !direct.is_refused())
    }

    /// Writes `bytes` at `at`. A checkpointed file skips the ranges that it already has.
    pub fn write_at(&self, at: u64, bytes: &[u8]) -> Result<()> {
        match self.0.write_once.get() {
            Some(write_once) => write_once.fill(at, bytes, |at, bytes| self.write(at, bytes)),
            None => self.write(at, bytes),
        }
    }

    fn write(&self, at: u64, bytes: &[u8]) -> Result<()> {
        let range = at..at + bytes.len() as u64;
        let written = match self.direct_writer(at, bytes.len()) {
            Some(direct) => direct.write(at, bytes, &self.0.file),
            None => self.0.file.write_all_at(bytes, at),
        };
        written.map_err(Error::io("write", self.path()))?;
        self.0.disk.written.fetch_add(bytes.len() as u64, Relaxed);
        self.grow_to(range.end);
        self.check_write_back(self.0.cache.after_write(&self.0.file, range, self.0.durable))
    }

    /// Empties a file that is being written, so that it can be begun again.
    pub fn clear(&self) -> Result<()> {
        self.truncate(0)
    }

    /// Discards everything from byte `len` on.
    pub(crate) fn truncate(&self, len: u64) -> Result<()> {
        self.forget(len..u64::MAX)?;
        self.0.len.store(len, Relaxed);
        // ext4 writes out a file that was truncated to nothing when it is closed, even a scratch
        // file, so a needless truncation is avoided.
        if self.metadata().is_ok_and(|metadata| metadata.len() == len) {
            return Ok(());
        }
        self.0.file.set_len(len).map_err(Error::io("write", self.path()))
    }

    /// Reads from `at` on, in order. Wrap it in a buffer for small reads.
    pub fn reader(&self, at: u64) -> Cursor {
        Cursor { file: self.clone(), at }
    }

    /// Writes from `at` on, in order. Wrap it in a buffer for small writes.
    pub fn writer(&self, at: u64) -> Cursor {
        self.reader(at)
    }

    /// Copies the whole file to `to`.
    pub(crate) fn copy_to(&self, to: &Self) -> Result<()> {
        let mut from = io::BufReader::with_capacity(TRANSIT, self.reader(0));
        io::copy(&mut from, &mut to.writer(0)).map(drop).map_err(Error::io("write", to.path()))
    }

    /// Waits until everything written is on the disk.
    pub(crate) fn sync(&self) -> Result<fs::Metadata> {
        let _turn = self.0.syncing.lock();
        self.check_write_back(self.0.cache.before_sync().and_then(|()| self.0.file.sync_all()))?;
        self.0.cache.after_read(&self.0.file, &(0..self.size()));
        self.metadata().map_err(Error::io("inspect", self.path()))
    }

    pub(crate) fn metadata(&self) -> io::Result<fs::Metadata> {
        self.0.file.metadata()
    }

    /// Records the outcome of a write-back, and fails if this or any earlier one failed.
    fn check_write_back(&self, outcome: io::Result<()>) -> Result<()> {
        if let Err(error) = outcome {
            self.0.write_error.set(error.raw_os_error().unwrap_or(sys::DEVICE_ERROR)).ok();
        }
        let write_error = self.0.write_error.get().map(|&code| io::Error::from_raw_os_error(code));
        write_error.map_or(Ok(()), |error| Err(Error::io("write", self.path())(error)))
    }

    fn check_range(&self, range: Range<u64>) -> Result<Range<u64>> {
        self.check_write_back(Ok(()))?;
        if range.start <= range.end && range.end <= self.size() {
            return Ok(range);
        }
        Err(self.invalid(format!(
            "the file ends at byte {}, but its contents run to byte {}; it was cut off, so copy \
             or make it again",
            self.size(),
            range.end
        )))
    }

    /// Records the file's growth, and claims page cache for it while there is any.
    pub(crate) fn grow_to(&self, end: u64) {
        self.0.cache.claim(&self.0.file, end.saturating_sub(self.0.len.fetch_max(end, Relaxed)));
    }
}

/// A position in a [`File`], for libraries that want a stream. Its errors wrap an [`Error`].
#[derive(Debug)]
pub struct Cursor {
    file: File,
    at: u64,
}

impl io::Read for Cursor {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.file.size().saturating_sub(self.at).min(into.len() as u64) as usize;
        if len > 0 {
            self.file.read_at(self.at, &mut into[..len]).map_err(io::Error::other)?;
        }
        self.at += len as u64;
        Ok(len)
    }
}

impl io::Write for Cursor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(self.at, bytes).map_err(io::Error::other)?;
        self.at += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
