//! Kernels whose results are sparse, or have a value for each entry of a sparse matrix.
//!
//! Each takes a [`Slab`](spmill_matrix::Slab) or two on one thread, and allocates nothing. Rows are
//! independent, so the engine gives each of its threads other rows.

mod dense_gradient;
mod merge;
mod product;
mod sparse_gradient;

pub use dense_gradient::{BadArg, Upstream};
pub use merge::{add, first_parallel, mul};
pub use product::Accumulator;
pub use sparse_gradient::{Lookup, sample};
use spmill_matrix::Real;

use super::vector::canonical;

/// Room for rows of a sparse result, which fill it from the front.
#[derive(Debug)]
pub struct Room<'a, T> {
    /// Where each row ends.
    pub ends: &'a mut [u64],
    /// The entries' columns.
    pub columns: &'a mut [u32],
    /// Their weights.
    pub weights: &'a mut [T],
}

impl<T: Real> Room<'_, T> {
    #[inline(always)]
    fn put(&mut self, entry: usize, column: u32, weight: T) {
        (self.columns[entry], self.weights[entry]) = (column, canonical(weight));
    }
}
