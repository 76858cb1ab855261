//! A sparse operand, in a store or in the caller's arrays, read by position or segment by segment.

use std::ops::Range;

use spmill_matrix::{
    Codec, Csr, Dtype, Number, SEGMENT, SparseStats, try_first_where, with_element,
};
use spmill_planner::{cut::Cut, schedule};
use spmill_storage::{File, IoContext, Progress, Store, StoreReader, StoreWriter, dense};

use crate::Result;

/// The offsets, and the entries, that a walk holds at a time.
pub const BATCH: usize = 16 << 10;

/// What a walk keeps resident.
pub const WALK_BYTES: u64 = StoreReader::FOOTPRINT.0 + 20 * BATCH as u64;

const _: () = assert!(WALK_BYTES + dense::TRANSIT as u64 <= schedule::READER);
const _: () = assert!(dense::TRANSIT as u64 <= schedule::WRITER);

#[derive(Clone, Debug)]
pub enum Graph<'a> {
    Stored(Store),
    Borrowed(Csr<'a>),
}

pub enum GraphReader<'a> {
    Stored(Box<StoreReader>),
    Borrowed(Csr<'a>),
}

/// Up to [`SEGMENT`] entries of one row. An empty row has one, with no entries.
pub struct Segment<'a> {
    /// Where it starts.
    pub at: Cut,
    /// The entries of the whole row.
    pub degree: u64,
    /// Its columns, unless the walk passes them over.
    pub columns: &'a [u32],
    /// Their weights, which are 1 if the graph has none.
    pub weights: &'a [f64],
}

impl Segment<'_> {
    /// Whether the row ends with it.
    pub fn is_last(&self) -> bool {
        self.at.within + SEGMENT as u64 >= self.degree
    }

    pub fn entries(&self) -> impl Iterator<Item = (u32, f64)> {
        self.columns.iter().copied().zip(self.weights.iter().copied())
    }
}

impl<'a> Graph<'a> {
    pub fn stats(&self) -> &SparseStats {
        match self {
            Self::Stored(store) => store.stats(),
            Self::Borrowed(csr) => csr.stats(),
        }
    }

    pub fn reader(&self) -> GraphReader<'a> {
        match self {
            Self::Stored(store) => GraphReader::Stored(Box::new(store.reader())),
            Self::Borrowed(csr) => GraphReader::Borrowed(*csr),
        }
    }

    /// Visits every segment in order, `with_entries` or without, and counts rows as progress.
    pub fn walk(
        &self,
        with_entries: bool,
        progress: &dyn Progress,
        visit: impl FnMut(Segment<'_>) -> Result<()>,
    ) -> Result<()> {
        self.walk_rows(0..self.stats().rows, with_entries, progress, visit)
    }

    /// As [`walk`](Self::walk), over some of the rows.
    pub fn walk_rows(
        &self,
        rows: Range<u64>,
        with_entries: bool,
        progress: &dyn Progress,
        visit: impl FnMut(Segment<'_>) -> Result<()>,
    ) -> Result<()> {
        self.walk_where(rows, |_| with_entries, BATCH, progress, visit)
    }

    /// As [`walk_rows`](Self::walk_rows), with the entries of only the rows that `wants_entries`.
    /// Those are read `batch` at a time.
    pub fn walk_where(
        &self,
        rows: Range<u64>,
        wants_entries: impl Fn(u64) -> bool,
        batch: usize,
        progress: &dyn Progress,
        mut visit: impl FnMut(Segment<'_>) -> Result<()>,
    ) -> Result<()> {
        let (&SparseStats { nnz, weights: weighted, .. }, mut reader) =
            (self.stats(), self.reader());
        let batch = (batch as u64).min(nnz) as usize;
        // A graph without weights gives the same ones for every segment.
        let mut weights = vec![1.0; if weighted.is_some() { batch } else { SEGMENT }];
        let (mut columns, mut held) = (vec![0; batch], 0..0);
        let mut offsets = Vec::new();
        for Range { start: first, end } in crate::ranges(rows, BATCH as u64) {
            offsets.resize((end - first) as usize + 1, 0);
            reader.offsets(first, &mut offsets)?;
            for (row, &[start, end]) in (first..).zip(offsets.array_windows()) {
                let with_entries = wants_entries(row);
                for entry in (start..end.max(start + 1)).step_by(SEGMENT) {
                    let stop = if with_entries { end.min(entry + SEGMENT as u64) } else { entry };
                    if stop > entry && stop > held.end {
                        held = entry..nnz.min(entry + batch as u64);
                        let len = (held.end - held.start) as usize;
                        let wanted = &mut weights[..if weighted.is_some() { len } else { 0 }];
                        reader.entries(
                            entry,
                            &mut columns[..len],
                            bytemuck::cast_slice_mut(wanted),
                            Dtype::F64,
                        )?;
                        progress.advance(0)?;
                    }
                    let part = match stop > entry {
                        true => (entry - held.start) as usize..(stop - held.start) as usize,
                        false => 0..0,
                    };
                    let (at, degree) = (Cut { row, within: entry - start, entry }, end - start);
                    visit(Segment {
                        at,
                        degree,
                        columns: &columns[part.clone()],
                        weights: &weights[if weighted.is_some() { part } else { 0..part.len() }],
                    })?;
                }
            }
            progress.advance(offsets.len() as u64 - 1)?;
        }
        Ok(())
    }
}

impl Graph<'_> {
    /// The rows that begin in a stretch of its work, in which each row and each entry counts one.
    pub fn rows_with(&self, work: Range<u64>) -> Result<Range<u64>> {
        let mut reader = self.reader();
        let mut first_at = |goal: u64| {
            try_first_where(0..self.stats().rows, |row| {
                reader.offset(row).map(|offset| row + offset >= goal)
            })
        };
        Ok(first_at(work.start)?..first_at(work.end)?)
    }

    /// The positions of some rows' entries.
    pub fn entries_of(&self, rows: &Range<u64>) -> Result<Range<u64>> {
        Ok(self.reader().entries_of(rows)?)
    }

    /// Writes its transpose as a store.
    pub fn transpose(&self, to: File, io: IoContext<'_>) -> Result<Store> {
        let store = match self {
            Self::Stored(store) => store.clone(),
            Self::Borrowed(_) => self.write(
                io.scratch_file()?,
                Codec::Raw,
                self.stats().weights,
                |_, _| true,
                io.progress,
            )?,
        };
        Ok(spmill_storage::transpose(&store, to, io)?)
    }

    /// Writes the entries that `keep(row, column)` accepts as a store.
    pub fn write(
        &self,
        to: File,
        codec: Codec,
        weights: Option<Dtype>,
        keep: impl Fn(u32, u32) -> bool,
        progress: &dyn Progress,
    ) -> Result<Store> {
        let mut writer =
            StoreWriter::new(to, [self.stats().rows, self.stats().columns], weights, codec)?;
        self.walk(true, progress, |segment| {
            let row = segment.at.row as u32;
            let mut kept = segment.entries().filter(|&(column, _)| keep(row, column));
            Ok(kept.try_for_each(|(column, weight)| writer.push(row, column, weight))?)
        })?;
        Ok(writer.finish()?)
    }
}

impl<'a> GraphReader<'a> {
    /// Fills `into` with the offsets from that of row `first` on.
    pub fn offsets(&mut self, first: u64, into: &mut [u64]) -> spmill_storage::Result<()> {
        match self {
            Self::Stored(reader) => reader.offsets(first, into)?,
            Self::Borrowed(csr) => csr.copy_offsets(first, into),
        }
        Ok(())
    }

    /// Returns the position of a row's first entry.
    pub fn offset(&mut self, row: u64) -> spmill_storage::Result<u64> {
        let mut offset = [0];
        self.offsets(row, &mut offset).map(|()| offset[0])
    }

    /// Returns the positions of some rows' entries.
    pub fn entries_of(&mut self, rows: &Range<u64>) -> spmill_storage::Result<Range<u64>> {
        Ok(self.offset(rows.start)?..self.offset(rows.end)?)
    }

    /// Copies entries from `first` on, with their weights as `dtype` if there is room for any.
    pub fn entries(
        &mut self,
        first: u64,
        columns: &mut [u32],
        weights: &mut [u8],
        dtype: Dtype,
    ) -> spmill_storage::Result<()> {
        let csr = match self {
            Self::Stored(reader) => return reader.entries(first, columns, weights, dtype),
            Self::Borrowed(csr) => csr,
        };
        let (from_columns, from_weights) = csr.entries(first..first + columns.len() as u64);
        columns.copy_from_slice(from_columns);
        if let Some(stored) = csr.stats().weights.filter(|_| !weights.is_empty()) {
            with_element!(stored, F => with_element!(dtype, T => {
                let from = bytemuck::cast_slice::<_, F>(from_weights);
                let to = bytemuck::cast_slice_mut::<_, T>(weights);
                to.iter_mut().zip(from).for_each(|(to, from)| *to = T::round_from(from.widen()));
            }));
        }
        Ok(())
    }

    /// Where an entry's column lies in its file, if a congruent buffer would take it with no copy.
    pub fn column_offset(&mut self, entry: u64) -> Result<Option<u64>> {
        match self {
            Self::Stored(reader) => Ok(reader.column_offset(entry)?),
            Self::Borrowed(_) => Ok(None),
        }
    }

    /// The bytes of some columns and of their weights as `dtype`, if they lie in memory like that.
    pub fn lend(&self, entries: Range<u64>, dtype: Dtype) -> Option<(&'a [u8], &'a [u8])> {
        match self {
            Self::Borrowed(csr) if csr.stats().weights.is_none_or(|stored| stored == dtype) => {
                let (columns, weights) = csr.entries(entries);
                Some((bytemuck::cast_slice(columns), weights))
            }
            _ => None,
        }
    }
}
