//! A block's shared memory. Between two barriers, no two threads may use a byte that one writes.

use std::ops::Range;

use super::little_endian;
use crate::{Kind, Result};

/// Who has used a byte since the last barrier.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    None,
    /// One thread, which may have written it.
    Own {
        thread: u16,
        written: bool,
    },
    /// Several, which have only read it.
    Read,
}

pub struct Shared {
    bytes: Vec<u8>,
    uses: Vec<Use>,
}

impl Shared {
    pub fn new(len: usize) -> Self {
        Self { bytes: vec![u8::MAX; len], uses: vec![Use::None; len] }
    }

    pub fn barrier(&mut self) {
        self.uses.fill(Use::None);
    }

    /// Bytes that nothing has written read as all ones, which is a NaN.
    pub fn load(&mut self, thread: u16, address: u64, len: usize) -> Result<u128> {
        let bytes = self.touch(thread, address, len, false)?;
        Ok(little_endian(&self.bytes[bytes]))
    }

    pub fn store(&mut self, thread: u16, address: u64, len: usize, value: u128) -> Result {
        let bytes = self.touch(thread, address, len, true)?;
        self.bytes[bytes].copy_from_slice(&value.to_le_bytes()[..len]);
        Ok(())
    }

    /// A shared address has 32 bits.
    fn touch(&mut self, by: u16, address: u64, len: usize, writes: bool) -> Result<Range<usize>> {
        let bytes = address as u32 as usize..address as u32 as usize + len;
        let place = || format!("bytes {bytes:?} of shared memory");
        let Some(uses) = self.uses.get_mut(bytes.clone()) else {
            return Err(Kind::StrayAccess.because(place()));
        };
        for used in uses {
            *used = match *used {
                Use::None => Use::Own { thread: by, written: writes },
                Use::Own { thread, written } if thread == by => {
                    Use::Own { thread, written: written || writes }
                }
                Use::Own { written: false, .. } | Use::Read if !writes => Use::Read,
                _ => {
                    let details = format!("two threads use {} with no barrier between", place());
                    return Err(Kind::Race.because(details));
                }
            };
        }
        Ok(bytes)
    }
}
