//! `concat`. Each tile of the result is fetched from the parts that it overlaps.

use spmill_kernels::cpu::LinkOp;
use spmill_matrix::Shape;
use spmill_planner::{
    job::{Axis, Concat, ResultName},
    schedule::{Demand, Tiles},
};

use crate::{
    Error, Result,
    compute::{copy::fill_tiles, fetch::fetch},
    data::{
        ids::{COLUMNS, ROWS, ValueIds, hidden},
        meta::ResultTypes,
    },
    step::{
        Operation, PlanContext, StepContext, StepPlan, ids::common_ids, row_step::RowStep,
        shared_axes::SharedAxis,
    },
};

/// Splits a shape into its batch axes and its last two axes. A vector counts as a column.
fn matrices(shape: &Shape) -> (&[u64], [u64; 2]) {
    match shape.axes() {
        [batch @ .., rows, columns] => (batch, [*rows, *columns]),
        _ => (&[], [shape.rows(), 1]),
    }
}

/// Returns the shape of a batch's matrices laid one below the other.
fn stacked(shape: &Shape) -> Result<Shape> {
    Shape::new(&[shape.batch() * shape.rows(), matrices(shape).1[1]]).map_err(Error::job)
}

/// Returns which of the last two axes grows: 0 for the rows, and 1 for the columns.
fn along(op: &Concat) -> usize {
    usize::from(op.axis == Axis::Columns)
}

fn schedule(op: &Concat, context: &PlanContext<'_, '_>) -> Result<(StepPlan, Tiles)> {
    let parts = op.parts.iter().map(|part| context.dense(part)).collect::<Result<Vec<_>>>()?;
    let Some(first) = parts.first() else {
        return Err(Error::job("there is nothing to join; name some `parts`"));
    };
    let ((batch, mut joined), along) = (matrices(&first.shape), along(op));
    for (name, part) in op.parts.iter().zip(&parts).skip(1) {
        let (own_batch, own) = matrices(&part.shape);
        if own_batch != batch || own[1 - along] != joined[1 - along] {
            let (names, axis) = ([&op.parts[0], name].map(|part| context.name(part)), op.axis);
            let problem = format!(
                "{} is {} and {} is {}, but parts that are joined by {axis} may differ only in \
                 their {axis}",
                names[0], first.shape, names[1], part.shape
            );
            return Err(Error::job(problem).with_shapes(first.shape.axes(), part.shape.axes()));
        }
        joined[along] += own[along];
    }
    let vector = along == 0 && parts.iter().all(|part| part.shape.axes().len() == 1);
    let axes = [batch, &joined[..if vector { 1 } else { 2 }]].concat();
    let shape = Shape::new(&axes).map_err(Error::job)?;
    let mut plan =
        context.dense_result(&shape, ResultTypes::joining(parts.iter().map(|x| x.types())))?;
    let rows = stacked(&shape)?.rows();
    let demand = Demand {
        period: if along == 0 { joined[0] } else { rows },
        crosswise: parts.iter().any(|part| part.is_column_major()),
        ..Demand::new([rows, joined[1]], plan.place())
    };
    let tiles = context.schedule_tiles(&mut plan, demand, &parts)?;
    Ok((plan, tiles))
}

impl Operation for Concat {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        schedule(self, context).map(|(plan, _)| plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        // Each part is paired with the range that it takes of the axis that grows.
        let (mut parts, mut len, along) = (Vec::new(), 0, along(self));
        for part in &self.parts {
            let part = step.dense(part)?;
            let end = len + matrices(part.shape()).1[along];
            parts.push((part.reshaped(stacked(part.shape())?), len..end));
            len = end;
        }
        let (plan, tiles) = schedule(self, &step.planning())?;
        let to = step.draft_dense(plan)?;
        let (to, exec) = (to.reshaped(stacked(to.shape())?), step.exec());
        let isa = exec.cpu.isa;
        fill_tiles(&exec, "joining", tiles, &to, |tile, mut out, _| {
            // Joined by rows, the parts come round again for each matrix of a batch.
            let (round, start) = (tile.corner()[along] / len, tile.corner()[along] % len);
            let end = start + tile.shape()[along] as u64;
            let overlapping = &parts[parts.partition_point(|(_, own)| own.end <= start)..];
            for (part, own) in overlapping.iter().take_while(|(_, own)| own.start < end) {
                let [from, to] = [own.start.max(start), own.end.min(end)];
                let (mut corner, mut ranges) = (tile.corner(), tile.shape().map(|len| 0..len));
                corner[along] = round * (own.end - own.start) + from - own.start;
                ranges[along] = (from - start) as usize..(to - start) as usize;
                let [rows, columns] = ranges;
                fetch(isa, part, corner, out.slice_mut(rows, columns))?;
            }
            Ok(())
        })
    }

    fn row_step(&self, context: &PlanContext<'_, '_>) -> Result<Option<RowStep>> {
        if self.axis != Axis::Columns || !context.has_only_matrices() {
            return Ok(None);
        }
        let parts = self.parts.iter().map(|part| context.moving(part)).collect::<Result<_>>()?;
        Ok(RowStep::new(self.plan(context)?, LinkOp::Join, parts))
    }

    fn shared_axes(&self, _: &PlanContext<'_, '_>) -> Result<Vec<SharedAxis>> {
        Ok(vec![SharedAxis::of(self.parts.iter().map(|part| (part, 1 - along(self))))])
    }

    fn result_ids(&self, _: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        let parts = step.all_operand_ids(&self.parts)?;
        let [rows, columns] = common_ids(&parts);
        Ok(match self.axis {
            Axis::Rows => [step.joined_ids(&parts, ROWS)?, hidden(columns)],
            _ => [rows, hidden(step.joined_ids(&parts, COLUMNS)?)],
        })
    }
}
