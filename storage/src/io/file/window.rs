//! A range of a file, held in memory.

use std::{
    ops::{Deref, Range},
    sync::atomic::Ordering::Relaxed,
};

use memmap2::{Mmap, MmapOptions};
use spmill_matrix::LINE;

use super::{Congruent, File, TRANSIT};
use crate::{
    io::{Buffer, Error, Result},
    sys::{self, is_unsupported},
};

/// A part of a file that is in memory. It is mapped, or copied if the file system cannot map files.
#[derive(Debug)]
pub struct Window(Contents);

#[derive(Debug)]
enum Contents {
    Mapped {
        map: Mmap,
        /// This is declared second, because pages cannot leave the cache while they are mapped.
        _release: EvictOnDrop,
    },
    /// A short range of a file that bypasses the page cache is read into memory that is used again.
    Read(Congruent),
    /// The bytes follow some padding, which aligns them as a mapping would.
    Copied { buffer: Buffer, padding: usize },
}

impl File {
    /// Brings `range` into memory. All of it counts as resident until the window is dropped.
    pub fn window(&self, range: Range<u64>) -> Result<Window> {
        let range = self.check_range(range)?;
        let len = (range.end - range.start) as usize;
        if len <= TRANSIT && self.reads_directly() {
            let mut bytes = Congruent::new(range.start, len);
            return self.read_at(range.start, &mut bytes).map(|()| Window(Contents::Read(bytes)));
        }
        // SAFETY: a mapping is sound while nobody changes its bytes. Our own files are written
        // before they are mapped, and for inputs that is the documented duty of the caller. Indices
        // are copied out before they are checked, so a breach can spoil values but not memory.
        #[allow(unsafe_code)]
        let map = unsafe { MmapOptions::new().offset(range.start).len(len).map(&self.0.file) };
        match map {
            Ok(map) => self.populate(map, range),
            Err(error) if is_unsupported(&error) => self.copy_out(range.start, len),
            Err(error) => Err(Error::io("map", self.path())(error)),
        }
    }

    fn populate(&self, map: Mmap, range: Range<u64>) -> Result<Window> {
        if !range.is_empty() {
            // By default the system reads around each page fault, which is wasted on an uncached
            // file.
            if !self.0.cache.is_cached() {
                sys::disable_read_around(&map);
            }
            self.0.cache.before_read(&self.0.file, &range);
            sys::populate(&map).map_err(Error::io("read", self.path()))?;
        }
        self.0.disk.read.fetch_add(range.end - range.start, Relaxed);
        Ok(Window(Contents::Mapped { map, _release: EvictOnDrop(self.clone(), range) }))
    }

    fn copy_out(&self, at: u64, len: usize) -> Result<Window> {
        let padding = at as usize % LINE;
        let mut buffer = Buffer::new(padding + len)?;
        self.read_at(at, &mut buffer[padding..])?;
        Ok(Window(Contents::Copied { buffer, padding }))
    }
}

impl Deref for Window {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Contents::Mapped { map, .. } => map,
            Contents::Read(bytes) => bytes,
            Contents::Copied { buffer, padding } => &buffer[*padding..],
        }
    }
}

/// When it is dropped, tells the file's claim on the page cache that a range has been read.
#[derive(Debug)]
struct EvictOnDrop(File, Range<u64>);

impl Drop for EvictOnDrop {
    fn drop(&mut self) {
        let Self(File(open), range) = self;
        open.cache.after_read(&open.file, range);
    }
}
