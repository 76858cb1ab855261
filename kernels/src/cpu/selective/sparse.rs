//! The kept entries of a sparse product, by Gustavson's method.
//!
//! Each sum starts from +0 and takes its terms in the order of A's entries, and then of B's, so it
//! has the bits that it has in the full product.

use std::mem;

use spmill_matrix::{Listing, Real, Slab};

use super::{Ranked, Selection, carve};
use crate::cpu::{
    Isa,
    isa::vectorised,
    sparse::{Room, terms_of},
};

/// A row of B is searched for a mask's columns, and not scanned, if it is this many times as long as
/// the mask's row.
const SEARCHED: usize = 24;

/// Multiplies the rows of `a` by `b`, which has only the entries in the selection's panel.
pub(super) fn select<T: Ranked>(
    isa: Isa,
    [a, b]: [&Slab<'_, T>; 2],
    selection: &Selection<'_, T>,
    mut scratch: &mut [u8],
    room: &mut Room<'_, T>,
) {
    let (first, width) = (selection.columns.start, selection.columns.len());
    let sums = carve(&mut scratch, width);
    let touched = carve(&mut scratch, width + 1);
    let keys = carve(&mut scratch, selection.capacity);
    vectorised!(isa, _ => {
        let (mut best, mut sums, a, b) = (selection.best(keys), RowSums { sums, first }, *a, &{ *b });
        for row in 0..a.rows() {
            if let Some(mask) = &selection.mask {
                let wanted = selection.within_panel(mask, row);
                sums.add_masked(&a, row, b, wanted);
                for &column in wanted {
                    best.offer_if(!selection.excludes(row, column), column, *sums.at(column));
                }
            } else {
                let count = sums.add_all(&a, row, b, touched);
                for pattern in selection.excluded {
                    for &column in selection.within_panel(pattern, row) {
                        *sums.at(column) = T::ZERO;
                    }
                }
                for &column in &touched[..count] {
                    let negated = mem::replace(sums.at(column), T::ZERO);
                    best.offer_if(!is_vacant(negated), column, -negated);
                }
            }
            best.write(row, room);
        }
    })
}

/// A sum for each column of the panel.
struct RowSums<'a, T> {
    sums: &'a mut [T],
    /// The panel's first column.
    first: u32,
}

impl<T: Real> RowSums<'_, T> {
    #[inline(always)]
    fn at(&mut self, column: u32) -> &mut T {
        &mut self.sums[(column - self.first) as usize]
    }

    /// Sums all the terms of a row. Lists the columns that have any in `touched`, and counts them.
    ///
    /// A sum that starts from +0 is never -0. The sums are kept negated, so that the bits of +0 can
    /// mark a column with no term, and no other marks need be set or cleared.
    #[inline(always)]
    fn add_all(
        &mut self,
        a: &Slab<'_, T>,
        row: usize,
        b: &Slab<'_, T>,
        touched: &mut [u32],
    ) -> usize {
        let mut count = 0;
        for entry in a.span(row) {
            let (scale, listed) = row_of_b(a, entry, b);
            listed.for_each(
                #[inline(always)]
                |column, weight| {
                    let negated = self.at(column);
                    touched[count] = column;
                    count += usize::from(is_vacant(*negated));
                    *negated = -(-*negated + (scale * weight + T::ZERO));
                },
            );
        }
        count
    }

    /// Sums a row's terms in the `wanted` columns. Terms in other columns are added too where that
    /// is cheaper than telling them apart, and leave sums that nothing reads.
    #[inline(always)]
    fn add_masked(&mut self, a: &Slab<'_, T>, row: usize, b: &Slab<'_, T>, wanted: &[u32]) {
        if wanted.is_empty() {
            return;
        }
        for &column in wanted {
            *self.at(column) = T::ZERO;
        }
        for entry in a.span(row) {
            let (scale, listed) = row_of_b(a, entry, b);
            if listed.columns.len() <= SEARCHED * wanted.len() {
                listed.for_each(
                    #[inline(always)]
                    |column, weight| self.add(column, scale * weight),
                );
                continue;
            }
            let mut next = 0;
            for &column in wanted {
                next += listed.columns[next..].partition_point(|&own| own < column);
                while listed.columns.get(next) == Some(&column) {
                    self.add(column, scale * listed.weight(next));
                    next += 1;
                }
            }
        }
    }

    #[inline(always)]
    fn add(&mut self, column: u32, term: T) {
        let sum = self.at(column);
        *sum = *sum + term;
    }
}

/// Returns the weight of an entry of A and the row of B that it points at. Later rows are prefetched.
#[inline(always)]
fn row_of_b<'b, T: Real>(a: &Slab<'_, T>, entry: usize, b: &Slab<'b, T>) -> (T, Listing<'b, T>) {
    terms_of(a.entries.columns, entry, b);
    (a.entries.weight(entry), b.row(a.entries.columns[entry] as usize))
}

/// Returns whether a negated sum has had no term.
#[inline(always)]
fn is_vacant<T: Real>(negated: T) -> bool {
    bytemuck::bytes_of(&negated) == bytemuck::bytes_of(&T::ZERO)
}
