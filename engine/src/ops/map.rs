//! `map`, and the `add` and `mul` of dense operands, which are evaluated as expressions.

use std::sync::Mutex;

use spmill_kernels::cpu::Evaluator;
use spmill_matrix::{Block, Dtype, Node, Shape, lock};
use spmill_planner::{
    expression::{Expression, Lowered},
    job::{Map, Operand, ResultName},
    schedule::{Demand, Tile, Tiles},
};
use spmill_storage::Buffer;

use crate::{
    Error, Result,
    compute::{copy::fill_tiles, fetch::bring},
    data::{
        ids::ValueIds,
        meta::{DenseMeta, ResultTypes},
    },
    step::{
        Operation, PlanContext, StepContext, StepPlan,
        ids::{OperandIds, broadcast_ids, common_ids},
    },
};

/// The whole numbers that an f32 holds without a gap.
const EXACT_IN_F32: usize = 1 << 24;

/// An expression, and the operand that each of its leaves stands for.
pub struct Evaluation<'j> {
    expression: Expression<'j>,
    operands: Vec<Operand>,
    /// The user's text, in which errors point at mistakes. A built-in expression has none.
    text: Option<&'j str>,
}

struct MapSchedule {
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

    /// Evaluates a built-in expression over `a` and `b`.
    pub fn binary(text: &'j str, operands: [&Operand; 2]) -> Self {
        let expression = Expression::parse(text).expect("it is our own");
        Self { expression, operands: operands.map(Clone::clone).into(), text: None }
    }

    fn schedule(&self, context: &PlanContext<'_, '_>) -> Result<(StepPlan, MapSchedule)> {
        let meta = self.operands.iter().map(|operand| context.dense(operand));
        let meta = meta.collect::<Result<Vec<_>>>()?;
        let names = self.operands.iter().map(|operand| match self.text {
            Some(_) => format!("`{operand}`"),
            None => context.name(operand),
        });
        let shapes: Vec<_> = names.zip(meta.iter().map(|x| x.shape.clone())).collect();
        let lowered = self.expression.lower(&shapes).map_err(|mistake| match self.text {
            Some(text) => Error::job(mistake.shown_in(text)),
            None => Error::job(mistake.problem),
        })?;
        lowered.warning.iter().for_each(|warning| context.note(warning));

        let floating = ResultTypes::computed_from(meta.iter().map(|x| x.types()));
        let types = lowered.whole.map_or(floating, ResultTypes::of);
        let mut plan = context.dense_result(&lowered.shape, types)?;
        let out = plan.place();
        let real = if out.dtype == Dtype::F64 || needs_f64(&lowered, &meta) {
            Dtype::F64
        } else {
            floating.exact
        };

        let (shape, whole_rows) = (flat(&lowered, None)?, lowered.formula.piece.is_none());
        let operand_bytes = operand_bytes(&lowered, &meta)?;
        let threads = context.host().machine().threads;
        let scratch = threads * lowered.formula.scratch_len() * real.size();
        let demand = Demand {
            period: lowered.period,
            whole_rows,
            crosswise: meta.iter().any(|x| x.is_column_major()),
            operand_bytes,
            parts: meta.len() as u64,
            scratch: scratch as u64,
            ..Demand::new([shape.rows(), shape.columns()], out)
        };
        let tiles = context.schedule_tiles(&mut plan, demand, &meta)?;
        Ok((plan, MapSchedule { lowered, real, scratch, tiles }))
    }
}

/// Returns whether f32 would round whole numbers that a mask or a position depends on.
fn needs_f64(lowered: &Lowered, operands: &[DenseMeta]) -> bool {
    let registers = &lowered.formula.registers;
    let has_wide_argmax = registers.iter().any(
        |register| matches!(register.node, Node::RowArgmax(x) if registers[x].width > EXACT_IN_F32),
    );
    let is_wide_integer = |x: &DenseMeta| !x.place.dtype.is_float() && x.place.dtype.size() > 2;
    has_wide_argmax || (lowered.whole.is_some() && operands.iter().any(is_wide_integer))
}

/// Returns the bytes of a slot that the operands take for each value of a tile, and for each row.
fn operand_bytes(lowered: &Lowered, operands: &[DenseMeta]) -> Result<[u64; 2]> {
    let (mut per_value, mut per_row) = (0, 0);
    for (index, x) in operands.iter().enumerate() {
        let (width, size) = (flat(lowered, Some(index))?.columns(), x.place.dtype.size() as u64);
        if x.is_readable_in_place() {
            continue;
        } else if lowered.formula.piece.is_none() || width == 1 {
            per_row += width * size;
        } else {
            per_value += size;
        }
    }
    Ok([per_value, per_row])
}

/// Returns the shape of an operand, or of the result, as rows of its last axis.
fn flat(lowered: &Lowered, operand: Option<usize>) -> Result<Shape> {
    Shape::new(&lowered.flat(operand)).map_err(Error::job)
}

impl Operation for Evaluation<'_> {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        self.schedule(context).map(|(plan, _)| plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let operands = self.operands.iter().map(|operand| step.dense(operand));
        let mut operands = operands.collect::<Result<Vec<_>>>()?;
        let (plan, MapSchedule { lowered, real, scratch, tiles }) =
            self.schedule(&step.planning())?;
        let to = step.draft_dense(plan)?.reshaped(flat(&lowered, None)?);
        for (index, operand) in operands.iter_mut().enumerate() {
            *operand = operand.reshaped(flat(&lowered, Some(index))?);
        }
        let exec = step.exec();
        let (isa, pool, formula) = (exec.cpu.isa, &exec.cpu.pool, &lowered.formula);
        // The reader that holds the registers evaluates on all threads, while the others read.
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
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        Evaluation::of(self)?.plan(context)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        Evaluation::of(self)?.execute(step)
    }

    fn check_ids(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        step.check_both_axes(&leaf_ids(self, step)?)
    }

    fn result_ids(&self, _: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        Ok(common_ids(&leaf_ids(self, step)?))
    }
}

/// Returns the ids of each leaf of the expression, as it is broadcast.
fn leaf_ids(op: &Map, step: &StepContext<'_, '_>) -> Result<Vec<OperandIds>> {
    let leaves = op.parsed()?.leaves;
    let operands = step.all_operand_ids(leaves.iter().map(|leaf| &leaf.operand))?;
    Ok(broadcast_ids(operands, &Vec::from_iter(leaves.iter().map(|leaf| leaf.column))))
}
