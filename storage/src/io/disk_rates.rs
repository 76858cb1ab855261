//! Measures a disk and the page cache, by the paths that a job's files take.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use spmill_matrix::{Bytes, mix};

use super::{Buffer, Disk, Error, File, Result};
use crate::sys;

/// The bytes of one request, and the most that are written to one file.
const REQUEST: u64 = 4 << 20;
const MOST_WRITTEN: u64 = 1 << 30;

/// The bytes a second at which a file was written and then read.
#[derive(Clone, Copy, Debug)]
pub struct FileRates {
    /// The rate of reading.
    pub read: f64,
    /// The rate of writing.
    pub write: f64,
}

impl FileRates {
    /// Times the disk under `folder`, with a file that is written for about `duration`.
    pub fn of_disk(folder: &Path, duration: Duration) -> Result<Self> {
        // A mistyped name must not be created, and have some other disk timed.
        folder.metadata().map_err(Error::io("time the disk under", folder))?;
        let file = Disk::new(Some(Bytes(0))).scratch(folder)?;
        Self::measure(&file, duration, |file| file.sync().map(drop))
    }

    /// Times the page cache in the same way.
    pub fn of_cache(folder: &Path, duration: Duration) -> Result<Self> {
        Self::measure(&Disk::new(None).scratch(folder)?, duration, |_| Ok(()))
    }

    fn measure(file: &File, duration: Duration, flush: fn(&File) -> Result<()>) -> Result<Self> {
        let most = MOST_WRITTEN.min(file.room()?.0 / 4).min(sys::free_memory() / 4).max(REQUEST);
        // Some file systems would compress anything but noise.
        let mut block = Buffer::new(REQUEST as usize)?;
        for (index, word) in (0..).zip(bytemuck::cast_slice_mut(&mut block)) {
            *word = mix(index);
        }

        let began = Instant::now();
        while file.size() == 0 || file.size() < most && began.elapsed() < duration {
            file.write_at(file.size(), &block)?;
        }
        flush(file)?;
        let rate_since = |began: Instant| file.size() as f64 / began.elapsed().as_secs_f64();
        let write = rate_since(began);

        let began = Instant::now();
        for at in (0..file.size()).step_by(REQUEST as usize) {
            file.read_at(at, &mut block)?;
        }
        Ok(Self { read: rate_since(began), write })
    }
}
