//! An output in memory, shared among threads that each write their own part.

#![allow(unsafe_code)]

use std::{
    marker::PhantomData,
    ops::Range,
    ptr::NonNull,
    sync::{Arc, Mutex},
};

use spmill_matrix::lock;

use crate::io::Buffer;

/// Rows of `width` bytes that start `stride` bytes apart, and that begin and end with `span`.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub span: Range<usize>,
    pub width: usize,
    pub stride: usize,
}

impl Region {
    /// Whether the regions may share a byte. If their strides differ, it can be true of regions
    /// that do not.
    fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.span, &other.span);
        if ours.start.max(theirs.start) >= ours.end.min(theirs.end) {
            return false;
        }
        // Rows of one stride are side by side if theirs fit in the gaps between ours.
        let shift =
            (theirs.start % self.stride + self.stride - ours.start % self.stride) % self.stride;
        self.stride != other.stride || shift < self.width || shift + other.width > self.stride
    }
}

/// A `RefCell` for regions of a slice: a region has one writer or any number of readers.
#[derive(Debug)]
pub struct SharedOutput<'a> {
    bytes: NonNull<[u8]>,
    /// The regions in use, and whether each is being written.
    claims: Mutex<Vec<(Region, bool)>>,
    borrow: PhantomData<&'a mut [u8]>,
    /// The buffer that `bytes` points into, unless the caller owns it. Moving a buffer does not
    /// move its bytes.
    _owner: Option<Buffer>,
}

// SAFETY: this stands for a `&mut [u8]`, which is `Send`.
unsafe impl Send for SharedOutput<'_> {}
// SAFETY: the bytes are reached only through claims, which the mutex keeps from conflicting.
unsafe impl Sync for SharedOutput<'_> {}

impl<'a> SharedOutput<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes: bytes.into(), claims: Mutex::default(), borrow: PhantomData, _owner: None }
    }

    pub fn owning(mut buffer: Buffer) -> Self {
        let bytes = NonNull::from(&mut *buffer);
        Self { bytes, claims: Mutex::default(), borrow: PhantomData, _owner: Some(buffer) }
    }

    pub fn address(&self) -> usize {
        self.bytes.addr().get()
    }

    /// Claims every byte of a range. It panics as [`claim_rows`](Self::claim_rows) does.
    pub fn claim<const WRITE: bool>(self: &Arc<Self>, span: Range<usize>) -> Claim<'a, WRITE> {
        Claim(self.claim_rows(Region { width: span.len(), stride: span.len(), span }))
    }

    /// Claims some rows, and leaves the bytes between them to others. It panics if the region is
    /// outside the slice, or conflicts with a live claim.
    pub fn claim_rows<const WRITE: bool>(
        self: &Arc<Self>,
        region: Region,
    ) -> ClaimedRows<'a, WRITE> {
        let Region { span, width, stride } = &region;
        assert!(span.start <= span.end && span.end <= self.bytes.len(), "outside the slice");
        assert!(width <= stride, "the rows overlap");
        let mut claims = lock(&self.claims);
        let conflicts =
            |(other, written): &(Region, bool)| (WRITE || *written) && region.overlaps(other);
        assert!(!claims.iter().any(conflicts), "bytes {span:?} are in use");
        claims.push((region.clone(), WRITE));
        ClaimedRows { output: self.clone(), region }
    }
}

/// A borrow of the rows of a region, for reading or for writing. It gives one row at a time, so no
/// slice covers the bytes between them.
#[derive(Debug)]
pub struct ClaimedRows<'a, const WRITE: bool> {
    output: Arc<SharedOutput<'a>>,
    region: Region,
}

impl<const WRITE: bool> ClaimedRows<'_, WRITE> {
    fn start(&self, row: usize) -> *mut u8 {
        let Region { span, width, stride } = &self.region;
        let offset = row.saturating_mul(*stride);
        assert!(offset.saturating_add(*width) <= span.len(), "outside the claim");
        self.output.bytes.cast::<u8>().as_ptr().wrapping_add(span.start + offset)
    }

    pub fn row(&self, row: usize) -> &[u8] {
        // SAFETY: the row is in the region, which is in the slice, and no other claim writes it.
        unsafe { std::slice::from_raw_parts(self.start(row), self.region.width) }
    }
}

impl ClaimedRows<'_, true> {
    pub fn row_mut(&mut self, row: usize) -> &mut [u8] {
        // SAFETY: the row is in the region, which is in the slice, and no other claim uses it.
        unsafe { std::slice::from_raw_parts_mut(self.start(row), self.region.width) }
    }
}

impl<const WRITE: bool> Drop for ClaimedRows<'_, WRITE> {
    fn drop(&mut self) {
        let mut claims = lock(&self.output.claims);
        let own = (self.region.clone(), WRITE);
        if let Some(index) = claims.iter().position(|claim| *claim == own) {
            claims.swap_remove(index);
        }
    }
}

/// A borrow of a contiguous part of an output in memory, for reading or for writing.
#[derive(Debug)]
pub struct Claim<'a, const WRITE: bool>(ClaimedRows<'a, WRITE>);

impl<const WRITE: bool> AsRef<[u8]> for Claim<'_, WRITE> {
    fn as_ref(&self) -> &[u8] {
        self.0.row(0)
    }
}

impl AsMut<[u8]> for Claim<'_, true> {
    fn as_mut(&mut self) -> &mut [u8] {
        self.0.row_mut(0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use spmill_matrix::{Block, Dtype, Shape};

    use super::*;
    use crate::dense::{Backing, Dense};

    #[test]
    fn regions_that_share_a_byte_always_overlap() {
        let mut regions = Vec::new();
        for (start, rows) in (0..9).flat_map(|start| (1..4).map(move |rows| (start, rows))) {
            for (width, stride) in [(1, 4), (2, 4), (3, 4), (4, 4), (2, 3), (5, 5)] {
                let bytes = (0..rows).flat_map(|row| (start + row * stride..).take(width));
                let span = start..start + (rows - 1) * stride + width;
                regions.push((Region { span, width, stride }, BTreeSet::from_iter(bytes)));
            }
        }
        for ((one, ours), (other, theirs)) in
            regions.iter().flat_map(|one| regions.iter().map(move |other| (one, other)))
        {
            assert!(one.overlaps(other) || ours.is_disjoint(theirs), "{one:?} and {other:?}");
        }
    }

    /// The claim that is held here stands for another GPU's writer, in the middle of its copy.
    #[test]
    fn a_panel_is_used_while_its_neighbour_is_being_written() {
        let mut bytes = [0; 12];
        let matrix = Dense::lent(&mut bytes, Shape::new(&[3, 4]).unwrap(), Dtype::U8);
        let Backing::SharedOutput(output) = &matrix.backing else { unreachable!() };
        let mut left = output.claim_rows::<true>(Region { span: 0..10, width: 2, stride: 4 });

        matrix.write([0, 2], Block::packed(&[1, 2, 3, 4, 5, 6][..], Dtype::U8, [3, 2])).unwrap();
        let (mut all, mut picked) = ([0; 6], [0; 4]);
        matrix.read([0, 2], &mut Block::packed(&mut all[..], Dtype::U8, [3, 2])).unwrap();
        let mut into = Block::packed(&mut picked[..], Dtype::U8, [2, 2]);
        matrix.read_picked(&[0, 2], 2, &mut into).unwrap();
        assert_eq!((all, picked), ([1, 2, 3, 4, 5, 6], [1, 2, 5, 6]));

        left.row_mut(1).fill(9);
        drop((left, matrix));
        assert_eq!(bytes, [0, 0, 1, 2, 9, 9, 3, 4, 0, 0, 5, 6]);
    }
}
