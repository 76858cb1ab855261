//! Writes sorted entries as a store, in one pass that only appends.

mod snapshot;

use std::{fmt, mem};

use spmill_matrix::{Bytes, Codec, Dtype, MAX_AXIS, StatsBuilder};

use super::{
    Store,
    codec::BlockCompressor,
    layout::{
        BLOCK_ENTRIES, BLOCK_OFFSETS, BlockRef, Index, MAX_ENTRIES, PAGE_BLOCKS, Stream, VERSION,
        header, tail,
    },
};
use crate::{
    checkpoint::ResumeLog,
    entries::Entry,
    io::{Error, File, Result},
};

/// A stream's blocks are buffered into extents of up to this many bytes. That makes writes large,
/// and lets a reader of one stream skip the others.
const EXTENT: usize = 512 << 10;

/// Writes a store.
pub struct StoreWriter {
    shape: [u64; 2],
    dtype: Option<Dtype>,
    stats_builder: StatsBuilder,
    /// Whether the caller of `extend` mirrors every entry. The matrix is then symmetric, so only
    /// loops need be counted.
    pub(crate) mirrored: bool,
    /// The [key](Entry::key) of the last entry.
    last: u64,
    /// The number of rows that have ended. The next row's entries start at `row_start`.
    rows: u64,
    row_start: u64,
    nnz: u64,
    /// The unfinished block of each stream.
    offsets: Vec<u64>,
    columns: Vec<u32>,
    weights: Vec<u8>,
    output: BlockWriter,
    resume_log: ResumeLog,
}

/// Compresses whole blocks, and appends them to the file.
struct BlockWriter {
    file: File,
    end: u64,
    compressor: Option<BlockCompressor>,
    streams: [StreamBuffer; 3],
}

/// The buffered data of one stream.
#[derive(Default)]
struct StreamBuffer {
    extent: Vec<u8>,
    /// The unfinished page. The first `placed` of its blocks have offsets in the file, and the
    /// others have offsets in `extent`.
    page: Vec<BlockRef>,
    placed: usize,
    pages: Vec<BlockRef>,
}

impl StoreWriter {
    /// The most that a writer keeps resident: a block, an extent and a page of each stream, and
    /// zstd's state with its output.
    pub const FOOTPRINT: Bytes = Bytes::kib(2304);

    /// Begins a store, in place of whatever the file holds. Its `weights` are f32, f64 or none.
    pub fn new(file: File, shape: [u64; 2], weights: Option<Dtype>, codec: Codec) -> Result<Self> {
        let mut writer = Self::blank(file, shape, weights, codec)?;
        writer.begin().map(|()| writer)
    }

    /// Creates a writer without touching its file.
    fn blank(file: File, shape: [u64; 2], weights: Option<Dtype>, codec: Codec) -> Result<Self> {
        let [rows, columns] = shape;
        if rows.max(columns) > MAX_AXIS {
            return Err(file.invalid(format!(
                "{rows} x {columns} is past the limit of {MAX_AXIS} rows or columns"
            )));
        }
        Self::check_weights(&file, weights)?;
        let compressor = (codec == Codec::Zstd).then(BlockCompressor::default);
        Ok(Self {
            shape,
            dtype: weights,
            stats_builder: StatsBuilder::default(),
            mirrored: false,
            last: 0,
            rows: 0,
            row_start: 0,
            nnz: 0,
            offsets: vec![0],
            columns: Vec::with_capacity(BLOCK_ENTRIES),
            weights: Vec::with_capacity(BLOCK_ENTRIES * Stream::Weights.width(weights)),
            output: BlockWriter { file, end: 0, compressor, streams: Default::default() },
            resume_log: ResumeLog::NONE,
        })
    }

    fn begin(&mut self) -> Result<()> {
        let BlockWriter { file, end, .. } = &mut self.output;
        file.clear()?;
        append(file, end, &header(VERSION)).map(drop)
    }

    /// The file that is being written.
    pub fn file(&self) -> &File {
        &self.output.file
    }

    /// Adds an entry. Entries must come by row, then by column. An unweighted store ignores
    /// `weight`.
    #[inline(always)]
    pub fn push(&mut self, row: u32, column: u32, weight: f64) -> Result<()> {
        let key = Entry { row, column, weight }.key();
        if key < self.last || u64::from(row) >= self.shape[0] || u64::from(column) >= self.shape[1]
        {
            return Err(self.misplaced(row, column));
        }
        self.last = key;
        if u64::from(row) != self.rows {
            self.end_rows(row.into())?;
        }
        // The statistics use the weight as it is stored.
        match self.dtype {
            None => self.stats_builder.entry(row, column, 1.0),
            Some(Dtype::F32) => {
                self.weights.extend_from_slice(&(weight as f32).to_le_bytes());
                self.stats_builder.entry(row, column, (weight as f32).into());
            }
            Some(_) => {
                self.weights.extend_from_slice(&weight.to_le_bytes());
                self.stats_builder.entry(row, column, weight);
            }
        }
        self.columns.push(column);
        self.nnz += 1;
        if self.columns.len() == BLOCK_ENTRIES { self.end_entry_block() } else { Ok(()) }
    }

    /// Adds entries of one `row`. An unweighted store ignores `weights`, which are otherwise as many.
    /// The store is not examined for loops or symmetry, so it must be one that nobody asks that of.
    pub fn push_sorted(
        &mut self,
        row: u32,
        mut columns: &[u32],
        mut weights: &[f64],
    ) -> Result<()> {
        let (Some(&first), Some(&last)) = (columns.first(), columns.last()) else { return Ok(()) };
        let key = |column| Entry { row, column, weight: 1.0 }.key();
        let is_inside = u64::from(row) < self.shape[0] && u64::from(last) < self.shape[1];
        if key(first) < self.last || !is_inside {
            return Err(self.misplaced(row, first));
        }
        self.last = key(last);
        self.end_rows(row.into())?;
        while !columns.is_empty() {
            let len = columns.len().min(BLOCK_ENTRIES - self.columns.len());
            self.columns.extend_from_slice(columns.split_off(..len).expect("they are there"));
            let taken = weights.split_off(..len).unwrap_or_default().iter();
            match self.dtype {
                None => {}
                Some(Dtype::F32) => {
                    self.weights.extend(taken.flat_map(|&weight| (weight as f32).to_le_bytes()))
                }
                Some(_) => self.weights.extend(taken.flat_map(|weight| weight.to_le_bytes())),
            }
            self.nnz += len as u64;
            if self.columns.len() == BLOCK_ENTRIES {
                self.end_entry_block()?;
            }
        }
        Ok(())
    }

    /// As [`push`](Self::push) for each of `entries`, but faster, because each step is a simple
    /// loop over a block.
    pub(crate) fn extend<T: Copy>(
        &mut self,
        mut entries: &[T],
        entry: impl Fn(T) -> Entry + Copy,
    ) -> Result<()> {
        while !entries.is_empty() {
            let len = entries.len().min(BLOCK_ENTRIES - self.columns.len());
            let block = entries.split_off(..len).expect("it fits").iter().map(|&each| entry(each));
            let (mut last, first) = (self.last, self.nnz);
            // The statistics use the weights as they are stored.
            match self.dtype {
                None => self.count(block.clone(), |_| 1.0),
                Some(Dtype::F32) => {
                    self.weights
                        .extend(block.clone().flat_map(|each| (each.weight as f32).to_le_bytes()));
                    self.count(block.clone(), |weight| (weight as f32).into());
                }
                Some(_) => {
                    self.weights.extend(block.clone().flat_map(|each| each.weight.to_le_bytes()));
                    self.count(block.clone(), |weight| weight);
                }
            }
            self.columns.extend(block.clone().map(|each| each.column));
            let ([rows, columns], mut open) = (self.shape, self.rows);
            for (nnz, each @ Entry { row, column, .. }) in (first..).zip(block) {
                if mem::replace(&mut last, each.key()) > each.key() || u64::from(column) >= columns
                {
                    return Err(self.misplaced(row, column));
                }
                if u64::from(row) != open || nnz == first {
                    if u64::from(row) >= rows {
                        return Err(self.misplaced(row, column));
                    }
                    (self.nnz, open) = (nnz, row.into());
                    self.end_rows(open)?;
                }
            }
            (self.last, self.nnz) = (last, first + len as u64);
            if self.columns.len() == BLOCK_ENTRIES {
                self.end_entry_block()?;
            }
        }
        Ok(())
    }

    fn count(&mut self, entries: impl Iterator<Item = Entry>, stored: impl Fn(f64) -> f64) {
        let mut stats_builder = mem::take(&mut self.stats_builder);
        let count = |each: Entry| stats_builder.entry(each.row, each.column, stored(each.weight));
        match self.mirrored {
            true => entries.filter(|each| each.row == each.column).for_each(count),
            false => entries.for_each(count),
        }
        self.stats_builder = stats_builder;
    }

    /// Writes the index, and opens the finished store. The caller syncs and publishes the file.
    pub fn finish(mut self) -> Result<Store> {
        self.end_rows(self.shape[0])?;
        self.end_offset_block()?;
        self.end_entry_block()?;
        let mut output = self.output;
        for stream in Stream::ALL {
            output.end_page(stream)?;
        }
        let codec = if output.compressor.is_some() { Codec::Zstd } else { Codec::Raw };
        let stats = self.stats_builder.stats(self.shape[1], self.dtype);
        let index = Index::new(&stats, codec, output.streams.map(|pending| pending.pages));
        append(&output.file, &mut output.end, &tail(VERSION, &index))?;
        // An interrupted run may have left a longer file.
        output.file.truncate(output.end)?;
        Store::open(output.file)
    }

    /// Refuses a type that a sparse matrix's weights cannot have.
    pub(crate) fn check_weights(file: &File, weights: Option<Dtype>) -> Result<()> {
        match weights {
            None | Some(Dtype::F32 | Dtype::F64) => Ok(()),
            Some(other) => Err(file.invalid(format!(
                "a sparse matrix's weights are f32 or f64, not {other}; change \0--dtype\0"
            ))),
        }
    }

    /// Ends every row before `row`, which the next entry must not precede.
    pub(crate) fn end_rows(&mut self, row: u64) -> Result<()> {
        while self.rows < row {
            self.stats_builder.row(self.nnz - self.row_start);
            (self.rows, self.row_start) = (self.rows + 1, self.nnz);
            self.offsets.push(self.nnz);
            if self.offsets.len() == BLOCK_OFFSETS {
                self.end_offset_block()?;
            }
        }
        Ok(())
    }

    fn end_offset_block(&mut self) -> Result<()> {
        self.output.block(Stream::Offsets, 8, bytemuck::cast_slice(&self.offsets))?;
        self.offsets.clear();
        Ok(())
    }

    fn end_entry_block(&mut self) -> Result<()> {
        if self.nnz > MAX_ENTRIES {
            return Err(self
                .output
                .file
                .invalid(format!("a store holds at most {MAX_ENTRIES} entries")));
        }
        self.output.block(Stream::Columns, 4, bytemuck::cast_slice(&self.columns))?;
        self.output.block(Stream::Weights, Stream::Weights.width(self.dtype), &self.weights)?;
        self.columns.clear();
        self.weights.clear();
        Ok(())
    }

    #[cold]
    fn misplaced(&self, row: u32, column: u32) -> Error {
        let [rows, columns] = self.shape;
        self.output.file.invalid(format!(
            "the entry ({row}, {column}) is out of order, or outside {rows} x {columns}"
        ))
    }
}

impl BlockWriter {
    fn block(&mut self, stream: Stream, width: usize, values: &[u8]) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        if self.streams[stream as usize].extent.len() + values.len() > EXTENT {
            self.end_extent(stream)?;
        }
        let packed =
            self.compressor.as_mut().map(|compressor| compressor.pack(stream, width, values));
        let (codec, stored) =
            match packed.transpose().map_err(Error::io("compress", self.file.path()))? {
                Some(packed) if packed.len() < values.len() => (BlockRef::ZSTD, packed),
                _ => (BlockRef::RAW, values),
            };
        let StreamBuffer { extent, page, .. } = &mut self.streams[stream as usize];
        page.push(BlockRef::new(extent.len() as u64, codec, stored));
        extent.reserve_exact(EXTENT - extent.len());
        extent.extend_from_slice(stored);
        if page.len() == PAGE_BLOCKS { self.end_page(stream) } else { Ok(()) }
    }

    fn end_extent(&mut self, stream: Stream) -> Result<()> {
        let StreamBuffer { extent, page, placed, .. } = &mut self.streams[stream as usize];
        let at = append(&self.file, &mut self.end, extent)?;
        page[*placed..].iter_mut().for_each(|block_ref| block_ref.at += at);
        *placed = page.len();
        extent.clear();
        Ok(())
    }

    fn end_page(&mut self, stream: Stream) -> Result<()> {
        self.end_extent(stream)?;
        let StreamBuffer { page, placed, pages, .. } = &mut self.streams[stream as usize];
        if !page.is_empty() {
            let bytes = bytemuck::cast_slice(page);
            pages.push(BlockRef::new(
                append(&self.file, &mut self.end, bytes)?,
                BlockRef::RAW,
                bytes,
            ));
        }
        page.clear();
        *placed = 0;
        Ok(())
    }
}

/// Writes `bytes` at the `end` of the file, and returns where they start.
fn append(file: &File, end: &mut u64, bytes: &[u8]) -> Result<u64> {
    file.write_at(*end, bytes)?;
    Ok(mem::replace(end, *end + bytes.len() as u64))
}

impl fmt::Debug for StoreWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreWriter").field(&self.output.file.path()).finish()
    }
}
