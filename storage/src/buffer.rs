//! Memory that the budget pays for.

use std::ops::{Deref, DerefMut};

use memmap2::{Advice, MmapMut};
use spmill_matrix::Bytes;

use crate::{Error, Result};

/// Zeroed, page-aligned memory. Unlike the heap's, it is resident only once it is touched, and
/// goes back to the system when it is dropped, so the phases of a job can each use the whole budget.
#[derive(Debug)]
pub struct Buffer(MmapMut);

impl Buffer {
    /// `len` bytes, on huge pages where the system has them: gathers miss the TLB far less.
    pub fn new(len: usize) -> Result<Self> {
        let refused = |source| Error::Memory { size: Bytes(len as u64), source };
        let map = MmapMut::map_anon(len).map_err(refused)?;
        map.advise(Advice::HugePage).ok();
        Ok(Self(map))
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
