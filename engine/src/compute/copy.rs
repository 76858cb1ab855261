//! Fills a dense matrix a tile at a time: to change a layout or a type, or from nothing.

use std::ops::Range;

use spmill_kernels::cpu::{Isa, convert, make_operand};
use spmill_matrix::{Block, BlockMut, Dtype, Shape};
use spmill_planner::schedule::{Demand, DenseLocation, Tile, Tiles};
use spmill_storage::{
    Buffer, IoContext, NoProgress, Unit, checkpoint::CheckpointScope, dense::Dense,
};

use super::fetch::{fetch, is_column_major, put};
use crate::{
    Result,
    data::{
        graph::Graph,
        row_values::{BUFFER, RowValues},
    },
    exec::{
        backend::Call,
        host::ExecContext,
        pipeline::Pass,
        slot::{Packer, Slot},
    },
};

/// A matrix in C order, with what an earlier run left of it on `checkpoint`.
pub fn in_scratch(
    checkpoint: &CheckpointScope,
    shape: Shape,
    dtype: Dtype,
    io: IoContext<'_>,
) -> Result<Dense<'static>> {
    let panels = shape.panels();
    Ok(Dense::scratch(checkpoint.file(io)?, shape, dtype, panels))
}

/// `to = from`, in the type and layout of `to`, with each row times its scale if there are `scales`.
pub fn copy(
    exec: &ExecContext<'_>,
    phase: &str,
    from: &Dense<'_>,
    scales: Option<&RowValues>,
    to: &Dense<'_>,
) -> Result<()> {
    let isa = exec.cpu.isa;
    if scales.is_some() || to.panels().parts() > 1 {
        return fill(
            exec,
            phase,
            from.dtype(),
            |row, rows| Ok(fetch(isa, from, [row, 0], rows)?),
            scales,
            to,
        );
    }
    copy_rows(exec, phase, (from, [0, 0]), (to, 0..to.shape().rows()))
}

/// Fills some rows of `to` from the rectangle at a corner of `from`.
pub fn copy_rows(
    exec: &ExecContext<'_>,
    phase: &str,
    (from, [row, column]): (&Dense<'_>, [u64; 2]),
    (to, rows): (&Dense<'_>, Range<u64>),
) -> Result<()> {
    let (isa, demand) = (exec.cpu.isa, demand(to, rows.end - rows.start));
    let (crosswise, whole_rows) =
        (is_column_major(from), to.panels().parts() > 1 || to.is_consumed());
    let tiles = Demand { crosswise, whole_rows, ..demand }.cut(&exec.machine)?;
    fill_tiles(exec, phase, tiles.below(rows.start), to, |tile, out, _| {
        let corner = [row + tile.rows.start - rows.start, column + tile.columns.start];
        Ok(fetch(isa, from, corner, out)?)
    })
}

/// Fills `to` from `parts`, which are of one type and tile it. Each comes with its first row and column.
pub fn assemble(
    exec: &ExecContext<'_>,
    parts: &[([u64; 2], Dense<'_>)],
    to: &Dense<'_>,
) -> Result<()> {
    let source = |first: u64, mut rows: BlockMut<'_>| {
        for &([top, left], ref part) in parts {
            let [start, end] =
                [top.max(first), (top + part.shape().rows()).min(first + rows.rows() as u64)];
            if start < end {
                let columns = left as usize..(left + part.shape().columns()) as usize;
                part.read(
                    [start - top, 0],
                    &mut rows.slice_mut((start - first) as usize..(end - first) as usize, columns),
                )?;
            }
        }
        Ok(())
    };
    let dtype = parts.first().map_or(to.dtype(), |(_, part)| part.dtype());
    fill(exec, "assembling the result", dtype, source, None, to)
}

/// Zeros in every place.
pub fn fill_zeros(exec: &ExecContext<'_>, to: &Dense<'_>) -> Result<()> {
    let tiles = demand(to, to.shape().rows()).cut(&exec.machine)?;
    fill_tiles(exec, "writing zeros", tiles, to, |_, mut out, _| {
        out.bytes_mut().fill(0);
        Ok(())
    })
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
pub fn fill_normal(exec: &ExecContext<'_>, seed: u64, to: &Dense<'_>) -> Result<()> {
    let source = |first: u64, mut rows: BlockMut<'_>| {
        spmill_storage::normal(seed, first * rows.width() as u64, rows.values_mut());
        Ok(())
    };
    fill(exec, "generating", Dtype::F32, source, None, to)
}

/// A sparse matrix with its zeros written out. Parallel entries are summed, in f64.
pub fn densify(exec: &ExecContext<'_>, graph: &Graph<'_>, to: &Dense<'_>) -> Result<()> {
    let source = |first: u64, mut rows: BlockMut<'_>| {
        let (range, width) = (first..first + rows.rows() as u64, rows.width());
        let values: &mut [f64] = rows.values_mut();
        values.fill(0.0);
        graph.walk_rows(range, true, &NoProgress, |segment| {
            let row = &mut values[(segment.at.row - first) as usize * width..];
            segment.entries().for_each(|(column, weight)| row[column as usize] += weight);
            Ok(())
        })
    };
    fill(exec, "writing out the zeros", Dtype::F64, source, None, to)
}

/// As [`copy`], from whatever `source` puts in whole rows of `dtype`, given the number of the first.
pub fn fill(
    exec: &ExecContext<'_>,
    phase: &str,
    dtype: Dtype,
    source: impl Fn(u64, BlockMut<'_>) -> Result<()> + Sync,
    scales: Option<&RowValues>,
    to: &Dense<'_>,
) -> Result<()> {
    let (isa, converts) = (exec.cpu.isa, dtype != to.dtype() || scales.is_some());
    let operand_bytes = [dtype, to.dtype()].map(|dtype| u64::from(converts) * dtype.size() as u64);
    let demand = demand(to, to.shape().rows());
    let tiles = Demand { whole_rows: true, operand_bytes, ..demand }.cut(&exec.machine)?;
    fill_tiles(exec, phase, tiles, to, |tile, out, slot| {
        if !converts {
            return source(tile.rows.start, out);
        }
        let mut raw = slot.block(dtype, tile.shape());
        source(tile.rows.start, raw.view_mut())?;
        match RowValues::load(scales, &tile.rows, slot)? {
            (_, []) => convert(isa, raw.view(), &[], out),
            (_, scales) => make_operand(isa, raw.view(), scales, out)?,
        }
        Ok(())
    })
}

fn demand(to: &Dense<'_>, rows: u64) -> Demand {
    let out =
        DenseLocation { dtype: to.dtype(), in_memory: to.in_memory() && to.panels().parts() == 1 };
    Demand::new([rows, to.shape().columns()], out)
}

/// Has `make` fill each tile of `to`, on the threads that read. It has the rest of a slot to use.
/// Rows that an earlier run wrote are left out.
pub fn fill_tiles(
    exec: &ExecContext<'_>,
    phase: &str,
    tiles: Tiles,
    to: &Dense<'_>,
    make: impl Fn(&Tile, BlockMut<'_>, &mut Packer<'_>) -> Result<()> + Sync,
) -> Result<()> {
    let (progress, columns) = (exec.io.progress, 0..to.shape().columns());
    let rows = to.unwritten(tiles.rows(), &columns);
    progress.begin(
        phase,
        (rows.end - rows.start) * columns.end * to.dtype().size() as u64,
        Unit::Bytes,
    );
    exec.run_pass(tiles.ring, &Fill { tiles, to, make: &make })
}

/// Fills a tile, and has the rest of a slot to use. It is a trait object so that the pipeline is compiled once.
type MakeTile<'a> = dyn Fn(&Tile, BlockMut<'_>, &mut Packer<'_>) -> Result<()> + Sync + 'a;

struct Fill<'a> {
    tiles: Tiles,
    to: &'a Dense<'a>,
    make: &'a MakeTile<'a>,
}

impl Pass for Fill<'_> {
    type Task = Tile;
    type Reader = ();

    fn tasks(&self) -> impl Iterator<Item = Result<Tile>> + Send {
        let tiles = self.tiles.iter().map(|Tile { rows, columns }| Tile {
            rows: self.to.unwritten(rows, &columns),
            columns,
        });
        tiles.filter(|tile| !tile.rows.is_empty()).map(Ok)
    }

    fn reader(&self) {}

    fn load(&self, tile: &Tile, (): &mut (), mut slot: Packer<'_>) -> Result<Call<'_>> {
        let claim = || self.to.claim(tile.rows.clone(), tile.columns.clone());
        let mut place = self.tiles.in_place.then(|| claim().expect("it is one panel in memory"));
        let out = match &mut place {
            Some(place) => place.view_mut(),
            None => slot.hand_on(self.to.dtype(), tile.shape(), self.to.file_offset(tile.corner())),
        };
        (self.make)(tile, out, &mut slot).map(|()| Call::Nothing)
    }

    fn store(&self, tile: &Tile, _: &Call<'_>, slot: &Slot) -> Result<u64> {
        let (dtype, [rows, width]) = (self.to.dtype(), tile.shape());
        if !self.tiles.in_place {
            put(self.to, tile.corner(), slot.handed_on(0, dtype, tile.shape()))?;
        }
        Ok((rows * width * dtype.size()) as u64)
    }
}
