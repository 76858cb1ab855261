//! The resources that are passed to every long operation on files.

use std::{path::Path, sync::Arc};

use spmill_matrix::Bytes;

use super::CheckpointScope;
use crate::io::{Disk, File, Progress, Result};

/// The files, memory, threads and checkpoint scope that one piece of work may use.
#[derive(Clone, Copy)]
pub struct IoContext<'a> {
    /// The disk, which opens files and counts their traffic.
    pub disk: &'a Arc<Disk>,
    /// The folder for scratch files. It is created with the first of them.
    pub scratch: &'a Path,
    /// The scope in which the work may save its state. No other work uses it.
    pub checkpoint: &'a CheckpointScope,
    /// The most that the work may keep resident in buffers, windows and heap. It is at least
    /// [`IoContext::FLOOR`].
    pub memory: Bytes,
    /// The most threads that may compute at once.
    pub threads: usize,
    /// The receiver of progress reports.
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
