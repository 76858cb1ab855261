//! Whatever is not an array or a matrix in a binary file.

use std::{path::Path, sync::Arc};

use super::{Keys, Opened};
use crate::{Disk, Error, File, Listed, Result, sparse::edges::Edges};

const TO_NPZ: &str = "load it in Python and write it with scipy.sparse.save_npz";
const TO_TEXT: &str = "write its edges as text, one `source target [weight]` to a line";
const UNPACK: &str = "decompress it first";

/// Formats that would be misread as text: their name and first bytes, and the way out.
const REFUSED: [(&str, &[u8], &str); 7] = [
    ("Matrix Market", b"%%MatrixMarket", TO_NPZ),
    ("Parquet", b"PAR1", TO_TEXT),
    ("HDF5", b"\x89HDF", TO_NPZ),
    ("gzip", b"\x1f\x8b", UNPACK),
    ("bzip2", b"BZh", UNPACK),
    ("zstd", b"\x28\xb5\x2f\xfd", UNPACK),
    ("xz", b"\xfd7zXZ", UNPACK),
];

pub(super) fn open_file(file: File, keys: &Keys) -> Result<Opened> {
    let start = super::start_of(&file)?;
    let named = (super::extension(file.path()) == "mtx").then_some(&REFUSED[0]);
    if let Some((name, _, advice)) =
        named.or_else(|| REFUSED.iter().find(|(_, magic, _)| start.starts_with(magic)))
    {
        return Err(file.invalid(format!("{name} is not a supported format; {advice}")));
    }
    if !keys.wants_edges() {
        return Err(file.invalid(crate::npy::NOT_NPY));
    }
    keys.only(&[Keys::SPARSE], file.path(), "an edge list")?;
    let edges = Edges::open(&file, &keys.reading)?;
    Listed::new(edges, file.path(), "edge list", file.size(), keys.reading).map(Opened::Listed)
}

pub(super) fn open_folder(path: &Path, _: &Keys, _: &Arc<Disk>) -> Result<Opened> {
    Err(Error::invalid(path, "this is a folder; name a file"))
}
