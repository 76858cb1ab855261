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
        (self.columns[entry], self.weights[entry]) = (column, weight);
    }

    /// Has `row` put each row from an entry on, and say where it ends. It is handed a copy of the
    /// slices, which unlike the caller's can stay in registers.
    #[inline(always)]
    fn fill(&mut self, mut row: impl FnMut(usize, &mut Room<'_, T>, usize) -> usize) {
        let (mut room, mut end) =
            (Room { ends: &mut [], columns: self.columns, weights: self.weights }, 0);
        for (index, row_end) in self.ends.iter_mut().enumerate() {
            end = row(index, &mut room, end);
            *row_end = end as u64;
        }
        for weight in &mut self.weights[..end] {
            *weight = canonical(*weight);
        }
    }
}
