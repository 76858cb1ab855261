//! A sparse product in any memory: its terms are listed, sorted by their places, and summed.
//!
//! B is held a block of rows at a time, in order, and the sort is stable. So each sum takes its
//! terms in the order of A's entries, as the kernels do, and has the same bits.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use spmill_matrix::{Bytes, Dtype, Real, SparseStats, Split};
use spmill_planner::schedule::{BudgetError, Extent, Machine, Quota};
use spmill_storage::{Buffer, IoContext, NoProgress, Record, Sorter, StoreWriter, Unit};

use super::{EntrySink, Hubs, Piece, Pieces, SlabReader};
use crate::{
    Result,
    data::graph::{Graph, WALK_BYTES},
    exec::slot::Slot,
};

/// What is resident beside the block and the sorter: a walk of each operand, the cutting of B, and
/// the result's writer.
const FIXED_BYTES: u64 = 3 * WALK_BYTES + StoreWriter::FOOTPRINT.0;

/// The least memory for the held block, and the least for the sorter.
const LEAST: u64 = 2 << 20;

/// A chunk of rows has about this many terms for each entry of B, all of which it must read. That
/// bounds the scratch, and makes the reading cheap beside the sorting.
const TERMS_FOR_ENTRY: u64 = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SortTerm {
    /// `row << 32 | column`.
    place: u64,
    value: f64,
}

impl Record for SortTerm {
    fn key(&self) -> u64 {
        self.place
    }
}

/// The schedule of a product by sorted terms.
#[derive(Clone, Copy)]
pub struct SortedTerms {
    block: Quota,
    /// Chunks of the rows of A, and blocks of B.
    pub counts: [u64; 2],
}

impl SortedTerms {
    pub fn plan(
        [a, b]: [&SparseStats; 2],
        (terms, real): (u64, Dtype),
        machine: &Machine,
        [rows, inner]: [Option<u64>; 2],
    ) -> Result<Self, BudgetError> {
        machine.require(FIXED_BYTES + 2 * LEAST)?;
        let room = (machine.spare() - FIXED_BYTES) / 2;
        let entry_bytes = 4 + real.size() as u64;
        let held = Extent { rows: b.rows, row_bytes: 8, entries: b.nnz, entry_bytes, longest: 0 };
        let at_once =
            (room / 2 / size_of::<SortTerm>() as u64).max(b.nnz.saturating_mul(TERMS_FOR_ENTRY));
        let (rows, fewest) =
            (rows.unwrap_or(terms.div_ceil(at_once)).min(a.rows).max(1), held.fewest(room));
        match inner.map_or(fewest, |given| given.min(b.rows.max(fewest))) {
            blocks if blocks < fewest => Err(BudgetError::Counts { fitting: [rows, 1, fewest] }),
            blocks => Ok(Self { block: held.part(blocks), counts: [rows, blocks] }),
        }
    }

    pub fn multiply<T: Real>(
        &self,
        [a, b]: [&Graph<'_>; 2],
        sink: &mut dyn EntrySink,
        io: IoContext<'_>,
    ) -> Result<()> {
        let memory = Bytes(io.memory.0 - FIXED_BYTES - self.block.bytes);
        let mut terms = Sorter::new(IoContext { memory, ..io })?;
        let mut held = Slot::new(0, Buffer::new(self.block.bytes as usize)?);
        io.progress.begin("multiplying", a.stats().rows, Unit::Rows);
        for rows in Split::even(a.stats().rows, self.counts[0]).iter() {
            let rows = rows.start.max(sink.first_row())..rows.end;
            if rows.is_empty() {
                continue;
            }
            sink.reach(rows.start)?;
            for block in Pieces::new(&[b], self.block, Hubs::Whole) {
                self.list::<T>((a, &rows), (b, &block?), &mut held, &mut terms, io)?;
            }
            let mut open = None::<(u64, T)>;
            let mut close = |(place, sum): (u64, T)| {
                sink.push((place >> 32) as u32, place as u32, T::round_from(sum.widen()).widen())
            };
            terms.drain(|sorted| {
                sorted.iter().try_for_each(|&SortTerm { place, value }| {
                    let ended = open.take_if(|open| open.0 != place);
                    let (_, sum) = open.get_or_insert((place, T::ZERO));
                    *sum = *sum + T::round_from(value);
                    ended.map_or(Ok(()), &mut close)
                })
            })?;
            open.map(close).transpose()?;
            io.progress.advance(rows.end - rows.start)?;
        }
        Ok(())
    }

    /// Lists the terms that some rows of A make with a block of B. A row of B that is too long to
    /// hold is a block by itself, and is read again for each entry that points at it.
    fn list<T: Real>(
        &self,
        (a, rows): (&Graph<'_>, &Range<u64>),
        (b, block): (&Graph<'_>, &Piece),
        held: &mut Slot,
        terms: &mut Sorter<'_, SortTerm>,
        io: IoContext<'_>,
    ) -> Result<()> {
        if block.len() == 0 {
            return Ok(());
        }
        let slab = match block.len() <= self.block.entries {
            true => Some(SlabReader::new(b).load::<T>(
                &block.rows,
                &block.entries[0],
                &mut held.pack(),
            )?),
            false => None,
        };
        a.walk_rows(rows.clone(), true, &NoProgress, |segment| {
            for (inner, scale) in
                segment.entries().filter(|entry| block.rows.contains(&entry.0.into()))
            {
                let (row, scale) = (segment.at.row << 32, T::round_from(scale));
                let mut list = |column: u32, weight: T| {
                    terms.push(SortTerm {
                        place: row | u64::from(column),
                        value: (scale * weight).widen(),
                    })
                };
                let Some(slab) = &slab else {
                    b.walk_rows(block.rows.clone(), true, &NoProgress, |part| {
                        Ok(part
                            .entries()
                            .try_for_each(|(column, weight)| list(column, T::round_from(weight)))?)
                    })?;
                    continue;
                };
                let listed = slab.row((u64::from(inner) - slab.first_row) as usize);
                let mut columns = listed.columns.iter().enumerate();
                columns.try_for_each(|(entry, &column)| list(column, listed.weight(entry)))?;
            }
            if segment.at.row.is_multiple_of(4096) {
                io.progress.advance(0)?;
            }
            Ok(())
        })
    }
}
