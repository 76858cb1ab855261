//! Products of which only some entries are kept. Each row is filtered as it is computed, so the full
//! product never exists.
//!
//! As with the other kernels that have sparse results, each call runs on one thread over some rows.
//! It covers one panel of the product's columns.

mod best;
mod dense;
mod sparse;

use std::ops::Range;

pub use best::{Best, Ranked};
use bytemuck::{Pod, cast_slice_mut};
pub use dense::{Strips, sample_dense, select_dense};
pub use sparse::select_sparse;
use spmill_matrix::{Slab, footprint::ALIGN};

/// The entries that are kept of some rows of a product.
#[derive(Clone, Debug)]
pub struct Selection<'a, T> {
    /// The columns of the panel.
    pub columns: Range<u32>,
    /// The rows of a pattern outside which nothing is computed.
    pub mask: Option<Slab<'a, T>>,
    /// The rows of patterns whose positions are left out.
    pub excluded: &'a [Slab<'a, T>],
    /// The least value that is kept. NaN is always kept.
    pub threshold: T,
    /// The most entries that a row keeps.
    pub top_k: usize,
    /// The keys that a row's [`Best`] has room for.
    pub capacity: usize,
}

impl<'a, T: Ranked> Selection<'a, T> {
    /// Returns the columns that a row of a pattern has within the panel.
    #[inline(always)]
    fn within_panel(&self, pattern: &Slab<'a, T>, row: usize) -> &'a [u32] {
        let (all, Range { start, end }) = (pattern.row(row).columns, self.columns.clone());
        match all {
            [first, .., last] if start <= *first && *last < end => all,
            _ => {
                let before = |bound: u32| all.partition_point(|&column| column < bound);
                &all[before(start)..before(end)]
            }
        }
    }

    #[inline(always)]
    fn excludes(&self, row: usize, column: u32) -> bool {
        let has = |pattern: &Slab<'_, T>| pattern.row(row).columns.binary_search(&column).is_ok();
        self.excluded.iter().any(has)
    }

    #[inline(always)]
    fn best<'k>(&self, keys: &'k mut [T::Key]) -> Best<'k, T> {
        Best::new(keys, self.top_k, self.threshold)
    }
}

/// Takes an aligned array from the front of a thread's scratch.
fn carve<'a, V: Pod>(scratch: &mut &'a mut [u8], len: usize) -> &'a mut [V] {
    let padded = (len * size_of::<V>()).next_multiple_of(ALIGN);
    let bytes = scratch.split_off_mut(..padded).expect("the planner sized the scratch");
    &mut cast_slice_mut(bytes)[..len]
}
