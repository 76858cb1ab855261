//! Writes results in the formats that other programs read.

mod csv;
mod dense;
mod npz;
#[cfg(feature = "parquet")]
mod parquet;
mod text;

use std::{
    io::{self, BufWriter, Write},
    ops::Range,
};

use spmill_matrix::{Block, Dtype};

pub use self::{csv::write_ids, dense::DenseFormat};
use crate::{
    checkpoint::IoContext,
    dense::Dense,
    io::{Buffer, Cursor, Error, File, Result, Unit, extension},
    store::{Store, StoreWriter},
};

/// The extensions that [`export`] knows.
pub const EXPORTED: [&str; 4] = ["npz", "mtx", "smtx", "csv"];

/// The number of bytes that are buffered for each write.
const BUFFER: usize = 1 << 20;

type BufferedFile = BufWriter<Cursor>;

/// Writes `store` to the empty file `to`, in the format of its extension. Weights are written as
/// `dtype`, by default the store's own type.
pub fn export(store: &Store, to: &File, dtype: Option<Dtype>, io: IoContext<'_>) -> Result<()> {
    StoreWriter::check_weights(to, dtype)?;
    let dtype = dtype.or(store.stats().weights).unwrap_or(Dtype::F32);
    let write = match &*extension(to.path()) {
        "npz" => npz::write,
        "mtx" => text::coordinates,
        "smtx" => text::smtx,
        "csv" => text::edges,
        _ => return Err(to.invalid("a sparse matrix is exported as .npz, .mtx, .smtx or .csv")),
    };
    io.progress.begin("exporting", store.stats().nnz, Unit::Entries);
    buffered(to, |out| write(store, out, dtype, io))
}

/// Calls `visit` with blocks of the `rows` of `matrix`, about `values` values at a time, and
/// reports the rows as progress.
fn each_block(
    matrix: &Dense<'_>,
    rows: Range<u64>,
    values: usize,
    io: IoContext<'_>,
    mut visit: impl FnMut(Block<&[u8]>) -> io::Result<()>,
) -> io::Result<()> {
    let width = matrix.shape().columns() as usize;
    let dtype = matrix.dtype();
    let step = (values / width.max(1)).max(1);
    let mut buffer = Buffer::new(step * width * dtype.size()).map_err(io::Error::other)?;
    for first in rows.clone().step_by(step) {
        let height = (rows.end - first).min(step as u64);
        let mut block = Block::packed(&mut buffer[..], dtype, [height as usize, width]);
        let read = matrix.read([first, 0], &mut block);
        read.and_then(|()| io.progress.advance(height)).map_err(io::Error::other)?;
        visit(block.view())?;
    }
    Ok(())
}

/// Calls `write` to fill the empty file `to` through a buffer. Our own errors pass through `write`
/// wrapped in `io::Error::other`.
fn buffered(to: &File, write: impl FnOnce(&mut BufferedFile) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER, to.writer(0));
    write(&mut out).and_then(|()| out.flush()).map_err(Error::io("write", to.path()))
}
