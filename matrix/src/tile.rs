//! Views of the sparse tiles that kernels work on.

use std::ops::Range;

use crate::SEGMENT;

/// A tile's entries.
#[derive(Clone, Copy, Debug)]
pub struct Entries<'a> {
    /// The row of the dense operand that each entry points at.
    pub columns: &'a [u32],
    /// The bytes of the weights, in the type of the computation. The slice is empty if all weights
    /// are 1.
    pub weights: &'a [u8],
}

/// The indices of the rows that have more than one segment, given a tile's CSR offsets.
pub fn long_rows(offsets: &[u32]) -> impl Iterator<Item = usize> + Clone {
    // Long rows are rare, so a few vector instructions first rule out a whole group of rows.
    const GROUP: usize = 32;
    let is_long = |&[start, end]: &[u32; 2]| end.wrapping_sub(start) > SEGMENT as u32;
    let groups = (0..offsets.len() - 1)
        .step_by(GROUP)
        .map(|first| (first, offsets[first..offsets.len().min(first + GROUP + 1)].array_windows()));
    let groups =
        groups.filter(move |(_, rows)| rows.clone().fold(false, |any, row| any | is_long(row)));
    groups.flat_map(move |(first, rows)| {
        (first..).zip(rows).filter_map(move |(row, bounds)| is_long(bounds).then_some(row))
    })
}

/// Cuts the entries of one row into segments.
pub fn segments_of(entries: Range<u32>) -> impl Iterator<Item = Range<u32>> + Clone {
    entries
        .clone()
        .step_by(SEGMENT)
        .map(move |start| start..entries.end.min(start + SEGMENT as u32))
}

/// Contiguous ranges of a tile's entries. Each run lies within one segment, and no two lie within
/// the same one.
#[derive(Clone, Copy, Debug)]
pub struct Runs<'a> {
    /// Each run's first entry.
    pub starts: &'a [u32],
    /// The entry after each run's last.
    pub ends: &'a [u32],
    /// The segment that each run adds to, in rising order. A target may have the flag
    /// [`Runs::RESUME`].
    pub targets: &'a [u32],
    /// The offset of each run within its segment. The slice is empty if all are 0, or if no arg is
    /// wanted.
    pub skips: &'a [u8],
}

impl Runs<'_> {
    /// The flag on a target whose segment an earlier tile began, so that its sum is continued.
    pub const RESUME: u32 = 1 << 31;

    /// A sub-range of the runs.
    pub fn slice(&self, runs: Range<usize>) -> Self {
        Self {
            starts: &self.starts[runs.clone()],
            ends: &self.ends[runs.clone()],
            targets: &self.targets[runs.clone()],
            skips: self.skips.get(runs).unwrap_or_default(),
        }
    }
}
