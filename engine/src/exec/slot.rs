//! The memory in which one task travels: what it needs at the front, and what it makes behind that.

use std::ops::{DerefMut, Range};

use bytemuck::Pod;
use spmill_matrix::{Block, BlockMut, Dtype, footprint::ALIGN};

use crate::Result;

/// A range of a slot's bytes. An empty one stands for "none".
pub type Part = Range<usize>;

/// Host memory that a back end works on.
pub trait Memory: DerefMut<Target = [u8]> + Send {
    /// Returns once the back end is done with it.
    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Memory for spmill_storage::Buffer {}

pub struct Slot {
    /// Its place in the ring.
    pub id: usize,
    pub memory: Box<dyn Memory>,
    /// Where the task's inputs end and its outputs start.
    pub split: usize,
    /// Where its outputs end.
    pub end: usize,
}

impl Slot {
    pub fn new(id: usize, memory: impl Memory + 'static) -> Self {
        Self { id, memory: Box::new(memory), split: 0, end: 0 }
    }

    /// Starts laying out a new task.
    pub fn pack(&mut self) -> Packer<'_> {
        (self.split, self.end) = (0, 0);
        Packer { rest: &mut self.memory, split: &mut self.split, end: &mut self.end }
    }

    pub fn bytes(&self, part: &Part) -> &[u8] {
        &self.memory[part.clone()]
    }
}

/// Hands out a slot's parts: all inputs, and then all outputs. The planner has made room for them.
pub struct Packer<'s> {
    rest: &'s mut [u8],
    split: &'s mut usize,
    end: &'s mut usize,
}

impl<'s> Packer<'s> {
    /// Room for `len` values that the back end reads.
    pub fn input<T: Pod>(&mut self, len: usize) -> (Part, &'s mut [T]) {
        assert_eq!(self.split, self.end, "inputs come before outputs");
        let (part, bytes) = self.take(len * size_of::<T>());
        *self.split = *self.end;
        (part, bytemuck::cast_slice_mut(bytes))
    }

    /// Room for rows, with nothing between them.
    pub fn block(&mut self, dtype: Dtype, shape: [usize; 2]) -> BlockMut<'s> {
        Block::packed(self.input(shape[0] * shape[1] * dtype.size()).1, dtype, shape)
    }

    /// Room for `len` bytes that the back end writes.
    pub fn output(&mut self, len: usize) -> Part {
        self.take(len).0
    }

    /// All that is left, for a shorter time.
    pub fn rest(&mut self) -> Packer<'_> {
        Packer { rest: std::mem::take(&mut self.rest), split: self.split, end: self.end }
    }

    fn take(&mut self, len: usize) -> (Part, &'s mut [u8]) {
        let (start, padded) = (*self.end, len.next_multiple_of(ALIGN));
        let bytes = self.rest.split_off_mut(..padded).expect("the planner sized the slot");
        *self.end += padded;
        (start..start + len, &mut bytes[..len])
    }
}
