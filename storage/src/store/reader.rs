//! Any range of a store's offsets or entries, copied out of mapped windows and then checked.

use std::{fmt, ops::Range};

use spmill_matrix::{Bytes, Dtype};

use super::{
    Store,
    codec::Unpacker,
    layout::{PAGE_BLOCKS, Place, Stream},
};
use crate::{Result, Window};

/// The most that is mapped at once.
const WINDOW: u64 = 768 << 10;

/// Reads one store, on one thread. Ranges that follow each other decode each block once.
pub struct StoreReader {
    blocks: Blocks,
    /// For each stream, the last block of which only a part was wanted.
    partial: [Cached<u8>; 3],
}

/// Fetches whole blocks.
struct Blocks {
    store: Store,
    pages: [Cached<Place>; 3],
    window: Option<(Range<u64>, Window)>,
    unpacker: Option<Unpacker>,
}

/// The contents of one block or page.
#[derive(Default)]
struct Cached<T> {
    number: Option<u64>,
    values: Vec<T>,
}

impl<T: Copy + Default> Cached<T> {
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
        let blocks = Blocks { store, pages: Default::default(), window: None, unpacker: None };
        Self { blocks, partial: Default::default() }
    }

    /// Fills `into` with the row offsets from that of row `first` on; there are `rows + 1` in all.
    /// They run from 0 to `nnz`, never fall, and make no row longer than `max_degree`.
    ///
    /// # Panics
    /// If the range passes the last offset.
    pub fn offsets(&mut self, first: u64, into: &mut [u64]) -> Result<()> {
        self.read(Stream::Offsets, first, bytemuck::cast_slice_mut(into), 8, None, |_| {})?;
        let (store, end) = (&self.blocks.store, first + into.len() as u64);
        let stats = store.stats();
        let (Some(&low), Some(&high)) = (into.first(), into.last()) else { return Ok(()) };
        let fits = |pair: &[u64]| pair[0] <= pair[1] && pair[1] - pair[0] <= stats.max_degree;
        let sound = into.windows(2).all(fits)
            && (first > 0 || low == 0)
            && if end > stats.rows { high == stats.nnz } else { high <= stats.nnz };
        if !sound {
            return Err(store.damaged(format_args!("row offsets {first} to {end} are impossible")));
        }
        Ok(())
    }

    /// Fills `columns` with those of the entries from `first` on, all of them inside the shape.
    /// `weights` is empty, or receives their weights as `dtype`, f32 or f64. It needs no
    /// alignment, and an unweighted store gives ones.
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
        // Each block is checked while it is still in the cache. An axis fits 32 bits.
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
        let convert: Option<Convert> = match (stats.weights, dtype) {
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

    /// The bytes that a stream's blocks and pages take in the file.
    pub(super) fn stored_bytes(&mut self, stream: Stream) -> Result<u64> {
        let Blocks { store, pages, .. } = &mut self.blocks;
        let mut total = 0;
        for block in (0..stream.blocks(store.stats())).step_by(PAGE_BLOCKS) {
            let page = places(store, &mut pages[stream as usize], stream, block)?;
            total += page.iter().map(|place| u64::from(place.len)).sum::<u64>();
            total += size_of_val(page) as u64;
        }
        Ok(total)
    }

    /// Fills `into`, whose values take `size` bytes, a block at a time, and shows each to `inspect`.
    fn read(
        &mut self,
        stream: Stream,
        first: u64,
        into: &mut [u8],
        size: usize,
        convert: Option<Convert>,
        mut inspect: impl FnMut(&[u8]),
    ) -> Result<()> {
        let stats = self.blocks.store.stats();
        let (len, width) = (stream.len(stats), stream.width(stats.weights));
        let (step, end) = (stream.block() as u64, first + (into.len() / size) as u64);
        assert!(end <= len, "{stream} {first} to {end}, of {len}");

        let (mut position, mut rest) = (first, into);
        while position < end {
            let wanted = position / step..end.div_ceil(step);
            let held = step.min(len - wanted.start * step) as usize;
            let skip = (position % step) as usize;
            let count = (held - skip).min(rest.len() / size);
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
        self.blocks.window = None;
        Ok(())
    }
}

impl Blocks {
    /// Decodes the first of the `wanted` blocks. Those that follow it in the file share its window.
    fn fetch(&mut self, stream: Stream, wanted: Range<u64>, into: &mut [u8]) -> Result<()> {
        let (store, number) = (&self.store, wanted.start);
        let places = places(store, &mut self.pages[stream as usize], stream, number)?;
        let (place, range) = (places[0], places[0].range());
        let damaged = |how: &str| {
            store.damaged(format_args!(
                "block {number} of the {stream}, at byte {}, {how}",
                place.at
            ))
        };
        if place.len as usize > into.len() {
            return Err(damaged("is too long"));
        }

        self.window.take_if(|(mapped, _)| range.start < mapped.start || mapped.end < range.end);
        let (mapped, window) = match &mut self.window {
            Some(open) => open,
            closed => {
                let mut span = range.clone();
                for next in places.iter().take(wanted.count()).skip(1).map(Place::range) {
                    if next.start != span.end || next.end - span.start > WINDOW {
                        break;
                    }
                    span.end = next.end;
                }
                closed.insert((span.clone(), store.file().window(span)?))
            }
        };
        let stored = &window[(range.start - mapped.start) as usize..][..place.len as usize];

        let sound = match place.codec {
            Place::RAW if stored.len() == into.len() => {
                into.copy_from_slice(stored);
                place.holds(into)
            }
            Place::ZSTD => {
                let width = stream.width(store.stats().weights);
                let unpacker = self.unpacker.get_or_insert_default();
                place.holds(stored) && unpacker.unpack(stream, width, stored, into)
            }
            _ => return Err(damaged("is in no known form")),
        };
        if sound { Ok(()) } else { Err(damaged("does not match its checksum")) }
    }
}

/// The places of `block` and of the blocks after it on the same page.
fn places<'a>(
    store: &Store,
    page: &'a mut Cached<Place>,
    stream: Stream,
    block: u64,
) -> Result<&'a [Place]> {
    let step = PAGE_BLOCKS as u64;
    let number = block / step;
    let len = step.min(stream.blocks(store.stats()) - number * step) as usize;
    let page = page.get(number, len, |page| {
        let place = store.0.index.pages[stream as usize][number as usize];
        let bytes = bytemuck::cast_slice_mut(page);
        store.file().read_at(place.at, bytes)?;
        if !place.holds(bytes) {
            return Err(store.damaged(format_args!(
                "page {number} of the table of {stream}, at byte {}, does not match its checksum",
                place.at
            )));
        }
        Ok(())
    })?;
    Ok(&page[(block % step) as usize..])
}

/// Writes values of one type as another.
type Convert = fn(&[u8], &mut [u8]);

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
