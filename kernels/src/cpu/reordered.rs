//! SpMM that visits the rows in another order. A row's entries stay as they are, so no bit changes.

#![allow(unsafe_code)]

use std::{marker::PhantomData, slice};

use spmill_matrix::{Block, BlockMut, Entries, LINE, SparseStats};

use super::{
    Factors, Kernels, Outputs, Rows, Terms,
    finish::Finisher,
    vector::{Streamer, with_operand},
};

/// A copy of a CSR matrix, with its rows in the order in which they are visited.
#[derive(Debug)]
pub struct ReorderedRows {
    /// The row of the result that each goes to. No two are the same.
    places: Vec<u32>,
    offsets: Vec<u32>,
    columns: Vec<u32>,
    /// The words keep weights of either type aligned.
    weights: Vec<u64>,
    weight_bytes: usize,
}

impl ReorderedRows {
    /// The memory that the copy of a matrix takes, with weights of so many bytes.
    pub fn bytes(stats: &SparseStats, weight_size: usize) -> u64 {
        9 * stats.rows + stats.nnz * (4 + stats.weights.map_or(0, |_| weight_size as u64))
    }

    /// Copies the rows that `order` lists. Panics unless it lists each of them once.
    pub fn new(offsets: &[u32], entries: Entries<'_>, order: Vec<u32>) -> Self {
        let mut is_listed = vec![false; offsets.len() - 1];
        order.iter().for_each(|&row| is_listed[row as usize] = true);
        assert!(order.len() == is_listed.len() && !is_listed.contains(&false));

        let (nnz, weight_bytes) = (entries.columns.len(), entries.weights.len());
        let size = weight_bytes.checked_div(nnz).unwrap_or(0);
        let (mut columns, mut weights) =
            (Vec::with_capacity(nnz), vec![0; weight_bytes.div_ceil(8)]);
        let mut new_offsets = Vec::with_capacity(offsets.len());
        new_offsets.push(0);
        for &row in &order {
            let [start, end] = [row, row + 1].map(|row| offsets[row as usize] as usize);
            bytemuck::cast_slice_mut(&mut weights)[columns.len() * size..][..(end - start) * size]
                .copy_from_slice(&entries.weights[start * size..end * size]);
            columns.extend_from_slice(&entries.columns[start..end]);
            new_offsets.push(columns.len() as u32);
        }
        Self { places: order, offsets: new_offsets, columns, weights, weight_bytes }
    }

    /// The copy's CSR offsets.
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// The copy's entries.
    pub fn entries(&self) -> Entries<'_> {
        let weights = &bytemuck::cast_slice(&self.weights)[..self.weight_bytes];
        Entries { columns: &self.columns, weights }
    }
}

impl Kernels<'_> {
    /// As [`finish`](Self::finish), for the `rows` and `terms` of `matrix`. Each row goes to its
    /// original place in `out`. `scratch` has twice as much for each thread.
    pub fn finish_reordered(
        &self,
        matrix: &ReorderedRows,
        (rows, terms): (Rows<'_>, Terms<'_>),
        (mut out, is_far): (BlockMut<'_>, bool),
        scratch: &mut [u8],
    ) {
        let (count, dtype, width) = (matrix.places.len(), out.dtype(), self.arithmetic.width);
        assert_eq!((out.rows(), out.width(), out.stride()), (count, width, width));
        let row_bytes = width * dtype.size();
        let streams = is_far && row_bytes.is_multiple_of(LINE);
        let out =
            DisjointRows { start: out.bytes_mut().as_mut_ptr(), row_bytes, rows: PhantomData };
        let work = |row: usize| row + rows.offsets[row] as usize;
        let (shares, several) = (self.shares(count, work), work(count) > self.least_share());
        with_operand!(self.arithmetic.operand, X => {
            let finisher = Finisher::<X>::new(self, rows, Some(terms), Factors::default());
            self.pool.share(shares, several, scratch, |share, scratch| {
                let (scratch, finished) = scratch.split_at_mut(scratch.len() / 2);
                let (step, streamer) = (finished.len() / row_bytes, Streamer);
                for first in share.clone().step_by(step) {
                    let batch = first..share.end.min(first + step);
                    let to = Block::packed(&mut *finished, dtype, [batch.len(), width]);
                    let outputs = Outputs { out: Some(to), ..Outputs::default() };
                    finisher.run(batch.clone(), outputs, scratch).expect("only an operand overflows");
                    for (&place, from) in matrix.places[batch].iter().zip(finished.chunks(row_bytes)) {
                        // SAFETY: the places are distinct rows of `out`, and each is in one share.
                        let to = unsafe { out.row(place as usize) };
                        if streams { streamer.copy(from, to) } else { to.copy_from_slice(from) }
                    }
                }
            });
        });
    }
}

/// The rows of a result, of which several threads each write their own.
struct DisjointRows<'a> {
    start: *mut u8,
    row_bytes: usize,
    rows: PhantomData<&'a mut [u8]>,
}

// SAFETY: it stands for an exclusive borrow of bytes, and `row` leaves each of them to one thread.
unsafe impl Sync for DisjointRows<'_> {}

impl<'a> DisjointRows<'a> {
    /// # Safety
    /// The row must be one of the result's, and be asked for only once.
    unsafe fn row(&self, row: usize) -> &'a mut [u8] {
        // SAFETY: the caller promises that the bytes are in bounds, and that nothing else has them.
        unsafe { slice::from_raw_parts_mut(self.start.add(row * self.row_bytes), self.row_bytes) }
    }
}
