//! The ranges of a file that have been written, and their checksums.
//!
//! Blocks are written in any order and in any size. The CRCs of adjacent ranges can be combined
//! into the CRC of their union, so the list stays short and no byte is read back.

use std::{collections::BTreeMap, ops::Range};

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

/// One damaged byte invalidates its whole extent. An extent therefore grows only to `MIN_EXTENT_LIMIT` bytes,
/// or to its offset divided by `EXTENT_DIVISOR` if that is more.
const MIN_EXTENT_LIMIT: u64 = 4 << 20;
const EXTENT_DIVISOR: u64 = 256;

/// A map from the start of each extent to its end and its CRC-32. Extents do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Coverage(BTreeMap<u64, (u64, u32)>);

impl Coverage {
    pub fn extents(&self) -> impl Iterator<Item = (Range<u64>, u32)> {
        self.0.iter().map(|(&start, &(end, crc))| (start..end, crc))
    }

    /// The number of bytes that have been written.
    pub fn bytes(&self) -> u64 {
        self.extents().map(|(range, _)| range.end - range.start).sum()
    }

    /// The extents that have the bytes of `range`, if all of those have been written.
    pub fn covering(&self, range: &Range<u64>) -> Option<Self> {
        let overlap = self.0.range(..range.end).filter(|(_, (end, _))| *end > range.start);
        let extents = overlap.map(|(&start, &extent)| (start, extent));
        self.gap(range.clone()).is_none().then(|| Self(extents.collect()))
    }

    /// The offset of the first unwritten byte at or after `at`.
    pub fn reach(&self, mut at: u64) -> u64 {
        while let Some((_, &(end, _))) = self.0.range(..=at).next_back()
            && end > at
        {
            at = end;
        }
        at
    }

    /// The first unwritten stretch of `range`.
    pub fn gap(&self, range: Range<u64>) -> Option<Range<u64>> {
        let start = self.reach(range.start);
        let next = self.0.range(start..).next().map_or(u64::MAX, |(&start, _)| start);
        (start < range.end).then(|| start..next.min(range.end))
    }

    /// Records that `range`, which was unwritten, now holds bytes with this CRC.
    pub fn add(&mut self, range: Range<u64>, crc: u32) {
        self.0.insert(range.start, (range.end, crc));
        self.join(range.end);
        self.join(range.start);
    }

    /// Removes every extent that overlaps `range`, and returns the parts of those extents that lie
    /// outside it.
    pub fn remove(&mut self, range: &Range<u64>) -> Vec<Range<u64>> {
        let within = self.0.extract_if(..range.end, |_, &mut (end, _)| end > range.start);
        let beside = within.flat_map(|(start, (end, _))| [start..range.start, range.end..end]);
        beside.filter(|part| part.start < part.end).collect()
    }

    /// Merges the two extents that meet at `seam`, unless the result would be too long.
    fn join(&mut self, seam: u64) {
        let Some(&(end, right_crc)) = self.0.get(&seam) else { return };
        let Some((&start, (left_end, left_crc))) = self.0.range_mut(..seam).next_back() else {
            return;
        };
        let longest = MIN_EXTENT_LIMIT.max(start / EXTENT_DIVISOR);
        if *left_end == seam && end - start <= longest {
            let mut both = Hasher::new_with_initial(*left_crc);
            both.combine(&Hasher::new_with_initial_len(right_crc, end - seam));
            (*left_end, *left_crc) = (end, both.finalize());
            self.0.remove(&seam);
        }
    }
}

/// The union of coverages that do not overlap.
impl FromIterator<Self> for Coverage {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        Self(parts.into_iter().flat_map(|part| part.0).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_agrees_with_a_flag_for_each_byte(
            changes in prop::collection::vec((any::<bool>(), 0..200u64, 1..60u64), 0..30),
        ) {
            let bytes: Vec<u8> = (0..260u32).map(|at| (at * at / 7) as u8).collect();
            let crc = |range: &Range<u64>| crc32fast::hash(&bytes[range.start as usize..range.end as usize]);
            let mut coverage = Coverage::default();
            let mut written = [false; 261];
            for (writes, start, len) in changes {
                let range = start..start + len;
                if writes {
                    while let Some(gap) = coverage.gap(range.clone()) {
                        prop_assert!(gap.clone().all(|at| !written[at as usize]));
                        coverage.add(gap.clone(), crc(&gap));
                    }
                } else {
                    coverage.remove(&range).into_iter().for_each(|part| coverage.add(part.clone(), crc(&part)));
                }
                written[start as usize..range.end as usize].fill(writes);
            }
            for at in 0..260 {
                prop_assert_eq!(Some(coverage.reach(at)), (at..).find(|&at| !written[at as usize]));
            }
            prop_assert!(coverage.extents().all(|(range, sum)| crc(&range) == sum));
        }
    }

    #[test]
    fn a_terabyte_takes_a_short_list() {
        let mut coverage = Coverage::default();
        (0..1 << 18).for_each(|block| coverage.add(block << 22..(block + 1) << 22, 1));
        assert!(coverage.extents().count() < 3000 && coverage.reach(0) == 1 << 40);
    }
}
