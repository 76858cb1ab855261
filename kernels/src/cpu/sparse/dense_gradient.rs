//! The gradients of Y = A X that are not themselves an SpMM.
//!
//! Each call is given one block of the rows of X, and does the part of the work that involves those
//! rows.

use std::array;

use spmill_matrix::{Block, Real, Slab};

use super::canonical;
use crate::cpu::{Isa, cache::prefetch_row, isa::vectorised};

/// The prefetch distance for rows of X, in entries.
const AHEAD: usize = 24;

/// Some rows of A, with the same rows of the gradient of Y.
#[derive(Clone, Copy, Debug)]
pub struct Upstream<'a, T> {
    /// The instruction set.
    pub isa: Isa,
    /// The rows of A.
    pub a: Slab<'a, T>,
    /// The same rows of the gradient of Y, as `T`.
    pub gradients: Block<&'a [u8]>,
    /// The index of the first row in the given block of X.
    pub first: u64,
}

/// An arg that is not the position of an entry of its row.
#[derive(Clone, Copy, Debug)]
pub struct BadArg {
    /// The row and column of the arg.
    pub at: [u64; 2],
    /// The value of the arg.
    pub value: i64,
}

impl<T: Real> Upstream<'_, T> {
    /// Computes the gradient of A's weights under a sum or a `mean`. An entry's gradient is the dot
    /// product of a row of X and a row of Y's gradient.
    pub fn of_weights(&self, x: Block<&[u8]>, mean: bool, results: &mut [T]) {
        let Self { isa, a, gradients, first } = *self;
        let (columns, values) = (a.entries.columns, x.values::<T>());
        let place = |column: u32| {
            Some(u64::from(column).wrapping_sub(first) as usize).filter(|&at| at < x.rows())
        };
        vectorised!(isa, _ => for row in 0..a.rows() {
            let gradient = row_of::<T>(&gradients, row);
            let divisor = T::from_count(if mean { a.degree(row) } else { 1 });
            for entry in a.span(row) {
                if let Some(later) = columns.get(entry + AHEAD).copied().and_then(place) {
                    prefetch_row(&values[later * x.stride()..][..gradient.len()]);
                }
                if let Some(at) = place(columns[entry]) {
                    let sum = dot(gradient, &values[at * x.stride()..][..gradient.len()]);
                    results[entry] = canonical(if mean { sum / divisor } else { sum });
                }
            }
        })
    }

    /// Computes the gradient of A's weights under a minimum or a maximum. An entry gets a term for
    /// each column that it won. `results` must start as zeros.
    pub fn of_winners(
        &self,
        arg: &[i64],
        x: Block<&[u8]>,
        results: &mut [T],
    ) -> Result<(), BadArg> {
        let values = x.values::<T>();
        self.each_win(arg, x.rows(), |entry, [row, column], gradient| {
            results[entry] =
                canonical(results[entry] + gradient * values[row * x.stride() + column]);
        })
    }

    /// Adds the gradient of X under a minimum or a maximum to `sums`. A value of X gets a term for
    /// each value of Y that it won.
    pub fn of_operand(&self, arg: &[i64], sums: &mut [T]) -> Result<(), BadArg> {
        let width = self.gradients.width();
        self.each_win(arg, sums.len() / width, |entry, [row, column], gradient| {
            let sum = &mut sums[row * width + column];
            *sum = canonical(*sum + self.a.entries.weight(entry) * gradient);
        })
    }

    /// For each value of Y, visits the winning entry, the position in X that it read, and the
    /// value's gradient.
    fn each_win(
        &self,
        arg: &[i64],
        x_rows: usize,
        mut visit: impl FnMut(usize, [usize; 2], T),
    ) -> Result<(), BadArg> {
        let (a, width) = (&self.a, self.gradients.width());
        for row in (0..a.rows()).filter(|&row| a.degree(row) > 0) {
            let wins = arg[row * width..][..width].iter().zip(row_of::<T>(&self.gradients, row));
            for (column, (&value, &gradient)) in wins.enumerate() {
                if !(a.offsets[row]..a.offsets[row + 1]).contains(&(value as u64)) {
                    return Err(BadArg { at: [a.first_row + row as u64, column as u64], value });
                }
                let entry = (value as u64).wrapping_sub(a.first_entry) as usize;
                let Some(&source) = a.entries.columns.get(entry) else { continue };
                let source = u64::from(source).wrapping_sub(self.first) as usize;
                if source < x_rows {
                    visit(entry, [source, column], gradient);
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn row_of<'a, T: Real>(block: &Block<&'a [u8]>, row: usize) -> &'a [T] {
    &block.values()[row * block.stride()..][..block.width()]
}

/// A dot product with the same bits on every instruction set. Sixteen partial sums run side by
/// side, and are then folded in halves. The row's remainder is added as soon as it is as wide as
/// the partial sums.
#[inline(always)]
pub fn dot<T: Real>(mut a: &[T], mut b: &[T]) -> T {
    let sums = absorb([T::ZERO; 16], &mut a, &mut b);
    let sums = absorb::<T, 8>(array::from_fn(|lane| sums[lane] + sums[lane + 8]), &mut a, &mut b);
    let sums = absorb::<T, 4>(array::from_fn(|lane| sums[lane] + sums[lane + 4]), &mut a, &mut b);
    absorb([(sums[0] + sums[2]) + (sums[1] + sums[3])], &mut a, &mut b)[0]
}

/// Consumes as many whole groups of `N` terms as there are, and adds one term of each group to each
/// sum.
#[inline(always)]
fn absorb<T: Real, const N: usize>(mut sums: [T; N], a: &mut &[T], b: &mut &[T]) -> [T; N] {
    let (left, right);
    ((left, *a), (right, *b)) = (a.as_chunks::<N>(), b.as_chunks::<N>());
    for (left, right) in left.iter().zip(right) {
        sums = array::from_fn(|lane| sums[lane] + left[lane] * right[lane]);
    }
    sums
}
