//! A sparse product in any memory: its terms are listed, sorted by their places, and summed.
//!
//! B is held a block of rows at a time, in order, and the sort is stable. So each sum takes its
//! terms in the order of A's entries, as the kernels do, and has the same bits. A is read again for
//! each block or, if there are many, is distributed among them.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use spmill_matrix::{Bytes, Dtype, Real, Slab, Split};
use spmill_planner::schedule::{BudgetError, Extent, Machine, Pointers, Quota};
use spmill_storage::{Buffer, IoContext, NoProgress, Record, Sorter, StoreWriter, Unit};

use super::{BlockStarts, Delivery, EntrySink, Hubs, Piece, Pieces, SlabReader};
use crate::{
    Result,
    data::{
        graph::{Graph, WALK_BYTES},
        meta::SparseMeta,
    },
    exec::slot::Slot,
};

/// What is resident beside the block and the sorter: a walk of each operand, the cutting of B, and
/// the result's writer.
const FIXED_BYTES: u64 = 3 * WALK_BYTES + StoreWriter::FOOTPRINT.0;

/// A distribution has B cut beforehand, and so has that memory: for its queues, and beside them for a
/// page of messages and the list of blocks.
const QUEUE_BYTES: u64 = WALK_BYTES / 2;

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
    /// A, if it is distributed among the blocks.
    pub distributed: Option<Pointers>,
}

impl SortedTerms {
    pub fn plan(
        [a, b]: [&SparseMeta; 2],
        (terms, real): (u64, Dtype),
        machine: &Machine,
        [rows, inner]: [Option<u64>; 2],
    ) -> Result<Self, BudgetError> {
        let pointers = Pointers {
            rows: a.stats.rows,
            entries: a.stats.nnz,
            entry_bytes: a.entry_bytes(real),
            read: a.file_bytes(),
            attached: 0,
        };
        let [a, b] = [&a.stats, &b.stats];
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
            blocks => {
                let distributed = pointers.distributing_pays(machine, blocks, QUEUE_BYTES);
                let distributed = distributed.then_some(pointers);
                Ok(Self { block: held.part(blocks), counts: [rows, blocks], distributed })
            }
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
        let blocks = self.distributed.map(|_| BlockStarts::of_sparse(b, self.block)).transpose()?;
        let queue_bytes = [QUEUE_BYTES; 2];
        let delivery =
            blocks.map(|blocks| Delivery { a, blocks, with_weights: true, queue_bytes, io });
        io.progress.begin("multiplying", a.stats().rows, Unit::Rows);
        for rows in Split::even(a.stats().rows, self.counts[0]).iter() {
            let rows = rows.start.max(sink.first_row())..rows.end;
            if rows.is_empty() {
                continue;
            }
            sink.reach(rows.start)?;
            match &delivery {
                Some(delivery) => {
                    self.list_delivered::<T>(delivery, &rows, b, &mut held, &mut terms)?
                }
                None => self.list_swept::<T>((a, &rows), b, &mut held, &mut terms, io)?,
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
        }
        Ok(())
    }

    /// Lists the terms of some rows of A, which are read once for each block.
    fn list_swept<T: Real>(
        &self,
        (a, rows): (&Graph<'_>, &Range<u64>),
        b: &Graph<'_>,
        held: &mut Slot,
        terms: &mut Sorter<'_, SortTerm>,
        io: IoContext<'_>,
    ) -> Result<()> {
        for block in Pieces::new(&[b], self.block, Hubs::Whole) {
            let Piece { rows: inner_rows, entries } = block?;
            let Some(block) = self.hold::<T>(b, &inner_rows, &entries[0], held)? else { continue };
            a.walk_rows(rows.clone(), true, &NoProgress, |segment| {
                let row = segment.at.row;
                for (inner, scale) in segment.entries() {
                    if inner_rows.contains(&inner.into()) {
                        block.list(row, inner, T::round_from(scale), terms)?;
                    }
                }
                if row.is_multiple_of(4096) {
                    io.progress.advance(0)?;
                }
                Ok(())
            })?;
        }
        Ok(io.progress.advance(rows.end - rows.start)?)
    }

    /// Lists the terms of some rows of A, which are read once.
    fn list_delivered<T: Real>(
        &self,
        delivery: &Delivery<'_>,
        rows: &Range<u64>,
        b: &Graph<'_>,
        held: &mut Slot,
        terms: &mut Sorter<'_, SortTerm>,
    ) -> Result<()> {
        delivery.deliver::<T>(rows.clone(), &mut |_, _| Ok(()), |inner_rows, runs| {
            if runs.is_empty() {
                return Ok(());
            }
            let block = self.hold::<T>(b, &inner_rows, &b.entries_of(&inner_rows)?, held)?;
            let Some(block) = block else { return Ok(()) };
            runs.for_each::<T>(|Slab { first_row, entries, .. }, _| {
                entries.columns.iter().enumerate().try_for_each(|(entry, &inner)| {
                    block.list(*first_row, inner, entries.weight(entry), terms)
                })
            })
        })
    }

    /// Loads a block of B, unless it has no entries.
    fn hold<'h, T: Real>(
        &self,
        b: &'h Graph<'_>,
        rows: &Range<u64>,
        entries: &Range<u64>,
        held: &'h mut Slot,
    ) -> Result<Option<HeldBlock<'h, T>>> {
        Ok(match entries.end - entries.start {
            0 => None,
            len if len > self.block.entries => Some(HeldBlock::LongRow(b)),
            _ => Some(HeldBlock::Rows(SlabReader::new(b).load(rows, entries, &mut held.pack())?)),
        })
    }
}

/// A block of B.
enum HeldBlock<'h, T> {
    Rows(Slab<'h, T>),
    /// A row that is too long to hold is a block by itself, and is read again for each entry that
    /// points at it.
    LongRow(&'h Graph<'h>),
}

impl<T: Real> HeldBlock<'_, T> {
    /// Lists the terms of the entry of A at (`row`, `inner`), whose weight is `scale`.
    fn list(&self, row: u64, inner: u32, scale: T, terms: &mut Sorter<'_, SortTerm>) -> Result<()> {
        let inner = u64::from(inner);
        let mut list = |column: u32, weight: T| {
            let place = row << 32 | u64::from(column);
            Ok(terms.push(SortTerm { place, value: (scale * weight).widen() })?)
        };
        match self {
            Self::Rows(slab) => {
                let listed = slab.row((inner - slab.first_row) as usize);
                let mut columns = listed.columns.iter().enumerate();
                columns.try_for_each(|(entry, &column)| list(column, listed.weight(entry)))
            }
            Self::LongRow(b) => b.walk_rows(inner..inner + 1, true, &NoProgress, |part| {
                part.entries().try_for_each(|(column, weight)| list(column, T::round_from(weight)))
            }),
        }
    }
}
