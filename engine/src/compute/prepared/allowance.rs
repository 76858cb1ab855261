//! The part of a budget that a prepared matrix may hold, and the scratch that it holds in it.

use spmill_storage::Buffer;

pub struct Allowance {
    whole: u64,
    left: u64,
    scratch: Option<Buffer>,
}

impl Allowance {
    pub fn new(bytes: u64) -> Self {
        Self { whole: bytes, left: bytes, scratch: None }
    }

    /// Frees the scratch, once all else that was taken has been freed.
    pub fn reset(&mut self) {
        *self = Self::new(self.whole);
    }

    /// Takes so many bytes, if they are left.
    pub fn take(&mut self, bytes: u64) -> Option<()> {
        self.left = self.left.checked_sub(bytes)?;
        Some(())
    }

    pub fn give_back(&mut self, bytes: u64) {
        self.left += bytes;
    }

    /// Lends `len` bytes of scratch, which grows if there is room for that.
    pub fn scratch(&mut self, len: usize) -> Option<&mut [u8]> {
        let held = self.scratch.as_ref().map_or(0, |scratch| scratch.len());
        if held < len {
            self.left.checked_sub((len - held) as u64)?;
            self.scratch = Some(Buffer::new(len).ok()?);
            self.left -= (len - held) as u64;
        }
        Some(&mut self.scratch.as_mut()?[..len])
    }
}
