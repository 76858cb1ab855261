//! Some operands cannot be put in another order, such as a sparse one whose gradient has a value for
//! each of its entries. These checks let an operation refuse to pair different ids by position.

use super::{
    context::StepContext,
    ids::{OperandAxis, OperandIds},
};
use crate::{
    Error, Result,
    data::ids::{AxisIds, COLUMNS, ROWS},
};

impl OperandAxis<'_> {
    /// Returns what a message calls one position of the axis, and the id that is there.
    fn describe(&self, own: &AxisIds, position: u64) -> Result<[String; 2]> {
        let (member, id) = (["row", "column"][self.axis], own.quoted(position)?);
        let (operand, file) = (self.operand, &own.origin.file);
        Ok([format!("{member} {position} of `{operand}`"), format!("{id} (from {file})")])
    }
}

impl StepContext<'_, '_> {
    /// Checks that the operands' rows agree, and that their columns do.
    pub fn check_both_axes(&self, operands: &[OperandIds]) -> Result<()> {
        self.check_same_ids(operands.iter().map(|x| x.along(ROWS)))?;
        self.check_same_ids(operands.iter().map(|x| x.along(COLUMNS)))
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
            let place = ours.ids.first_difference(&theirs.ids, self.io())?;
            let Some(place) = place.filter(|_| !ours.origin.is_paired_with(&theirs.origin)) else {
                continue;
            };
            let ([here, our_id], [there, their_id]) =
                (first.describe(ours, place)?, other.describe(theirs, place)?);
            return Err(Error::job(format!(
                "{here} has the id {our_id}, but {there} has another id, {their_id}. This step cannot \
                 put them in one order, so give their edges one node table with `source_ids` and \
                 `target_ids`"
            )));
        }
        Ok(())
    }
}
