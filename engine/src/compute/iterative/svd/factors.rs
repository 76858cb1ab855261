//! Turns the subspace of the near side into singular values and both sides' vectors, and writes them.

use std::mem;

use nalgebra::{DMatrix, DVector};
use spmill_matrix::{Block, Dtype};
use spmill_planner::schedule::{Demand, DenseLocation};
use spmill_storage::dense::Dense;

use super::{
    blocks::{Blocks, Tall},
    orthonormal::Basis,
    ritz::{Criterion, Eigen},
    sides::Sides,
};
use crate::{
    Result,
    compute::{
        copy::{fill_tiles, write_rows},
        fetch::fetch,
    },
    exec::host::ExecContext,
};

pub struct Factors {
    left: Vec<Tall>,
    pub values: Vec<f64>,
    right: Vec<Tall>,
}

impl Factors {
    /// Takes the SVD of the matrix within the span of some `near` vectors. The values then come from the
    /// matrix itself, and not from its square.
    pub fn within(
        near: Vec<Tall>,
        sides: &mut Sides<'_>,
        Criterion { rank, width, noise }: Criterion,
        seed: u64,
    ) -> Result<Self> {
        let blocks = sides.blocks;
        let images = near.iter().map(|block| sides.out(block)).collect::<Result<Vec<_>>>()?;
        let mut gram = DMatrix::zeros(images.len() * width, images.len() * width);
        for (index, image) in images.iter().enumerate() {
            let overlaps = blocks.overlaps(&[], &images[..=index], image)?;
            gram.view_mut((0, index * width), overlaps.shape()).copy_from(&overlaps);
        }
        gram.fill_lower_triangle_with_upper_triangle();
        let Eigen { values: squares, mut vectors } = Eigen::of(gram.view((0, 0), (rank, rank)));
        let root = |&square: &f64| if square > noise * squares[0] { square.sqrt() } else { 0.0 };
        let values = Vec::from_iter(squares.iter().map(root));

        let inverse = |index, _| if values[index] > 0.0 { 1.0 / values[index] } else { 0.0 };
        let scaled = &vectors * DMatrix::from_diagonal(&DVector::from_fn(rank, inverse));
        let rough = blocks.combine(&{ images }, scaled.as_view())?;
        // This removes what rounding has left, and gives the values of zero their vectors.
        let mut far = Vec::new();
        for (index, block) in rough.into_iter().enumerate() {
            let basis = Basis { blocks: &far, neighbours: 0, seed: !seed ^ ((index as u64) << 8) };
            far.push(basis.extend(block, (rank - index * width).min(width), blocks)?.block);
        }
        let mut near = blocks.combine(&{ near }, mem::take(&mut vectors).as_view())?;
        if !sides.rows_are_near {
            mem::swap(&mut near, &mut far);
        }
        let mut factors = Self { left: near, values, right: far };
        factors.settle_signs(blocks).map(|()| factors)
    }

    /// Turns each pair of vectors so that the largest value of the right one is positive.
    fn settle_signs(&mut self, blocks: &Blocks<'_>) -> Result<()> {
        let larger = |first: f64, later: f64| if later.abs() > first.abs() { later } else { first };
        for (left, right) in self.left.iter_mut().zip(&mut self.right) {
            let largest = blocks.space.fold_columns(right, larger)?;
            let signs = DMatrix::from_diagonal(&DVector::from_vec(largest).map(f64::signum));
            for block in [left, right] {
                *block = blocks.combine_one(std::slice::from_ref(block), &signs)?;
            }
        }
        Ok(())
    }

    /// Fills those of `u`, `s` and `vt` that are wanted. What an earlier run wrote there is replaced,
    /// because it may have been rounded otherwise.
    pub fn write(&self, [u, s, vt]: [Option<&Dense<'_>>; 3], exec: &ExecContext<'_>) -> Result<()> {
        [u, s, vt].into_iter().flatten().try_for_each(Dense::forget)?;
        if let Some(s) = s {
            let values = bytemuck::cast_slice(&self.values);
            let values = Block::packed(values, Dtype::F64, [self.values.len(), 1]);
            write_rows(exec.cpu.isa, values, s, [0, 0])?;
        }
        u.map(|u| join(&self.left, 1, u, exec)).transpose()?;
        let as_rows = Vec::from_iter(self.right.iter().map(Dense::transposed));
        vt.map(|vt| join(&as_rows, 0, vt, exec)).transpose().map(drop)
    }
}

/// Fills `to` with blocks that follow each other `along` an axis, as far as it has room for them.
fn join(blocks: &[Tall], along: usize, to: &Dense<'_>, exec: &ExecContext<'_>) -> Result<()> {
    let (isa, step) = (exec.cpu.isa, blocks[0].shape().axes()[along]);
    let out = DenseLocation { dtype: to.dtype(), in_memory: to.in_memory() };
    let demand = Demand::new([to.shape().rows(), to.shape().columns()], out);
    let tiles = Demand { crosswise: along == 0, ..demand }.cut(&exec.machine)?;
    fill_tiles(exec, "writing the factors", tiles, to, |tile, mut out, _| {
        let (start, len) = (tile.corner()[along], tile.shape()[along] as u64);
        for index in start / step..(start + len).div_ceil(step) {
            let [from, end] = [(index * step).max(start), ((index + 1) * step).min(start + len)];
            let (mut corner, mut ranges) = (tile.corner(), tile.shape().map(|len| 0..len));
            corner[along] = from - index * step;
            ranges[along] = (from - start) as usize..(end - start) as usize;
            let [rows, columns] = ranges;
            fetch(isa, &blocks[index as usize], corner, out.slice_mut(rows, columns))?;
        }
        Ok(())
    })
}
