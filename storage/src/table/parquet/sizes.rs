//! The memory that a pass over Parquet takes, and the largest page that a budget has room for.

use spmill_matrix::Bytes;

use super::Footer;
use crate::io::Result;

/// The memory that each of a file's columns takes during a pass, whether it is read or not.
const COLUMN_BYTES: u64 = 192;

/// Pages of up to this size, which covers writers' defaults, are read under any budget.
pub(super) const USUAL_PAGE: u64 = 3 << 19;

/// The most columns in any of a table's parts, and the size of its largest column chunk.
#[derive(Clone, Copy, Default)]
pub(crate) struct ParquetSizes {
    columns: u64,
    chunk: u64,
}

impl ParquetSizes {
    /// Takes one more part into account.
    pub(super) fn include(&mut self, part: &Footer) {
        self.columns = self.columns.max(part.leaves.len() as u64);
        self.chunk = self.chunk.max(part.largest_chunk);
    }

    pub fn memory_needed(&self, columns: usize) -> u64 {
        let pages = self.chunk.max(USUAL_PAGE).saturating_mul(resident_pages(columns));
        pages.saturating_add(COLUMN_BYTES * self.columns)
    }
}

/// The pages in memory at once. Each column has a dictionary and a data page, and one column also
/// has its next page, compressed and decompressed.
fn resident_pages(columns: usize) -> u64 {
    2 * columns as u64 + 2
}

/// The largest page that fits `memory` while so many columns are read at once.
pub(super) fn page_limit(footer: &Footer, columns: usize, memory: Bytes) -> Result<u64> {
    let schema = COLUMN_BYTES * footer.leaves.len() as u64;
    let Some(room) = memory.0.checked_sub(schema) else {
        // A reader may get only half of what is added, and the budget keeps a reserve.
        let more = Bytes((3 * (schema - memory.0)).next_multiple_of(1 << 20));
        return Err(footer.file.invalid(format!(
            "its {} columns do not fit the budget; raise \0--memory\0 by {more:#}, or save each row as \
             a list",
            footer.leaves.len()
        )));
    };
    Ok((room / resident_pages(columns)).max(USUAL_PAGE))
}
