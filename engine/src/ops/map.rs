//! `map`, and the `add` and `mul` of dense operands, which are the shortest of expressions.

use std::sync::Mutex;

use spmill_kernels::cpu::Evaluator;
use spmill_matrix::{Block, Dtype, Node, Shape, lock};
use spmill_planner::{
    expression::{Expression, Lowered},
    job::{Map, Operand},
    schedule::{Demand, Tile, Tiles},
};
use spmill_storage::Buffer;

use super::Operation;
use crate::{
    Error, Result,
    compute::{copy::fill_tiles, fetch::bring},
    driver::{Outline, Part, Scope, Task, Types},
};

/// The whole numbers that an f32 holds without a gap.
const EXACT_IN_F32: usize = 1 << 24;

/// An expression, and the operand that each of its leaves stands for.
pub struct Evaluation<'j> {
    expression: Expression<'j>,
    operands: Vec<Operand>,
    /// The text, if it is the user's, in which to point at mistakes.
    text: Option<&'j str>,
}

struct Plan {
    lowered: Lowered,
    real: Dtype,
    /// The bytes of all threads' registers.
    scratch: usize,
    tiles: Tiles,
}

impl<'j> Evaluation<'j> {
    fn of(op: &'j Map) -> Result<Self> {
        let expression = op.parsed()?;
        let operands = expression.leaves.iter().map(|leaf| leaf.operand.clone()).collect();
        Ok(Self { expression, operands, text: Some(&op.expr) })
    }

    /// One of our own, over `a` and `b`.
    pub fn binary(text: &'j str, operands: [&Operand; 2]) -> Self {
        let expression = Expression::parse(text).expect("it is our own");
        Self { expression, operands: operands.map(Clone::clone).into(), text: None }
    }

    fn plan(&self, scope: &Scope<'_, '_>) -> Result<(Outline, Plan)> {
        let facts = self.operands.iter().map(|operand| scope.dense(operand));
        let facts = facts.collect::<Result<Vec<_>>>()?;
        let names = self.operands.iter().map(|operand| match self.text {
            Some(_) => format!("`{operand}`"),
            None => scope.name(operand),
        });
        let shapes: Vec<_> = names.zip(facts.iter().map(|x| x.shape.clone())).collect();
        let lowered = self.expression.lower(&shapes).map_err(|mistake| match self.text {
            Some(text) => Error::job(mistake.shown_in(text)),
            None => Error::job(mistake.problem),
        })?;
        lowered.warning.iter().for_each(|warning| scope.note(warning));

        let floating = Types::computed_from(facts.iter().map(|x| x.types()));
        let types = lowered.whole.map_or(floating, Types::of);
        let mut outline = scope.dense_result(&lowered.shape, types)?;
        let out = outline.place();
        // A mask or a position is right or wrong, so the whole numbers behind it must be exact.
        let registers = &lowered.formula.registers;
        let counts_far = registers
            .iter()
            .any(|r| matches!(r.node, Node::RowArgmax(x) if registers[x].width > EXACT_IN_F32));
        let long = |dtype: Dtype| !dtype.is_float() && dtype.size() > 2;
        let exacting = lowered.whole.is_some() && facts.iter().any(|x| long(x.place.dtype));
        let double = counts_far || exacting || out.dtype == Dtype::F64;
        let real = if double { Dtype::F64 } else { floating.exact };

        let (shape, whole_rows) = (flat(&lowered, None)?, lowered.formula.piece.is_none());
        let mut operand_bytes = [0; 2];
        for (index, x) in facts.iter().enumerate() {
            let (width, size) =
                (flat(&lowered, Some(index))?.columns(), x.place.dtype.size() as u64);
            match x.lies_ready() {
                true => {}
                false if whole_rows || width == 1 => operand_bytes[1] += width * size,
                false => operand_bytes[0] += size,
            }
        }
        let threads = scope.host().machine().threads;
        let scratch = threads * lowered.formula.scratch_len() * real.size();
        let demand = Demand {
            period: lowered.period,
            whole_rows,
            crosswise: facts.iter().any(|x| x.is_crosswise()),
            operand_bytes,
            parts: facts.len() as u64,
            scratch: scratch as u64,
            ..Demand::new([shape.rows(), shape.columns()], out)
        };
        let tiles = scope.cut(&mut outline, demand, &facts)?;
        Ok((outline, Plan { lowered, real, scratch, tiles }))
    }
}

/// The shape of an operand, or of the result, as rows of its last axis.
fn flat(lowered: &Lowered, operand: Option<usize>) -> Result<Shape> {
    Shape::new(&lowered.flat(operand)).map_err(Error::job)
}

impl Operation for Evaluation<'_> {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        self.plan(scope).map(|(outline, _)| outline)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        let operands = self.operands.iter().map(|operand| task.dense(operand));
        let mut operands = operands.collect::<Result<Vec<_>>>()?;
        let (outline, Plan { lowered, real, scratch, tiles }) = self.plan(&task.scope())?;
        let to = task.draft(outline)?[&Part::ONLY].reshaped(flat(&lowered, None)?);
        for (index, operand) in operands.iter_mut().enumerate() {
            *operand = operand.reshaped(flat(&lowered, Some(index))?);
        }
        let exec = task.exec();
        let (isa, pool, formula) = (exec.cpu.isa, &exec.cpu.pool, &lowered.formula);
        // Whichever reader has the scratch has the team too, while the others read.
        let scratch = Mutex::new(Buffer::new(scratch)?);
        fill_tiles(&exec, "evaluating", tiles, &to, |tile, out, slot| {
            let slot = &mut slot.rest();
            let blocks = operands.iter().enumerate().map(|(index, operand)| {
                bring(isa, operand, &part_of(&lowered, index, tile), operand.dtype(), slot)
            });
            let blocks = blocks.collect::<Result<Vec<_>>>()?;
            let blocks: Vec<_> = blocks.iter().map(Block::view).collect();
            let mut scratch = lock(&scratch);
            Evaluator { isa, pool, formula, real }.evaluate(&blocks, out, &mut scratch);
            Ok(())
        })
    }
}

/// The rectangle of an operand that a tile of the result is made from.
fn part_of(lowered: &Lowered, operand: usize, tile: &Tile) -> Tile {
    let [first, last] =
        [tile.rows.start, tile.rows.end - 1].map(|row| lowered.row_of(operand, row));
    let [_, width] = lowered.flat(Some(operand));
    let whole = width == 1 || lowered.formula.piece.is_none();
    Tile { rows: first..last + 1, columns: if whole { 0..width } else { tile.columns.clone() } }
}

impl Operation for Map {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        Evaluation::of(self)?.outline(scope)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        Evaluation::of(self)?.perform(task)
    }
}
