//! The matrix in a store, as `docs/format.md` gives it. Nothing here may ever change, so the index
//! has a type of its own that holds none of the public types.

use std::{fmt, ops::Range};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use spmill_matrix::{Codec, Dtype, MAX_AXIS, SparseStats};
use twox_hash::XxHash3_64;

use crate::io::envelope;

const _: () = assert!(cfg!(target_endian = "little"), "values are copied as they lie in the file");

/// The first bytes of a store. As in PNG, a transfer in text mode spoils them.
pub(crate) const MAGIC: &[u8; 8] = b"\x89SPM\r\n\x1a\n";
/// The version of a store without ids, and of the matrix's index in any store.
pub(super) const VERSION: u32 = 1;
pub(super) const VERSION_WITH_IDS: u32 = 2;

/// The bytes that start a store, and each of its indexes.
pub(super) fn header(version: u32) -> Vec<u8> {
    [&MAGIC[..], &version.to_le_bytes()].concat()
}

/// The bytes that end a store, or the matrix in it: a sealed `index`, and then the trailer.
pub(super) fn tail(version: u32, index: &impl Serialize) -> Vec<u8> {
    let mut bytes = envelope::seal(MAGIC, version, index);
    bytes.extend((bytes.len() as u64).to_le_bytes());
    bytes
}

/// The bytes of the header, which is the magic and the version.
pub(super) const HEADER: u64 = 12;
/// The bytes of the trailer, which gives the length of the sealed index and ends the file.
pub(super) const TRAILER: u64 = 8;

/// Entries in a block of columns or of weights.
pub(super) const BLOCK_ENTRIES: usize = 1 << 14;
/// Row offsets in a block.
pub(super) const BLOCK_OFFSETS: usize = 1 << 13;
/// The number of block references in one page of a stream's table.
pub(super) const PAGE_BLOCKS: usize = 1 << 10;

/// The most entries in a store. The index takes 3 MiB at that size.
pub(super) const MAX_ENTRIES: u64 = 1 << 40;

/// One of the three arrays of compressed sparse rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stream {
    Offsets,
    Columns,
    Weights,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Offsets, Self::Columns, Self::Weights];

    /// The number of values in each block but the last.
    pub fn block(self) -> usize {
        if self == Self::Offsets { BLOCK_OFFSETS } else { BLOCK_ENTRIES }
    }

    /// The size of a value in bytes.
    pub fn width(self, weights: Option<Dtype>) -> usize {
        match self {
            Self::Offsets => 8,
            Self::Columns => 4,
            Self::Weights => weights.map_or(0, Dtype::size),
        }
    }

    /// The number of values in the stream.
    pub fn len(self, stats: &SparseStats) -> u64 {
        match self {
            Self::Offsets => stats.rows + 1,
            Self::Weights if stats.weights.is_none() => 0,
            Self::Columns | Self::Weights => stats.nnz,
        }
    }

    /// The number of blocks in the stream.
    pub fn blocks(self, stats: &SparseStats) -> u64 {
        self.len(stats).div_ceil(self.block() as u64)
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["row offsets", "columns", "weights"][*self as usize])
    }
}

/// The location, codec and checksum of a block or a page.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(super) struct BlockRef {
    pub at: u64,
    pub len: u32,
    pub codec: u32,
    /// The XXH3 of the bytes as they are stored.
    pub checksum: u64,
}

impl BlockRef {
    pub const RAW: u32 = 0;
    pub const ZSTD: u32 = 1;

    pub fn new(at: u64, codec: u32, stored: &[u8]) -> Self {
        Self { at, len: stored.len() as u32, codec, checksum: XxHash3_64::oneshot(stored) }
    }

    pub fn range(&self) -> Range<u64> {
        self.at..self.at.saturating_add(self.len.into())
    }

    pub fn holds(&self, stored: &[u8]) -> bool {
        stored.len() == self.len as usize && XxHash3_64::oneshot(stored) == self.checksum
    }
}

/// The store's footer, with its statistics and the location of its pages.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Index {
    rows: u64,
    columns: u64,
    nnz: u64,
    segments: u64,
    max_degree: u64,
    loops: u64,
    symmetric: bool,
    weight_bytes: u8,
    compressed: bool,
    /// The pages of each stream's table.
    pub pages: [Vec<BlockRef>; 3],
}

impl Index {
    pub fn new(stats: &SparseStats, codec: Codec, pages: [Vec<BlockRef>; 3]) -> Self {
        Self {
            rows: stats.rows,
            columns: stats.columns,
            nnz: stats.nnz,
            segments: stats.segments,
            max_degree: stats.max_degree,
            loops: stats.loops,
            symmetric: stats.symmetric,
            weight_bytes: Stream::Weights.width(stats.weights) as u8,
            compressed: codec == Codec::Zstd,
            pages,
        }
    }

    /// The statistics, or `None` if they contradict each other or the number of pages.
    pub fn stats(&self) -> Option<SparseStats> {
        let &Self { rows, columns, nnz, segments, max_degree, loops, symmetric, .. } = self;
        let weights = match self.weight_bytes {
            0 => None,
            4 => Some(Dtype::F32),
            8 => Some(Dtype::F64),
            _ => return None,
        };
        let stats =
            SparseStats { rows, columns, nnz, weights, segments, max_degree, loops, symmetric };
        let paged = |stream: Stream| {
            let pages = stream.blocks(&stats).div_ceil(PAGE_BLOCKS as u64);
            self.pages[stream as usize].len() as u64 == pages
        };
        let possible = rows.max(columns) <= MAX_AXIS
            && nnz <= MAX_ENTRIES
            && max_degree.max(loops) <= nnz
            && (rows..=rows + nnz).contains(&segments)
            && Stream::ALL.into_iter().all(paged);
        possible.then_some(stats)
    }

    pub fn codec(&self) -> Codec {
        if self.compressed { Codec::Zstd } else { Codec::Raw }
    }
}
