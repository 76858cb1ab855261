//! An axis, cut into parts of nearly one size.

use std::ops::Range;

/// `0..len`, cut into non-empty parts that differ by at most one grain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    len: u64,
    parts: u64,
    grain: u64,
}

impl Split {
    /// `parts` parts, or as many as the axis holds. An empty axis has one empty part.
    pub fn even(len: u64, parts: u64) -> Self {
        Self { len, parts: parts.clamp(1, len.max(1)), grain: 1 }
    }

    /// As [`even`](Self::even), but cut at multiples of `grain` if the axis has enough of them.
    pub fn grained(len: u64, parts: u64, grain: u64) -> Self {
        let even = Self::even(len, parts);
        if len.div_ceil(grain) >= even.parts { Self { grain, ..even } } else { even }
    }

    /// The length of the whole axis.
    pub fn axis(&self) -> u64 {
        self.len
    }

    /// The number of parts.
    pub fn parts(&self) -> u64 {
        self.parts
    }

    /// The length of the longest part, which is the first.
    pub fn widest(&self) -> u64 {
        self.start(1)
    }

    /// The range of one part.
    pub fn part(&self, index: u64) -> Range<u64> {
        self.start(index)..self.start(index + 1)
    }

    /// Every part, in order.
    pub fn iter(self) -> impl Iterator<Item = Range<u64>> + Send {
        (0..self.parts).map(move |index| self.part(index))
    }

    /// The part that holds `position`.
    pub fn index_of(&self, position: u64) -> u64 {
        let (short, long_parts) = self.grains();
        let grain = position / self.grain;
        if grain < long_parts * (short + 1) {
            grain / (short + 1)
        } else {
            (grain - long_parts) / short
        }
    }

    fn start(&self, index: u64) -> u64 {
        let (short, long_parts) = self.grains();
        ((index * short + index.min(long_parts)) * self.grain).min(self.len)
    }

    /// The grains in a short part, and how many parts have one more.
    fn grains(&self) -> (u64, u64) {
        let grains = self.len.div_ceil(self.grain);
        (grains / self.parts, grains % self.parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_tile_the_axis() {
        for (len, parts, grain) in
            (1..70).flat_map(|len| (1..75).flat_map(move |n| [1, 4, 16].map(|g| (len, n, g))))
        {
            let split = Split::grained(len, parts, grain);
            assert_eq!(split.parts(), parts.min(len));
            assert!(split.iter().flatten().eq(0..len));
            for (index, part) in (0..).zip(split.iter()) {
                assert!((1..=split.widest()).contains(&(part.end - part.start)));
                assert!(part.into_iter().all(|position| split.index_of(position) == index));
            }
        }
        assert!(Split::grained(100, 3, 16).iter().eq([0..48, 48..80, 80..100]));
    }
}
