//! Operations match their operands by position. These checks let an operation refuse a step in which
//! that would pair different ids.

use spmill_matrix::Dtype;
use spmill_planner::job::{Indices, Operand, Stretch};

use super::{
    context::StepContext,
    ids::{OperandIds, product_rows},
};
use crate::{
    Error, Result,
    data::ids::{AxisIds, COLUMNS, ROWS},
};

/// One axis of an operand, with any ids that it has.
#[derive(Clone)]
pub struct OperandAxis<'x> {
    pub operand: &'x Operand,
    pub axis: usize,
    pub ids: Option<AxisIds>,
}

impl OperandIds {
    pub fn along(&self, axis: usize) -> OperandAxis<'_> {
        OperandAxis { operand: &self.operand, axis, ids: self.ids[axis].clone() }
    }
}

impl OperandAxis<'_> {
    /// Returns what a message calls one position of the axis, and the id that is there.
    fn describe(&self, own: &AxisIds, position: u64) -> Result<[String; 2]> {
        let (member, id) = (["row", "column"][self.axis], own.ids.get(position)?);
        let id: String = String::from_utf8_lossy(&id).escape_debug().take(80).collect();
        let (operand, file) = (self.operand, &own.origin.file);
        Ok([format!("{member} {position} of `{operand}`"), format!("`{id}` (from {file})")])
    }
}

/// Makes the error for rows or columns that are chosen by a table with ids and no values.
pub fn choice_by_id(operand: &Operand) -> Error {
    Error::job(format!(
        "`{operand}` has ids and no values, but rows and columns cannot be chosen by id; list their \
         positions, counted from 0, or give a mask of true and false"
    ))
    .naming(&operand.to_string())
}

impl StepContext<'_, '_> {
    /// Checks that the operands' rows agree, and that their columns do.
    pub fn check_both_axes(&self, operands: &[OperandIds]) -> Result<()> {
        self.check_same_ids(operands.iter().map(|x| x.along(ROWS)))?;
        self.check_same_ids(operands.iter().map(|x| x.along(COLUMNS)))
    }

    /// Checks the shared axis of a product, and each choice among the product's `rows`.
    pub fn check_product(&self, a: &Operand, b: &Operand, rows: &[&Option<Indices>]) -> Result<()> {
        let (a, b) = (self.operand_ids(a)?.vector_as_row(), self.operand_ids(b)?);
        self.check_same_ids([a.along(COLUMNS), b.along(ROWS)])?;
        let result = OperandAxis { ids: product_rows(&a, &b), ..a.along(ROWS) };
        rows.iter().try_for_each(|rows| self.check_choice(result.clone(), rows))
    }

    /// Checks that each mask among the `chosen` has the ids of the axis that it chooses `from`.
    pub fn check_choice(&self, from: OperandAxis<'_>, chosen: &Option<Indices>) -> Result<()> {
        for stretch in chosen.iter().flat_map(Indices::stretches) {
            let Stretch::Listed(operand) = stretch else { continue };
            let list = self.operand_ids(operand)?;
            let Some(axis) = list.ids.iter().position(Option::is_some) else { continue };
            if list.lengths[axis] > 0 && list.lengths[1 - axis] == 0 {
                return Err(choice_by_id(operand));
            } else if self.is_mask(operand)? {
                self.check_same_ids([from.clone(), list.along(axis)])?;
            } else if from.ids.is_some() && list.lengths[axis] > 0 {
                self.planning().note(&format!(
                    "the values of `{operand}` are taken for positions, counted from 0; its ids choose nothing"
                ));
            }
        }
        Ok(())
    }

    pub fn is_mask(&self, operand: &Operand) -> Result<bool> {
        Ok(self.planning().dense(operand)?.place.dtype == Dtype::Bool)
    }

    /// Fails unless those of the axes that have ids have the same ones, position by position.
    pub fn check_same_ids<'x>(
        &self,
        axes: impl IntoIterator<Item = OperandAxis<'x>>,
    ) -> Result<()> {
        let axes = Vec::from_iter(axes);
        let mut with_ids = axes.iter().filter_map(|along| Some((along, along.ids.as_ref()?)));
        let Some((first, ours)) = with_ids.next() else { return Ok(()) };
        for (other, theirs) in with_ids {
            let Some(place) = ours.ids.first_difference(&theirs.ids, self.io())? else {
                continue;
            };
            // Two different lists of rows, such as the two ends of some edges, pair nodes on purpose.
            if let (Some(one), Some(another)) = (&ours.origin.chosen_by, &theirs.origin.chosen_by)
                && one != another
            {
                self.planning().note(&format!(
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
