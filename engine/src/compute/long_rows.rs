//! The segments of the rows that have several. Those are summed first, so that all threads share a hub.

use spmill_matrix::{SparseStats, long_rows, segments_of};

/// Each segment is a run of entries, whose sum goes to the target of its own number.
pub struct LongRows {
    pub starts: Vec<u32>,
    pub ends: Vec<u32>,
    pub targets: Vec<u32>,
}

impl LongRows {
    /// The most memory that they take. A long row has at most twice its share of segments.
    pub fn bytes(stats: &SparseStats) -> u64 {
        2 * 2 * 12 * (stats.segments - stats.rows)
    }

    pub fn of(offsets: &[u32]) -> Self {
        let segments =
            long_rows(offsets).flat_map(|row| segments_of(offsets[row]..offsets[row + 1]));
        let (starts, ends): (Vec<_>, _) = segments.map(|each| (each.start, each.end)).unzip();
        Self { targets: (0..starts.len() as u32).collect(), starts, ends }
    }
}
