//! Large allocations that count against the memory budget.

use std::{
    io::ErrorKind,
    ops::{Deref, DerefMut},
};

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;
use spmill_matrix::{Bytes, LINE};

use super::{Error, Result};
use crate::sys;

/// A smaller buffer comes from the heap, which spares a small job the system calls and page faults.
const MIN_MAPPED: usize = 128 << 10;

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed memory that starts on a cache line. A large buffer is resident only once it is touched,
/// and goes back to the system when it is dropped, so each phase of a job can use the whole budget.
#[derive(Debug)]
pub struct Buffer(Allocation);

#[derive(Debug)]
enum Allocation {
    Heap(Vec<CacheLine>, usize),
    Mapped(MmapMut),
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; LINE]);

impl Buffer {
    /// Allocates `len` bytes. A large buffer asks for huge pages, on which gathers miss the TLB far
    /// less.
    pub fn new(len: usize) -> Result<Self> {
        if len < MIN_MAPPED {
            return Ok(Self(Allocation::Heap(bytemuck::zeroed_vec(len.div_ceil(LINE)), len)));
        }
        let refused = |source| Error::Memory { size: Bytes(len as u64), source };
        let map = MmapMut::map_anon(len).map_err(refused)?;
        sys::prefer_huge_pages(&map);
        Ok(Self(Allocation::Mapped(map)))
    }
}

/// Reserves capacity for `more` values, on huge pages if the vector is large. Running out of memory
/// is an error and not an abort, because a result can be far larger than its operands.
#[inline]
pub fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    if more <= values.capacity() - values.len() {
        return Ok(());
    }
    let size =
        Bytes((values.len().saturating_add(more) as u64).saturating_mul(size_of::<T>() as u64));
    values
        .try_reserve(more)
        .map_err(|_| Error::Memory { size, source: ErrorKind::OutOfMemory.into() })?;
    if values.capacity() * size_of::<T>() >= HUGE_PAGE {
        sys::prefer_huge_pages_for_vec(values);
    }
    Ok(())
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Allocation::Heap(lines, len) => &bytemuck::cast_slice(lines)[..*len],
            Allocation::Mapped(map) => map,
        }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Allocation::Heap(lines, len) => &mut bytemuck::cast_slice_mut(lines)[..*len],
            Allocation::Mapped(map) => map,
        }
    }
}
