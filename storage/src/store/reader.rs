//! Reads any range of a store's offsets or entries. They are copied out of mapped windows or read
//! straight from the disk, and then checked.

use std::{fmt, mem, ops::Range};

use spmill_matrix::{Bytes, Dtype};

use super::{
    Store,
    codec::BlockDecompressor,
    layout::{BlockRef, PAGE_BLOCKS, Stream},
};
use crate::io::{Error, Result, Window};

/// The most bytes that are mapped at once.
const WINDOW: u64 = 768 << 10;

/// A stream that is read in order, straight from the disk, is read ahead by up to this much.
const READ_AHEAD: u64 = WINDOW / 3;

/// Reads one store, on one thread. Consecutive ranges decode each block only once.
pub struct StoreReader {
    blocks: BlockReader,
    /// For each stream, the last block that was only partly requested.
    partial: [CachedBlock<u8>; 3],
}

/// Reads, verifies and decompresses whole blocks.
struct BlockReader {
    store: Store,
    pages: [CachedBlock<BlockRef>; 3],
    /// For each stream, the part of the file that is in memory, and the block after the last one read.
    windows: [Option<(Range<u64>, Window)>; 3],
    next_blocks: [u64; 3],
    decompressor: Option<BlockDecompressor>,
}

/// The contents of one block or page.
#[derive(Default)]
struct CachedBlock<T> {
    number: Option<u64>,
    values: Vec<T>,
}

impl<T: Copy + Default> CachedBlock<T> {
    fn get(
        &mut self,
        number: u64,
        len: usize,
        fill: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<&[T]> {
        if self.number != Some(number) {
            self.number = None;
            self.values.resize(len, T::default());
            fill(&mut self.values)?;
            self.number = Some(number);
        }
        Ok(&self.values)
    }
}

impl StoreReader {
    /// The most that one reader keeps resident: a window, a block and a page of each stream, and
    /// zstd's state with its planes.
    pub const FOOTPRINT: Bytes = Bytes::kib(1536);

    pub(super) fn new(store: Store) -> Self {
        let (pages, windows, next_blocks, decompressor) = Default::default();
        let blocks = BlockReader { store, pages, windows, next_blocks, decompressor };
        Self { blocks, partial: Default::default() }
    }

    /// Fills `into` with consecutive row offsets, starting with that of row `first`. There are
    /// `rows + 1` in all. They are checked to run from 0 to `nnz`, never to fall, and to make no
    /// row longer than `max_degree`.
    ///
    /// # Panics
    /// If the range passes the last offset.
    pub fn offsets(&mut self, first: u64, into: &mut [u64]) -> Result<()> {
        self.read(Stream::Offsets, first, bytemuck::cast_slice_mut(into), 8, None, |_| {})?;
        let store = &self.blocks.store;
        let end = first + into.len() as u64;
        let stats = store.stats();
        let (Some(&low), Some(&high)) = (into.first(), into.last()) else { return Ok(()) };
        let fits = |pair: &[u64]| pair[0] <= pair[1] && pair[1] - pair[0] <= stats.max_degree;
        let starts_right = first > 0 || low == 0;
        let ends_right = if end > stats.rows { high == stats.nnz } else { high <= stats.nnz };
        if !(starts_right && ends_right && into.windows(2).all(fits)) {
            return Err(store.damaged(format_args!("row offsets {first} to {end} are impossible")));
        }
        Ok(())
    }

    /// Fills `columns` with the columns of the entries from `first` on, and checks that they are
    /// inside the shape. Unless it is empty, `weights` receives their weights as `dtype`, f32 or
    /// f64. It needs no alignment, and an unweighted store gives ones.
    ///
    /// # Panics
    /// If the range passes the last entry, or `weights` has another length.
    pub fn entries(
        &mut self,
        first: u64,
        columns: &mut [u32],
        weights: &mut [u8],
        dtype: Dtype,
    ) -> Result<()> {
        let stats = *self.blocks.store.stats();
        // Each block is checked while it is still in the cache. The number of columns fits 32 bits.
        let (width, mut outside) = (stats.columns as u32, false);
        self.read(Stream::Columns, first, bytemuck::cast_slice_mut(columns), 4, None, |block| {
            let block: &[u32] = bytemuck::cast_slice(block);
            outside |= block.iter().fold(false, |any, &column| any | (column >= width));
        })?;
        if outside {
            let entry = first + columns.iter().take_while(|&&column| column < width).count() as u64;
            let problem = format_args!("entry {entry} lies past its {width} columns");
            return Err(self.blocks.store.damaged(problem));
        }

        if weights.is_empty() {
            return Ok(());
        }
        assert_eq!(dtype, dtype.real(), "weights are f32 or f64");
        assert_eq!(weights.len(), columns.len() * dtype.size(), "room for each weight");
        let convert: Option<ConvertWeights> = match (stats.weights, dtype) {
            (Some(Dtype::F64), Dtype::F32) => Some(narrow),
            (Some(Dtype::F32), Dtype::F64) => Some(widen),
            (Some(_), _) => None,
            (None, _) => {
                match dtype {
                    Dtype::F32 => weights.as_chunks_mut().0.fill(1f32.to_le_bytes()),
                    _ => weights.as_chunks_mut().0.fill(1f64.to_le_bytes()),
                }
                return Ok(());
            }
        };
        self.read(Stream::Weights, first, weights, dtype.size(), convert, |_| {})
    }

    /// Where the column of an entry lies in the file, if it will be read from there with no copy into
    /// a buffer that is congruent with that place.
    pub fn column_offset(&mut self, entry: u64) -> Result<Option<u64>> {
        let BlockReader { store, pages, .. } = &mut self.blocks;
        if entry >= store.stats().nnz || !store.file().reads_directly() {
            return Ok(None);
        }
        let (stream, step) = (Stream::Columns, Stream::Columns.block() as u64);
        let block_ref = block_refs(store, &mut pages[stream as usize], stream, entry / step)?[0];
        Ok((block_ref.codec == BlockRef::RAW)
            .then(|| block_ref.at.wrapping_add(4 * (entry % step))))
    }

    /// The bytes that a stream's blocks and pages take in the file.
    pub(super) fn stored_bytes(&mut self, stream: Stream) -> Result<u64> {
        let BlockReader { store, pages, .. } = &mut self.blocks;
        let mut total = 0;
        for block in (0..stream.blocks(store.stats())).step_by(PAGE_BLOCKS) {
            let page = block_refs(store, &mut pages[stream as usize], stream, block)?;
            total += page.iter().map(|block_ref| u64::from(block_ref.len)).sum::<u64>();
            total += size_of_val(page) as u64;
        }
        Ok(total)
    }

    /// Fills `into`, whose values take `size` bytes, a block at a time, and calls `inspect` on each
    /// filled part.
    fn read(
        &mut self,
        stream: Stream,
        first: u64,
        into: &mut [u8],
        size: usize,
        convert: Option<ConvertWeights>,
        mut inspect: impl FnMut(&[u8]),
    ) -> Result<()> {
        let stats = self.blocks.store.stats();
        let len = stream.len(stats);
        let width = stream.width(stats.weights);
        let step = stream.block() as u64;
        let end = first + (into.len() / size) as u64;
        assert!(end <= len, "{stream} {first} to {end}, of {len}");

        let (mut position, mut rest) = (first, into);
        while position < end {
            let wanted = position / step..end.div_ceil(step);
            let held = step.min(len - wanted.start * step) as usize;
            let skip = (position % step) as usize;
            let count = (held - skip).min(rest.len() / size);
            if skip == 0 && convert.is_none() {
                let filled = self.blocks.read_directly(stream, wanted.start, rest, &mut inspect)?;
                if filled > 0 {
                    rest = &mut rest[filled..];
                    position += (filled / size) as u64;
                    continue;
                }
            }
            let to = rest.split_off_mut(..count * size).expect("the count fits");
            if count == held && convert.is_none() {
                self.blocks.fetch(stream, wanted, to)?;
            } else {
                let number = wanted.start;
                let fetch = |block: &mut [u8]| self.blocks.fetch(stream, wanted, block);
                let block = self.partial[stream as usize].get(number, held * width, fetch)?;
                let from = &block[skip * width..][..count * width];
                convert.unwrap_or(|from, to| to.copy_from_slice(from))(from, to);
            }
            inspect(to);
            position += count as u64;
        }
        // Only a window that is short enough to leave room for the other streams' is kept.
        let direct = self.blocks.store.file().reads_directly();
        self.blocks.windows[stream as usize]
            .take_if(|(span, _)| !direct || span.end - span.start > READ_AHEAD);
        Ok(())
    }
}

impl BlockReader {
    /// Reads the raw blocks that lie side by side from `first` on straight into `into`, checks them
    /// there, and returns the bytes that they fill. It declines a file that is cached, and a lone block.
    fn read_directly(
        &mut self,
        stream: Stream,
        first: u64,
        into: &mut [u8],
        inspect: &mut impl FnMut(&[u8]),
    ) -> Result<usize> {
        let store = &self.store;
        let block_bytes = stream.block() * stream.width(store.stats().weights);
        if into.len() < 2 * block_bytes || !store.file().reads_directly() {
            return Ok(0);
        }
        let block_refs = block_refs(store, &mut self.pages[stream as usize], stream, first)?;
        let follows_on = |&(index, block_ref): &(usize, &BlockRef)| {
            let is_whole =
                block_ref.codec == BlockRef::RAW && block_ref.len as usize == block_bytes;
            is_whole && block_ref.at.wrapping_sub(block_refs[0].at) == (index * block_bytes) as u64
        };
        let fitting = block_refs.iter().take(into.len() / block_bytes);
        let into = &mut into[..fitting.enumerate().take_while(follows_on).count() * block_bytes];
        if !into.is_empty() {
            store.file().read_at(block_refs[0].at, into)?;
        }
        for (number, (block_ref, block)) in
            (first..).zip(block_refs.iter().zip(into.chunks(block_bytes)))
        {
            if !block_ref.holds(block) {
                return Err(damaged_block(store, stream, number, block_ref, BAD_CHECKSUM));
            }
            inspect(block);
        }
        Ok(into.len())
    }

    /// Decodes the first of the `wanted` blocks. Those that follow it in the file share its window.
    fn fetch(&mut self, stream: Stream, wanted: Range<u64>, into: &mut [u8]) -> Result<()> {
        let (store, number) = (&self.store, wanted.start);
        let block_refs = block_refs(store, &mut self.pages[stream as usize], stream, number)?;
        let (block_ref, range) = (block_refs[0], block_refs[0].range());
        let damaged = |how| damaged_block(store, stream, number, &block_ref, how);
        if block_ref.len as usize > into.len() {
            return Err(damaged("is too long"));
        }

        let in_order = mem::replace(&mut self.next_blocks[stream as usize], number + 1) == number;
        let (most_blocks, most_bytes) = match store.file().reads_directly() {
            true if in_order => (usize::MAX, READ_AHEAD),
            true => (wanted.count(), READ_AHEAD),
            false => (wanted.count(), WINDOW),
        };
        let window = &mut self.windows[stream as usize];
        window.take_if(|(mapped, _)| range.start < mapped.start || mapped.end < range.end);
        let (mapped, window) = match window {
            Some(open) => open,
            closed => {
                let mut span = range.clone();
                for next in block_refs.iter().take(most_blocks).skip(1).map(BlockRef::range) {
                    if next.start != span.end || next.end - span.start > most_bytes {
                        break;
                    }
                    span.end = next.end;
                }
                closed.insert((span.clone(), store.file().window(span)?))
            }
        };
        let stored = &window[(range.start - mapped.start) as usize..][..block_ref.len as usize];

        let sound = match block_ref.codec {
            BlockRef::RAW if stored.len() == into.len() => {
                into.copy_from_slice(stored);
                block_ref.holds(into)
            }
            BlockRef::ZSTD => {
                let width = stream.width(store.stats().weights);
                let decompressor = self.decompressor.get_or_insert_default();
                block_ref.holds(stored) && decompressor.unpack(stream, width, stored, into)
            }
            _ => return Err(damaged("is in no known form")),
        };
        if sound { Ok(()) } else { Err(damaged(BAD_CHECKSUM)) }
    }
}

const BAD_CHECKSUM: &str = "does not match its checksum";

fn damaged_block(
    store: &Store,
    stream: Stream,
    number: u64,
    block_ref: &BlockRef,
    how: &str,
) -> Error {
    store.damaged(format_args!("block {number} of the {stream}, at byte {}, {how}", block_ref.at))
}

/// The references to `block` and to the later blocks on the same page.
fn block_refs<'a>(
    store: &Store,
    page: &'a mut CachedBlock<BlockRef>,
    stream: Stream,
    block: u64,
) -> Result<&'a [BlockRef]> {
    let step = PAGE_BLOCKS as u64;
    let number = block / step;
    let len = step.min(stream.blocks(store.stats()) - number * step) as usize;
    let page = page.get(number, len, |page| {
        let block_ref = store.0.index.pages[stream as usize][number as usize];
        let bytes = bytemuck::cast_slice_mut(page);
        store.file().read_at(block_ref.at, bytes)?;
        if !block_ref.holds(bytes) {
            return Err(store.damaged(format_args!(
                "page {number} of the table of {stream}, at byte {}, does not match its checksum",
                block_ref.at
            )));
        }
        Ok(())
    })?;
    Ok(&page[(block % step) as usize..])
}

/// Converts the bytes of weights from one float type to the other.
type ConvertWeights = fn(&[u8], &mut [u8]);

fn narrow(from: &[u8], to: &mut [u8]) {
    for (to, &from) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
        *to = (f64::from_le_bytes(from) as f32).to_le_bytes();
    }
}

fn widen(from: &[u8], to: &mut [u8]) {
    for (to, &from) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
        *to = f64::from(f32::from_le_bytes(from)).to_le_bytes();
    }
}

impl fmt::Debug for StoreReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreReader").field(&self.blocks.store.file().path()).finish()
    }
}
