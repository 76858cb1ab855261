//! `scatter`, of rows or of labels.

use spmill_matrix::{BlockMut, Dtype, Shape};
use spmill_planner::job::{Indices, Scatter};
use spmill_storage::dense::Dense;

use super::Operation;
use crate::{
    Error, ErrorKind, Result,
    compute::{
        copy::fill,
        select::{self, Selection, each_number},
    },
    driver::{Outline, Scope, Task, Types},
    exec::host::ExecContext,
};

/// The class of a row that has no label.
const NONE: u32 = u32::MAX;

impl Operation for Scatter {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        let (x, name) = (scope.dense(&self.x)?, scope.name(&self.x));
        let (rows, size) = places(self, scope)?;
        let count = select::count(scope, &rows, (size, "row"))?;
        if count != x.shape.rows() {
            return Err(Error::job(format!(
                "{name} has {} rows, but `rows` gives {count} places; if it has a row for every node, `select` those rows first",
                x.shape.rows()
            )));
        }
        let (shape, types) = match self.classes {
            None => (x.shape.with_rows(size), x.types()),
            Some(classes) if x.shape.columns() == 1 => {
                (Shape::new(&[size, classes]), Types::of(Dtype::F32))
            }
            Some(_) => {
                return Err(Error::job(format!(
                    "{name} is {}, but labels are one column",
                    x.shape
                )));
            }
        };
        let mut outline = scope.dense_result(&shape.map_err(Error::job)?, types)?;
        outline.course.sorts = true;
        Ok(outline)
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        let (x, name) = (task.dense(&self.x)?, task.scope().name(&self.x));
        let (rows, size) = places(self, &task.scope())?;
        let rows = Selection::new(task, &rows, (size, "row"))?;
        let (to, exec) = (task.draft_one(self)?, task.exec());
        let Some(classes) = self.classes else { return rows.scatter(&exec, &x, None, &to) };

        // Labels move while they are one number each.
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
}

/// Where the rows go, and how many the result has.
fn places(op: &Scatter, scope: &Scope<'_, '_>) -> Result<(Indices, u64)> {
    let own = scope.dense(&op.x)?.shape.rows();
    let size = op
        .size
        .or_else(|| op.rows.as_ref().map_or(Some(own), |rows| select::mask_length(scope, rows)));
    let size = size.ok_or_else(|| Error::job("`size` must say how many rows the result has"))?;
    Shape::new(&[size]).map_err(Error::job)?;
    Ok((op.rows.clone().unwrap_or((0..own).into()), size))
}

/// Labels as classes. NaN, which data sets give to unlabelled nodes, has none.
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
