//! Linear algebra on *blocks*, which are tall matrices of one width. A list of them stands for the
//! matrix that has them side by side. Whatever is small is an f64 matrix in memory.

use std::slice;

use nalgebra::{DMatrix, DMatrixView};
use spmill_kernels::cpu::{convert, tall};
use spmill_matrix::{Block, Dtype, Number};
use spmill_storage::{Buffer, dense::Dense};

use crate::{
    Result,
    compute::{
        copy::fill_normal,
        iterative::{
            strips::{Strip, StripPass},
            workspace::Workspace,
        },
        spgemm::with_real,
    },
};

pub type Tall = Dense<'static>;

/// The values that are widened to f64 at a time.
const WIDENED: usize = 4 << 10;

pub struct Blocks<'a> {
    pub space: &'a Workspace<'a>,
    /// The columns of every block.
    pub width: usize,
}

impl Blocks<'_> {
    /// The distance from 1 to the next number of the blocks' type.
    pub fn epsilon(&self) -> f64 {
        if self.space.real == Dtype::F64 { f64::EPSILON } else { f32::EPSILON.into() }
    }

    /// Makes a block of standard normal values.
    pub fn random(&self, rows: u64, seed: u64) -> Result<Tall> {
        let block = self.space.vectors(rows, self.width as u64)?;
        fill_normal(&self.space.exec, seed, &block).map(|()| block)
    }

    /// Returns `parts` times `weights`, in one pass. The last block is padded with columns of zeros.
    pub fn combine(&self, parts: &[Tall], weights: DMatrixView<'_, f64>) -> Result<Vec<Tall>> {
        let (width, isa, real) = (self.width, self.space.exec.cpu.isa, self.space.real);
        let (count, block_bytes) =
            (weights.ncols().div_ceil(width), parts.len() * width * width * real.size());
        let mut packed = Buffer::new(count * block_bytes)?;
        with_real!(real, T => {
            let blocks = bytemuck::cast_slice_mut::<_, T>(&mut packed);
            for (column, weights) in weights.column_iter().enumerate() {
                let start = column / width * parts.len() * width * width + column % width;
                for (to, &weight) in blocks[start..].iter_mut().step_by(width).zip(weights) {
                    *to = T::round_from(weight);
                }
            }
        });

        let results = (0..count).map(|_| self.space.like(&parts[0])).collect::<Result<Vec<_>>>()?;
        let pass = StripPass { reads: parts, writes: &results, ..StripPass::default() };
        self.space.run(pass, &|Strip { inputs, outputs, .. }| {
            for (out, weights) in outputs.iter_mut().zip(packed.chunks_exact(block_bytes)) {
                tall::combine(isa, inputs, weights, out.view_mut());
            }
        })?;
        Ok(results)
    }

    /// As [`combine`](Self::combine), for the weights of one block.
    pub fn combine_one(&self, parts: &[Tall], weights: &DMatrix<f64>) -> Result<Tall> {
        Ok(self.combine(parts, weights.as_view())?.swap_remove(0))
    }

    /// Returns the transpose of `rough` and then of `exact`, times `block`. The products with `exact` are
    /// formed in f64, because a Gram matrix squares the condition number.
    pub fn overlaps(&self, rough: &[Tall], exact: &[Tall], block: &Tall) -> Result<DMatrix<f64>> {
        let (width, isa, count) = (self.width, self.space.exec.cpu.isa, rough.len() + exact.len());
        let pass = StripPass {
            reads: &[rough, exact, slice::from_ref(block)].concat(),
            totals: count * width * width,
            ..StripPass::default()
        };
        let totals = self.space.run(pass, &|Strip { inputs, totals, .. }| {
            let (right, rows) = (inputs[count], inputs[count].rows());
            let squares = inputs.iter().zip(totals.chunks_exact_mut(width * width));
            for (index, (&left, totals)) in squares.enumerate() {
                if index < rough.len() || left.dtype() == Dtype::F64 {
                    tall::add_overlaps(isa, left, right, totals);
                    continue;
                }
                let step = WIDENED.div_ceil(width);
                let mut room = vec![0f64; 2 * step * width];
                for first in (0..rows).step_by(step) {
                    let piece = first..rows.min(first + step);
                    let mut both = Block::packed(
                        bytemuck::cast_slice_mut(&mut room),
                        Dtype::F64,
                        [2 * piece.len(), width],
                    );
                    let [left, right] = [left, right].map(|narrow| {
                        let mut wide = both.take_rows(piece.len());
                        convert(isa, narrow.slice(piece.clone(), 0..width), &[], wide.view_mut());
                        wide
                    });
                    tall::add_overlaps(isa, left.view(), right.view(), totals);
                }
            }
        })?;
        Ok(DMatrix::from_row_slice(count * width, width, &totals))
    }

    /// Returns a block with each column's mean taken off.
    pub fn centred(&self, block: &Tall) -> Result<Tall> {
        let (rows, real) = (block.shape().rows() as f64, self.space.real);
        let means =
            Vec::from_iter(self.space.column_sums(block)?.into_iter().map(|sum| sum / rows));
        let result = self.space.like(block)?;
        let (reads, writes) = (slice::from_ref(block), slice::from_ref(&result));
        self.space.run(StripPass { reads, writes, ..StripPass::default() }, &|strip| {
            with_real!(real, T => {
                let from = strip.inputs[0].values::<T>().chunks_exact(means.len());
                let to = strip.outputs[0].values_mut::<T>().chunks_exact_mut(means.len());
                for (from, to) in from.zip(to) {
                    for ((to, value), mean) in to.iter_mut().zip(from).zip(&means) {
                        *to = T::round_from(value.widen() - mean);
                    }
                }
            });
        })?;
        Ok(result)
    }
}
