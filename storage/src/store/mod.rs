//! The `.spm` store: compressed sparse rows in one immutable, checksummed file.
//!
//! Row offsets, columns and weights are three streams, each cut into blocks of a fixed number of
//! values. The block of any row or entry is thus found by division, and a hub row simply spans
//! blocks. A stream's table of blocks is paged, and only the list of pages stays in memory.
//! Entries are ordered by row, then column, then their position in the input. Any ids follow the
//! matrix.

mod checkpointed;
mod codec;
mod id_section;
mod layout;
mod reader;
mod scan;
mod verify;
mod writer;

use std::{path::Path, sync::Arc};

use serde::de::DeserializeOwned;
use spmill_matrix::{Codec, SparseStats};

use self::{
    id_section::IdIndex,
    layout::{HEADER, Index, TRAILER, VERSION, VERSION_WITH_IDS, header},
};
pub(crate) use self::{
    id_section::{IdSectionWriter, MAX_ID},
    layout::MAGIC,
};
pub use self::{reader::StoreReader, writer::StoreWriter};
use crate::io::{Disk, Error, File, Result, envelope};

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
    /// The index of any ids, and its offset.
    ids: Option<(IdIndex, u64)>,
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
        let version = u32::from_le_bytes([a, b, c, d]);
        if file.size() >= HEADER + TRAILER && version != VERSION {
            envelope::check_version(version, VERSION_WITH_IDS)
                .map_err(|problem| file.invalid(problem))?;
        }
        let ids: Option<(IdIndex, u64)> = match version {
            VERSION_WITH_IDS => Some(index_before(&file, file.size(), version)?),
            _ => None,
        };
        let end = ids.as_ref().map_or(file.size(), |(ids, at)| ids.matrix_bytes.min(*at));
        let (index, index_at): (Index, _) = index_before(&file, end, VERSION)?;
        let stats = index.stats().ok_or_else(|| broken(&file, "the index contradicts itself"))?;
        if let Some((ids, _)) = &ids {
            let is_its_matrix =
                (ids.matrix_bytes, ids.matrix_checksum) == (end, index_checksum(&file, end)?);
            if !is_its_matrix || !ids.fits([stats.rows, stats.columns]) {
                return Err(broken(&file, "the ids are not those of the matrix"));
            }
        }
        Ok(Self(Arc::new(StoreInner { file, stats, index, index_at, ids })))
    }

    /// Opens the file at `path`, if it is a sound store.
    pub(crate) fn at(path: &Path, disk: &Arc<Disk>) -> Option<Self> {
        path.is_file().then(|| Self::open(disk.open(path).ok()?).ok())?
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

/// Reads the index of this `version` whose trailer stops at `end`. Also returns where it starts.
fn index_before<T: DeserializeOwned>(file: &File, end: u64, version: u32) -> Result<(T, u64)> {
    let absent = || broken(file, "no index");
    let room = end.checked_sub(HEADER + TRAILER).ok_or_else(absent)?;
    let mut trailer = [0; TRAILER as usize];
    file.read_at(end - TRAILER, &mut trailer)?;
    let len = u64::from_le_bytes(trailer);
    if !(HEADER..=room.min(envelope::LIMIT as u64)).contains(&len) {
        return Err(absent());
    }
    // A truncated file ends in arbitrary bytes, so the length is trusted only if it leads to the
    // index's magic.
    let start = end - TRAILER - len;
    if *file.window(start..start + HEADER)? != header(version) {
        return Err(absent());
    }
    let index = envelope::unseal(MAGIC, version, &file.window(start..start + len)?);
    Ok((index.map_err(|problem| broken(file, &format!("index: {problem}")))?, start))
}

/// Reads the checksum of the index whose trailer stops at `end`.
fn index_checksum(file: &File, end: u64) -> Result<u64> {
    let mut checksum = [0; 8];
    file.read_at(end - TRAILER - 8, &mut checksum)?;
    Ok(u64::from_le_bytes(checksum))
}

fn broken(file: &File, problem: &str) -> Error {
    file.invalid(format!("the store is cut off or damaged ({problem}); copy or import it again"))
}
