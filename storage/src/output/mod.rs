//! Results in the formats that other programs read.

mod dense;
mod npz;
mod text;

use std::io::{self, BufWriter, Write};

use spmill_matrix::Dtype;

pub use self::dense::DenseFormat;
use crate::{Cursor, Error, File, Result, Site, Store, StoreWriter, Unit, input::extension};

/// The extensions that [`export`] knows.
pub const EXPORTED: [&str; 4] = ["npz", "mtx", "smtx", "csv"];

/// Bytes gathered for each write.
const BUFFER: usize = 1 << 20;

type Out = BufWriter<Cursor>;

/// Writes `store` to the empty file `to`, in the format of its extension. Weights are written as
/// `dtype`, by default the store's own type.
pub fn export(store: &Store, to: &File, dtype: Option<Dtype>, site: Site<'_>) -> Result<()> {
    StoreWriter::check_weights(to, dtype)?;
    let dtype = dtype.or(store.stats().weights).unwrap_or(Dtype::F32);
    let write = match &*extension(to.path()) {
        "npz" => npz::write,
        "mtx" => text::coordinates,
        "smtx" => text::smtx,
        "csv" => text::edges,
        _ => return Err(to.invalid("a sparse matrix is exported as .npz, .mtx, .smtx or .csv")),
    };
    site.progress.begin("exporting", store.stats().nnz, Unit::Entries);
    buffered(to, |out| write(store, out, dtype, site))
}

/// Has `write` fill the empty file `to`. Our own errors pass through it as `io::Error::other`.
fn buffered(to: &File, write: impl FnOnce(&mut Out) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER, to.writer(0));
    write(&mut out).and_then(|()| out.flush()).map_err(Error::io("write", to.path()))
}
