//! Memory that the budget pays for.

use std::{
    io::ErrorKind,
    ops::{Deref, DerefMut},
};

use bytemuck::{Pod, Zeroable};
use memmap2::{Advice, MmapMut};
use rustix::mm::{Advice::LinuxHugepage, madvise};
use spmill_matrix::{Bytes, LINE};

use crate::{Error, Result};

/// Less than this comes from the heap, which spares a small job the system calls and page faults.
const LEAST_MAPPED: usize = 128 << 10;

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed memory that starts on a cache line. A large buffer is resident only once it is touched,
/// and goes back to the system when it is dropped, so each phase of a job can use the whole budget.
#[derive(Debug)]
pub struct Buffer(Kind);

#[derive(Debug)]
enum Kind {
    Heap(Vec<Line>, usize),
    Mapped(MmapMut),
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; LINE]);

impl Buffer {
    /// `len` bytes, on huge pages where the system has them: gathers miss the TLB far less.
    pub fn new(len: usize) -> Result<Self> {
        if len < LEAST_MAPPED {
            return Ok(Self(Kind::Heap(bytemuck::zeroed_vec(len.div_ceil(LINE)), len)));
        }
        let refused = |source| Error::Memory { size: Bytes(len as u64), source };
        let map = MmapMut::map_anon(len).map_err(refused)?;
        map.advise(Advice::HugePage).ok();
        Ok(Self(Kind::Mapped(map)))
    }
}

/// Makes room for `more` values, on huge pages if they are many. Running out of memory is an error,
/// since a result can be far larger than its operands.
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
    let (start, len) = (values.as_mut_ptr().cast::<u8>(), values.capacity() * size_of::<T>());
    if len >= HUGE_PAGE {
        // From the start of its first page, so that the allocator's mapping stays in one piece.
        let before = start.addr() % rustix::param::page_size();
        #[allow(unsafe_code)]
        // SAFETY: this advice changes no byte, and the pages are mapped.
        unsafe { madvise(start.wrapping_sub(before).cast(), before + len, LinuxHugepage) }.ok();
    }
    Ok(())
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Kind::Heap(lines, len) => &bytemuck::cast_slice(lines)[..*len],
            Kind::Mapped(map) => map,
        }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Kind::Heap(lines, len) => &mut bytemuck::cast_slice_mut(lines)[..*len],
            Kind::Mapped(map) => map,
        }
    }
}
