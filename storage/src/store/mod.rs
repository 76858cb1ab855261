//! The `.spm` store: compressed sparse rows in one immutable, checksummed file.
//!
//! Row offsets, columns and weights are three streams, each cut into blocks of a fixed number of
//! values. The block of any row or entry is thus found by division, and a hub row simply spans
//! blocks. A stream's table of blocks is paged, and only the list of pages stays in memory.
//! Entries are ordered by row, then column, then their position in the input.

mod checkpointed;
mod codec;
mod layout;
mod reader;
mod scan;
mod writer;

use std::sync::Arc;

use spmill_matrix::{Codec, SparseStats};

pub(crate) use self::layout::MAGIC;
use self::layout::{HEADER, Index, TRAILER, VERSION};
pub use self::{reader::StoreReader, writer::StoreWriter};
use crate::io::{Error, File, Result, envelope};

/// An open store. Clones share it.
#[derive(Clone, Debug)]
pub struct Store(Arc<StoreInner>);

#[derive(Debug)]
struct StoreInner {
    file: File,
    stats: SparseStats,
    index: Index,
    /// The offset of the index, where the blocks and pages end.
    index_at: u64,
}

impl Store {
    /// Reads and checks the index. Each block is checked when it is read.
    pub fn open(file: File) -> Result<Self> {
        let mut header = [0; HEADER as usize];
        file.read_at(0, &mut header[..file.size().min(HEADER) as usize])?;
        let [magic @ .., a, b, c, d] = header;
        if magic != *MAGIC {
            return Err(file.invalid("this is not a .spm store; make one with `spmill import`"));
        }
        let broken = |problem: &str| {
            file.invalid(format!(
                "the store is cut off or damaged ({problem}); copy or import it again"
            ))
        };
        let room = file.size().checked_sub(HEADER + TRAILER).ok_or_else(|| broken("no index"))?;
        envelope::check_version(u32::from_le_bytes([a, b, c, d]), VERSION)
            .map_err(|problem| file.invalid(problem))?;

        let mut trailer = [0; TRAILER as usize];
        file.read_at(HEADER + room, &mut trailer)?;
        let len = u64::from_le_bytes(trailer);
        if len > room.min(envelope::LIMIT as u64) {
            return Err(broken("no index"));
        }
        let index_at = HEADER + room - len;
        // A truncated file ends in arbitrary bytes, so the length is trusted only if it leads to
        // the index's magic.
        if len < HEADER || *file.window(index_at..index_at + HEADER)? != header {
            return Err(broken("no index"));
        }
        let index: Index =
            envelope::unseal(MAGIC, VERSION, &file.window(index_at..index_at + len)?)
                .map_err(|problem| broken(&format!("index: {problem}")))?;
        let stats = index.stats().ok_or_else(|| broken("the index contradicts itself"))?;
        Ok(Self(Arc::new(StoreInner { file, stats, index, index_at })))
    }

    /// The matrix's shape and statistics.
    pub fn stats(&self) -> &SparseStats {
        &self.0.stats
    }

    /// The file that holds the store.
    pub fn file(&self) -> &File {
        &self.0.file
    }

    /// The codec that the store was written with. A block that would not shrink is raw under
    /// either.
    pub fn codec(&self) -> Codec {
        self.0.index.codec()
    }

    /// Creates a reader for one thread. It allocates nothing until it reads.
    pub fn reader(&self) -> StoreReader {
        StoreReader::new(self.clone())
    }

    fn damaged(&self, problem: impl std::fmt::Display) -> Error {
        self.file().invalid(format!("the store is damaged: {problem}; copy or import it again"))
    }
}
