//! A job's access to the disk, through which all of its files are opened.

use std::{
    fs,
    path::Path,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use spmill_matrix::Bytes;

use super::{File, FileInner};
use crate::{
    io::{
        Error, Result,
        cache::{CacheClaim, CacheLimit},
    },
    sys,
};

/// Opens a job's files, counts their traffic, and divides the job's page cache among them.
#[derive(Debug)]
pub struct Disk {
    pub(super) read: AtomicU64,
    pub(super) written: AtomicU64,
    page_cache: CacheLimit,
    /// Whether its scratch files are in memory.
    is_in_memory: bool,
    /// A suffix for the names of drafts, where other shards may be writing the same results.
    pub(crate) tag: OnceLock<String>,
}

impl Disk {
    /// Files claim `page_cache` in the order in which they are opened or grow. A file that does not
    /// fit bypasses the cache. Without a limit, the system decides.
    pub fn new(page_cache: Option<Bytes>) -> Arc<Self> {
        let limit = page_cache.map_or(u64::MAX, |limit| limit.0);
        Arc::new(Self::with(CacheLimit::Shared(Arc::new(limit.into()))))
    }

    /// Leaves the page cache to the system, except that a file larger than all of the `free` cache
    /// bypasses it. Such a file could only push the others out.
    pub fn with_free_cache(free: Bytes) -> Arc<Self> {
        Arc::new(Self::with(CacheLimit::EachFile(free.0)))
    }

    /// A disk whose scratch files are in memory. Their bytes are the caller's to count.
    pub fn in_memory() -> Arc<Self> {
        Arc::new(Self { is_in_memory: true, ..Self::with(CacheLimit::EachFile(u64::MAX)) })
    }

    fn with(page_cache: CacheLimit) -> Self {
        Self {
            read: 0.into(),
            written: 0.into(),
            page_cache,
            is_in_memory: false,
            tag: OnceLock::new(),
        }
    }

    /// Puts `tag` into the names of this job's drafts, so that they differ from those of runs with
    /// other tags.
    pub fn tag_drafts(&self, tag: &str) {
        self.tag.get_or_init(|| format!(".{tag}"));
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
        self.open_part(path, u64::MAX)
    }

    /// Opens an input of which only so many `bytes` will be read, and so need page cache.
    pub(crate) fn open_part(self: &Arc<Self>, path: &Path, bytes: u64) -> Result<File> {
        // Opening a pipe would block until it has a writer, so the type is checked first.
        let metadata = fs::metadata(path).map_err(Error::io("open", path))?;
        if !metadata.is_file() {
            return Err(Error::invalid(path, "this is a folder, pipe or device; name a file"));
        }
        let file = self.adopt(fs::File::open(path).map_err(Error::io("open", path))?, path, false);
        file.0.len.store(metadata.len(), Relaxed);
        file.0.cache.claim(&file.0.file, metadata.len().min(bytes));
        Ok(file)
    }

    /// Creates an unnamed file in `folder`, which the system removes even if the process is killed.
    pub fn scratch(self: &Arc<Self>, folder: &Path) -> Result<File> {
        let file = match self.is_in_memory {
            true => sys::file_in_memory(),
            false => fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)),
        };
        Ok(self.adopt(file.map_err(Error::io("make a scratch file in", folder))?, folder, false))
    }

    pub(crate) fn adopt(self: &Arc<Self>, file: fs::File, path: &Path, durable: bool) -> File {
        File(Arc::new(FileInner {
            file,
            path: path.into(),
            disk: self.clone(),
            durable,
            len: 0.into(),
            direct: OnceLock::new(),
            write_once: OnceLock::new(),
            write_error: OnceLock::new(),
            syncing: Mutex::new(()),
            cache: CacheClaim::new(&self.page_cache),
        }))
    }
}
