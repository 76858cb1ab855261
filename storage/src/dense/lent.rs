//! A result in memory, the caller's or our own, shared among threads that each write their own rows.

#![allow(unsafe_code)]

use std::{
    marker::PhantomData,
    ops::Range,
    ptr::NonNull,
    sync::{Arc, Mutex},
};

use spmill_matrix::lock;

use crate::Buffer;

/// A `RefCell` for ranges of a slice: a range has one writer or any number of readers.
#[derive(Debug)]
pub struct Lent<'a> {
    bytes: NonNull<[u8]>,
    /// The ranges in use, and whether each is being written.
    claims: Mutex<Vec<(Range<usize>, bool)>>,
    borrow: PhantomData<&'a mut [u8]>,
    /// What `bytes` points into, if that is ours. Its bytes do not move when it does.
    _owner: Option<Buffer>,
}

// SAFETY: this stands for a `&mut [u8]`, which is `Send`.
unsafe impl Send for Lent<'_> {}
// SAFETY: the bytes are reached only through claims, which the mutex keeps from conflicting.
unsafe impl Sync for Lent<'_> {}

impl<'a> Lent<'a> {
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

    /// Panics if the range is outside the slice, or conflicts with a live claim.
    pub fn claim<const WRITE: bool>(self: &Arc<Self>, range: Range<usize>) -> Claim<'a, WRITE> {
        assert!(range.start <= range.end && range.end <= self.bytes.len(), "outside the slice");
        let mut claims = lock(&self.claims);
        let conflicts = |(other, written): &(Range<usize>, bool)| {
            (WRITE || *written) && other.start < range.end && range.start < other.end
        };
        assert!(!claims.iter().any(conflicts), "bytes {range:?} are in use");
        claims.push((range.clone(), WRITE));
        Claim { lent: self.clone(), range }
    }
}

/// The right to read, or to write, part of the caller's output.
#[derive(Debug)]
pub struct Claim<'a, const WRITE: bool> {
    lent: Arc<Lent<'a>>,
    range: Range<usize>,
}

impl<const WRITE: bool> Claim<'_, WRITE> {
    fn start(&self) -> *mut u8 {
        self.lent.bytes.cast::<u8>().as_ptr().wrapping_add(self.range.start)
    }
}

impl<const WRITE: bool> AsRef<[u8]> for Claim<'_, WRITE> {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `claim` checked that the range is in the slice and that no other claim writes it.
        unsafe { std::slice::from_raw_parts(self.start(), self.range.len()) }
    }
}

impl AsMut<[u8]> for Claim<'_, true> {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: `claim` checked that the range is in the slice and that no other claim uses it.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.range.len()) }
    }
}

impl<const WRITE: bool> Drop for Claim<'_, WRITE> {
    fn drop(&mut self) {
        let mut claims = lock(&self.lent.claims);
        if let Some(index) = claims.iter().position(|claim| *claim == (self.range.clone(), WRITE)) {
            claims.swap_remove(index);
        }
    }
}
