//! Files that are read and written by position, through mapped windows and a rationed page cache.

use std::{
    collections::VecDeque,
    fs, io,
    num::NonZeroU64,
    ops::{Deref, Range},
    os::{fd::AsRawFd, unix::fs::FileExt},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use memmap2::{Mmap, MmapOptions};
use rustix::fs::{Advice, fadvise};
use spmill_matrix::Bytes;

use crate::{Error, Result};

/// How much of a file may be on its way to the disk before its writer waits.
const WRITE_BACK_DEPTH: u64 = 64 << 20;

/// The largest unit in which the page cache holds a file. It drops only whole units.
const FOLIO: u64 = 2 << 20;

/// One job's use of storage.
#[derive(Debug)]
pub struct Disk {
    read: AtomicU64,
    written: AtomicU64,
    /// Page cache that no file has claimed yet.
    unclaimed: AtomicU64,
}

impl Disk {
    /// Files share `page_cache` in the order in which they come, and a file that does not fit has
    /// its pages dropped after each use. Without a limit, the system decides.
    pub fn new(page_cache: Option<Bytes>) -> Arc<Self> {
        let unclaimed = page_cache.map_or(u64::MAX, |limit| limit.0).into();
        Arc::new(Self { read: 0.into(), written: 0.into(), unclaimed })
    }

    /// The bytes read or mapped so far.
    pub fn bytes_read(&self) -> u64 {
        self.read.load(Relaxed)
    }

    /// The bytes written so far.
    pub fn bytes_written(&self) -> u64 {
        self.written.load(Relaxed)
    }

    /// Opens an input.
    pub fn open(self: &Arc<Self>, path: &Path) -> Result<File> {
        // Opening a pipe would wait for its writer, so look first.
        let metadata = fs::metadata(path).map_err(Error::io("open", path))?;
        if !metadata.is_file() {
            return Err(Error::invalid(path, "this is a folder, pipe or device; name a file"));
        }
        let file = self.adopt(fs::File::open(path).map_err(Error::io("open", path))?, path, false);
        file.grow_to(metadata.len());
        Ok(file)
    }

    /// A file in `folder` with no name, which the system removes even if the process is killed.
    pub fn scratch(self: &Arc<Self>, folder: &Path) -> Result<File> {
        let file = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        Ok(self.adopt(file.map_err(Error::io("make a scratch file in", folder))?, folder, false))
    }

    pub(crate) fn adopt(self: &Arc<Self>, file: fs::File, path: &Path, durable: bool) -> File {
        File(Arc::new(Open {
            file,
            path: path.into(),
            disk: self.clone(),
            durable,
            len: 0.into(),
            claimed: 0.into(),
            cached: true.into(),
            writing: Mutex::default(),
        }))
    }
}

/// An open file. Clones share it, and any thread may read or write any part.
#[derive(Clone, Debug)]
pub struct File(Arc<Open>);

#[derive(Debug)]
struct Open {
    file: fs::File,
    path: PathBuf,
    disk: Arc<Disk>,
    /// It will be synced, so write-back might as well start at once.
    durable: bool,
    len: AtomicU64,
    claimed: AtomicU64,
    cached: AtomicBool,
    /// Ranges whose write-back has begun, oldest first, and their total length.
    writing: Mutex<(VecDeque<Range<u64>>, u64)>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.disk.unclaimed.fetch_add(*self.claimed.get_mut(), Relaxed);
    }
}

impl File {
    /// The name that messages give it.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Its length when it was opened, or the end of the furthest write.
    pub fn size(&self) -> u64 {
        self.0.len.load(Relaxed)
    }

    /// An error about its contents.
    pub fn invalid(&self, problem: impl Into<String>) -> Error {
        Error::invalid(self.path(), problem)
    }

    /// Fills `into` with the bytes from `at` on.
    pub fn read_at(&self, at: u64, into: &mut [u8]) -> Result<()> {
        let range = self.within(at..at.saturating_add(into.len() as u64))?;
        self.0.file.read_exact_at(into, at).map_err(Error::io("read", self.path()))?;
        self.0.disk.read.fetch_add(into.len() as u64, Relaxed);
        self.release(range);
        Ok(())
    }

    /// Maps `range` and brings it in. All of it counts as resident until the window is dropped.
    pub fn window(&self, range: Range<u64>) -> Result<Window> {
        let range = self.within(range)?;
        let len = range.end - range.start;
        // SAFETY: a mapping is sound while nobody changes its bytes. Our own files are written
        // before they are mapped, and for inputs that is the documented duty of the caller. Indices
        // are copied out before they are checked, so a breach can spoil values but not memory.
        #[allow(unsafe_code)]
        let map =
            unsafe { MmapOptions::new().offset(range.start).len(len as usize).map(&self.0.file) };
        let map = map.map_err(Error::io("map", self.path()))?;
        if len > 0 {
            // Where this advice is unknown (before Linux 5.14), pages come in as they are touched.
            map.advise(memmap2::Advice::PopulateRead)
                .or_else(|e| if e.kind() == io::ErrorKind::InvalidInput { Ok(()) } else { Err(e) })
                .map_err(Error::io("read", self.path()))?;
        }
        self.0.disk.read.fetch_add(len, Relaxed);
        Ok(Window { map, _release: Release(self.clone(), range) })
    }

    /// Writes `bytes` at `at`.
    pub fn write_at(&self, at: u64, bytes: &[u8]) -> Result<()> {
        let range = at..at + bytes.len() as u64;
        self.0.file.write_all_at(bytes, at).map_err(Error::io("write", self.path()))?;
        self.0.disk.written.fetch_add(bytes.len() as u64, Relaxed);
        self.grow_to(range.end);
        if !range.is_empty() && (self.0.durable || !self.0.cached.load(Relaxed)) {
            self.write_back(range).map_err(Error::io("write", self.path()))?;
        }
        Ok(())
    }

    /// Reads from `at` on, in order. Wrap it in a buffer for small reads.
    pub fn reader(&self, at: u64) -> Cursor {
        Cursor { file: self.clone(), at }
    }

    /// Writes from `at` on, in order. Wrap it in a buffer for small writes.
    pub fn writer(&self, at: u64) -> Cursor {
        self.reader(at)
    }

    /// Waits until everything written is on the disk.
    pub(crate) fn sync(&self) -> Result<fs::Metadata> {
        self.0.file.sync_all().map_err(Error::io("write", self.path()))?;
        self.release(0..self.size());
        self.0.file.metadata().map_err(Error::io("inspect", self.path()))
    }

    fn within(&self, range: Range<u64>) -> Result<Range<u64>> {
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
    fn grow_to(&self, end: u64) {
        let Open { len, disk, claimed, cached, .. } = &*self.0;
        let growth = end.saturating_sub(len.fetch_max(end, Relaxed));
        if disk.unclaimed.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(growth)).is_ok() {
            claimed.fetch_add(growth, Relaxed);
        } else {
            cached.store(false, Relaxed);
        }
    }

    /// Starts writing `range` to the disk, and waits for older writes, which bounds dirty pages.
    fn write_back(&self, range: Range<u64>) -> io::Result<()> {
        self.sync_range(&range, libc::SYNC_FILE_RANGE_WRITE)?;
        let mut due = Vec::new();
        {
            let (queue, total) = &mut *self.0.writing.lock().expect("no holder panics");
            *total += range.end - range.start;
            queue.push_back(range);
            while let Some(oldest) = queue.pop_front_if(|_| *total > WRITE_BACK_DEPTH) {
                *total -= oldest.end - oldest.start;
                due.push(oldest);
            }
        }
        for range in due {
            self.sync_range(&range, libc::SYNC_FILE_RANGE_WAIT_BEFORE)?;
            self.release(range);
        }
        Ok(())
    }

    fn sync_range(&self, range: &Range<u64>, flags: libc::c_uint) -> io::Result<()> {
        let (fd, len) = (self.0.file.as_raw_fd(), range.end - range.start);
        // SAFETY: the call takes only integers, and the descriptor is open.
        #[allow(unsafe_code)]
        let failed = unsafe { libc::sync_file_range(fd, range.start as _, len as _, flags) } != 0;
        match failed.then(io::Error::last_os_error) {
            // Some sandboxes lack the call. The final sync then does all the work.
            Some(error) if error.kind() != io::ErrorKind::Unsupported => Err(error),
            _ => Ok(()),
        }
    }

    /// Drops the pages of a range that has been used, unless the file has its share of the cache.
    /// A folio that straddles the end stays for the next range, which drops it.
    fn release(&self, range: Range<u64>) {
        let start = range.start - range.start % FOLIO;
        if !self.0.cached.load(Relaxed) && !range.is_empty() {
            fadvise(&self.0.file, start, NonZeroU64::new(range.end - start), Advice::DontNeed).ok();
        }
    }
}

/// A mapped part of a file.
#[derive(Debug)]
pub struct Window {
    map: Mmap,
    /// Declared second, because mapped pages cannot be dropped.
    _release: Release,
}

#[derive(Debug)]
struct Release(File, Range<u64>);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.release(self.1.clone());
    }
}

impl Deref for Window {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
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
