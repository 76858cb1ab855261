//! Dense rows, and lists of ids, as CSV.

use std::io::{self, Write};

use spmill_matrix::{Block, Dtype, Number, with_number};

use super::{BufferedFile, buffered, each_block};
use crate::{
    checkpoint::IoContext,
    dense::Dense,
    ids::{Ids, is_formula},
    io::{File, Result, Unit, WorkerPool},
};

/// The number of values that a thread formats at once. Each takes up to 8 bytes, and 25 as text.
const SHARE: usize = 16 << 10;

/// Writes a matrix. Without ids the file holds nothing but values, as `numpy.loadtxt` expects. With
/// ids it has a header.
pub(super) fn rows(
    matrix: &Dense<'_>,
    name: &str,
    ids: Option<&Ids>,
    out: &mut BufferedFile,
    io: IoContext<'_>,
) -> io::Result<()> {
    let width = matrix.shape().columns();
    if let Some(ids) = ids {
        field(ids.name.as_bytes(), false, out)?;
        for column in 0..width {
            out.write_all(b",")?;
            field(format!("{name}_{column}").as_bytes(), false, out)?;
        }
        out.write_all(b"\n")?;
    }
    let pool = WorkerPool::new(io.threads.min((io.memory.0 >> 21) as usize));
    let mut ids = ids.map(|ids| (ids.reader(), ids.integers));
    each_block(matrix, 0..matrix.shape().rows(), pool.threads() * SHARE, io, |block| {
        let step = block.rows().div_ceil(pool.threads());
        let shares = (0..block.rows()).step_by(step);
        let shares =
            shares.map(|row| block.slice(row..block.rows().min(row + step), 0..block.width()));
        for text in pool.map(shares, lines) {
            let Some((reader, integers)) = &mut ids else {
                out.write_all(&text)?;
                continue;
            };
            for line in text.split_inclusive(|&byte| byte == b'\n') {
                field(reader.read().map_err(io::Error::other)?, *integers, out)?;
                out.write_all(if width > 0 { b"," } else { b"" })?;
                out.write_all(line)?;
            }
        }
        Ok(())
    })
}

/// Formats a block of rows. Each value gets the fewest digits that parse back to it in its own
/// type.
fn lines(block: Block<&[u8]>) -> Vec<u8> {
    let mut text = Vec::new();
    let width = block.width();
    let dtype = block.dtype();
    for row in 0..block.rows() {
        with_number!(dtype, T => for (column, value) in block.values::<T>()[row * width..][..width].iter().enumerate() {
            text.extend((column > 0).then_some(b','));
            let written = match dtype {
                Dtype::F64 => write!(text, "{:?}", value.widen()),
                Dtype::Bool => write!(text, "{}", value.widen() != 0.0),
                _ if dtype.is_float() => write!(text, "{:?}", value.widen() as f32),
                _ => write!(text, "{value}"),
            };
            written.expect("a vector takes anything");
        });
        text.push(b'\n');
    }
    text
}

/// Writes users' text so that it stays text: never a formula, a comment or more than one field.
pub(super) fn field(text: &[u8], is_integer: bool, out: &mut BufferedFile) -> io::Result<()> {
    let guarded = !is_integer && is_formula(text);
    let is_plain = |byte: &u8| *byte > b' ' && !b",;|\"#%".contains(byte);
    let padded = || str::from_utf8(text).is_ok_and(|text| text.trim() != text);
    let quote: &[u8] = if text.iter().all(is_plain) && !padded() { b"" } else { b"\"" };
    out.write_all(quote)?;
    out.write_all(if guarded { b"'" } else { b"" })?;
    for piece in text.split_inclusive(|&byte| byte == b'"') {
        out.write_all(piece)?;
        out.write_all(if piece.ends_with(b"\"") { b"\"" } else { b"" })?;
    }
    out.write_all(quote)
}

/// Writes ids to the empty file `to` as a node table of one column.
pub fn write_ids(ids: &Ids, to: &File, io: IoContext<'_>) -> Result<()> {
    io.progress.begin("saving ids", ids.count(), Unit::Rows);
    buffered(to, |out| {
        let mut reader = ids.reader();
        field(ids.name.as_bytes(), false, out)?;
        for row in 1..=ids.count() {
            out.write_all(b"\n")?;
            field(reader.read().map_err(io::Error::other)?, ids.integers, out)?;
            if row.is_multiple_of(SHARE as u64) {
                io.progress.advance(SHARE as u64).map_err(io::Error::other)?;
            }
        }
        out.write_all(b"\n")
    })
}
