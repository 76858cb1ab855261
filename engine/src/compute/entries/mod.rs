//! Evaluates expressions on the entries of a sparse matrix, as a sweep.
//!
//! A piece is taken a batch of entries at a time. Each thing that a formula reads of them becomes a
//! column, and the kernel of `map` does the arithmetic.

mod by_column;

use std::ops::Range;

pub use by_column::ByColumn;
use bytemuck::{cast_slice, cast_slice_mut};
use spmill_kernels::cpu::{Evaluator, ForkJoinPool, Isa, sparse::Room};
use spmill_matrix::{Block, Dtype, Formula, Real, Slab, footprint::ALIGN, mix};
use spmill_storage::dense::Dense;

use super::{
    fetch::fetch,
    spgemm::{EntrySink, Sweep, with_real},
};
use crate::Result;

/// The most entries in a batch, and the most rows.
const BATCH: usize = 8 << 10;

/// The bytes of one column of a batch, in any type.
const COLUMN_BYTES: usize = BATCH * size_of::<f64>();

/// Where one of a formula's operands comes from.
pub enum EntrySource<'a> {
    Value,
    Row,
    Column,
    Random(u64),
    AtRow(Dense<'a>),
    AtColumn(ByColumn),
}

/// An expression that is ready to be evaluated.
pub struct EntryFormula<'a> {
    pub formula: &'a Formula,
    pub sources: Vec<EntrySource<'a>>,
    /// The type that it is computed in.
    pub real: Dtype,
}

/// The new weights of a matrix's entries, and the condition on which each stays.
pub struct EntryMap<'a> {
    pub weight: EntryFormula<'a>,
    pub condition: Option<EntryFormula<'a>>,
}

/// Some neighbouring entries of a piece, and the rows that they are in.
struct Batch<'a, T> {
    slab: &'a Slab<'a, T>,
    rows: Range<usize>,
    entries: Range<usize>,
}

impl<T: Real> Batch<'_, T> {
    /// Lists the index of each row in the piece, with its entries' places in the batch.
    fn spans(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let Range { start, end } = self.entries;
        self.rows.clone().map(move |row| {
            let span = self.slab.span(row);
            (row, span.start.clamp(start, end) - start..span.end.clamp(start, end) - start)
        })
    }
}

/// Returns the bytes of scratch in which one thread evaluates a formula of so many `operands`.
pub fn scratch_bytes(formula: &Formula, operands: usize) -> u64 {
    // Beside the operands there are the results of two formulas, and some rows of a vector.
    let registers = (formula.scratch_len() * size_of::<f64>()).next_multiple_of(ALIGN);
    ((operands + 3) * COLUMN_BYTES + registers) as u64
}

impl EntryMap<'_> {
    /// Pushes the entries that stay. Their old weights are read, and their new ones rounded, as `T`.
    pub fn run<T: Real>(&self, sweep: &Sweep<'_>, sink: &mut dyn EntrySink) -> Result<()> {
        let pieces = sweep.pieces().starting_at(sink.first_row())?;
        let pieces = pieces.map(|piece| {
            let piece = piece?;
            let most_kept = piece.len();
            Ok((piece, most_kept))
        });
        sweep.fill_rows::<T>(pieces, sink, |slabs, scratch, room| {
            self.map_piece(sweep.isa, &slabs[0], scratch, room)
        })
    }

    fn map_piece<T: Real>(
        &self,
        isa: Isa,
        slab: &Slab<'_, T>,
        scratch: &mut [u8],
        room: &mut Room<'_, T>,
    ) -> Result<()> {
        let (weights, scratch) = scratch.split_at_mut(COLUMN_BYTES);
        let (truths, scratch) = scratch.split_at_mut(COLUMN_BYTES);
        let (weights, truths) = (cast_slice_mut::<_, T>(weights), cast_slice_mut::<_, f64>(truths));
        let mut kept = 0;
        for batch in batches(slab) {
            let (len, columns) =
                (batch.entries.len(), &slab.entries.columns[batch.entries.clone()]);
            self.weight.evaluate(isa, &batch, &mut weights[..len], scratch)?;
            match &self.condition {
                Some(condition) => condition.evaluate(isa, &batch, &mut truths[..len], scratch)?,
                None => truths[..len].fill(1.0),
            }
            for (row, span) in batch.spans() {
                for at in span {
                    (room.columns[kept], room.weights[kept]) = (columns[at], weights[at]);
                    kept += usize::from(truths[at] != 0.0);
                }
                room.ends[row] = kept as u64;
            }
        }
        Ok(())
    }
}

/// Cuts a piece into batches, which between them have every row, the empty ones too.
fn batches<'a, T: Real>(slab: &'a Slab<'a, T>) -> impl Iterator<Item = Batch<'a, T>> {
    let (mut row, mut entry) = (0, 0);
    std::iter::from_fn(move || {
        let last = slab.rows().min(row + BATCH);
        let whole = (row..last).take_while(|&row| slab.span(row).end <= entry + BATCH).count();
        let (rows, end) = match whole {
            _ if row == last => return None,
            0 => (row..row + 1, entry + BATCH),
            _ => (row..row + whole, slab.span(row + whole - 1).end),
        };
        row += whole;
        Some(Batch { slab, rows, entries: std::mem::replace(&mut entry, end)..end })
    })
}

impl EntryFormula<'_> {
    fn evaluate<T: Real, Out: Real>(
        &self,
        isa: Isa,
        batch: &Batch<'_, T>,
        out: &mut [Out],
        scratch: &mut [u8],
    ) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        let (shape, real) = ([out.len(), 1], self.real);
        let (transit, scratch) = scratch.split_at_mut(COLUMN_BYTES);
        let (columns, registers) = scratch.split_at_mut(self.sources.len() * COLUMN_BYTES);
        let mut operands = Vec::new();
        for (source, column) in self.sources.iter().zip(columns.chunks_mut(COLUMN_BYTES)) {
            with_real!(real, R => {
                let values = &mut cast_slice_mut::<_, R>(column)[..out.len()];
                source.fill(isa, batch, values, cast_slice_mut(transit))?;
                operands.push(Block::packed(cast_slice(values), real, shape));
            });
        }
        // The sweep has a thread for each piece already.
        let evaluator = Evaluator { isa, pool: &ForkJoinPool::new(1), formula: self.formula, real };
        let out = Block::packed(cast_slice_mut(out), Out::DTYPE, shape);
        evaluator.evaluate(&operands, out, registers);
        Ok(())
    }
}

impl EntrySource<'_> {
    /// Writes its value for each entry of a batch. `transit` has room for one value for each row.
    fn fill<T: Real, R: Real>(
        &self,
        isa: Isa,
        batch: &Batch<'_, T>,
        values: &mut [R],
        transit: &mut [R],
    ) -> Result<()> {
        let (slab, listed) = (batch.slab, batch.slab.entries.slice(batch.entries.clone()));
        let number = |row: usize| slab.first_row + row as u64;
        match self {
            Self::Value if listed.weights.is_empty() => values.fill(R::ONE),
            Self::Value => {
                fill_from(values, listed.weights, |weight| R::round_from(weight.widen()))
            }
            Self::Column => fill_from(values, listed.columns, |own| R::from_count(own.into())),
            Self::Row => {
                batch.spans().for_each(|(row, span)| values[span].fill(R::from_count(number(row))));
            }
            Self::Random(seed) => batch.spans().for_each(|(row, span)| {
                let draw = |column| R::round_from(uniform(*seed, number(row), column));
                fill_from(&mut values[span.clone()], &listed.columns[span], draw);
            }),
            Self::AtRow(vector) => {
                let into = Block::packed(cast_slice_mut(transit), R::DTYPE, [batch.rows.len(), 1]);
                fetch(isa, vector, [number(batch.rows.start), 0], into)?;
                batch.spans().zip(transit).for_each(|((_, span), value)| values[span].fill(*value));
            }
            Self::AtColumn(vector) => {
                vector.read(
                    slab.first_entry + batch.entries.start as u64,
                    listed.columns,
                    values,
                )?;
            }
        }
        Ok(())
    }
}

fn fill_from<F: Copy, R>(values: &mut [R], from: &[F], convert: impl Fn(F) -> R) {
    values.iter_mut().zip(from).for_each(|(value, &own)| *value = convert(own));
}

/// Returns a position's number in [0, 1). It has 24 bits, so that it is the same as f32 and as f64.
fn uniform(seed: u64, row: u64, column: u32) -> f64 {
    let bits = mix(mix(row << 32 | u64::from(column)) ^ mix(!seed));
    (bits >> 40) as f64 / f64::from(1 << 24)
}
