//! Sparse by sparse, a row at a time: row `i` of the product is a sum of rows of B.
//!
//! Each sum starts from +0 and takes its terms in the order of A's entries, and then of B's. Three
//! accumulators do that, with the same bits, and a row's count of terms chooses among them. None has
//! a result to sort afterwards.

use std::mem;

use bytemuck::cast_slice_mut;
use spmill_matrix::{Listing, Real, Slab};

use super::Room;
use crate::cpu::{Isa, isa::vectorised, vector::prefetch};

/// How many entries of A ahead their rows of B are asked for. Their offsets are twice as far ahead.
const AHEAD: usize = 12;

/// One thread's sums of a row. Between rows all of it is zero.
#[derive(Debug)]
pub struct Accumulator<'a, T> {
    sums: &'a mut [T],
    /// A bit for each sum that has a term, and a bit for each word of those that has one.
    leaves: &'a mut [u64],
    branches: &'a mut [u64],
    /// The column and number of each term of a row that has few.
    keys: &'a mut [u64],
}

/// The words of leaves, branches and keys. Sorting a term costs about what passing eight empty
/// branches does.
fn words(columns: usize) -> [usize; 3] {
    let (leaves, branches) = (columns.div_ceil(64), columns.div_ceil(64 * 64));
    [leaves, branches, branches / 8]
}

impl<'a, T: Real> Accumulator<'a, T> {
    /// The memory that it takes, for a product of `columns`.
    pub fn bytes(columns: usize) -> usize {
        8 * words(columns).iter().sum::<usize>() + size_of::<T>() * columns
    }

    /// One in that many zeroed bytes, which it leaves as it found them.
    pub fn new(zeros: &'a mut [u8], columns: usize) -> Self {
        let mut rest = zeros;
        let [leaves, branches, keys] = words(columns)
            .map(|words| cast_slice_mut(rest.split_off_mut(..8 * words).expect("it was sized")));
        Self { sums: cast_slice_mut(rest), leaves, branches, keys }
    }

    /// The rows of `a` times all of `b`. A row takes room for its terms or for all the columns,
    /// whichever is less.
    pub fn multiply(&mut self, isa: Isa, a: &Slab<'_, T>, b: &Slab<'_, T>, room: &mut Room<'_, T>) {
        vectorised!(isa, _ => {
            let mut end = 0;
            for index in 0..a.rows() {
                let row = a.row(index);
                let terms = a.span(index).map(|entry| terms_of(a.entries.columns, entry, b)).sum();
                end = match terms {
                    0 => end,
                    _ if row.columns.len() == 1 => scaled(row, b, room, end),
                    _ if terms <= self.keys.len() => self.sorted(row, b, room, end),
                    _ if terms < self.sums.len() => self.marked(row, b, room, end),
                    _ => self.scanned(row, b, room, end),
                };
                room.ends[index] = end as u64;
            }
        })
    }

    /// A few terms among very many columns are sorted, which leaves the cache alone.
    #[inline(always)]
    fn sorted(
        &mut self,
        row: Listing<'_, T>,
        b: &Slab<'_, T>,
        room: &mut Room<'_, T>,
        end: usize,
    ) -> usize {
        let (Self { sums, keys, .. }, mut len) = (self, 0);
        each_term(
            row,
            b,
            #[inline(always)]
            |column, term| {
                (keys[len], sums[len]) = (u64::from(column) << 32 | len as u64, term);
                len += 1;
            },
        );
        keys[..len].sort_unstable();
        let mut in_order = InOrder::new(end);
        for key in keys[..len].iter_mut().map(mem::take) {
            in_order.add(
                room,
                (key >> 32) as u32,
                mem::replace(&mut sums[key as u32 as usize], T::ZERO),
            );
        }
        in_order.end
    }

    /// Most rows mark their columns in a tree of bits, which gives them back in order.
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

    /// With more terms than columns, marks cost more than a look at every sum. One that is still
    /// -0 has had no term, since adding +0 to each term keeps that value out.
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

/// The terms that one entry of A makes. It also asks for what later entries will need.
#[inline(always)]
fn terms_of<T: Real>(columns: &[u32], entry: usize, b: &Slab<'_, T>) -> usize {
    if let Some(&[near, .., far]) = columns.get(entry + AHEAD..=entry + 2 * AHEAD) {
        let first = b.offsets[near as usize] as usize;
        prefetch(b.entries.columns.as_ptr().wrapping_add(first));
        prefetch(b.entries.weights.as_ptr().wrapping_add(first));
        prefetch(b.offsets.as_ptr().wrapping_add(far as usize));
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

/// A row of one entry is a row of B, which is in order already.
#[inline(always)]
fn scaled<T: Real>(
    row: Listing<'_, T>,
    b: &Slab<'_, T>,
    room: &mut Room<'_, T>,
    end: usize,
) -> usize {
    let mut in_order = InOrder::new(end);
    each_term(
        row,
        b,
        #[inline(always)]
        |column, term| in_order.add(room, column, term),
    );
    in_order.end
}

/// Sums terms that come in the order of their columns.
struct InOrder<T> {
    column: u32,
    sum: T,
    end: usize,
}

impl<T: Real> InOrder<T> {
    #[inline(always)]
    fn new(end: usize) -> Self {
        Self { column: u32::MAX, sum: T::ZERO, end }
    }

    #[inline(always)]
    fn add(&mut self, room: &mut Room<'_, T>, column: u32, term: T) {
        if mem::replace(&mut self.column, column) != column {
            (self.sum, self.end) = (T::ZERO, self.end + 1);
        }
        self.sum = self.sum + term;
        room.put(self.end - 1, column, self.sum);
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
