//! Views of the pieces that kernels work on.

use std::ops::Range;

use crate::{Dtype, SEGMENT};

/// Rows of a dense matrix, `stride` values apart. The last row need not be padded.
#[derive(Clone, Copy, Debug)]
pub struct Block<B> {
    bytes: B,
    dtype: Dtype,
    rows: usize,
    width: usize,
    stride: usize,
}

/// A [`Block`] that can be written.
pub type BlockMut<'a> = Block<&'a mut [u8]>;

impl<B> Block<B> {
    /// The type of the values.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The values in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The values from the start of one row to the start of the next.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// Where a rectangle lies in the bytes, and a block of its shape.
    fn locate(&self, rows: Range<usize>, columns: Range<usize>) -> (Range<usize>, Block<()>) {
        assert!(rows.end <= self.rows && columns.end <= self.width, "outside the block");
        let (dtype, stride) = (self.dtype, self.stride);
        let shape = Block { bytes: (), dtype, rows: rows.len(), width: columns.len(), stride };
        let start = if rows.is_empty() { 0 } else { rows.start * stride + columns.start };
        (start * dtype.size()..start * dtype.size() + shape.extent(), shape)
    }

    /// The bytes from the first value to the last.
    fn extent(&self) -> usize {
        self.rows.checked_sub(1).map_or(0, |last| last * self.stride + self.width)
            * self.dtype.size()
    }

    fn over<C>(&self, bytes: C) -> Block<C> {
        Block { bytes, dtype: self.dtype, rows: self.rows, width: self.width, stride: self.stride }
    }
}

impl<B: AsRef<[u8]>> Block<B> {
    /// Panics unless `bytes` hold the rows.
    pub fn new(bytes: B, dtype: Dtype, [rows, width]: [usize; 2], stride: usize) -> Self {
        let block = Self { bytes, dtype, rows, width, stride };
        assert!(width <= stride && block.extent() <= block.bytes.as_ref().len(), "a short block");
        block
    }

    /// Rows with nothing between them.
    pub fn packed(bytes: B, dtype: Dtype, shape: [usize; 2]) -> Self {
        Self::new(bytes, dtype, shape, shape[1])
    }

    /// The bytes from the first value to the last.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes.as_ref()[..self.extent()]
    }

    /// The whole block, borrowed.
    pub fn view(&self) -> Block<&[u8]> {
        self.over(self.bytes())
    }
}

impl<B: AsMut<[u8]>> Block<B> {
    /// The whole block, borrowed for writing.
    pub fn view_mut(&mut self) -> BlockMut<'_> {
        self.over(()).over(self.bytes.as_mut())
    }
}

impl<'a> Block<&'a [u8]> {
    /// A rectangle of the block.
    pub fn slice(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let (place, shape) = self.locate(rows, columns);
        shape.over(&self.bytes[place])
    }

    /// The values from the first to the last, padding included.
    pub fn values<T: bytemuck::Pod>(&self) -> &'a [T] {
        let bytes = &self.bytes[..self.extent()];
        if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
    }
}

impl<'a> BlockMut<'a> {
    /// A rectangle of the block.
    pub fn slice_mut(&mut self, rows: Range<usize>, columns: Range<usize>) -> BlockMut<'_> {
        let (place, shape) = self.locate(rows, columns);
        shape.over(&mut self.bytes[place])
    }

    /// The bytes from the first value to the last.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let extent = self.extent();
        &mut self.bytes[..extent]
    }

    /// The values from the first to the last, padding included.
    pub fn values_mut<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        let bytes = self.bytes_mut();
        if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
    }

    /// Takes the first `rows` rows off the block.
    pub fn take_rows(&mut self, rows: usize) -> BlockMut<'a> {
        self.rows = self.rows.checked_sub(rows).expect("more rows than the block has");
        let bytes = std::mem::take(&mut self.bytes);
        let taken;
        (taken, self.bytes) =
            bytes.split_at_mut((rows * self.stride * self.dtype.size()).min(bytes.len()));
        Block { rows, ..self.over(taken) }
    }

    /// Copies a block of the same shape and type.
    pub fn copy_from(&mut self, from: Block<&[u8]>) {
        assert_eq!((self.rows, self.width, self.dtype), (from.rows, from.width, from.dtype));
        let size = self.dtype.size();
        let (len, to_step, from_step) = (self.width * size, self.stride * size, from.stride * size);
        if len == 0 {
            return;
        }
        if len == to_step && len == from_step {
            return self.bytes_mut().copy_from_slice(from.bytes());
        }
        let rows = self.bytes_mut().chunks_mut(to_step).zip(from.bytes().chunks(from_step));
        // A call to `memcpy` would cost more than one value, or one cache line, takes to move.
        match len {
            4 => rows.for_each(|(to, from)| to[..4].copy_from_slice(&from[..4])),
            64 => rows.for_each(|(to, from)| to[..64].copy_from_slice(&from[..64])),
            _ => rows.for_each(|(to, from)| to[..len].copy_from_slice(&from[..len])),
        }
    }

    /// For each `(here, there)`, makes row `here` a copy of row `there` of a block as wide.
    pub fn copy_rows(&mut self, from: Block<&[u8]>, pairs: impl Iterator<Item = (usize, usize)>) {
        assert_eq!((self.width, self.dtype), (from.width, from.dtype));
        let size = self.dtype.size();
        let (len, to_step, from_step) = (self.width * size, self.stride * size, from.stride * size);
        let (to, from) = (self.bytes_mut(), from.bytes());
        for (here, there) in pairs {
            to[here * to_step..][..len].copy_from_slice(&from[there * from_step..][..len]);
        }
    }

    /// The same for columns, of a block as tall.
    pub fn copy_columns(
        &mut self,
        from: Block<&[u8]>,
        pairs: impl Iterator<Item = (usize, usize)> + Clone,
    ) {
        assert_eq!((self.rows, self.dtype), (from.rows, from.dtype));
        let stride = self.stride;
        crate::with_number!(self.dtype, T => {
            for (to, from) in self.values_mut::<T>().chunks_mut(stride).zip(from.values().chunks(from.stride)) {
                pairs.clone().for_each(|(here, there)| to[here] = from[there]);
            }
        })
    }
}

/// A tile's entries.
#[derive(Clone, Copy, Debug)]
pub struct Entries<'a> {
    /// The row of the dense operand that each entry points at.
    pub columns: &'a [u32],
    /// Each entry's weight, in the type of the computation, or nothing if all are 1.
    pub weights: &'a [u8],
}

/// The rows of more than one segment, given where each row's entries start and the last row's end.
pub fn long_rows(offsets: &[u32]) -> impl Iterator<Item = usize> + Clone {
    // Long rows are few, and a group of rows can be cleared in a few vector instructions.
    const GROUP: usize = 32;
    let is_long = |&[start, end]: &[u32; 2]| end.wrapping_sub(start) > SEGMENT as u32;
    let groups = (0..offsets.len() - 1)
        .step_by(GROUP)
        .map(|first| (first, offsets[first..offsets.len().min(first + GROUP + 1)].array_windows()));
    let groups =
        groups.filter(move |(_, rows)| rows.clone().fold(false, |any, row| any | is_long(row)));
    groups.flat_map(move |(first, rows)| {
        (first..).zip(rows).filter_map(move |(row, bounds)| is_long(bounds).then_some(row))
    })
}

/// The segments of a row that has these entries.
pub fn segments_of(entries: Range<u32>) -> impl Iterator<Item = Range<u32>> + Clone {
    entries
        .clone()
        .step_by(SEGMENT)
        .map(move |start| start..entries.end.min(start + SEGMENT as u32))
}

/// Runs of a tile's entries. Each lies within one segment, and no two within the same one.
#[derive(Clone, Copy, Debug)]
pub struct Runs<'a> {
    /// Each run's first entry.
    pub starts: &'a [u32],
    /// The entry after each run's last.
    pub ends: &'a [u32],
    /// Each run's segment, in rising order, perhaps with [`Runs::RESUME`].
    pub targets: &'a [u32],
    /// Where in its segment each run starts, or nothing if that is 0 or no arg is wanted.
    pub skips: &'a [u8],
}

impl Runs<'_> {
    /// Marks a target whose segment an earlier tile began.
    pub const RESUME: u32 = 1 << 31;

    /// Some of the runs.
    pub fn slice(&self, runs: Range<usize>) -> Self {
        Self {
            starts: &self.starts[runs.clone()],
            ends: &self.ends[runs.clone()],
            targets: &self.targets[runs.clone()],
            skips: self.skips.get(runs).unwrap_or_default(),
        }
    }
}
