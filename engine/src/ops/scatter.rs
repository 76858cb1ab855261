//! `scatter`, of rows or of labels.

use spmill_matrix::{BlockMut, Dtype, Shape};
use spmill_planner::job::{Indices, ResultName, Scatter, Stretch};
use spmill_storage::dense::Dense;

use crate::{
    Error, ErrorKind, Result,
    compute::{copy::fill, select::each_number},
    data::{
        ids::{AxisIds, ROWS, ValueIds, hidden},
        meta::ResultTypes,
    },
    exec::host::ExecContext,
    step::{
        Operation, PlanContext, StepContext, StepPlan,
        ids::{OperandAxis, common_ids},
    },
};

/// The class of a row that has no label.
const NONE: u32 = u32::MAX;

impl Operation for Scatter {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        let (x, name) = (context.dense(&self.x)?, context.name(&self.x));
        let (rows, size) = places(self, context)?;
        let count = context.count(&rows, (size, "row"))?;
        let is_by_id =
            |list: &Stretch| matches!(list, Stretch::Listed(list) if context.awaits_matching(list));
        if count != x.shape.rows()
            && !(context.awaits_matching(&self.x) && rows.stretches().iter().all(is_by_id))
        {
            return Err(Error::job(format!(
                "{name} has {} rows, but `rows` gives {count} places; if it has a row for every node, `select` those rows first",
                x.shape.rows()
            )));
        }
        let (shape, types) = match self.classes {
            None => (x.shape.with_rows(size), x.types()),
            Some(classes) if x.shape.columns() == 1 => {
                (Shape::new(&[size, classes]), ResultTypes::of(Dtype::F32))
            }
            Some(_) => {
                return Err(Error::job(format!(
                    "{name} is {}, but labels are one column",
                    x.shape
                )));
            }
        };
        let mut plan = context.dense_result(&shape.map_err(Error::job)?, types)?;
        plan.execution.sorts = true;
        Ok(plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let (x, name) = (step.dense(&self.x)?, step.planning().name(&self.x));
        let (rows, size) = places(self, &step.planning())?;
        let rows = step.index_list(&rows, (size, "row"))?;
        let (to, exec) = (step.draft_dense(self.plan(&step.planning())?)?, step.exec());
        let Some(classes) = self.classes else { return rows.scatter(&exec, &x, None, &to) };

        // Labels are scattered while each is one number, and only then expanded to one-hot rows.
        let labels = check_labels(&exec, &x, &name, classes)?;
        let placed = exec.scratch(Shape::new(&[size]).map_err(Error::job)?, Dtype::U32)?;
        rows.scatter(&exec, &labels, Some(&NONE.to_ne_bytes()), &placed)?;
        let one_hot = |first: u64, mut rows: BlockMut<'_>| {
            let count = rows.rows() as u64;
            let mut rows = rows.values_mut::<f32>().chunks_mut(classes as usize);
            each_number(&placed, first..first + count, |_, label| {
                let row = rows.next().expect("there is a label for each");
                row.fill(0.0);
                if let Some(value) = row.get_mut(label as usize) {
                    *value = 1.0;
                }
                Ok(())
            })
        };
        fill(&exec, "encoding labels", Dtype::F32, one_hot, None, &to)
    }

    /// Each row of `x` goes with one member of `rows`: a listed position, or a true value of a mask.
    fn check_ids(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let x = step.operand_ids(&self.x)?;
        step.match_choice(OperandAxis { ids: None, ..x.along(ROWS) }, &self.rows)?;
        let Some([Stretch::Listed(list)]) = self.rows.as_ref().map(Indices::stretches) else {
            return Ok(());
        };
        let mut ids = step.operand_ids(list)?.ids.into_iter().flatten().next();
        if let Some(mask) = mask_ids(self, step)? {
            let length = mask.ids.count();
            ids = step.chosen_ids(Some(mask), length, self.rows.as_ref())?;
            // The mask names the node that each row goes to, however the rows were chosen.
            ids.iter_mut().for_each(|ids| ids.origin.chosen_by = None);
        }
        step.match_rows(&self.x, OperandAxis { operand: list, axis: ROWS, ids, length: None })
    }

    fn result_ids(&self, _: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        let [rows, columns] = common_ids(&[step.operand_ids(&self.x)?]);
        let columns = columns.filter(|_| self.classes.is_none());
        Ok(match self.rows {
            Some(_) => [hidden(mask_ids(self, step)?), hidden(columns)],
            None => [rows, columns],
        })
    }
}

/// Returns the ids of the mask that says where the rows go, if one mask alone does.
fn mask_ids(op: &Scatter, step: &StepContext<'_, '_>) -> Result<Option<AxisIds>> {
    match op.rows.as_ref().map(Indices::stretches) {
        Some([Stretch::Listed(mask)]) if step.is_mask(mask)? => {
            Ok(step.operand_ids(mask)?.ids.into_iter().flatten().next())
        }
        _ => Ok(None),
    }
}

/// Returns where the rows go, and how many rows the result has.
fn places(op: &Scatter, context: &PlanContext<'_, '_>) -> Result<(Indices, u64)> {
    let own = context.dense(&op.x)?.shape.rows();
    let size =
        op.size.or_else(|| op.rows.as_ref().map_or(Some(own), |rows| context.mask_length(rows)));
    let size = size.ok_or_else(|| Error::job("`size` must say how many rows the result has"))?;
    Shape::new(&[size]).map_err(Error::job)?;
    Ok((op.rows.clone().unwrap_or((0..own).into()), size))
}

/// Checks labels and converts them to classes. NaN, which marks an unlabelled node, has no class.
fn check_labels(
    exec: &ExecContext<'_>,
    x: &Dense<'_>,
    name: &str,
    classes: u64,
) -> Result<Dense<'static>> {
    let source = |first: u64, mut rows: BlockMut<'_>| {
        let checked: &mut [u32] = rows.values_mut();
        each_number(x, first..first + checked.len() as u64, |row, label| {
            if !label.is_nan() && (label != f64::from(label as u32) || label >= classes as f64) {
                return Err(Error::new(
                    ErrorKind::Data,
                    format!(
                        "{name}: row {row} has the label {label}, which is none of the {classes} classes; labels count from 0"
                    ),
                ));
            }
            checked[(row - first) as usize] = if label.is_nan() { NONE } else { label as u32 };
            Ok(())
        })
    };
    let labels = exec.scratch(x.shape().clone(), Dtype::U32)?;
    fill(exec, "checking labels", Dtype::U32, source, None, &labels).map(|()| labels)
}
