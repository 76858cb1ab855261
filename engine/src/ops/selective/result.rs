//! The result of a selective product, which is a sparse matrix or else the dense vector of its diagonal.

use spmill_matrix::{BlockMut, Dtype, Shape, SparseStats, option};
use spmill_planner::job::{Diagonal, Matmul};
use spmill_storage::{NoProgress, Store};

use super::patterns::PatternSizes;
use crate::{
    Error, Result,
    compute::{
        copy::fill,
        selective::{resumable_store, saving_seldom},
        spgemm::EntrySink,
    },
    data::{graph::Graph, meta::ResultTypes},
    exec::host::ExecContext,
    step::{PlanContext, StepContext, StepPlan},
};

/// What is known of a product before anything is dropped from it.
pub struct FullProduct {
    /// Its rows, as far as they are chosen, and its columns.
    pub shape: [u64; 2],
    /// Its rows before any are chosen.
    pub all_rows: u64,
    pub shape_known: bool,
    /// Its likely number of entries.
    pub entries: u64,
    /// The types of arithmetic on its operands.
    pub types: ResultTypes,
}

/// A selective product's result.
pub struct Kept {
    pub plan: StepPlan,
    /// The type that it is computed in.
    pub real: Dtype,
    /// Its likely number of entries. Nothing is known of what a threshold drops.
    pub entries: u64,
    shape: [u64; 2],
    is_vector: bool,
}

impl Kept {
    pub fn plan(
        op: &Matmul,
        context: &PlanContext<'_, '_>,
        full: &FullProduct,
        patterns: &PatternSizes,
    ) -> Result<Self> {
        let shape @ [rows, columns] = full.shape;
        if op.diagonal == Some(Diagonal::Only) {
            if op.rows.is_some() && full.all_rows > columns {
                return Err(Error::job(format!(
                    "the product is {} x {columns}, so not every row has a value on the diagonal; \
                     leave out {}, and choose from the diagonal with `select`",
                    full.all_rows,
                    option!("rows")
                )));
            }
            let entries = if op.rows.is_some() { rows } else { rows.min(columns) };
            let plan =
                context.dense_result(&Shape::new(&[entries]).map_err(Error::job)?, full.types)?;
            let real = plan.real(full.types.exact);
            return Ok(Self { plan, real, entries, shape, is_vector: true });
        }
        let candidates = patterns.mask.map_or(full.entries, |mask| mask.entries);
        let entries = candidates.min(op.top_k.map_or(u64::MAX, |each| each.saturating_mul(rows)));
        if op.threshold.is_some() && op.top_k.is_none() {
            context.note_in_forecast("the forecast assumes that every value reaches the threshold");
        }
        let stats = SparseStats::estimate(rows, columns, entries, None);
        let (plan, real) = context.weighted_result(stats, full.types.exact, full.shape_known)?;
        Ok(Self { plan, real, entries, shape, is_vector: false })
    }

    /// Makes the result from the entries that `make` pushes.
    pub fn draft(
        self,
        step: &mut StepContext<'_, '_>,
        make: impl FnOnce(&mut dyn EntrySink, &ExecContext<'_>) -> Result<()>,
    ) -> Result<()> {
        if !self.is_vector {
            let checkpoint = step.checkpoint.clone();
            return step.draft_rows(self.plan, |sink, exec| {
                saving_seldom(self.shape[0], &checkpoint, sink, |sink| make(sink, exec))
            });
        }
        let (to, exec) = (step.draft_dense(self.plan)?, step.exec());
        let scope = step.checkpoint.child("diagonal");
        let store = match Store::recall::<()>(&scope, exec.io)? {
            Some((store, ())) => store,
            None => {
                resumable_store(&scope, self.shape, self.real, exec.io, |sink| make(sink, &exec))?
            }
        };
        store.remember(&scope, ());
        let diagonal = Graph::Stored(store);
        let source = |first: u64, mut rows: BlockMut<'_>| {
            let (range, values) = (first..first + rows.rows() as u64, rows.values_mut::<f64>());
            diagonal.walk_rows(range, true, &NoProgress, |row| {
                values[(row.at.row - first) as usize] = row.weights[0];
                Ok(())
            })
        };
        fill(
            &step.job.exec(step.job.host.machine()),
            "writing the diagonal",
            Dtype::F64,
            source,
            None,
            &to,
        )
    }
}
