//! SpGEMM by Gustavson's method, in which row `i` of the product is a sum of rows of B.
//!
//! Each sum starts from +0 and takes its terms in the order of A's entries, and then of B's. There
//! are four kinds of accumulator, which give the same bits, and a row's number of terms chooses
//! among them. Each yields its columns in order, so nothing is sorted afterwards.

use std::mem;

use bytemuck::cast_slice_mut;
use fearless_simd::{Simd, prelude::*, u32x16};
use spmill_matrix::{Listing, Real, Slab};

use super::Room;
use crate::cpu::{
    Isa,
    cache::{Cache, prefetch},
    isa::vectorised,
};

/// The prefetch distance for rows of B, in entries of A. The rows' offsets are prefetched twice as
/// far ahead.
const AHEAD: usize = 16;

/// The most terms that are sorted by ranking, which takes quadratic time.
const FEW: usize = 256;

/// A sentinel that is larger than every column.
const VACANT: u32 = u32::MAX;

/// One thread's dense accumulator for a row of the product. It is all zeros between rows.
#[derive(Debug)]
pub struct Accumulator<'a, T> {
    sums: &'a mut [T],
    /// A bit for each column that has a term. `branches` has a bit for each word of `leaves` that
    /// is not zero.
    leaves: &'a mut [u64],
    branches: &'a mut [u64],
}

/// The numbers of words in the leaves and in the branches.
fn words(columns: usize) -> [usize; 2] {
    [columns.div_ceil(64), columns.div_ceil(64 * 64)]
}

impl<'a, T: Real> Accumulator<'a, T> {
    /// The bytes that an accumulator needs for a product with this many `columns`.
    pub fn bytes(columns: usize) -> usize {
        8 * words(columns).iter().sum::<usize>() + size_of::<T>() * columns
    }

    /// Lays an accumulator over [`bytes`](Self::bytes) zeroed bytes, which are zero again after
    /// each use.
    pub fn new(zeros: &'a mut [u8], columns: usize) -> Self {
        let mut rest = zeros;
        let [leaves, branches] = words(columns)
            .map(|words| cast_slice_mut(rest.split_off_mut(..8 * words).expect("it was sized")));
        Self { sums: cast_slice_mut(rest), leaves, branches }
    }

    /// Multiplies the rows of `a` by all of `b`. Each row needs room for its number of terms or for
    /// all the columns, whichever is less.
    pub fn multiply(&mut self, isa: Isa, a: &Slab<'_, T>, b: &Slab<'_, T>, room: &mut Room<'_, T>) {
        vectorised!(isa, simd => {
            let Self { sums, leaves, branches } = self;
            let (mut all, mut few, a, b) = (Accumulator { sums, leaves, branches }, RankSorter::new(), *a, &{ *b });
            room.fill(#[inline(always)] |index, room, end| {
                let (row, mut terms) = (a.row(index), 0);
                for entry in a.span(index) {
                    terms += terms_of(a.entries.columns, entry, b);
                }
                match terms {
                    0 => end,
                    _ if row.columns.len() == 1 => scaled(row, b, room, end),
                    _ if terms <= FEW.min(all.sums.len() / 16) => few.ranked(simd, row, b, room, end),
                    _ if terms < all.sums.len() => all.marked(row, b, room, end),
                    _ => all.scanned(row, b, room, end),
                }
            })
        })
    }

    /// The usual accumulator, which marks the row's columns in a two-level bitmap and reads them
    /// back in order.
    #[inline(always)]
    fn marked(
        &mut self,
        row: Listing<'_, T>,
        b: &Slab<'_, T>,
        room: &mut Room<'_, T>,
        mut end: usize,
    ) -> usize {
        let Self { sums, leaves, branches, .. } = self;
        each_term(
            row,
            b,
            #[inline(always)]
            |column, term| {
                let column = column as usize;
                sums[column] = sums[column] + term;
                leaves[column / 64] |= 1 << (column % 64);
                branches[column / (64 * 64)] |= 1 << (column / 64 % 64);
            },
        );
        for (index, branch) in branches.iter_mut().enumerate() {
            for leaf in take_bits(branch, index) {
                for column in take_bits(&mut leaves[leaf], leaf) {
                    room.put(end, column as u32, mem::replace(&mut sums[column], T::ZERO));
                    end += 1;
                }
            }
        }
        end
    }

    /// The accumulator for rows with more terms than columns, where scanning every sum is cheaper
    /// than marking. Sums start at -0, and adding +0 to each term means that only an untouched sum
    /// keeps that value.
    #[inline(always)]
    fn scanned(
        &mut self,
        row: Listing<'_, T>,
        b: &Slab<'_, T>,
        room: &mut Room<'_, T>,
        mut end: usize,
    ) -> usize {
        let sums = &mut *self.sums;
        sums.fill(-T::ZERO);
        each_term(
            row,
            b,
            #[inline(always)]
            |column, term| {
                sums[column as usize] = sums[column as usize] + (term + T::ZERO);
            },
        );
        for (column, sum) in (0..).zip(sums) {
            let sum = mem::replace(sum, T::ZERO);
            room.put(end, column, sum);
            end += usize::from(sum.widen().to_bits() != (-0f64).to_bits());
        }
        end
    }
}

/// Returns the number of terms that one entry of A makes, and prefetches for later entries.
#[inline(always)]
pub fn terms_of<T: Real>(columns: &[u32], entry: usize, b: &Slab<'_, T>) -> usize {
    if let Some(&[near, .., far]) = columns.get(entry + AHEAD..=entry + 2 * AHEAD) {
        // Both ends of the row are prefetched. The hardware follows a long row from its start, and
        // a short one may span two cache lines.
        for entry in [b.offsets[near as usize], b.offsets[near as usize + 1].wrapping_sub(1)] {
            prefetch(b.entries.columns.as_ptr().wrapping_add(entry as usize), Cache::Second);
            prefetch(b.entries.weights.as_ptr().wrapping_add(entry as usize), Cache::Second);
        }
        prefetch(b.offsets.as_ptr().wrapping_add(far as usize), Cache::Second);
    }
    b.degree(columns[entry] as usize) as usize
}

#[inline(always)]
fn each_term<T: Real>(row: Listing<'_, T>, b: &Slab<'_, T>, mut visit: impl FnMut(u32, T)) {
    for (entry, &inner) in row.columns.iter().enumerate() {
        let scale = row.weight(entry);
        b.row(inner as usize).for_each(
            #[inline(always)]
            |column, weight| visit(column, scale * weight),
        );
    }
}

/// The accumulator for a row of A with one entry. The result is a scaled row of B, which is already
/// in order.
#[inline(always)]
fn scaled<T: Real>(
    row: Listing<'_, T>,
    b: &Slab<'_, T>,
    room: &mut Room<'_, T>,
    mut end: usize,
) -> usize {
    let (mut last, mut sum) = (VACANT, T::ZERO);
    each_term(
        row,
        b,
        #[inline(always)]
        |column, term| {
            if mem::replace(&mut last, column) != column {
                (sum, end) = (T::ZERO, end + 1);
            }
            sum = sum + term;
            room.put(end - 1, column, sum);
        },
    );
    end
}

/// The accumulator for a row with few terms.
struct RankSorter<T> {
    columns: [u32; FEW],
    terms: [T; FEW],
    ranks: [u32; FEW],
}

impl<T: Real> RankSorter<T> {
    #[inline(always)]
    fn new() -> Self {
        Self { columns: [0; FEW], terms: [T::ZERO; FEW], ranks: [0; FEW] }
    }

    /// Sorts the terms by ranking. A term's rank is the number of terms in earlier columns.
    /// Counting those with vectors has no branch to mispredict, and touches no array as wide as the
    /// row. The terms of one column share a rank, which leaves the next ranks vacant.
    #[inline(always)]
    fn ranked(
        &mut self,
        simd: impl Simd,
        row: Listing<'_, T>,
        b: &Slab<'_, T>,
        room: &mut Room<'_, T>,
        start: usize,
    ) -> usize {
        let (Self { columns, terms, ranks }, mut len) = (self, 0);
        each_term(
            row,
            b,
            #[inline(always)]
            |column, term| {
                (columns[len], terms[len]) = (column, term);
                len += 1;
            },
        );
        let groups = columns.as_chunks::<32>().0.iter().zip(ranks.as_chunks_mut::<32>().0);
        for (group, ranks) in groups.take(len.div_ceil(32)) {
            let group = [&group[..16], &group[16..]].map(|half| u32x16::from_slice(simd, half));
            let mut counts = [u32x16::splat(simd, 0); 2];
            for &other in &columns[..len] {
                let other = u32x16::splat(simd, other);
                for (count, half) in counts.iter_mut().zip(group) {
                    *count = other.simd_lt(half).select(*count + 1, *count);
                }
            }
            counts[0].store_slice(&mut ranks[..16]);
            counts[1].store_slice(&mut ranks[16..]);
        }
        let (places, sums) = (&mut room.columns[start..][..len], &mut room.weights[start..][..len]);
        places.fill(VACANT);
        sums.fill(T::ZERO);
        for at in 0..len {
            let rank = ranks[at] as usize;
            (places[rank], sums[rank]) = (columns[at], sums[rank] + terms[at]);
        }
        if !places.contains(&VACANT) {
            return start + len;
        }
        let mut kept = 0;
        for at in 0..len {
            let column = places[at];
            (places[kept], sums[kept]) = (column, sums[at]);
            kept += usize::from(column != VACANT);
        }
        start + kept
    }
}

/// Clears the word at `index` of some bits, and lists those that were set.
#[inline(always)]
fn take_bits(word: &mut u64, index: usize) -> impl Iterator<Item = usize> + use<> {
    let mut bits = mem::take(word);
    std::iter::from_fn(move || {
        let bit = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(64 * index + bit)
    })
}
