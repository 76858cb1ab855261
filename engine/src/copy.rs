//! Fills a dense matrix a block of rows at a time: to change a layout or a type, or from nothing.

use std::ops::Range;

use spmill_kernels::cpu::{Isa, convert};
use spmill_matrix::{Block, BlockMut, Dtype, footprint::ALIGN};
use spmill_planner::schedule::Ring;
use spmill_storage::{Buffer, Unit, Unwatched, dense::Dense};

use crate::{
    Result,
    backend::{Call, cpu::Idle},
    graph::Graph,
    host::Workshop,
    pipeline::{Pass, Pipeline},
    product::RowValues,
    row_values::BUFFER,
    slot::{Packer, Slot},
};

/// `to = from`, in the type and layout of `to`, with each row times its scale if there are `scales`.
pub fn copy(
    shop: &Workshop<'_>,
    phase: &str,
    from: &Dense<'_>,
    scales: Option<&RowValues>,
    to: &Dense<'_>,
) -> Result<()> {
    fill(shop, phase, from.dtype(), |row, mut rows| Ok(from.read([row, 0], &mut rows)?), scales, to)
}

/// Writes rows at a corner of `to`, in its type.
pub fn write_rows(
    isa: Isa,
    rows: Block<&[u8]>,
    to: &Dense<'_>,
    [row, column]: [u64; 2],
) -> Result<()> {
    if rows.dtype() == to.dtype() {
        return Ok(to.write([row, column], rows)?);
    }
    let (width, row_bytes) = (rows.width(), rows.width() * to.dtype().size());
    let step = (BUFFER / row_bytes).max(1);
    let mut transit = Buffer::new(step * row_bytes)?;
    (0..rows.rows()).step_by(step).try_for_each(|first| {
        let part = rows.slice(first..rows.rows().min(first + step), 0..width);
        let mut converted = Block::packed(&mut transit[..], to.dtype(), [part.rows(), width]);
        convert(isa, part, &[], converted.view_mut());
        Ok(to.write([row + first as u64, column], converted.view())?)
    })
}

/// Standard normal values, which depend only on the seed and on their place in the array.
pub fn fill_normal(shop: &Workshop<'_>, seed: u64, to: &Dense<'_>) -> Result<()> {
    let source = |first: u64, mut rows: BlockMut<'_>| {
        spmill_storage::normal(seed, first * rows.width() as u64, rows.values_mut());
        Ok(())
    };
    fill(shop, "generating", Dtype::F32, source, None, to)
}

/// A sparse matrix with its zeros written out. Parallel entries are summed, in f64.
pub fn densify(shop: &Workshop<'_>, graph: &Graph<'_>, to: &Dense<'_>) -> Result<()> {
    let source = |first: u64, mut rows: BlockMut<'_>| {
        let (range, width) = (first..first + rows.rows() as u64, rows.width());
        let values: &mut [f64] = rows.values_mut();
        values.fill(0.0);
        graph.walk_rows(range, true, &Unwatched, |segment| {
            let row = &mut values[(segment.at.row - first) as usize * width..];
            segment.entries().for_each(|(column, weight)| row[column as usize] += weight);
            Ok(())
        })
    };
    fill(shop, "writing out the zeros", Dtype::F64, source, None, to)
}

/// As [`copy`], from whatever `source` puts in rows of `dtype`, given the number of the first.
pub fn fill(
    shop: &Workshop<'_>,
    phase: &str,
    dtype: Dtype,
    source: impl Fn(u64, BlockMut<'_>) -> Result<()> + Sync,
    scales: Option<&RowValues>,
    to: &Dense<'_>,
) -> Result<()> {
    let (rows, width) = (to.shape().rows(), to.shape().columns());
    if rows == 0 || width == 0 {
        return Ok(());
    }
    let converts = dtype != to.dtype() || scales.is_some();
    let converted = if converts { (width + 1) * to.dtype().size() as u64 } else { 0 };
    let row_bytes = width * dtype.size() as u64 + converted;
    let ring = Ring::for_copy(&shop.machine, row_bytes, rows.saturating_mul(row_bytes))?;
    let step = (ring.slot_bytes - 3 * ALIGN as u64) / row_bytes;

    let progress = shop.site.progress;
    progress.begin(phase, rows * width * to.dtype().size() as u64, Unit::Bytes);
    let pass = Fill { isa: shop.cpu.isa, source, dtype, scales, converts, to, step };
    Pipeline::new(Box::new(Idle), ring, progress)?.run(&pass)
}

struct Fill<'a, S> {
    isa: Isa,
    source: S,
    dtype: Dtype,
    scales: Option<&'a RowValues>,
    converts: bool,
    to: &'a Dense<'a>,
    step: u64,
}

impl<S> Fill<'_, S> {
    fn shape(&self, rows: &Range<u64>) -> [usize; 2] {
        [(rows.end - rows.start) as usize, self.to.shape().columns() as usize]
    }
}

impl<S: Fn(u64, BlockMut<'_>) -> Result<()> + Sync> Pass for Fill<'_, S> {
    type Task = Range<u64>;
    type Reader = ();

    fn tasks(&self) -> impl Iterator<Item = Result<Range<u64>>> + Send {
        crate::ranges(0..self.to.shape().rows(), self.step).map(Ok)
    }

    fn reader(&self) {}

    /// The finished rows are the slot's first part.
    fn load(&self, rows: &Range<u64>, (): &mut (), mut slot: Packer<'_>) -> Result<Call<'_>> {
        let shape = self.shape(rows);
        let mut block = |dtype: Dtype| {
            Block::packed(slot.input(shape[0] * shape[1] * dtype.size()).1, dtype, shape)
        };
        let finished = block(self.to.dtype());
        if !self.converts {
            return (self.source)(rows.start, finished).map(|()| Call::Nothing);
        }
        let mut raw = block(self.dtype);
        (self.source)(rows.start, raw.view_mut())?;
        let (_, scales) = RowValues::load(self.scales, rows, &mut slot)?;
        convert(self.isa, raw.view(), scales, finished);
        Ok(Call::Nothing)
    }

    fn store(&self, rows: &Range<u64>, _: &Call<'_>, slot: &Slot) -> Result<u64> {
        let finished = Block::packed(&slot.memory[..], self.to.dtype(), self.shape(rows));
        self.to.write([rows.start, 0], finished)?;
        Ok(finished.bytes().len() as u64)
    }
}
