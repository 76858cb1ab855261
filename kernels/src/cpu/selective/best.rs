//! The largest entries of one row.
//!
//! An entry is packed into one integer, whose order is that of the ranking. Candidates that pass a
//! bar are appended to a buffer, with no branch to mispredict. When the buffer is full, a
//! quickselect keeps the best and raises the bar to the least of them.

use std::{cmp::Reverse, fmt::Debug};

use bytemuck::Pod;
use spmill_matrix::Real;

use crate::cpu::{sparse::Room, vector::canonical};

/// A type whose values are ranked.
pub trait Ranked: Real {
    /// A value and its column. The greater key has the greater value, or else the lower column.
    /// NaN is greater than any number.
    type Key: Pod + Ord + Debug + Send;

    /// Packs an entry. The two zeros tie, and both come back as +0.
    fn key(self, column: u32) -> Self::Key;

    /// Unpacks an entry's column.
    fn column_of(key: Self::Key) -> u32;

    /// Unpacks an entry's value.
    fn value_of(key: Self::Key) -> Self;
}

macro_rules! ranked {
    ($($T:ty: $Bits:ty => $Key:ty),+) => {$(
        impl Ranked for $T {
            type Key = $Key;

            #[inline(always)]
            fn key(self, column: u32) -> $Key {
                // Setting the sign of a positive float, and flipping all of a negative one, gives
                // unsigned integers in the floats' order.
                let (bits, sign) = (canonical(self + 0.0).to_bits(), (-0.0 as $T).to_bits());
                let ordered = bits ^ if bits & sign == 0 { sign } else { <$Bits>::MAX };
                <$Key>::from(ordered) << 32 | <$Key>::from(!column)
            }

            #[inline(always)]
            fn column_of(key: $Key) -> u32 {
                !(key as u32)
            }

            #[inline(always)]
            fn value_of(key: $Key) -> Self {
                let (ordered, sign) = ((key >> 32) as $Bits, (-0.0 as $T).to_bits());
                Self::from_bits(ordered ^ if ordered & sign == 0 { <$Bits>::MAX } else { sign })
            }
        }
    )+};
}
ranked!(f32: u32 => u64, f64: u64 => u128);

/// Collects the `top_k` best entries of a row that reach a threshold.
#[derive(Debug)]
pub struct Best<'a, T: Ranked> {
    keys: &'a mut [T::Key],
    len: usize,
    top_k: usize,
    /// The key that a candidate has to beat, and the one with which each row starts.
    bar: T::Key,
    first_bar: T::Key,
}

impl<'a, T: Ranked> Best<'a, T> {
    /// There must be more `keys` than `top_k`, or more than a row has candidates.
    #[inline(always)]
    pub fn new(keys: &'a mut [T::Key], top_k: usize, threshold: T) -> Self {
        // No column is `u32::MAX`, so any entry that equals the threshold beats this.
        let bar = threshold.key(u32::MAX);
        Self { keys, len: 0, top_k, bar, first_bar: bar }
    }

    /// The value below which no candidate has a chance.
    #[inline(always)]
    pub fn bar(&self) -> T {
        T::value_of(self.bar)
    }

    /// Considers an entry.
    #[inline(always)]
    pub fn offer(&mut self, column: u32, value: T) {
        self.offer_if(true, column, value);
    }

    /// Considers an entry if it is `eligible`, without a branch on that.
    #[inline(always)]
    pub fn offer_if(&mut self, eligible: bool, column: u32, value: T) {
        let key = value.key(column);
        self.keys[self.len] = key;
        self.len += usize::from(eligible & (key > self.bar));
        if self.len == self.keys.len() {
            (self.bar, self.len) = (keep_greatest(self.keys, self.top_k), self.top_k);
        }
    }

    /// Ends the row, and lists its best entries in the order of their columns.
    #[inline(always)]
    pub fn take(&mut self) -> impl ExactSizeIterator<Item = (u32, T)> {
        if self.len > self.top_k {
            keep_greatest(&mut self.keys[..self.len], self.top_k);
        }
        let kept = &mut self.keys[..self.len.min(self.top_k)];
        if !kept.is_sorted_by_key(|&key| T::column_of(key)) {
            kept.sort_unstable_by_key(|&key| T::column_of(key));
        }
        (self.len, self.bar) = (0, self.first_bar);
        kept.iter().map(|&key| (T::column_of(key), T::value_of(key)))
    }

    /// Ends the row, and writes it as row `row` of `room`.
    #[inline(always)]
    pub(super) fn write(&mut self, row: usize, room: &mut Room<'_, T>) {
        let start = row.checked_sub(1).map_or(0, |before| room.ends[before] as usize);
        let kept = self.take();
        let end = start + kept.len();
        let places = room.columns[start..end].iter_mut().zip(&mut room.weights[start..end]);
        for ((column, weight), entry) in places.zip(kept) {
            (*column, *weight) = entry;
        }
        room.ends[row] = end as u64;
    }
}

/// Moves the `count` greatest keys to the front, and returns the least of them.
#[inline(never)]
fn keep_greatest<K: Ord + Copy>(keys: &mut [K], count: usize) -> K {
    *keys.select_nth_unstable_by_key(count - 1, |&key| Reverse(key)).1
}
