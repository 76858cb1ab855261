//! Writes a store as SciPy's `.npz`, in CSR form.

use std::io::{self, Write};

use rawzip::ZipArchiveWriter;
use spmill_matrix::Dtype;

use super::BufferedFile;
use crate::{
    checkpoint::IoContext, entries::BATCH, formats::npy::Header, io::Result, store::Store,
};

/// Writes the archive without compression, as `save_npz(compressed=False)` does.
pub(super) fn write(
    store: &Store,
    out: &mut BufferedFile,
    dtype: Dtype,
    io: IoContext<'_>,
) -> io::Result<()> {
    let (stats, mut reader) = (store.stats(), store.reader());
    let narrow = stats.rows.max(stats.columns).max(stats.nnz) <= i32::MAX as u64;
    let index = if narrow { "<i4" } else { "<i8" };
    let header = |descr: &str, shape: &[u64]| Header {
        descr: descr.into(),
        fortran_order: false,
        shape: shape.into(),
    };
    let mut offsets = vec![0; BATCH];
    let mut columns = vec![0; BATCH];
    // Each of the two passes over the entries counts for half of the progress.
    let half = |first: u64, len: usize| (first + len as u64) / 2 - first / 2;

    let mut zip = ZipArchiveWriter::new(out);
    member(&mut zip, "format", header("|S3", &[]), |_, _, bytes| {
        bytes.extend(b"csr");
        Ok(())
    })?;
    member(&mut zip, "shape", header("<i8", &[2]), |_, _, bytes| {
        put_indices(bytes, [stats.rows, stats.columns].into_iter(), false);
        Ok(())
    })?;
    member(&mut zip, "indptr", header(index, &[stats.rows + 1]), |first, len, bytes| {
        reader.offsets(first, &mut offsets[..len])?;
        put_indices(bytes, offsets[..len].iter().copied(), narrow);
        io.progress.advance(0)
    })?;
    member(&mut zip, "indices", header(index, &[stats.nnz]), |first, len, bytes| {
        reader.entries(first, &mut columns[..len], &mut [], dtype)?;
        put_indices(bytes, columns[..len].iter().map(|&column| column.into()), narrow);
        io.progress.advance(half(first, len))
    })?;
    member(&mut zip, "data", Header::new(dtype, &[stats.nnz]), |first, len, bytes| {
        bytes.resize(len * dtype.size(), 0);
        reader.entries(first, &mut columns[..len], bytes, dtype)?;
        io.progress.advance(len as u64 - half(first, len))
    })?;
    zip.finish().map(drop).map_err(zip_error)
}

/// Writes an array. `fill` is given a position and a count, and supplies those values' bytes.
fn member(
    zip: &mut ZipArchiveWriter<impl Write>,
    name: &str,
    header: Header,
    mut fill: impl FnMut(u64, usize, &mut Vec<u8>) -> Result<()>,
) -> io::Result<()> {
    let name = format!("{name}.npy");
    let (mut entry, config) = zip.new_file(name.as_str()).start().map_err(zip_error)?;
    let mut out = config.wrap(&mut entry);
    let mut bytes = header.to_bytes();
    out.write_all(&bytes)?;
    let count: u64 = header.shape.iter().product();
    for first in (0..count).step_by(BATCH) {
        bytes.clear();
        fill(first, (count - first).min(BATCH as u64) as usize, &mut bytes)
            .map_err(io::Error::other)?;
        out.write_all(&bytes)?;
    }
    let (_, descriptor) = out.finish().map_err(zip_error)?;
    entry.finish(descriptor).map(drop).map_err(zip_error)
}

fn put_indices(bytes: &mut Vec<u8>, indices: impl Iterator<Item = u64>, narrow: bool) {
    if narrow {
        bytes.extend(indices.flat_map(|index| (index as u32).to_le_bytes()));
    } else {
        bytes.extend(indices.flat_map(u64::to_le_bytes));
    }
}

fn zip_error(error: rawzip::Error) -> io::Error {
    match error.into_kind() {
        rawzip::ErrorKind::IO(error) => error,
        other => io::Error::other(other.to_string()),
    }
}
