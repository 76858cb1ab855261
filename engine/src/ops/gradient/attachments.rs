//! Rows of an upstream gradient, as they travel with the runs of a distributed gradient.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use spmill_kernels::cpu::Isa;
use spmill_matrix::{Block, Dtype, Listing, Real, Slab};
use spmill_storage::{Buffer, dense::Dense};

use crate::{
    Result,
    compute::{
        fetch::fetch,
        spgemm::{append_words, take_words},
    },
    data::graph::{Graph, GraphReader},
};

/// The bytes of dense rows that are read at a time.
const BATCH: usize = 256 << 10;

/// Attaches the rows of a dense matrix.
pub struct DenseRows<'a> {
    isa: Isa,
    matrix: &'a Dense<'a>,
    dtype: Dtype,
    row_bytes: usize,
    batch: Buffer,
    held: Range<u64>,
}

impl<'a> DenseRows<'a> {
    /// The rows are attached as `dtype`.
    pub fn new(isa: Isa, matrix: &'a Dense<'a>, dtype: Dtype) -> Result<Self> {
        let row_bytes = matrix.shape().columns() as usize * dtype.size();
        let batch = Buffer::new(BATCH.max(row_bytes))?;
        Ok(Self { isa, matrix, dtype, row_bytes, batch, held: 0..0 })
    }

    pub fn attach(&mut self, row: u64, attachment: &mut Vec<u64>) -> Result<()> {
        if !self.held.contains(&row) {
            let (shape, most) = (self.matrix.shape(), self.batch.len() / self.row_bytes.max(1));
            self.held = row..shape.rows().min(row + most as u64);
            let shape = [self.held.end - row, shape.columns()].map(|len| len as usize);
            let rows = Block::packed(&mut self.batch[..], self.dtype, shape);
            fetch(self.isa, self.matrix, [row, 0], rows)?;
        }
        let start = (row - self.held.start) as usize * self.row_bytes;
        append_words(attachment, &self.batch[start..start + self.row_bytes]);
        Ok(())
    }
}

/// Attaches the rows of a sparse matrix: a row's length, its columns, and any weights.
pub struct SparseRows<'a, T> {
    reader: GraphReader<'a>,
    has_weights: bool,
    columns: Vec<u32>,
    weights: Vec<T>,
}

impl<'a, T: Real> SparseRows<'a, T> {
    pub fn new(graph: &Graph<'a>) -> Self {
        let has_weights = graph.stats().weights.is_some();
        Self { reader: graph.reader(), has_weights, columns: Vec::new(), weights: Vec::new() }
    }

    pub fn attach(&mut self, row: u64, attachment: &mut Vec<u64>) -> Result<()> {
        let mut offsets = [0; 2];
        self.reader.offsets(row, &mut offsets)?;
        let len = offsets[1] - offsets[0];
        self.columns.resize(len as usize, 0);
        self.weights.resize(if self.has_weights { len as usize } else { 0 }, T::ZERO);
        let weights = cast_slice_mut(&mut self.weights);
        self.reader.entries(offsets[0], &mut self.columns, weights, T::DTYPE)?;
        // The row's offsets, as those of a matrix that has no other rows.
        attachment.extend([0, len]);
        append_words(attachment, &self.columns);
        append_words(attachment, &self.weights);
        Ok(())
    }

    /// Views an attachment as a slab of one row.
    pub fn detach(attachment: &[u64]) -> Slab<'_, T> {
        let (offsets, mut rest) = attachment.split_at(2);
        let len = offsets[1] as usize;
        let columns = take_words(&mut rest, len);
        let weighted = if rest.is_empty() { 0 } else { len };
        let entries = Listing { columns, weights: take_words(&mut rest, weighted) };
        Slab { first_row: 0, first_entry: 0, offsets, entries }
    }
}
