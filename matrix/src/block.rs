//! Views of the dense blocks that kernels work on.

use std::ops::Range;

use crate::Dtype;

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

    /// The byte range of a rectangle within the block, and the rectangle's shape as a block without
    /// data.
    fn locate(&self, rows: Range<usize>, columns: Range<usize>) -> (Range<usize>, Block<()>) {
        assert!(rows.end <= self.rows && columns.end <= self.width, "outside the block");
        let (dtype, stride) = (self.dtype, self.stride);
        let shape = Block { bytes: (), dtype, rows: rows.len(), width: columns.len(), stride };
        let start = if rows.is_empty() { 0 } else { rows.start * stride + columns.start };
        (start * dtype.size()..start * dtype.size() + shape.extent(), shape)
    }

    /// The number of bytes from the first value to the end of the last.
    fn extent(&self) -> usize {
        self.rows.checked_sub(1).map_or(0, |last| last * self.stride + self.width)
            * self.dtype.size()
    }

    fn over<C>(&self, bytes: C) -> Block<C> {
        Block { bytes, dtype: self.dtype, rows: self.rows, width: self.width, stride: self.stride }
    }
}

impl<B: AsRef<[u8]>> Block<B> {
    /// Views `bytes` as a block. Panics if they are too few for the rows.
    pub fn new(bytes: B, dtype: Dtype, [rows, width]: [usize; 2], stride: usize) -> Self {
        let block = Self { bytes, dtype, rows, width, stride };
        assert!(width <= stride && block.extent() <= block.bytes.as_ref().len(), "a short block");
        block
    }

    /// Views `bytes` as a block whose rows have no padding between them.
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

    /// Splits the first `rows` rows off the block, and returns them.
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
        let len = self.width * size;
        let to_step = self.stride * size;
        let from_step = from.stride * size;
        if len == 0 {
            return;
        }
        if len == to_step && len == from_step {
            return self.bytes_mut().copy_from_slice(from.bytes());
        }
        let rows = self.bytes_mut().chunks_mut(to_step).zip(from.bytes().chunks(from_step));
        // For rows of one value or one cache line, a fixed-size copy is cheaper than a call to
        // `memcpy`.
        match len {
            4 => rows.for_each(|(to, from)| to[..4].copy_from_slice(&from[..4])),
            64 => rows.for_each(|(to, from)| to[..64].copy_from_slice(&from[..64])),
            _ => rows.for_each(|(to, from)| to[..len].copy_from_slice(&from[..len])),
        }
    }

    /// For each `(here, there)`, copies row `there` of `from` to row `here`. The blocks have the
    /// same width.
    pub fn copy_rows(&mut self, from: Block<&[u8]>, pairs: impl Iterator<Item = (usize, usize)>) {
        assert_eq!((self.width, self.dtype), (from.width, from.dtype));
        let size = self.dtype.size();
        let len = self.width * size;
        let to_step = self.stride * size;
        let from_step = from.stride * size;
        let (to, from) = (self.bytes_mut(), from.bytes());
        for (here, there) in pairs {
            to[here * to_step..][..len].copy_from_slice(&from[there * from_step..][..len]);
        }
    }

    /// For each `(here, there)`, copies column `there` of `from` to column `here`. The blocks have
    /// the same number of rows.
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
