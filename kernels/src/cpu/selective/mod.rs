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
pub use dense::Strips;
use spmill_matrix::{Block, Slab, footprint::ALIGN};

use super::{Isa, sparse::Room};

/// Some rows of a product's left operand, and one panel of its right operand.
#[derive(Clone, Copy, Debug)]
pub enum PanelProduct<'a, T> {
    /// Rows of A, and B with only the panel's entries.
    Sparse([&'a Slab<'a, T>; 2]),
    /// Rows of X, as `T`, and a panel of W. There is no mask.
    Dense(Block<&'a [u8]>, Strips<'a>),
    /// Rows of X, and a row for each column of the panel, both as `T`. There is a mask.
    Sampled([Block<&'a [u8]>; 2]),
}

/// A type in which selective products are computed. The kernels are compiled once for each, here.
pub trait Selective: Ranked {
    /// Fills `room` with the entries that the `selection` keeps.
    ///
    /// `scratch` has the bytes that [`footprint`](spmill_matrix::footprint) gives for a sparse or a
    /// dense selection. They are zeros before the first call, and are left alone between calls.
    fn select(
        isa: Isa,
        product: PanelProduct<'_, Self>,
        selection: &Selection<'_, Self>,
        scratch: &mut [u8],
        room: &mut Room<'_, Self>,
    );
}

macro_rules! selective {
    ($($T:ty),+) => {$(
        impl Selective for $T {
            fn select(
                isa: Isa,
                product: PanelProduct<'_, Self>,
                selection: &Selection<'_, Self>,
                scratch: &mut [u8],
                room: &mut Room<'_, Self>,
            ) {
                match product {
                    PanelProduct::Sparse(factors) => {
                        sparse::select(isa, factors, selection, scratch, room)
                    }
                    PanelProduct::Dense(x, w) => dense::select(isa, (x, w), selection, scratch, room),
                    PanelProduct::Sampled(factors) => {
                        dense::sample(isa, factors, selection, scratch, room)
                    }
                }
            }
        }
    )+};
}
selective!(f32, f64);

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
    /// Lists the row and the column of each entry of the mask that is in the panel and not excluded.
    pub fn sampled(&self) -> impl Iterator<Item = (usize, u32)> {
        let entries = self.mask.iter().flat_map(|mask| {
            let columns = |row| self.within_panel(mask, row).iter().map(move |&own| (row, own));
            (0..mask.rows()).flat_map(columns)
        });
        entries.filter(|&(row, column)| !self.excludes(row, column))
    }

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
