//! The shapes and statistics of matrices, which are all that planning knows of them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Dtype, Split, segments};

/// NumPy's limit, so that every result can be written as `.npy`.
const MAX_AXES: usize = 64;

/// The axes of a dense array. One axis is a column vector, and axes before the last two are a
/// batch, which a product sees as more columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape(Vec<u64>);

impl Shape {
    /// Fails for a scalar, for too many axes, and where the size in bytes could overflow.
    pub fn new(axes: &[u64]) -> Result<Self, String> {
        let shape = Self(axes.to_vec());
        let bytes = axes.iter().try_fold(16u64, |product, &axis| product.checked_mul(axis.max(1)));
        match bytes {
            _ if axes.is_empty() => Err("a single number is not a matrix; give it an axis".into()),
            _ if axes.len() > MAX_AXES => {
                Err(format!("{} axes are past the limit of {MAX_AXES}", axes.len()))
            }
            None => Err(format!("the shape {shape} is too large to be real")),
            Some(_) if shape.rows().max(shape.columns()) > crate::MAX_AXIS => Err(format!(
                "the shape {shape} is past the limit of {} rows or columns",
                crate::MAX_AXIS
            )),
            Some(_) => Ok(shape),
        }
    }

    /// The axes, outermost first.
    pub fn axes(&self) -> &[u64] {
        &self.0
    }

    /// The length of the axis that a product sums over.
    pub fn rows(&self) -> u64 {
        self.0[self.row_axis()]
    }

    /// The number of matrices in the batch.
    pub fn batch(&self) -> u64 {
        self.0[..self.row_axis()].iter().product()
    }

    /// The panels of an array of this shape in C order. Each matrix of the batch is one panel.
    pub fn panels(&self) -> Split {
        Split::even(self.columns(), self.batch())
    }

    /// The columns of all the batch's matrices, side by side.
    pub fn columns(&self) -> u64 {
        self.batch() * self.0.get(self.row_axis() + 1).unwrap_or(&1)
    }

    /// The number of values.
    pub fn count(&self) -> u64 {
        self.0.iter().product()
    }

    /// The shape of a product that has `rows` rows.
    pub fn with_rows(&self, rows: u64) -> Result<Self, String> {
        let mut axes = self.0.clone();
        axes[self.row_axis()] = rows;
        Self::new(&axes)
    }

    /// The axes in reverse, which is the shape of a transpose unless this is a batch.
    pub fn reversed(&self) -> Self {
        Self(self.0.iter().rev().copied().collect())
    }

    fn row_axis(&self) -> usize {
        self.0.len().saturating_sub(2)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(u64::to_string).collect::<Vec<_>>().join(" x "))
    }
}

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
