//! Identifies the contents of an append-only file at one moment, so that a later run can tell
//! whether the file still starts with them.

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

use crate::io::{File, Result};

/// The length and the CRC of the first bytes of a checkpointed file. The default is the empty
/// prefix.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FilePrefix {
    pub len: u64,
    crc: u32,
}

impl FilePrefix {
    /// The current contents of `file`. The CRCs of its extents are combined, so nothing is read.
    pub fn of(file: &File) -> Self {
        let mut all = Hasher::new();
        for (range, crc) in file.coverage().extents() {
            all.combine(&Hasher::new_with_initial_len(crc, range.end - range.start));
        }
        Self { len: file.reach(0), crc: all.finalize() }
    }

    /// Marks everything after this prefix as unwritten, and returns whether `file` starts with the
    /// prefix. The file is not truncated, because the last checkpoint lists the rest until another
    /// replaces it.
    pub fn rewind(self, file: &File) -> Result<bool> {
        if file.reach(0) < self.len {
            return Ok(false);
        }
        file.forget(self.len..u64::MAX)?;
        Ok(Self::of(file) == self)
    }
}
