//! Kernels whose results are sparse, or have a value for each entry of a sparse matrix.
//!
//! Each runs on one thread over a block of CSR rows, and allocates nothing. Rows are independent,
//! so the engine gives different rows to each of its threads.

mod dense_gradient;
mod merge;
mod product;
mod sparse_gradient;

pub(super) use dense_gradient::dot;
pub use dense_gradient::{BadArg, Upstream};
pub use merge::{add, first_parallel, mul};
pub use product::Accumulator;
pub(super) use product::terms_of;
pub use sparse_gradient::{Lookup, sample};
use spmill_matrix::Real;

use super::vector::canonical;

/// The CSR arrays for some rows of a sparse result, which are filled from the front.
#[derive(Debug)]
pub struct Room<'a, T> {
    /// The end of each row's entries.
    pub ends: &'a mut [u64],
    /// The entries' columns.
    pub columns: &'a mut [u32],
    /// The entries' weights.
    pub weights: &'a mut [T],
}

impl<T: Real> Room<'_, T> {
    #[inline(always)]
    fn put(&mut self, entry: usize, column: u32, weight: T) {
        (self.columns[entry], self.weights[entry]) = (column, weight);
    }

    /// Calls `row` with the index of each row and the entry at which it starts. `row` writes the
    /// entries and returns their end. It gets a copy of the slices, which unlike the caller's can
    /// stay in registers.
    #[inline(always)]
    fn fill(&mut self, mut row: impl FnMut(usize, &mut Room<'_, T>, usize) -> usize) {
        let mut room = Room { ends: &mut [], columns: self.columns, weights: self.weights };
        let mut end = 0;
        for (index, row_end) in self.ends.iter_mut().enumerate() {
            end = row(index, &mut room, end);
            *row_end = end as u64;
        }
        for weight in &mut self.weights[..end] {
            *weight = canonical(*weight);
        }
    }
}
