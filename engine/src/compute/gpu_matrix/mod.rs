//! A sparse matrix for dense operands that are on a GPU already.
//!
//! Its first blocks of rows stay on the GPU, as many as its budget holds, and the rest stream past the
//! operand in each call. A call only enqueues work on the caller's stream. If the whole matrix stays, it
//! neither copies nor waits.

#![allow(unsafe_code)]

mod block;

use block::{BlockCut, RowBlock};
use bytemuck::Zeroable;
use spmill_kernels::{
    Arithmetic,
    cuda::{self, Address, OperandGradient, WeightGradient},
};
use spmill_matrix::{Dtype, Reduce, footprint};

use crate::{
    Result,
    data::graph::Graph,
    exec::{
        backend::cuda::{GpuBuffer, Link, Queue},
        slot::Part,
    },
};

/// The bytes of a block, if the budgets allow. Two are pinned at a time.
const BLOCK_BYTES: u64 = 64 << 20;

/// A sparse matrix on a GPU.
pub struct GpuMatrix<'a> {
    graph: Graph<'a>,
    /// The type of its weights, and of its sums.
    real: Dtype,
    block_bytes: u64,
    resident: Vec<(RowBlock, GpuBuffer)>,
}

/// The arrays of one call. They are on the GPU in C order, and an address of 0 stands for none.
#[derive(Clone, Copy, Debug)]
pub struct GpuOperands {
    /// The reduction of the product.
    pub reduce: Reduce,
    /// The type of X, of Y and of their gradients.
    pub dtype: Dtype,
    /// Their columns.
    pub width: usize,
    /// X.
    pub x: Address,
    /// Weights in place of the matrix's own, in the type that is computed in.
    pub weights: Address,
    /// The gradient of Y.
    pub upstream: Address,
    /// The position of each minimum or maximum: written by a product, and read by its gradients.
    pub arg: Address,
    /// For each entry of a transpose, its position in the matrix that was transposed.
    pub positions: Address,
    /// The result.
    pub out: Address,
}

/// A block, and the address of its buffer.
#[derive(Clone, Copy)]
struct Placed<'b>(&'b RowBlock, Address);

impl<'a> GpuMatrix<'a> {
    /// Uploads as much of a graph as fits `gpu_bytes`, through at most `host_bytes` of the host's memory.
    pub(crate) fn new(
        graph: Graph<'a>,
        real: Dtype,
        queue: &Queue,
        [host_bytes, gpu_bytes]: [u64; 2],
    ) -> Result<Self> {
        let block_bytes = BLOCK_BYTES.min(host_bytes / 4).min(gpu_bytes / 8).max(1 << 10);
        let (mut reader, mut link, mut resident) = (graph.reader(), Link::new(queue)?, Vec::new());
        // The rest is left for two blocks that stream past, and for the sums of long rows.
        let (mut first, mut room) = (0, gpu_bytes.saturating_sub(3 * block_bytes));
        while first < graph.stats().rows {
            let cut = BlockCut::new((graph.stats(), &mut reader), real, first, block_bytes)?;
            let Some(left) = room.checked_sub(cut.block.size() as u64) else { break };
            let buffer = queue.buffer(cut.block.size())?;
            link.fill(&buffer, cut.block.size(), |room| cut.fill(&mut reader, room))?;
            (first, room) = (cut.block.rows.end, left);
            resident.push((cut.block, buffer));
        }
        Ok(Self { graph, real, block_bytes, resident })
    }

    /// Enqueues `out = A x`, and the arg if it has an address.
    ///
    /// # Safety
    /// Each address that is used leads to an array of the right shape and type on the queue's GPU, which
    /// is the matrix's. The results are aligned to 16 bytes, overlap nothing, and all the arrays last
    /// until the stream has done this work.
    pub unsafe fn multiply(&self, queue: &Queue, operands: GpuOperands) -> Result<()> {
        let (GpuOperands { dtype, width, .. }, arithmetic) = (operands, self.arithmetic(&operands));
        let sum_bytes =
            footprint::sum_len(4 * cuda::quads(width), arithmetic.arg) * self.real.size();
        self.each_block(queue, |placed @ Placed(block, _)| {
            let terms = cuda::Terms {
                columns: placed.at(&block.columns),
                weights: self.weights(placed, &operands),
                ..cuda::Terms::over(operands.x, width, &arithmetic)
            };
            let partials = queue.buffer(block.run_count() * sum_bytes)?;
            let sums = cuda::Sums { rows: partials.address(), tracked: arithmetic.arg.into() };
            let ([starts, ends, targets], runs) =
                (block.runs.each_ref().map(|part| placed.at(part)), block.run_count() as u64);
            let long_rows = cuda::Accumulate { terms, sums, starts, ends, targets, skips: 0, runs };
            let finish = cuda::Finish {
                terms,
                sums,
                offsets: placed.at(&block.offsets),
                order: if cuda::is_narrow(width) { placed.at(&block.order) } else { 0 },
                starts,
                runs,
                out: placed.rows_of(operands.out, width, dtype),
                arg: placed.rows_of(operands.arg, width, Dtype::I64),
                rows: block.rows.end - block.rows.start,
                first_entry: block.entries.start,
                nnz: arithmetic.nnz,
                width: width as u32,
                out_dtype: cuda::code(dtype),
                mean: (operands.reduce == Reduce::Mean).into(),
                ..Zeroable::zeroed()
            };
            // SAFETY: the block's columns were checked as they were read, and the rest is the caller's.
            queue.using(&partials, || unsafe { queue.multiply(&arithmetic, long_rows, finish) })
        })
    }

    /// Enqueues the gradient of the weights, from `x`, `upstream` and any `arg`. It has the type that is
    /// computed in.
    ///
    /// # Safety
    /// As for [`multiply`](Self::multiply).
    pub unsafe fn weight_gradient(&self, queue: &Queue, operands: GpuOperands) -> Result<()> {
        let (GpuOperands { dtype, width, .. }, arithmetic) = (operands, self.arithmetic(&operands));
        self.each_block(queue, |placed| {
            let arguments = WeightGradient(cuda::Gradient {
                upstream: placed.rows_of(operands.upstream, width, dtype),
                arg: placed.rows_of(operands.arg, width, Dtype::I64),
                out: placed.entries_of(operands.out, self.real),
                ..self.gradient(placed, &operands)
            });
            // SAFETY: as in `multiply`.
            unsafe { queue.differentiate(&arithmetic, arguments.geometry(&arithmetic), arguments) }
        })
    }

    /// Enqueues the gradient of X under a minimum or a maximum, from `upstream`, `arg` and `positions`.
    /// This matrix is the transpose of the product's.
    ///
    /// # Safety
    /// As for [`multiply`](Self::multiply).
    pub unsafe fn operand_gradient(&self, queue: &Queue, operands: GpuOperands) -> Result<()> {
        let arithmetic = self.arithmetic(&operands);
        self.each_block(queue, |placed| {
            let arguments = OperandGradient(cuda::Gradient {
                positions: placed.entries_of(operands.positions, Dtype::I64),
                out: placed.rows_of(operands.out, operands.width, operands.dtype),
                ..self.gradient(placed, &operands)
            });
            // SAFETY: as in `multiply`.
            unsafe { queue.differentiate(&arithmetic, arguments.geometry(), arguments) }
        })
    }

    /// Has `enqueue` use each block in turn. Those that do not stay go through two buffers, so that one
    /// is uploaded while the other is used.
    fn each_block(&self, queue: &Queue, enqueue: impl Fn(Placed<'_>) -> Result<()>) -> Result<()> {
        for (block, buffer) in &self.resident {
            queue.using(buffer, || enqueue(Placed(block, buffer.address())))?;
        }
        let (stats, mut first) =
            (self.graph.stats(), self.resident.last().map_or(0, |(last, _)| last.rows.end));
        if first == stats.rows {
            return Ok(());
        }
        let (mut reader, mut link) = (self.graph.reader(), Link::new(queue)?);
        let mut buffers: [Option<GpuBuffer>; 2] = [None, None];
        while first < stats.rows {
            let cut = BlockCut::new((stats, &mut reader), self.real, first, self.block_bytes)?;
            let size = cut.block.size();
            buffers.reverse();
            let buffer = match buffers[0].take().filter(|buffer| buffer.size() >= size) {
                Some(buffer) => buffer,
                None => queue.buffer(size.max(self.block_bytes as usize))?,
            };
            link.fill(&buffer, size, |room| cut.fill(&mut reader, room))?;
            queue.using(&buffer, || enqueue(Placed(&cut.block, buffer.address())))?;
            (buffers[0], first) = (Some(buffer), cut.block.rows.end);
        }
        Ok(())
    }

    fn arithmetic(
        &self,
        &GpuOperands { reduce, dtype, width, arg, .. }: &GpuOperands,
    ) -> Arithmetic {
        assert!(
            dtype.is_float() && dtype.real() == self.real && width > 0,
            "these do not suit the matrix"
        );
        Arithmetic { reduce, arg: arg != 0, operand: dtype, width, nnz: self.graph.stats().nnz }
    }

    fn weights(&self, placed: Placed<'_>, operands: &GpuOperands) -> Address {
        match operands.weights {
            0 => placed.at(&placed.0.weights),
            given => placed.entries_of(given, self.real),
        }
    }

    /// The arguments that the kernels of gradients share, with every array whole.
    fn gradient(
        &self,
        placed @ Placed(block, _): Placed<'_>,
        operands: &GpuOperands,
    ) -> cuda::Gradient {
        cuda::Gradient {
            offsets: placed.at(&block.offsets),
            columns: placed.at(&block.columns),
            weights: self.weights(placed, operands),
            positions: operands.positions,
            x: operands.x,
            upstream: operands.upstream,
            arg: operands.arg,
            out: operands.out,
            first_entry: block.entries.start,
            rows: (block.rows.end - block.rows.start) as u32,
            entries: (block.entries.end - block.entries.start) as u32,
            width: operands.width as u32,
            mean: (operands.reduce == Reduce::Mean).into(),
        }
    }
}

impl Placed<'_> {
    fn at(self, part: &Part) -> Address {
        if part.is_empty() { 0 } else { self.1 + part.start as u64 }
    }

    /// The block's rows of a dense array, if there is one.
    fn rows_of(self, array: Address, width: usize, dtype: Dtype) -> Address {
        if array == 0 { 0 } else { array + self.0.rows.start * (width * dtype.size()) as u64 }
    }

    /// The block's part of an array that has a value for each entry.
    fn entries_of(self, array: Address, dtype: Dtype) -> Address {
        array + self.0.entries.start * dtype.size() as u64
    }
}
