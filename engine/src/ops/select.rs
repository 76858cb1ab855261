//! `select`: some rows and columns of a dense matrix.

use spmill_kernels::cpu::LinkOp;
use spmill_matrix::{Block, BlockMut, Dtype, Shape};
use spmill_planner::job::{ResultName, Role, Select};
use spmill_storage::{
    Buffer,
    dense::{Dense, TRANSIT},
};

use super::sparse_select::SparseSelect;
use crate::{
    Error, Result,
    compute::copy::{copy, fill},
    data::ids::{COLUMNS, ROWS, ValueIds, hidden},
    exec::host::ExecContext,
    step::{
        Operation, PlanContext, SizeGuesses, StepContext, StepPlan,
        row_step::{ArgumentSource, RowArgument, RowStep},
    },
};

impl Operation for Select {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        if self.sparse == Some(true) {
            return SparseSelect(self).plan(context);
        }
        let x = context.dense(&self.x)?;
        let mut shape = x.shape.clone();
        if let Some(rows) = &self.rows {
            shape =
                shape.with_rows(context.count(rows, (shape.rows(), "row"))?).map_err(Error::job)?;
        }
        if let Some(columns) = &self.columns {
            let &[rows, width] = shape.axes() else {
                return Err(Error::job(format!(
                    "{} is {}, and only a matrix of two axes has `columns`",
                    context.name(&self.x),
                    x.shape
                )));
            };
            let count = context.count(columns, (width, "column"))?;
            context.host().machine().require(8 * count)?;
            shape = Shape::new(&[rows, count]).map_err(Error::job)?;
        }
        let mut plan = context.dense_result(&shape, x.types())?;
        plan.execution.sorts = self.rows.is_some();
        Ok(plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        if self.sparse == Some(true) {
            return SparseSelect(self).execute(step);
        }
        let x = step.dense(&self.x)?;
        let rows = self
            .rows
            .as_ref()
            .map(|rows| step.index_list(rows, (x.shape().rows(), "row")))
            .transpose()?;
        let columns = self
            .columns
            .as_ref()
            .map(|columns| step.index_list(columns, (x.shape().columns(), "column")))
            .transpose()?;
        let (to, exec) = (step.draft_dense(self.plan(&step.planning())?)?, step.exec());
        match (rows, columns) {
            (None, None) => copy(&exec, "copying", &x, None, &to),
            (Some(rows), None) => rows.gather(&exec, &x, &to),
            (None, Some(columns)) => pick_columns(exec, &x, &columns.to_vec()?, &to),
            (Some(rows), Some(columns)) => {
                let shape = x.shape().with_rows(to.shape().rows()).map_err(Error::job)?;
                let whole_rows = exec.scratch(shape, x.dtype())?;
                rows.gather(&exec, &x, &whole_rows)?;
                pick_columns(exec, &whole_rows, &columns.to_vec()?, &to)
            }
        }
    }

    fn row_step(&self, context: &PlanContext<'_, '_>) -> Result<Option<RowStep>> {
        if self.sparse == Some(true) || !context.has_only_matrices() {
            return Ok(None);
        }
        let (plan, x) = (self.plan(context)?, context.moving(&self.x)?);
        let (op, arguments) = match &self.columns {
            None => (LinkOp::Join, vec![x]),
            Some(columns) => {
                let list = RowArgument {
                    source: ArgumentSource::Columns(columns.clone(), x.shape[1]),
                    shape: [plan.dense().shape.columns(), 1],
                    dtype: Dtype::U32,
                    moves: false,
                };
                (LinkOp::Columns, vec![x, list])
            }
        };
        let step = RowStep::new(plan, op, arguments);
        Ok(step.map(|step| RowStep { chosen: self.rows.clone(), ..step }))
    }

    fn check_ids(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let x = step.operand_ids(&self.x)?;
        step.match_choice(x.along(ROWS), &self.rows)?;
        step.match_choice(x.along(COLUMNS), &self.columns)
    }

    fn result_ids(&self, _: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        let x = step.operand_ids(&self.x)?;
        let [rows, columns] = x.ids;
        let rows = step.chosen_ids(rows, x.lengths[ROWS], self.rows.as_ref())?;
        let columns = step.chosen_ids(columns, x.lengths[COLUMNS], self.columns.as_ref())?;
        Ok([rows, if self.sparse == Some(true) { columns } else { hidden(columns) }])
    }

    fn size_guesses(&self, context: &PlanContext<'_, '_>) -> SizeGuesses<'_> {
        // Even a sparse choice depends on the operand's size.
        let made_dense = context.guesses_of_dense(|role| role != Role::Graph).made_dense;
        SizeGuesses { made_dense, ..context.guesses_of_dense(|_| true) }
    }
}

/// Reads only the span of the chosen columns, and that a window at a time.
fn pick_columns(
    mut exec: ExecContext<'_>,
    from: &Dense<'_>,
    columns: &[u32],
    to: &Dense<'_>,
) -> Result<()> {
    let (Some(&least), Some(&most)) = (columns.iter().min(), columns.iter().max()) else {
        return Ok(());
    };
    let (dtype, span) = (from.dtype(), u64::from(least)..u64::from(most) + 1);
    let in_a_row = columns.array_windows().all(|&[before, column]| column == before + 1);
    let source = |first: u64, mut rows: BlockMut<'_>| {
        if in_a_row {
            return Ok(from.read([first, span.start], &mut rows)?);
        }
        let (mut transit, size) = (Buffer::new(TRANSIT)?, dtype.size());
        for window in crate::ranges(span.clone(), (TRANSIT / size) as u64) {
            let width = (window.end - window.start) as usize;
            for part in crate::ranges(0..rows.rows() as u64, (TRANSIT / size / width) as u64) {
                let mut read = Block::packed(
                    &mut transit[..],
                    dtype,
                    [(part.end - part.start) as usize, width],
                );
                from.read([first + part.start, window.start], &mut read)?;
                let mut rows =
                    rows.slice_mut(part.start as usize..part.end as usize, 0..columns.len());
                let within = columns
                    .iter()
                    .enumerate()
                    .filter(|&(_, &column)| window.contains(&column.into()));
                rows.copy_columns(
                    read.view(),
                    within.map(|(at, &column)| (at, (u64::from(column) - window.start) as usize)),
                );
            }
        }
        Ok(())
    };
    exec.machine.memory -= size_of_val(columns) as u64;
    fill(&exec, "selecting columns", dtype, source, None, to)
}
