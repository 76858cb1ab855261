//! The statistics of sparse matrices, which are all that planning knows of them.

use serde::{Deserialize, Serialize};

use crate::{Dtype, segments};

/// What planning needs to know of a sparse matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SparseStats {
    /// The number of rows.
    pub rows: u64,
    /// The number of columns.
    pub columns: u64,
    /// The number of stored entries.
    pub nnz: u64,
    /// The type of the weights, f32 or f64, if there are any.
    pub weights: Option<Dtype>,
    /// The sum of [`segments`] over the rows.
    pub segments: u64,
    /// The number of entries in the longest row.
    pub max_degree: u64,
    /// The number of entries on the diagonal.
    pub loops: u64,
    /// Whether the matrix equals its transpose, as far as a 64-bit fingerprint can tell.
    pub symmetric: bool,
}

impl SparseStats {
    /// Conservative statistics for a matrix that has not been read.
    pub fn estimate(rows: u64, columns: u64, nnz: u64, weights: Option<Dtype>) -> Self {
        let segments = rows.saturating_add(nnz / crate::SEGMENT as u64);
        Self { rows, columns, nnz, weights, segments, max_degree: nnz, loops: 0, symmetric: true }
    }
}

/// Accumulates [`SparseStats`] during one pass over a matrix.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StatsBuilder {
    rows: u64,
    nnz: u64,
    segments: u64,
    max_degree: u64,
    loops: u64,
    /// Each entry below the diagonal adds a hash, and its mirror image subtracts the same hash.
    asymmetry: u64,
}

impl StatsBuilder {
    /// Counts one entry. An unweighted entry weighs 1.
    #[inline]
    pub fn entry(&mut self, row: u32, column: u32, weight: f64) {
        let pair = u64::from(row.min(column)) << 32 | u64::from(row.max(column));
        let hash = mix(pair ^ mix((weight + 0.0).to_bits()));
        let side = u64::from(row > column).wrapping_sub(u64::from(row < column));
        self.asymmetry = self.asymmetry.wrapping_add(hash.wrapping_mul(side));
        self.loops += u64::from(row == column);
    }

    /// Counts one row, empty or not.
    #[inline]
    pub fn row(&mut self, degree: u64) {
        self.rows += 1;
        self.nnz += degree;
        self.segments += segments(degree);
        self.max_degree = self.max_degree.max(degree);
    }

    /// The statistics of the rows that have been counted.
    pub fn stats(&self, columns: u64, weights: Option<Dtype>) -> SparseStats {
        let &Self { rows, nnz, segments, max_degree, loops, asymmetry } = self;
        let symmetric = rows == columns && asymmetry == 0;
        SparseStats { rows, columns, nnz, weights, segments, max_degree, loops, symmetric }
    }
}

/// SplitMix64's finaliser. It is a bijection in which every bit of the result depends on every bit
/// of `x`.
#[inline]
pub fn mix(x: u64) -> u64 {
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}
