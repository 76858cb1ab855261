//! Writes results in the formats that other programs read.

mod csv;
mod dense;
mod edges;
mod npz;
#[cfg(feature = "parquet")]
mod parquet;
mod ranked;
mod text;

use std::{
    io::{self, BufWriter, Write},
    ops::Range,
};

use spmill_matrix::{Block, Dtype};

use self::edges::End;
#[cfg(feature = "parquet")]
pub use self::parquet::write_id_table;
pub use self::{csv::write_ids, dense::DenseFormat};
use crate::{
    checkpoint::IoContext,
    dense::Dense,
    ids::AxesIds,
    io::{Buffer, Cursor, Error, File, Result, Unit, extension},
    store::{Store, StoreWriter},
};

/// The extensions that [`export`] knows.
pub const EXPORTED: [&str; 5] = ["npz", "mtx", "smtx", "csv", "parquet"];

/// The number of bytes that are buffered for each write.
const BUFFER: usize = 1 << 20;

type BufferedFile = BufWriter<Cursor>;

/// Writes `store` to the empty file `to`, in the format of its extension. Weights are written as
/// `dtype`, by default the store's own type.
pub fn export(store: &Store, to: &File, dtype: Option<Dtype>, io: IoContext<'_>) -> Result<()> {
    export_with_ids(store, &[None, None], false, to, dtype, io)
}

/// As [`export`]. A table of edges names its nodes by these `ids`, and other formats have no place
/// for them. The table of a top-k result, which `is_ranked`, has the columns `row`, `col`, `value`
/// and `rank`, and is in the order of row and rank.
pub fn export_with_ids(
    store: &Store,
    ids: &AxesIds,
    is_ranked: bool,
    to: &File,
    dtype: Option<Dtype>,
    io: IoContext<'_>,
) -> Result<()> {
    StoreWriter::check_weights(to, dtype)?;
    let dtype = dtype.or(store.stats().weights).unwrap_or(Dtype::F32);
    io.progress.begin("exporting", store.stats().nnz, Unit::Entries);
    let ends = || End::both(ids, is_ranked, io).map_err(io::Error::other);
    buffered(to, |out| match &*extension(to.path()) {
        "npz" => npz::write(store, out, dtype, io),
        "mtx" => text::coordinates(store, out, dtype, io),
        "smtx" => text::smtx(store, out, dtype, io),
        "csv" => edges::csv(store, ends()?, is_ranked, out, dtype, io),
        #[cfg(feature = "parquet")]
        "parquet" => parquet::edges::write(store, ends()?, is_ranked, out, dtype, io),
        _ => Err(io::Error::other(to.invalid(
            "a sparse matrix is exported as .npz, .mtx, .smtx, .csv or, with spmill's feature \
             `parquet`, as .parquet",
        ))),
    })
}

/// A weight as it would be stored in `dtype`, which is f32 or f64.
fn rounded(weight: f64, dtype: Dtype) -> f64 {
    if dtype == Dtype::F32 { (weight as f32).into() } else { weight }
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
