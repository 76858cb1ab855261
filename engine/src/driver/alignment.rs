//! Operations match their operands by position. This refuses a step in which that would pair
//! different ids.

use spmill_matrix::{Dtype, SelfLoops};
use spmill_planner::job::{Axis, Forward, Gradient, Indices, Op, Operand, Scatter, Stretch};

use super::{
    Task,
    ids::{Label, Labelled, choice_by_id, product_rows},
};
use crate::{Error, Result};

const ROWS: usize = 0;
const COLUMNS: usize = 1;

/// One axis of an operand, with any ids that it has.
#[derive(Clone)]
struct Along<'x> {
    operand: &'x Operand,
    axis: usize,
    label: Option<Label>,
}

impl Labelled {
    fn along(&self, axis: usize) -> Along<'_> {
        Along { operand: &self.operand, axis, label: self.labels[axis].clone() }
    }
}

impl Along<'_> {
    /// What a message calls one of its places, and the id that is there.
    fn describe(&self, label: &Label, place: u64) -> Result<[String; 2]> {
        let (member, id) = (["row", "column"][self.axis], label.ids.get(place)?);
        let id: String = String::from_utf8_lossy(&id).escape_debug().take(80).collect();
        let (operand, file) = (self.operand, &label.origin.file);
        Ok([format!("{member} {place} of `{operand}`"), format!("`{id}` (from {file})")])
    }
}

impl Task<'_, '_> {
    /// Fails if two operands have different ids along an axis that they share.
    pub(super) fn check_alignment(&mut self) -> Result<()> {
        if !self.session.tracks_ids {
            return Ok(());
        }
        match &self.wired.step.op {
            Op::Matmul(op) => self.check_product(&op.a, &op.b, [&op.rows, &None]),
            Op::Propagate(op) => {
                let rule = op.rule();
                let reuses_x = rule.teleport != 0.0 || op.fixed.is_some() || op.weights.is_some();
                if op.hops > 1 || reuses_x || rule.loops != SelfLoops::Keep {
                    let graph = self.labelled(&op.graph)?;
                    self.agree([graph.along(ROWS), graph.along(COLUMNS)])?;
                }
                self.check_product(&op.graph, &op.x, [&op.rows, &op.fixed])
            }
            Op::Add(_) | Op::Mul(_) | Op::Map(_) => self.check_both_axes(&self.broadcast()?),
            Op::Concat(op) => {
                let shared = if op.axis == Axis::Rows { COLUMNS } else { ROWS };
                self.agree(self.all_labelled(&op.parts)?.iter().map(|part| part.along(shared)))
            }
            Op::Select(op) => {
                let x = self.labelled(&op.x)?;
                self.check_choice(x.along(ROWS), &op.rows)?;
                self.check_choice(x.along(COLUMNS), &op.columns)
            }
            Op::Scatter(op) => self.check_scatter(op),
            Op::Gradient(op) => self.check_gradient(op),
            _ => Ok(()),
        }
    }

    fn check_both_axes(&self, operands: &[Labelled]) -> Result<()> {
        self.agree(operands.iter().map(|x| x.along(ROWS)))?;
        self.agree(operands.iter().map(|x| x.along(COLUMNS)))
    }

    fn check_product(&self, a: &Operand, b: &Operand, rows: [&Option<Indices>; 2]) -> Result<()> {
        let (a, b) = (self.labelled(a)?.lying(), self.labelled(b)?);
        self.agree([a.along(COLUMNS), b.along(ROWS)])?;
        let result = Along { label: product_rows(&a, &b), ..a.along(ROWS) };
        rows.into_iter().try_for_each(|rows| self.check_choice(result.clone(), rows))
    }

    fn check_gradient(&self, op: &Gradient) -> Result<()> {
        if op.of != Forward::Matmul {
            return self.check_both_axes(&self.all_labelled([&op.a, &op.b, &op.upstream])?);
        }
        let (a, b) = (self.labelled(&op.a)?, self.labelled(&op.b)?);
        self.agree([a.along(COLUMNS), b.along(ROWS)])?;
        let like_result = self.all_labelled([&op.upstream].into_iter().chain(&op.arg))?;
        let rows = Along { label: product_rows(&a, &b), ..a.along(ROWS) };
        self.agree([rows].into_iter().chain(like_result.iter().map(|x| x.along(ROWS))))?;
        self.agree([&b].into_iter().chain(&like_result).map(|x| x.along(COLUMNS)))
    }

    /// Each row of `x` goes with one member of `rows`: a listed place, or a true value of a mask.
    fn check_scatter(&mut self, op: &Scatter) -> Result<()> {
        let x = self.labelled(&op.x)?;
        self.check_choice(Along { label: None, ..x.along(ROWS) }, &op.rows)?;
        let Some([Stretch::Listed(list)]) = op.rows.as_ref().map(Indices::stretches) else {
            return Ok(());
        };
        let mut label = self.labelled(list)?.labels.into_iter().flatten().next();
        if let Some(mask) = self.scatter_mask(op)? {
            let length = mask.ids.count();
            label = self.cut(Some(mask), length, op.rows.as_ref())?;
            // The mask names the node that each row goes to, however the rows were chosen.
            label.iter_mut().for_each(|label| label.origin.chosen_by = None);
        }
        self.agree([x.along(ROWS), Along { operand: list, axis: ROWS, label }])
    }

    /// A mask has a value for each place of the axis that it chooses from.
    fn check_choice(&self, from: Along<'_>, chosen: &Option<Indices>) -> Result<()> {
        for stretch in chosen.iter().flat_map(Indices::stretches) {
            let Stretch::Listed(operand) = stretch else { continue };
            let list = self.labelled(operand)?;
            let Some(axis) = list.labels.iter().position(Option::is_some) else { continue };
            if list.lengths[axis] > 0 && list.lengths[1 - axis] == 0 {
                return Err(choice_by_id(operand));
            } else if self.is_mask(operand)? {
                self.agree([from.clone(), list.along(axis)])?;
            } else if from.label.is_some() && list.lengths[axis] > 0 {
                self.scope().note(&format!(
                    "the values of `{operand}` are taken for positions, counted from 0; its ids choose nothing"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn is_mask(&self, operand: &Operand) -> Result<bool> {
        Ok(self.scope().dense(operand)?.place.dtype == Dtype::Bool)
    }

    /// Fails unless those of the axes that have ids have the same ones, place by place.
    fn agree<'x>(&self, axes: impl IntoIterator<Item = Along<'x>>) -> Result<()> {
        let axes = Vec::from_iter(axes);
        let mut labelled = axes.iter().filter_map(|along| Some((along, along.label.as_ref()?)));
        let Some((first, ours)) = labelled.next() else { return Ok(()) };
        for (other, theirs) in labelled {
            let Some(place) = ours.ids.first_difference(&theirs.ids, self.io())? else {
                continue;
            };
            // Two different lists of rows, such as the two ends of some edges, pair nodes on purpose.
            if let (Some(one), Some(another)) = (&ours.origin.chosen_by, &theirs.origin.chosen_by)
                && one != another
            {
                self.scope().note(&format!(
                    "`{}` and `{}` were chosen by different lists, and are paired by position, not by id",
                    first.operand, other.operand
                ));
                continue;
            }
            let ([here, our_id], [there, their_id]) =
                (first.describe(ours, place)?, other.describe(theirs, place)?);
            return Err(Error::job(format!(
                "{here} has the id {our_id}, but {there} has another id, {their_id}. Operands are \
                 matched by position, so put them in one order: give edges their node table with \
                 `source_ids` and `target_ids`, or reorder the table (`relabel` numbers ids in \
                 sorted order). If position is what you mean, leave out the table's `id`"
            )));
        }
        Ok(())
    }
}
