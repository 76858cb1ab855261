//! Writes matrices as text: Matrix Market and DLMC's `.smtx`.
//!
//! Text has no type, so every value gets the digits that parse back to it as an f64.

use std::io::{self, Write};

use spmill_matrix::{Block, Dtype, Number, with_number};

use super::{BufferedFile, rounded};
use crate::{
    checkpoint::IoContext,
    dense::Dense,
    entries::{BATCH, EntryStream},
    io::{Buffer, TRANSIT, Unit},
    store::Store,
};

/// Writes Matrix Market's `coordinate` form, with every entry listed, even of a symmetric matrix.
pub(super) fn coordinates(
    store: &Store,
    out: &mut BufferedFile,
    dtype: Dtype,
    io: IoContext<'_>,
) -> io::Result<()> {
    let stats = store.stats();
    let weighted = stats.weights.is_some();
    let field = if weighted { "real" } else { "pattern" };
    writeln!(out, "%%MatrixMarket matrix coordinate {field} general")?;
    writeln!(out, "{} {} {}", stats.rows, stats.columns, stats.nnz)?;
    let mut batches = store.scan(true, io.progress);
    let mut digits = itoa::Buffer::new();
    while let Some(batch) = batches.next().map_err(io::Error::other)? {
        for entry in &*batch {
            let [first, second] = [entry.row, entry.column].map(|at| u64::from(at) + 1);
            out.write_all(digits.format(first).as_bytes())?;
            out.write_all(b" ")?;
            out.write_all(digits.format(second).as_bytes())?;
            if weighted {
                write!(out, " {:?}", rounded(entry.weight, dtype))?;
            }
            out.write_all(b"\n")?;
        }
    }
    Ok(())
}

/// Writes the pattern as `.smtx`. As in the collection's own files, a space follows each offset and
/// each column.
pub(super) fn smtx(
    store: &Store,
    out: &mut BufferedFile,
    dtype: Dtype,
    io: IoContext<'_>,
) -> io::Result<()> {
    let stats = store.stats();
    let mut reader = store.reader();
    let mut digits = itoa::Buffer::new();
    if stats.weights.is_some() {
        io.progress.note("an .smtx file holds no values, so only the pattern is written");
    }
    writeln!(out, "{}, {}, {}", stats.rows, stats.columns, stats.nnz)?;
    let mut put = |out: &mut BufferedFile, number: u64| {
        out.write_all(digits.format(number).as_bytes()).and_then(|()| out.write_all(b" "))
    };
    let mut offsets = vec![0; BATCH];
    let mut columns = vec![0; BATCH];
    for first in (0..stats.rows + 1).step_by(BATCH) {
        let offsets = &mut offsets[..(stats.rows + 1 - first).min(BATCH as u64) as usize];
        let read = reader.offsets(first, offsets).and_then(|()| io.progress.advance(0));
        read.map_err(io::Error::other)?;
        offsets.iter().try_for_each(|&offset| put(out, offset))?;
    }
    out.write_all(b"\n")?;
    for first in (0..stats.nnz).step_by(BATCH) {
        let columns = &mut columns[..(stats.nnz - first).min(BATCH as u64) as usize];
        let read = reader.entries(first, columns, &mut [], dtype);
        read.and_then(|()| io.progress.advance(columns.len() as u64)).map_err(io::Error::other)?;
        columns.iter().try_for_each(|&column| put(out, column.into()))?;
    }
    out.write_all(b"\n")
}

/// Writes Matrix Market's `array` form, which is column-major. Each pass over the matrix takes as
/// many columns as the memory holds.
pub(super) fn array(
    matrix: &Dense<'_>,
    out: &mut BufferedFile,
    io: IoContext<'_>,
) -> io::Result<()> {
    let rows = matrix.shape().rows();
    let columns = matrix.shape().columns();
    let dtype = matrix.dtype();
    let field = if dtype.is_float() { "real" } else { "integer" };
    writeln!(out, "%%MatrixMarket matrix array {field} general\n{rows} {columns}")?;
    io.progress.begin("exporting", rows * columns, Unit::Entries);
    let room = (io.memory.0 - 4 * TRANSIT as u64) / dtype.size() as u64;
    let height = rows.clamp(1, room);
    let width = (room / height).min(columns).max(1);
    let mut buffer =
        Buffer::new((height * width) as usize * dtype.size()).map_err(io::Error::other)?;
    for column in (0..columns).step_by(width as usize) {
        for row in (0..rows).step_by(height as usize) {
            let shape =
                [(rows - row).min(height), (columns - column).min(width)].map(|n| n as usize);
            let mut block = Block::packed(&mut buffer[..], dtype, shape);
            matrix.read([row, column], &mut block).map_err(io::Error::other)?;
            for first in 0..shape[1] {
                with_number!(dtype, T => {
                    for value in block.view().values::<T>()[first..].iter().step_by(shape[1]) {
                        match dtype.is_float() {
                            true => writeln!(out, "{:?}", value.widen())?,
                            false => writeln!(out, "{value}")?,
                        }
                    }
                });
                io.progress.advance(shape[0] as u64).map_err(io::Error::other)?;
            }
        }
    }
    Ok(())
}
