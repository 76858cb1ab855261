//! `concat`. Each tile of the result is fetched from the parts that it overlaps.

use spmill_matrix::Shape;
use spmill_planner::{
    job::{Axis, Concat},
    schedule::{Demand, Tiles},
};

use super::Operation;
use crate::{
    Error, Result,
    compute::{copy::fill_tiles, fetch::fetch},
    driver::{Outline, Part, Scope, Task, Types},
};

/// The last two axes of a shape, with a vector as a column, and the axes before them.
fn matrices(shape: &Shape) -> (&[u64], [u64; 2]) {
    match shape.axes() {
        [batch @ .., rows, columns] => (batch, [*rows, *columns]),
        _ => (&[], [shape.rows(), 1]),
    }
}

/// A batch's matrices, one below the other.
fn stacked(shape: &Shape) -> Result<Shape> {
    Shape::new(&[shape.batch() * shape.rows(), matrices(shape).1[1]]).map_err(Error::job)
}

/// Which of the last two axes grows.
fn along(op: &Concat) -> usize {
    usize::from(op.axis == Axis::Columns)
}

fn plan(op: &Concat, scope: &Scope<'_, '_>) -> Result<(Outline, Tiles)> {
    let parts = op.parts.iter().map(|part| scope.dense(part)).collect::<Result<Vec<_>>>()?;
    let Some(first) = parts.first() else {
        return Err(Error::job("there is nothing to join; name some `parts`"));
    };
    let ((batch, mut joined), along) = (matrices(&first.shape), along(op));
    for (name, part) in op.parts.iter().zip(&parts).skip(1) {
        let (own_batch, own) = matrices(&part.shape);
        if own_batch != batch || own[1 - along] != joined[1 - along] {
            return Err(Error::job(format!(
                "{} is {} and {} is {}, but parts that are joined by {} may differ only in their {4}",
                scope.name(&op.parts[0]),
                first.shape,
                scope.name(name),
                part.shape,
                op.axis
            )));
        }
        joined[along] += own[along];
    }
    let vector = along == 0 && parts.iter().all(|part| part.shape.axes().len() == 1);
    let axes = [batch, &joined[..if vector { 1 } else { 2 }]].concat();
    let shape = Shape::new(&axes).map_err(Error::job)?;
    let mut outline =
        scope.dense_result(&shape, Types::joining(parts.iter().map(|x| x.types())))?;
    let rows = stacked(&shape)?.rows();
    let demand = Demand {
        period: if along == 0 { joined[0] } else { rows },
        crosswise: parts.iter().any(|part| part.is_crosswise()),
        ..Demand::new([rows, joined[1]], outline.place())
    };
    let tiles = scope.cut(&mut outline, demand, &parts)?;
    Ok((outline, tiles))
}

impl Operation for Concat {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        plan(self, scope).map(|(outline, _)| outline)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        // Each part, and the stretch of the axis that it takes.
        let (mut parts, mut len, along) = (Vec::new(), 0, along(self));
        for part in &self.parts {
            let part = task.dense(part)?;
            let end = len + matrices(part.shape()).1[along];
            parts.push((part.reshaped(stacked(part.shape())?), len..end));
            len = end;
        }
        let (outline, tiles) = plan(self, &task.scope())?;
        let to = &task.draft(outline)?[&Part::ONLY];
        let (to, exec) = (to.reshaped(stacked(to.shape())?), task.exec());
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
}
