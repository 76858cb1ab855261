//! The elementwise sum and product of the same rows of two sparse matrices.
//!
//! Which side's column comes next is unpredictable, so the loops choose without branching. The only
//! branch that is hard to predict is the end of a row.

use std::hint::select_unpredictable as choose;

use spmill_matrix::{Listing, Real, Slab};

use super::{Room, canonical};
use crate::cpu::{Isa, isa::vectorised};

/// A sentinel that is larger than every column.
const END: u32 = u32::MAX;

/// The row and column of the first entry that is listed twice.
pub fn first_parallel<T: Real>(isa: Isa, slab: &Slab<'_, T>) -> Option<(u64, u32)> {
    let columns = slab.entries.columns;
    let equal = vectorised!(isa, _ => columns.array_windows().filter(|[a, b]| a == b).count());
    // Most often, equal neighbours are the end of one row and the start of the next.
    let straddles = |&row: &usize| {
        let span = slab.span(row);
        span.start > 0 && !span.is_empty() && columns[span.start - 1] == columns[span.start]
    };
    if equal == 0 || equal == (0..slab.rows()).filter(straddles).count() {
        return None;
    }
    (0..slab.rows()).find_map(|row| {
        let [column, _] = slab.row(row).columns.array_windows().find(|[a, b]| a == b)?;
        Some((slab.first_row + row as u64, *column))
    })
}

/// Computes `a + b`. Entries at the same position are added in order, with those of `a` first.
pub fn add<T: Real>(isa: Isa, a: &Slab<'_, T>, b: &Slab<'_, T>, room: &mut Room<'_, T>) {
    let parallel = first_parallel(isa, a).or_else(|| first_parallel(isa, b)).is_some();
    if !parallel && coincide(a, b) {
        return in_step(isa, a, b, room, |a, b| a + b);
    }
    vectorised!(isa, _ => {
        let (a, b) = (*a, *b);
        room.fill(#[inline(always)] |row, room, end| match parallel {
            true => unite_parallel(a.row(row), b.row(row), room, end),
            false => unite(a.row(row), b.row(row), room, end),
        })
    })
}

/// Computes `a * b`, entry by entry. Neither may have parallel entries, and the output must have
/// room for the entries of either.
pub fn mul<T: Real>(isa: Isa, a: &Slab<'_, T>, b: &Slab<'_, T>, room: &mut Room<'_, T>) {
    if coincide(a, b) {
        return in_step(isa, a, b, room, |a, b| a * b);
    }
    vectorised!(isa, _ => {
        let (a, b) = (*a, *b);
        room.fill(#[inline(always)] |row, room, mut end| {
            let (a, b, mut i, mut j) = (a.row(row), b.row(row), 0, 0);
            while let (Some(&left), Some(&right)) = (a.columns.get(i), b.columns.get(j)) {
                room.put(end, left, a.weight(i) * b.weight(j));
                end += usize::from(left == right);
                (i, j) = (i + usize::from(left <= right), j + usize::from(right <= left));
            }
            end
        })
    })
}

/// Whether `a` and `b` have the same pattern, as two diagonal matrices do.
fn coincide<T: Real>(a: &Slab<'_, T>, b: &Slab<'_, T>) -> bool {
    a.entries.columns == b.entries.columns && (0..a.rows()).all(|row| a.span(row) == b.span(row))
}

/// Combines two matrices of the same pattern, which needs no merge and vectorises.
fn in_step<T: Real>(
    isa: Isa,
    a: &Slab<'_, T>,
    b: &Slab<'_, T>,
    room: &mut Room<'_, T>,
    combine: impl Fn(T, T) -> T,
) {
    let (len, left, right) = (a.entries.columns.len(), a.entries, b.entries);
    room.ends.iter_mut().enumerate().for_each(|(row, end)| *end = a.span(row).end as u64);
    room.columns[..len].copy_from_slice(left.columns);
    let weights = &mut room.weights[..len];
    if left.weights.is_empty() {
        weights.fill(T::ONE)
    } else {
        weights.copy_from_slice(left.weights)
    }
    vectorised!(isa, _ => match right.weights {
        [] => weights.iter_mut().for_each(|a| *a = canonical(combine(*a, T::ONE))),
        right => weights.iter_mut().zip(right).for_each(|(a, &b)| *a = canonical(combine(*a, b))),
    })
}

#[inline(always)]
fn unite<T: Real>(
    a: Listing<'_, T>,
    b: Listing<'_, T>,
    room: &mut Room<'_, T>,
    mut end: usize,
) -> usize {
    let (mut i, mut j) = (0, 0);
    while let (Some(&left), Some(&right)) = (a.columns.get(i), b.columns.get(j)) {
        let (from_a, from_b) = (left <= right, right <= left);
        // Adding -0 changes nothing, not even the sign of a zero.
        let sum = [-T::ZERO, a.weight(i)][usize::from(from_a)]
            + [-T::ZERO, b.weight(j)][usize::from(from_b)];
        room.put(end, left.min(right), sum);
        (i, j, end) = (i + usize::from(from_a), j + usize::from(from_b), end + 1);
    }
    let (rest, first) = choose(i < a.columns.len(), (a, i), (b, j));
    for entry in first..rest.columns.len() {
        room.put(end, rest.columns[entry], rest.weight(entry));
        end += 1;
    }
    end
}

#[inline(always)]
fn unite_parallel<T: Real>(
    a: Listing<'_, T>,
    b: Listing<'_, T>,
    room: &mut Room<'_, T>,
    mut end: usize,
) -> usize {
    let (mut i, mut j, mut last, mut sum) = (0, 0, END, T::ZERO);
    while i + j < a.columns.len() + b.columns.len() {
        let [left, right] = [a.columns.get(i), b.columns.get(j)].map(|next| *next.unwrap_or(&END));
        let (column, from_a) = (left.min(right), left <= right);
        sum = choose(column == last, sum, -T::ZERO) + choose(from_a, a.weight(i), b.weight(j));
        end += usize::from(column != last);
        room.put(end - 1, column, sum);
        (i, j, last) = (i + usize::from(from_a), j + usize::from(!from_a), column);
    }
    end
}
