//! The memory in which one task travels: what it needs at the front, and what it makes behind that.

use std::ops::{DerefMut, Range};

use bytemuck::Pod;
use spmill_matrix::{Block, BlockMut, Dtype, footprint::ALIGN};
use spmill_storage::congruent_padding;

use crate::Result;

/// The spare bytes of a large slot in host memory, with which its parts are made congruent with their
/// places in files, so that direct I/O copies nothing. The readers' allowance covers them.
pub const SLACK: usize = 32 << 10;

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
    /// The bytes of `memory` beyond those that the planner sized.
    pub slack: usize,
    /// The parts that the reader has filled for the writer alone.
    handed_on: Vec<Part>,
}

impl Slot {
    pub fn new(id: usize, memory: impl Memory + 'static) -> Self {
        Self { id, memory: Box::new(memory), split: 0, end: 0, slack: 0, handed_on: Vec::new() }
    }

    /// Starts laying out a new task.
    pub fn pack(&mut self) -> Packer<'_> {
        (self.split, self.end) = (0, 0);
        self.handed_on.clear();
        let Self { memory, split, end, slack, handed_on, .. } = self;
        Packer { rest: memory, split, end, slack: *slack, handed_on }
    }

    /// The block that the task's call number `index` of [`Packer::hand_on`] made room for.
    pub fn handed_on(&self, index: usize, dtype: Dtype, shape: [usize; 2]) -> Block<&[u8]> {
        Block::packed(self.bytes(&self.handed_on[index]), dtype, shape)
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
    slack: usize,
    handed_on: &'s mut Vec<Part>,
}

impl<'s> Packer<'s> {
    /// Room for `len` values that the back end reads.
    pub fn input<T: Pod>(&mut self, len: usize) -> (Part, &'s mut [T]) {
        self.input_from(len, None)
    }

    /// Room for `len` values that the back end reads, and that may come from this `offset` of a file.
    pub fn input_from<T: Pod>(&mut self, len: usize, offset: Option<u64>) -> (Part, &'s mut [T]) {
        assert_eq!(self.split, self.end, "inputs come before outputs");
        let offset = offset.filter(|offset| offset.is_multiple_of(align_of::<T>() as u64));
        let (part, bytes) = self.take(len * size_of::<T>(), offset);
        *self.split = *self.end;
        (part, bytemuck::cast_slice_mut(bytes))
    }

    /// Room for rows, with nothing between them.
    pub fn block(&mut self, dtype: Dtype, shape: [usize; 2]) -> BlockMut<'s> {
        Block::packed(self.input(shape[0] * shape[1] * dtype.size()).1, dtype, shape)
    }

    /// Room for rows that the writer takes, and that may have this `offset` in a file.
    pub fn hand_on(
        &mut self,
        dtype: Dtype,
        shape: [usize; 2],
        offset: Option<u64>,
    ) -> BlockMut<'s> {
        let (part, bytes) = self.input_from(shape[0] * shape[1] * dtype.size(), offset);
        self.handed_on.push(part);
        Block::packed(bytes, dtype, shape)
    }

    /// Room for `len` bytes that the back end writes.
    pub fn output(&mut self, len: usize) -> Part {
        self.output_to(len, None)
    }

    /// Room for `len` bytes that the back end writes, and that may go to this `offset` of a file.
    pub fn output_to(&mut self, len: usize, offset: Option<u64>) -> Part {
        self.take(len, offset).0
    }

    /// The bytes that have been handed out.
    pub fn used(&self) -> usize {
        *self.end
    }

    /// All that is left, for a shorter time.
    pub fn rest(&mut self) -> Packer<'_> {
        let Self { rest, split, end, slack, handed_on } = self;
        Packer { rest: std::mem::take(rest), split, end, slack: *slack, handed_on }
    }

    fn take(&mut self, len: usize, offset: Option<u64>) -> (Part, &'s mut [u8]) {
        let skipped = offset
            .map(|offset| congruent_padding(self.rest.as_ptr().addr(), offset))
            .filter(|skipped| skipped.next_multiple_of(ALIGN) <= self.slack)
            .unwrap_or(0);
        self.slack -= skipped.next_multiple_of(ALIGN);
        let (start, padded) = (*self.end + skipped, (skipped + len).next_multiple_of(ALIGN));
        let bytes = self.rest.split_off_mut(..padded).expect("the planner sized the slot");
        *self.end += padded;
        (start..start + len, &mut bytes[skipped..skipped + len])
    }
}
