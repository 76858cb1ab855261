//! How a mark speaks of a file that only grows, and that another run may have filled differently.

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

use crate::{File, Result};

/// The first bytes of a kept file, by their number and their CRC. The default is none of them.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Prefix {
    pub len: u64,
    crc: u32,
}

impl Prefix {
    /// All that `file` has. Its extents' CRCs combine, so nothing is read.
    pub fn of(file: &File) -> Self {
        let mut all = Hasher::new();
        for (range, crc) in file.coverage().extents() {
            all.combine(&Hasher::new_with_initial_len(crc, range.end - range.start));
        }
        Self { len: file.reach(0), crc: all.finalize() }
    }

    /// Has `file` forget whatever follows these bytes, and says whether it has them. It is not cut,
    /// since the last checkpoint counts on the rest until there is another.
    pub fn rewind(self, file: &File) -> Result<bool> {
        if file.reach(0) < self.len {
            return Ok(false);
        }
        file.forget(self.len..u64::MAX).map(|()| Self::of(file) == self)
    }
}
