//! The bytes of one allocation that the threads of one launch have read and written, a bit each.

use std::ops::Range;

use super::Access;

const LINE: usize = u64::BITS as usize;

pub struct Footprint {
    /// For each line of 64 bytes, a mask of those read and a mask of those written.
    masks: Vec<[u64; 2]>,
    /// The lines in use, so that a small launch need not scan a large allocation.
    lines: Vec<usize>,
}

impl Footprint {
    pub fn new(bytes: usize) -> Self {
        Self { masks: vec![[0; 2]; bytes.div_ceil(LINE)], lines: Vec::new() }
    }

    /// Whether an access to `bytes` would conflict with one already added.
    pub fn conflicts(&self, bytes: &Range<usize>, access: Access) -> bool {
        let [read, written] = self.masks[bytes.start / LINE];
        mask(bytes) & if access == Access::Write { read | written } else { written } != 0
    }

    pub fn add(&mut self, bytes: &Range<usize>, access: Access) {
        let line = bytes.start / LINE;
        if self.masks[line] == [0; 2] {
            self.lines.push(line);
        }
        self.masks[line][access as usize] |= mask(bytes);
    }

    /// The bytes with this `access`, as the fewest ranges, ascending.
    pub fn ranges(&mut self, access: Access) -> Vec<Range<usize>> {
        self.lines.sort_unstable();
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for &line in &self.lines {
            let mut mask = self.masks[line][access as usize];
            while mask != 0 {
                let first = mask.trailing_zeros();
                let count = (mask >> first).trailing_ones();
                mask &= u64::MAX.unbounded_shl(first + count);
                let start = line * LINE + first as usize;
                match ranges.last_mut() {
                    Some(last) if last.end == start => last.end += count as usize,
                    _ => ranges.push(start..start + count as usize),
                }
            }
        }
        ranges
    }
}

/// A kernel's access is aligned and at most 16 bytes long, so it lies within one line.
fn mask(bytes: &Range<usize>) -> u64 {
    ((1 << (bytes.end - bytes.start)) - 1) << (bytes.start % LINE)
}
