//! The selective product of two sparse matrices.
//!
//! B is held in panels of columns wherever the budget has room for its offsets and one column.
//! Otherwise the terms are sorted, some rows at a time, and their sums are filtered as they go by.

use spmill_planner::{
    job::Matmul,
    schedule::{Machine, SelectiveFactors, SelectiveSchedule, SelectiveWork},
};

use super::{
    patterns::{PatternSizes, fetch_filter},
    result::{FullProduct, Kept},
};
use crate::{
    ErrorKind, Result,
    compute::{
        selective::{Filter, Ranking, SelectiveProduct, with_top_k},
        spgemm::{NnzEstimate, SortedTerms, with_real},
    },
    data::meta::{ResultTypes, SparseMeta},
    ops::sparse_matmul::{conforming, estimate_entries, held, likely_left, sorted_summary},
    step::{Operation, PlanContext, StepContext, StepPlan},
};

pub struct OfSparse<'j>(pub &'j Matmul);

#[expect(clippy::large_enum_variant, reason = "a step has one")]
enum Method {
    Panels(SelectiveSchedule),
    Sorted(SortedTerms),
}

impl OfSparse<'_> {
    /// `fetched` has the chosen rows of A and the patterns, once they exist.
    fn schedule(
        &self,
        context: &PlanContext<'_, '_>,
        fetched: Option<(SparseMeta, &Filter<'_>)>,
    ) -> Result<(Kept, SelectiveWork, Method)> {
        let op = self.0;
        let [whole, b] = conforming(context, [&op.a, &op.b], op.reduce)?;
        let (all_rows, width) = (whole.stats.rows, b.stats.columns);
        let a = match fetched {
            Some((chosen, _)) => chosen,
            None => likely_left(op, whole, context)?,
        };
        let (rows, shape_known) = (a.stats.rows, whole.shape_known || b.shape_known);
        let patterns = match fetched {
            Some((_, filter)) => PatternSizes::of(filter),
            None => {
                PatternSizes::estimate(op, context, shape_known.then_some([all_rows, width]), rows)?
            }
        };
        let entries = estimate_entries(op, [&a, &b], context)?.likely;
        let types = ResultTypes::of(context.widest_weights(&[&op.a, &op.b])?);
        let full = FullProduct { shape: [rows, width], all_rows, shape_known, entries, types };
        let mut kept = Kept::plan(op, context, &full, &patterns)?;

        let (real, top_k) = (kept.real, op.top_k);
        let factors = SelectiveFactors::Sparse {
            a: held(&a, real),
            b: held(&b, real),
            terms: NnzEstimate::terms(&a.stats, &b.stats).max(entries),
            file_bytes: [a.file_bytes(), b.file_bytes()],
        };
        let PatternSizes { mask, excluded } = patterns;
        let work =
            SelectiveWork { rows, width, real, factors, mask, excluded, top_k, kept: kept.entries };
        let method = self.method(context, &work, [&a, &b], &mut kept.plan)?;
        Ok((kept, work, method))
    }

    /// Chooses the method, and records it in the plan.
    fn method(
        &self,
        context: &PlanContext<'_, '_>,
        work: &SelectiveWork,
        [a, b]: [&SparseMeta; 2],
        plan: &mut StepPlan,
    ) -> Result<Method> {
        // Each panel copies what the earlier ones kept, which is too much if little is dropped.
        let drops_little =
            work.mask.is_none() && work.top_k.is_none() && self.0.threshold.is_none();
        match context.place_on_cpu(work) {
            Ok(placement) if placement.schedule.panels.parts() == 1 || !drops_little => {
                plan.execution = (&placement).into();
                return Ok(Method::Panels(placement.schedule));
            }
            Err(error) if error.kind() != ErrorKind::Memory => return Err(error),
            _ => {}
        }
        let terms = NnzEstimate::terms(&a.stats, &b.stats);
        let sorted = context.fit(a.exact && b.exact, |machine, given| {
            machine.beside(work.filtering_bytes(), |machine: &Machine| {
                SortedTerms::plan([a, b], (terms, work.real), machine, given)
            })
        })?;
        let summary = sorted_summary(&sorted, [a, b], terms, context.host().machine().memory);
        context.record_sweep(plan, summary)?;
        Ok(Method::Sorted(sorted))
    }
}

impl Operation for OfSparse<'_> {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        self.schedule(context, None).map(|(kept, ..)| kept.plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let op = self.0;
        let [mut a, b] = step.graphs([&op.a, &op.b])?;
        conforming(&step.planning(), [&op.a, &op.b], op.reduce)?;
        let shape = [a.stats().rows, b.stats().columns];
        let chosen = op.rows.as_ref().map(|rows| step.index_list(rows, (shape[0], "row")));
        let chosen = chosen.transpose()?;
        if let Some(rows) = &chosen {
            a = rows.rows_of(&a, step.io())?;
        }
        let filter = &fetch_filter(op, step, shape, chosen.as_ref())?;
        let (kept, work, method) =
            self.schedule(&step.planning(), Some((SparseMeta::of(&a), filter)))?;
        let (work, checkpoint) = (&work, &step.checkpoint.child("panels"));
        kept.draft(step, |sink, exec| {
            with_real!(work.real, T => match &method {
                Method::Panels(schedule) => {
                    let product = SelectiveProduct { filter, work, schedule, checkpoint, exec };
                    product.of_sparse::<T>([&a, &b], sink)
                }
                Method::Sorted(sorted) => with_top_k(Ranking::of(work), work.rows, sink, |sink| {
                    let io = exec.with_less_memory(work.filtering_bytes()).io;
                    filter.apply::<T>(work.rows, sink, |sink| sorted.multiply::<T>([&a, &b], sink, io))
                }),
            })
        })
    }
}
