//! Moves rectangles between dense matrices and blocks, whatever their types and orders.

use spmill_kernels::cpu::{Isa, convert, transpose};
use spmill_matrix::{Block, BlockMut, Dtype, footprint::Processor};
use spmill_planner::schedule::Tile;
use spmill_storage::{
    Buffer, Result,
    dense::{Dense, View},
};

use crate::exec::{backend::SlotRows, slot::Packer};

/// The bytes that are converted or transposed at a time. Two such pieces stay in a second-level
/// cache, and within a reader's allowance.
const PIECE: usize = 120 << 10;

/// A piece of a matrix in Fortran order is at least this many columns, so that each cache line of
/// the block is written once.
const LEAST_COLUMNS: usize = 16;

/// Rows that are further apart than this are read one by one, and not mapped with what is between.
const FAR_APART: usize = 32 << 10;

pub fn is_column_major(matrix: &Dense<'_>) -> bool {
    let shape = matrix.shape();
    shape.axes().len() == 2 && shape.columns() > 1 && matrix.panels().parts() == shape.columns()
}

/// Returns a rectangle as `dtype`. It is borrowed if the matrix is in memory, row by row and of that
/// type, and is otherwise copied into the slot.
pub fn bring<'s>(
    isa: Isa,
    from: &Dense<'s>,
    part: &Tile,
    dtype: Dtype,
    slot: &mut Packer<'s>,
) -> Result<Block<View<'s>>> {
    let is_in_place = from.in_memory() && from.panels().parts() == 1 && from.dtype() == dtype;
    if is_in_place && !part.columns.is_empty() {
        return from.view(part.rows.clone(), part.columns.clone());
    }
    let shape = part.shape();
    let (_, room) = slot.input(shape[0] * shape[1] * dtype.size());
    fetch(isa, from, part.corner(), Block::packed(&mut *room, dtype, shape))?;
    Ok(Block::packed(View::Borrowed(room), dtype, shape))
}

/// Copies a rectangle into the slot as `dtype`, with its rows padded for the `processor` that reads it.
pub fn send(
    isa: Isa,
    from: &Dense<'_>,
    tile: &Tile,
    (dtype, processor): (Dtype, Processor),
    slot: &mut Packer<'_>,
) -> Result<SlotRows> {
    let shape @ [rows, width] = tile.shape();
    let stride = processor.padded(width);
    let (part, room) = slot.input(rows * stride * dtype.size());
    fetch(isa, from, tile.corner(), Block::new(room, dtype, shape, stride))?;
    Ok(SlotRows { part, dtype, rows })
}

/// Copies out the rectangle whose corner is at `[row, column]`, in the type of `into`.
pub fn fetch(
    isa: Isa,
    from: &Dense<'_>,
    [row, column]: [u64; 2],
    mut into: BlockMut<'_>,
) -> Result<()> {
    let (column_major, converts) = (is_column_major(from), from.dtype() != into.dtype());
    let (rows, width) = (into.rows(), into.width());
    if rows * width == 0 || !(column_major || converts) {
        return read(from, [row, column], into);
    }
    let size = from.dtype().size().max(into.dtype().size());
    let len = (PIECE / size).min(rows * width);
    let height =
        if column_major { len / width.min(LEAST_COLUMNS) } else { len / width }.clamp(1, rows);
    let breadth = (len / height).min(width);
    let (mut raw, mut converted) = (Buffer::new(len * size)?, Buffer::new(len * size)?);
    let stored = if column_major { from.transposed() } else { from.clone() };

    for top in (0..rows).step_by(height) {
        for left in (0..width).step_by(breadth) {
            let to = into.slice_mut(top..rows.min(top + height), left..width.min(left + breadth));
            let (mut corner, mut shape) =
                ([row + top as u64, column + left as u64], [to.rows(), to.width()]);
            if column_major {
                corner.reverse();
                shape.reverse();
            }
            let mut piece = Block::packed(&mut raw[..], from.dtype(), shape);
            read(&stored, corner, piece.view_mut())?;
            match (column_major, converts) {
                (false, _) => convert(isa, piece.view(), &[], to),
                (true, false) => transpose(piece.view(), to),
                (true, true) => {
                    let mut between = Block::packed(&mut converted[..], to.dtype(), shape);
                    convert(isa, piece.view(), &[], between.view_mut());
                    transpose(between.view(), to);
                }
            }
        }
    }
    Ok(())
}

fn read(from: &Dense<'_>, [row, column]: [u64; 2], mut into: BlockMut<'_>) -> Result<()> {
    let gap = (from.panels().widest() as usize).saturating_sub(into.width()) * from.dtype().size();
    if gap < FAR_APART || from.in_memory() {
        return from.read([row, column], &mut into);
    }
    (row..row + into.rows() as u64)
        .try_for_each(|row| from.read([row, column], &mut into.take_rows(1)))
}

/// Writes the rectangle whose corner is at `[row, column]`: a row at a time if it is only part of a
/// panel, since other threads may be writing what lies between.
pub fn put(to: &Dense<'_>, [row, column]: [u64; 2], from: Block<&[u8]>) -> Result<()> {
    let panel = to.panels().part(to.panels().locate(column).0);
    if from.width() as u64 >= panel.end - panel.start {
        return to.write([row, column], from);
    }
    (0..from.rows()).try_for_each(|at| {
        to.write([row + at as u64, column], from.slice(at..at + 1, 0..from.width()))
    })
}
