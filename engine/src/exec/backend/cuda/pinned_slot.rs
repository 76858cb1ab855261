//! The host's side of a slot.

use std::{
    ops::{Deref, DerefMut, Range},
    sync::{Arc, Mutex},
};

use spmill_kernels::Overflow;
use spmill_matrix::lock;

use super::driver::{Event, Pinned};
use crate::{Result, exec::slot::Memory};

pub struct PinnedSlot {
    /// This may be longer than the slot, and is there until the slot is dropped.
    memory: Option<Pinned>,
    len: usize,
    /// Whether the slot ends in an [`overflow_flag`].
    has_flag: bool,
    done: Arc<Event>,
    /// Where the memory goes when the slot is dropped, since a stream may still be using it.
    returned: Arc<Mutex<Vec<Pinned>>>,
}

/// The last word of a slot whose kernels write f16 operands, which they set if one overflows. The
/// planner leaves it free.
pub fn overflow_flag(slot_bytes: usize) -> Range<usize> {
    let end = slot_bytes / size_of::<u32>() * size_of::<u32>();
    end - size_of::<u32>()..end
}

impl PinnedSlot {
    pub fn new(
        mut memory: Pinned,
        len: usize,
        has_flag: bool,
        done: Arc<Event>,
        returned: Arc<Mutex<Vec<Pinned>>>,
    ) -> Self {
        memory[overflow_flag(len)].fill(0);
        Self { memory: Some(memory), len, has_flag, done, returned }
    }
}

impl Memory for PinnedSlot {
    fn wait(&mut self) -> Result<()> {
        self.done.wait()?;
        match self.has_flag && self[overflow_flag(self.len)] != [0; 4] {
            true => Err(Overflow.into()),
            false => Ok(()),
        }
    }
}

impl Deref for PinnedSlot {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.memory.as_ref().map_or(&[], |memory| &memory[..self.len])
    }
}

impl DerefMut for PinnedSlot {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.memory.as_mut().map_or(&mut [], |memory| &mut memory[..self.len])
    }
}

impl Drop for PinnedSlot {
    fn drop(&mut self) {
        lock(&self.returned).extend(self.memory.take());
    }
}
