//! The kinds of compression that text is read under, and the memory that each takes.

use std::path::Path;

use spmill_matrix::Bytes;

use crate::io::{File, Result, extension};

/// The window of zstd's strongest ordinary level.
pub(super) const USUAL_WINDOW: u64 = 8 << 20;

/// How a file is compressed. Its first bytes decide, because browsers decompress downloads and keep
/// their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Plain,
    Gzip,
    Bzip2,
    Zstd { window: u64 },
}

impl Compression {
    pub fn of(file: &File) -> Result<Self> {
        let mut start = vec![0; file.size().min(18) as usize];
        file.read_at(0, &mut start)?;
        let other = |name| {
            Err(file.invalid(format!(
                "{name} is not read; unpack it, or compress the table with gzip, bzip2 or zstd"
            )))
        };
        Ok(match start[..] {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [b'B', b'Z', b'h', b'1'..=b'9', b'1' | 0x17, ..] => Self::Bzip2,
            [0x28, 0xb5, 0x2f, 0xfd, flags, window, ..] if flags & 0x20 == 0 => {
                Self::Zstd { window: (8 + u64::from(window & 7)) << (7 + (window >> 3)) }
            }
            // In a single-segment frame, the window is the size of the content.
            [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                let size = zstd::zstd_safe::get_frame_content_size(&start);
                Self::Zstd { window: size.ok().flatten().unwrap_or(0) }
            }
            [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd { window: USUAL_WINDOW },
            [0xfd, b'7', b'z', b'X', b'Z', ..] => return other("xz"),
            [b'7', b'z', 0xbc, 0xaf, ..] => return other("7z"),
            [b'P', b'K', 3, 4, ..] => return other("a zip archive or a workbook"),
            [0x89, b'H', b'D', b'F', ..] => {
                return Err(file.invalid("HDF5 is not read; save its arrays as .npy or .npz"));
            }
            [] if is_named_packed(file.path()) => {
                return Err(file.invalid("the file is empty; download or copy it again"));
            }
            _ => Self::Plain,
        })
    }

    /// The bytes that the decoder keeps resident.
    fn footprint(self) -> u64 {
        match self {
            Self::Plain => 0,
            Self::Gzip => 128 << 10,
            Self::Bzip2 => 3700 << 10,
            Self::Zstd { window } => window.saturating_add(512 << 10),
        }
    }

    /// The memory that a pass over the text needs, which is the decoder's and room for some rows.
    pub fn memory_needed(self) -> Bytes {
        Bytes(self.footprint().saturating_add(2 << 20))
    }

    /// The part of `memory` that the decoder of `file` leaves free. Fails if the decoder does not
    /// fit, but never for an ordinary compression level.
    pub fn leaves(self, memory: Bytes, file: &File) -> Result<Bytes> {
        match self.footprint() {
            needed if needed <= memory.0.max(4 << 20) => Ok(Bytes(memory.0.saturating_sub(needed))),
            needed => Err(file.invalid(format!(
                "unpacking it takes {}, which the budget cannot spare; raise \0--memory\0, or unpack \
                 it first",
                Bytes(needed)
            ))),
        }
    }

    /// Estimates the size of the text in a file of `size` bytes.
    pub fn unpacked(self, size: u64) -> u64 {
        size.saturating_mul(if self == Self::Plain { 1 } else { 4 })
    }
}

/// Whether a file is named as a compressed one is.
fn is_named_packed(path: &Path) -> bool {
    matches!(&*extension(path), "gz" | "bz2" | "zst")
}

/// A file's extension under that of any compression, such as `csv` for `edges.csv.gz`.
pub(crate) fn inner_extension(path: &Path) -> String {
    if is_named_packed(path) { extension(&path.with_extension("")) } else { extension(path) }
}
