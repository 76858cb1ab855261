//! An axis, cut into parts of nearly equal length.

use std::ops::Range;

/// A partition of `0..len` into non-empty parts. Cuts fall on multiples of a *grain*, and the
/// parts' lengths differ by at most one grain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    len: u64,
    parts: u64,
    grain: u64,
    /// The length of a short part, and the number of leading parts that are a grain longer.
    short: u64,
    long_parts: u64,
}

impl Split {
    /// Cuts `0..len` into `parts` parts, or into as many as it holds. An empty axis has one empty
    /// part.
    pub fn even(len: u64, parts: u64) -> Self {
        Self::grained(len, parts, 1)
    }

    /// As [`even`](Self::even), but cut at multiples of `grain` if the axis has enough of them.
    pub fn grained(len: u64, parts: u64, grain: u64) -> Self {
        let parts = parts.clamp(1, len.max(1));
        let grain = if len.div_ceil(grain) >= parts { grain } else { 1 };
        let grains = len.div_ceil(grain);
        Self { len, parts, grain, short: grains / parts * grain, long_parts: grains % parts }
    }

    /// Returns the name under which a checkpoint keeps a matrix that is cut like this.
    pub fn label(&self) -> String {
        let Self { len, parts, grain, short, long_parts } = self;
        format!(
            "Split {{ len: {len}, parts: {parts}, grain: {grain}, short: {short}, \
             long_parts: {long_parts} }}"
        )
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

    /// The index of the part that holds `position`, and the offset within that part.
    #[inline]
    pub fn locate(&self, position: u64) -> (u64, u64) {
        let long = self.short + self.grain;
        let (first, start, len) = std::hint::select_unpredictable(
            position < self.long_parts * long,
            (0, 0, long),
            (self.long_parts, self.long_parts * long, self.short),
        );
        (first + (position - start) / len, (position - start) % len)
    }

    fn start(&self, index: u64) -> u64 {
        (index * self.short + index.min(self.long_parts) * self.grain).min(self.len)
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
                assert!((0..).zip(part).all(|(place, at)| split.locate(at) == (index, place)));
            }
        }
        assert!(Split::grained(100, 3, 16).iter().eq([0..48, 48..80, 80..100]));
    }
}
