//! What long work is given: somewhere to spill, memory, threads, and someone to report to.

use std::{any::Any, path::Path, sync::Arc};

use spmill_matrix::Bytes;

use crate::{Disk, File, Result, checkpoint::CheckpointScope};

/// What a phase's progress is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Bytes of a file.
    Bytes,
    /// Entries of a sparse matrix.
    Entries,
    /// Rows of a matrix.
    Rows,
}

/// Hears how work goes, and can stop it.
pub trait Progress: Sync {
    /// A phase of `total` units begins, and the one before it is over.
    fn begin(&self, phase: &str, total: u64, unit: Unit);

    /// `done` more units are done. Fails once the work is cancelled, so call it often.
    fn advance(&self, done: u64) -> Result<()>;

    /// Something that the user should know.
    fn note(&self, text: &str);

    /// Where the engine keeps the times of the work, in a type of its own.
    fn recorder(&self) -> Option<&dyn Any> {
        None
    }
}

/// Work that nobody watches.
#[derive(Debug)]
pub struct NoProgress;

impl Progress for NoProgress {
    fn begin(&self, _: &str, _: u64, _: Unit) {}

    fn advance(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn note(&self, _: &str) {}
}

/// Where a piece of work is done.
#[derive(Clone, Copy)]
pub struct IoContext<'a> {
    /// Opens files, and counts their traffic.
    pub disk: &'a Arc<Disk>,
    /// The folder for scratch files. It is made when the first one is.
    pub scratch: &'a Path,
    /// Where the work may keep what a later run can go on from. It is this work's alone.
    pub checkpoint: &'a CheckpointScope,
    /// The most that the work may keep resident: buffers, windows and heap. It is at least
    /// [`IoContext::FLOOR`].
    pub memory: Bytes,
    /// The most threads that may compute at once.
    pub threads: usize,
    /// Who is watching.
    pub progress: &'a dyn Progress,
}

impl IoContext<'_> {
    /// The least memory in which anything is imported, exported, generated or sorted.
    pub const FLOOR: Bytes = Bytes::mib(8);

    /// A new, empty scratch file.
    pub fn scratch_file(&self) -> Result<File> {
        self.disk.scratch(self.scratch)
    }
}
