//! One pass of an expression: a stage, whose operands' shapes are known.

use std::sync::Mutex;

use spmill_kernels::cpu::Evaluator;
use spmill_matrix::{Block, BlockMut, Dtype, Shape, lock};
use spmill_planner::{
    expression::Lowered,
    schedule::{Demand, DenseLocation, Machine, Tile, Tiles},
};
use spmill_storage::{Buffer, dense::Dense};

use crate::{
    Error, Result,
    compute::{copy::fill_tiles, fetch::bring},
    data::meta::DenseMeta,
    exec::{host::ExecContext, slot::Packer},
};

pub struct MapPass {
    pub lowered: Lowered,
    /// The number of each operand among the step's values, and its metadata.
    pub inputs: Vec<usize>,
    pub operands: Vec<DenseMeta>,
}

impl MapPass {
    /// Returns the shape of an operand, or of the result, as rows of its last axis.
    pub fn flat(&self, operand: Option<usize>) -> Result<Shape> {
        Shape::new(&self.lowered.flat(operand)).map_err(Error::job)
    }

    /// Describes the pass to the planner, if it computes in `real`.
    pub fn demand(&self, out: DenseLocation, real: Dtype, machine: &Machine) -> Demand {
        Demand {
            period: self.lowered.period,
            whole_rows: self.lowered.formula.piece.is_none(),
            crosswise: self.operands.iter().any(|x| x.is_column_major()),
            operand_bytes: self.operand_bytes(),
            parts: self.operands.len() as u64,
            scratch: self.scratch_bytes(real, machine) as u64,
            ..Demand::new(self.lowered.flat(None), out)
        }
    }

    /// Returns the bytes of all threads' registers.
    pub fn scratch_bytes(&self, real: Dtype, machine: &Machine) -> usize {
        machine.threads * self.lowered.formula.scratch_len() * real.size()
    }

    /// Returns the bytes of a slot that the operands take for each value of a tile, and for each row.
    fn operand_bytes(&self) -> [u64; 2] {
        let (mut per_value, mut per_row) = (0, 0);
        for (index, x) in self.operands.iter().enumerate() {
            let ([_, width], size) = (self.lowered.flat(Some(index)), x.place.dtype.size() as u64);
            if x.is_readable_in_place() {
                continue;
            } else if self.lowered.formula.piece.is_none() || width == 1 {
                per_row += width * size;
            } else {
                per_value += size;
            }
        }
        [per_value, per_row]
    }

    /// Prepares the pass to run on the step's `values`, of which its own must be there.
    pub fn bind<'a>(
        &'a self,
        values: &[Option<Dense<'a>>],
        real: Dtype,
        exec: &'a ExecContext<'a>,
    ) -> Result<BoundPass<'a>> {
        let operands = self.inputs.iter().enumerate().map(|(index, &input)| {
            let value = values[input].as_ref().expect("it is fetched or reduced by now");
            Ok(value.reshaped(self.flat(Some(index))?))
        });
        let operands = operands.collect::<Result<_>>()?;
        let scratch = Mutex::new(Buffer::new(self.scratch_bytes(real, &exec.machine))?);
        Ok(BoundPass { lowered: &self.lowered, operands, real, scratch, exec })
    }
}

/// A pass with its operands.
pub struct BoundPass<'a> {
    lowered: &'a Lowered,
    pub operands: Vec<Dense<'a>>,
    real: Dtype,
    /// The reader that holds the registers evaluates on all threads, while the others read.
    scratch: Mutex<Buffer>,
    exec: &'a ExecContext<'a>,
}

impl BoundPass<'_> {
    /// Fills the flat result `to`.
    pub fn fill(&self, tiles: Tiles, to: &Dense<'_>) -> Result<()> {
        fill_tiles(self.exec, "evaluating", tiles, to, |tile, out, slot| {
            self.evaluate(tile, out, slot.rest())
        })
    }

    fn evaluate(&self, tile: &Tile, out: BlockMut<'_>, slot: Packer<'_>) -> Result<()> {
        let (isa, mut slot) = (self.exec.cpu.isa, slot);
        let blocks = self.operands.iter().enumerate().map(|(index, operand)| {
            bring(isa, operand, &self.part_of(index, tile), operand.dtype(), &mut slot)
        });
        let blocks = blocks.collect::<Result<Vec<_>, _>>()?;
        self.evaluate_blocks(&Vec::from_iter(blocks.iter().map(Block::view)), out);
        Ok(())
    }

    /// Makes a tile of the result from the [parts](Self::part_of) of the operands.
    pub fn evaluate_blocks(&self, blocks: &[Block<&[u8]>], out: BlockMut<'_>) {
        let (isa, pool) = (self.exec.cpu.isa, &self.exec.cpu.pool);
        let evaluator = Evaluator { isa, pool, formula: &self.lowered.formula, real: self.real };
        evaluator.evaluate(blocks, out, &mut lock(&self.scratch));
    }

    /// The rectangle of an operand that a tile of the result is made from.
    pub fn part_of(&self, operand: usize, tile: &Tile) -> Tile {
        let [first, last] =
            [tile.rows.start, tile.rows.end - 1].map(|row| self.lowered.row_of(operand, row));
        let [_, width] = self.lowered.flat(Some(operand));
        let whole = width == 1 || self.lowered.formula.piece.is_none();
        Tile { rows: first..last + 1, columns: if whole { 0..width } else { tile.columns.clone() } }
    }
}
