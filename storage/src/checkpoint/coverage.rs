//! The ranges of a file that are written, and their checksums.
//!
//! Blocks are written in any order and in any size. CRCs of neighbours combine into that of both,
//! so the list stays short without a byte being read back.

use std::{collections::BTreeMap, ops::Range};

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

/// Damage costs a whole extent, so one is no longer than this, or than this share of what precedes it.
const SHORT: u64 = 4 << 20;
const SHARE: u64 = 256;

/// Extents by their starts, each with its end and its CRC-32. None overlap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Coverage(BTreeMap<u64, (u64, u32)>);

impl Coverage {
    pub fn extents(&self) -> impl Iterator<Item = (Range<u64>, u32)> {
        self.0.iter().map(|(&start, &(end, crc))| (start..end, crc))
    }

    /// The bytes that are written.
    pub fn bytes(&self) -> u64 {
        self.extents().map(|(range, _)| range.end - range.start).sum()
    }

    /// The first byte from `at` on that is not written.
    pub fn reach(&self, mut at: u64) -> u64 {
        while let Some((_, &(end, _))) = self.0.range(..=at).next_back().filter(|e| e.1.0 > at) {
            at = end;
        }
        at
    }

    /// The first stretch of `range` that is not written.
    pub fn gap(&self, range: Range<u64>) -> Option<Range<u64>> {
        let start = self.reach(range.start);
        let next = self.0.range(start..).next().map_or(u64::MAX, |(&start, _)| start);
        (start < range.end).then(|| start..next.min(range.end))
    }

    /// Records a range that was a gap.
    pub fn add(&mut self, range: Range<u64>, crc: u32) {
        self.0.insert(range.start, (range.end, crc));
        self.join(range.end);
        self.join(range.start);
    }

    /// Takes out every extent that reaches into `range`, and returns their parts outside it.
    pub fn remove(&mut self, range: &Range<u64>) -> Vec<Range<u64>> {
        let within = self.0.extract_if(..range.end, |_, &mut (end, _)| end > range.start);
        let beside = within.flat_map(|(start, (end, _))| [start..range.start, range.end..end]);
        beside.filter(|part| part.start < part.end).collect()
    }

    /// Makes one extent of two that meet at `seam`.
    fn join(&mut self, seam: u64) {
        if let Some(&(end, after)) = self.0.get(&seam)
            && let Some((&start, before)) = self.0.range_mut(..seam).next_back()
            && before.0 == seam
            && end - start <= SHORT.max(start / SHARE)
        {
            let mut both = Hasher::new_with_initial(before.1);
            both.combine(&Hasher::new_with_initial_len(after, end - seam));
            *before = (end, both.finalize());
            self.0.remove(&seam);
        }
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
            let (mut coverage, mut written) = (Coverage::default(), [false; 261]);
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
