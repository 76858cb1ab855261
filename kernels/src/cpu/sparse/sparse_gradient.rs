//! The gradients of operations on two sparse matrices. G, the gradient of the result, is sparse too,
//! and is zero wherever it has no entry.

use spmill_matrix::{Listing, Real, Slab};

use super::canonical;

/// Looks up values in a row of G.
#[derive(Debug)]
pub struct Lookup<'a, T> {
    /// A zero for each column, into which the row is scattered. If this is empty, the row is
    /// binary-searched instead.
    pub zeros: &'a mut [T],
}

impl<T: Real> Lookup<'_, T> {
    /// Computes the gradient of A in C = A B. Entry (i, k) gets the dot product of row i of G and
    /// row k of B, if `b` has that row.
    pub fn of_left(&mut self, [a, g]: [&Slab<'_, T>; 2], b: &Slab<'_, T>, results: &mut [T]) {
        self.each_entry([a, g], b, |entry, inner, g| {
            let mut sum = T::ZERO;
            b.row(inner).for_each(|column, weight| sum = sum + g.at(column) * weight);
            results[entry] = canonical(sum);
        });
    }

    /// Adds the gradient of B in C = A B to `sums`. Entry (k, j) gets A[i, k] G[i, j] for each i.
    pub fn of_right(&mut self, [a, g]: [&Slab<'_, T>; 2], b: &Slab<'_, T>, sums: &mut [T]) {
        self.each_entry([a, g], b, |entry, inner, g| {
            let (scale, span) = (a.entries.weight(entry), b.span(inner));
            for (sum, &column) in sums[span.clone()].iter_mut().zip(&b.entries.columns[span]) {
                *sum = canonical(*sum + scale * g.at(column));
            }
        });
    }

    /// Visits each entry of `a` whose column is a row of `b`, with that row's index in `b` and the
    /// entry's own row of G.
    #[inline(always)]
    fn each_entry(
        &mut self,
        [a, g]: [&Slab<'_, T>; 2],
        b: &Slab<'_, T>,
        mut visit: impl FnMut(usize, usize, Row<'_, T>),
    ) {
        let zeros = &mut *self.zeros;
        for row in 0..a.rows() {
            let meet = |entry: usize| Some((entry, b.find(a.entries.columns[entry])?));
            let (met, listed) = (a.span(row).filter_map(meet), g.row(row));
            if zeros.is_empty() {
                met.for_each(|(entry, inner)| visit(entry, inner, Row::Listed(listed)));
            } else if met.clone().next().is_some() {
                listed.for_each(|column, g| zeros[column as usize] = zeros[column as usize] + g);
                met.for_each(|(entry, inner)| visit(entry, inner, Row::Spread(zeros)));
                listed.columns.iter().for_each(|&column| zeros[column as usize] = T::ZERO);
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Row<'a, T> {
    Spread(&'a [T]),
    Listed(Listing<'a, T>),
}

impl<T: Real> Row<'_, T> {
    #[inline(always)]
    fn at(&self, column: u32) -> T {
        match self {
            Self::Spread(values) => values[column as usize],
            Self::Listed(row) => row.at(column),
        }
    }
}

/// Samples G at each entry of `pattern`, which gives the gradient of an elementwise sum. For a
/// product the sample is multiplied by the `other` factor, and is zero where that has no entry.
pub fn sample<T: Real>(
    pattern: &Slab<'_, T>,
    g: &Slab<'_, T>,
    other: Option<&Slab<'_, T>>,
    results: &mut [T],
) {
    for row in 0..pattern.rows() {
        let (mut g, mut other) =
            (RowCursor(g.row(row), 0), other.map(|other| RowCursor(other.row(row), 0)));
        for entry in pattern.span(row) {
            let column = pattern.entries.columns[entry];
            results[entry] = canonical(match other.as_mut().map(|other| other.seek(column)) {
                None => g.seek(column).unwrap_or(T::ZERO),
                Some(Some(factor)) => g.seek(column).unwrap_or(T::ZERO) * factor,
                Some(None) => T::ZERO,
            });
        }
    }
}

/// A position in a row, which only moves to later columns.
struct RowCursor<'a, T>(Listing<'a, T>, usize);

impl<T: Real> RowCursor<'_, T> {
    /// Moves to `column`, and returns the sum of the weights there if it has any.
    #[inline(always)]
    fn seek(&mut self, column: u32) -> Option<T> {
        let Self(row, next) = self;
        *next += row.columns[*next..].iter().take_while(|&&listed| listed < column).count();
        let run = (*next..row.columns.len()).take_while(|&entry| row.columns[entry] == column);
        run.map(|entry| row.weight(entry)).reduce(|sum, weight| sum + weight)
    }
}
