//! Guesses at the size of data that has not been read or written yet.

use spmill_matrix::{MAX_AXIS, SparseStats};

/// Returns the likely size, and the least size, of so many values written as text.
pub fn text_bytes(values: u64) -> [u64; 2] {
    [12 * values, 2 * values]
}

/// Guesses the size of a file that lists so many edges.
pub fn likely_edge_list_bytes(edges: u64) -> u64 {
    16 * edges
}

/// Guesses the number of nodes of a graph that has so many edges.
pub fn likely_nodes(edges: u64) -> u64 {
    (edges / 16).clamp(1, MAX_AXIS)
}

/// Guesses the statistics of `count` rows that are chosen from a matrix.
pub fn likely_stats_of_rows(whole: &SparseStats, count: u64) -> SparseStats {
    let nnz = (whole.nnz as f64 * count as f64 / whole.rows.max(1) as f64) as u64;
    SparseStats::estimate(count, whole.columns, nnz, whole.weights)
}
