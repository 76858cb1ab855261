//! Sums and means over a whole matrix in memory that is used again and again.
//!
//! Each layout checks the matrix when it is made, so that its kernel checks nothing for each entry.
//! All of them give the bits of the kernels for tiles.

mod direct;
mod row_list;
mod sliced;
mod strip;

use fearless_simd::Simd;
pub use row_list::RowList;
pub use sliced::SlicedRows;
use spmill_matrix::{Real, Reduce};

use super::{ForkJoinPool, Isa, element::DenseElement, vector::Vector};

/// The work of a row, apart from its entries, which count one each.
const ROW_WORK: usize = 2;

/// The least work that is worth waking another thread for, where an entry gathers a cache line or less.
const SHARED_WORK: usize = 12 << 10;

/// A type in which prepared products are computed: f32 or f64.
pub trait Lane: Real + Default + DenseElement<Real = Self> {
    /// A vector with a lane for each segment of a slice.
    #[doc(hidden)]
    type Slice<S: Simd>: Vector<S, Real = Self>;
}

impl Lane for f32 {
    type Slice<S: Simd> = Self::Half<S>;
}

impl Lane for f64 {
    type Slice<S: Simd> = Self::Line<S>;
}

/// One product with a prepared matrix.
#[derive(Debug)]
pub struct Product<'a, T> {
    /// The instruction set.
    pub isa: Isa,
    /// The threads.
    pub pool: &'a ForkJoinPool,
    /// The sum or the mean.
    pub reduce: Reduce,
    /// The columns of `x` and `y`.
    pub width: usize,
    /// The packed rows of the operand.
    pub x: &'a [T],
    /// The packed rows of the result.
    pub y: &'a mut [T],
}
