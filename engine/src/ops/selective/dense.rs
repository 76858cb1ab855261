//! The selective product of two dense matrices.

use spmill_planner::{
    job::Matmul,
    schedule::{DenseLocation, SelectiveFactors, SelectiveSchedule, SelectiveWork},
};

use super::{
    given_keys,
    patterns::{PatternSizes, fetch_filter},
    result::{FullProduct, Kept},
};
use crate::{
    Error, Result,
    compute::{
        selective::{Filter, SelectiveProduct},
        spgemm::with_real,
    },
    data::meta::{DenseMeta, ResultTypes},
    ops::dense_matmul::{conforming_left, left},
    step::{Operation, PlanContext, StepContext, StepPlan},
};

pub struct OfDense<'j>(pub &'j Matmul);

impl OfDense<'_> {
    /// Checks the operands. Returns the full product, the left operand's chosen rows, and the right one.
    fn operands(&self, context: &PlanContext<'_, '_>) -> Result<(FullProduct, [DenseMeta; 2])> {
        let op = self.0;
        for operand in [&op.a, &op.b] {
            let shape = context.dense(operand)?.shape;
            if shape.axes().len() != 2 {
                return Err(Error::job(format!(
                    "{} is {shape}, but {} is for matrices of two axes, not vectors or batches",
                    context.name(operand),
                    given_keys(op).next().expect("the product is selective"),
                )));
            }
        }
        let w = context.dense(&op.b)?;
        let x = conforming_left(op, &w.shape, context)?;
        let full = FullProduct {
            shape: [x.shape.rows(), w.shape.columns()],
            all_rows: context.dense(&op.a)?.shape.rows(),
            shape_known: true,
            entries: x.shape.rows() * w.shape.columns(),
            types: ResultTypes::computed_from([x.types(), w.types()].into_iter()),
        };
        Ok((full, [x, w]))
    }

    /// `filter` has the patterns, once they have been fetched.
    fn schedule(
        &self,
        context: &PlanContext<'_, '_>,
        filter: Option<&Filter<'_>>,
    ) -> Result<(Kept, SelectiveWork, SelectiveSchedule)> {
        let (op, (full, [x, w])) = (self.0, self.operands(context)?);
        let [rows, width] = full.shape;
        let patterns = match filter {
            Some(filter) => PatternSizes::of(filter),
            None => PatternSizes::estimate(op, context, Some([full.all_rows, width]), rows)?,
        };
        let mut kept = Kept::plan(op, context, &full, &patterns)?;
        let factors = SelectiveFactors::Dense {
            depth: w.shape.rows(),
            x: DenseLocation { in_memory: x.is_readable_in_place(), ..x.place },
            w: DenseLocation { in_memory: w.place.in_memory && w.is_column_major(), ..w.place },
        };
        let PatternSizes { mask, excluded } = patterns;
        let (real, top_k) = (kept.real, op.top_k);
        let work =
            SelectiveWork { rows, width, real, factors, mask, excluded, top_k, kept: kept.entries };
        let placement = match work.suits_gpu() {
            true => context.choose_device(&work, filter.is_some())?,
            false => context.place_on_cpu(&work)?,
        };
        kept.plan.execution = (&placement).into();
        kept.plan.execution.sorts = op.rows.is_some();
        Ok((kept, work, placement.schedule))
    }
}

impl Operation for OfDense<'_> {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        self.schedule(context, None).map(|(kept, ..)| kept.plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let op = self.0;
        let (x, w) = (left(op, step)?, step.dense(&op.b)?);
        let (FullProduct { all_rows, shape: [_, width], .. }, _) =
            self.operands(&step.planning())?;
        let chosen = op.rows.as_ref().map(|rows| step.index_list(rows, (all_rows, "row")));
        let filter = &fetch_filter(op, step, [all_rows, width], chosen.transpose()?.as_ref())?;
        let (kept, work, schedule) = self.schedule(&step.planning(), Some(filter))?;
        tracing::debug!("{schedule:?}");
        let (work, schedule, checkpoint) = (&work, &schedule, &step.checkpoint.child("panels"));
        kept.draft(step, |sink, exec| {
            let product = SelectiveProduct { filter, work, schedule, checkpoint, exec };
            with_real!(work.real, T => product.of_dense::<T>([&x, &w], sink))
        })
    }
}
