//! A range of a file, held in memory.

use std::{
    io,
    ops::{Deref, Range},
    sync::atomic::Ordering::Relaxed,
};

use memmap2::{Advice, Mmap, MmapOptions};
use spmill_matrix::LINE;

use super::File;
use crate::{Buffer, Error, Result, error::is_unsupported};

/// A part of a file that is in memory. It is mapped, or copied if the file system cannot map files.
#[derive(Debug)]
pub struct Window(Contents);

#[derive(Debug)]
enum Contents {
    Mapped {
        map: Mmap,
        /// This is declared second, because pages cannot leave the cache while they are mapped.
        _release: Release,
    },
    /// The bytes follow some padding, which aligns them as a mapping would.
    Copied { buffer: Buffer, padding: usize },
}

impl File {
    /// Brings `range` into memory. All of it counts as resident until the window is dropped.
    pub fn window(&self, range: Range<u64>) -> Result<Window> {
        let range = self.within(range)?;
        let len = (range.end - range.start) as usize;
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
            // Left to itself, the system reads around each fault, and what is not cached is wasted.
            if !self.0.cache.is_cached() {
                map.advise(Advice::Random).ok();
            }
            self.0.cache.before_read(&self.0.file, &range);
            // Where this advice is unknown (before Linux 5.14), pages come in as they are touched.
            map.advise(Advice::PopulateRead)
                .or_else(|e| if e.kind() == io::ErrorKind::InvalidInput { Ok(()) } else { Err(e) })
                .map_err(Error::io("read", self.path()))?;
        }
        self.0.disk.read.fetch_add(range.end - range.start, Relaxed);
        Ok(Window(Contents::Mapped { map, _release: Release(self.clone(), range) }))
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
            Contents::Copied { buffer, padding } => &buffer[*padding..],
        }
    }
}

/// Tells the file's share of the page cache that a range has been read, when it is dropped.
#[derive(Debug)]
struct Release(File, Range<u64>);

impl Drop for Release {
    fn drop(&mut self) {
        let Self(File(open), range) = self;
        open.cache.after_read(&open.file, range);
    }
}
