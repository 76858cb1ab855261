//! Which format a file is in. A matrix format's extension binds, and otherwise the first bytes tell.

use std::fmt;

use spmill_matrix::Reading;

use super::{Source, edges::Edges, npz::Npz, smtx::Smtx};
use crate::{File, Result, Store, npy, store};

/// A format that sparse matrices are read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SparseFormat {
    /// A `.spm` store.
    Store,
    /// What `scipy.sparse.save_npz` writes.
    Npz,
    /// The Deep Learning Matrix Collection's text.
    Smtx,
    /// An edge list in plain text.
    Edges,
}

const TO_NPZ: &str = "load it in Python and write it with scipy.sparse.save_npz";
const TO_TEXT: &str = "write its edges as text, one `source target [weight]` to a line";
const UNPACK: &str = "decompress it first";

/// Formats that would be misread as text: their name, extension and first bytes, and the way out.
const REFUSED: [(&str, &str, &[u8], &str); 8] = [
    ("Matrix Market", "mtx", b"%%MatrixMarket", TO_NPZ),
    ("a NumPy array", "npy", npy::MAGIC, TO_TEXT),
    ("Parquet", "", b"PAR1", TO_TEXT),
    ("HDF5", "", b"\x89HDF", TO_NPZ),
    ("gzip", "", b"\x1f\x8b", UNPACK),
    ("bzip2", "", b"BZh", UNPACK),
    ("zstd", "", b"\x28\xb5\x2f\xfd", UNPACK),
    ("xz", "", b"\xfd7zXZ", UNPACK),
];

impl SparseFormat {
    pub(super) fn of(file: &File) -> Result<Self> {
        let mut start = vec![0; file.size().min(16) as usize];
        file.read_at(0, &mut start)?;
        let extension = extension(file);
        match &*extension {
            "spm" => return Ok(Self::Store),
            "npz" => return Ok(Self::Npz),
            "smtx" => return Ok(Self::Smtx),
            _ => {}
        }
        let refused = REFUSED.iter().find(|(_, named, magic, _)| {
            !named.is_empty() && *named == extension
                || !magic.is_empty() && start.starts_with(magic)
        });
        match refused {
            Some((name, .., advice)) => Err(file.invalid(format!(
                "{name} is not a supported format for a sparse matrix; {advice}"
            ))),
            None if start.starts_with(store::MAGIC) => Ok(Self::Store),
            None if start.starts_with(b"PK\x03\x04") => Ok(Self::Npz),
            None => Ok(Self::Edges),
        }
    }

    pub(super) fn open(self, file: &File, reading: &Reading) -> Result<Box<dyn Source>> {
        Ok(match self {
            Self::Store => Box::new(Store::open(file.clone())?),
            Self::Npz => Box::new(Npz::open(file)?),
            Self::Smtx => Box::new(Smtx::open(file)?),
            Self::Edges => Box::new(Edges::open(file, reading)?),
        })
    }
}

impl fmt::Display for SparseFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Store => ".spm store",
            Self::Npz => "SciPy .npz",
            Self::Smtx => "DLMC .smtx",
            Self::Edges => "edge list",
        })
    }
}

/// The file's extension, in lower case.
pub(super) fn extension(file: &File) -> String {
    file.path().extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
