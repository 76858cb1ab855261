//! `select` with `sparse = true`: some rows and columns of a sparse matrix, as a sparse matrix.

use spmill_matrix::{Codec, Dtype, SparseStats};
use spmill_planner::{
    job::{Indices, Select},
    schedule::step_cost,
};
use spmill_storage::{IoContext, StoreWriter, Unit};

use crate::{
    Result,
    compute::select::IndexList,
    data::{graph::Graph, meta::SparseMeta},
    step::{Operation, PlanContext, StepContext, StepPlan},
};

pub struct SparseSelect<'j>(pub &'j Select);

impl Operation for SparseSelect<'_> {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        let Select { x, rows, columns, .. } = self.0;
        let x = context.sparse(x)?;
        let count = |chosen: &Option<Indices>, len, member| {
            chosen.as_ref().map_or(Ok(len), |chosen| context.count(chosen, (len, member)))
        };
        let (height, width) =
            (count(rows, x.stats.rows, "row")?, count(columns, x.stats.columns, "column")?);
        let in_rows = step_cost::likely_stats_of_rows(&x.stats, height).nnz;
        let nnz = (in_rows as f64 * width as f64 / x.stats.columns.max(1) as f64) as u64;
        let stats = SparseStats::estimate(height, width, nnz, x.stats.weights);
        let shape_known = x.shape_known || rows.is_some() || columns.is_some();
        context.sparse_result(SparseMeta { shape_known, ..SparseMeta::estimated(stats) })
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let Select { x, rows, columns, .. } = self.0;
        let stored = step.graph(&x.bare(), None)?.stats().weights;
        let mut graph = step.graph(x, None)?;
        step.execution = self.plan(&step.planning())?.execution;
        // A view's scaled weights are f64, which the operand need not be.
        let dtype = step.planning().dtype().or(stored).unwrap_or(Dtype::F32);
        let weights = graph.stats().weights.map(|_| dtype);
        if let Some(rows) = rows {
            let rows = step.index_list(rows, (graph.stats().rows, "row"))?;
            graph = rows.rows_of(&graph, step.io())?;
        }
        if let Some(columns) = columns {
            let columns = step.index_list(columns, (graph.stats().columns, "column"))?;
            graph = columns_of(&graph, &columns, step.io())?;
        }
        step.draft_store(|to, io| {
            io.progress.begin("copying", graph.stats().rows, Unit::Rows);
            graph.write(to, Codec::Raw, weights, |_, _| true, io.progress)
        })
    }
}

/// Copies the `chosen` columns of a graph to scratch. Columns that rise, and whose list fits, are
/// looked up in one walk. Any others are taken as rows of the transpose.
fn columns_of(graph: &Graph<'_>, chosen: &IndexList, io: IoContext<'_>) -> Result<Graph<'static>> {
    let transposed = |graph: &Graph<'_>| graph.transpose(io.scratch_file()?, io).map(Graph::Stored);
    if !chosen.rises() || 4 * chosen.count() > io.memory.0 / 4 {
        return transposed(&chosen.rows_of(&transposed(graph)?, io)?);
    }
    let (stats, listed) = (graph.stats(), chosen.to_vec()?);
    let shape = [stats.rows, chosen.count()];
    let mut writer = StoreWriter::new(io.scratch_file()?, shape, stats.weights, Codec::Raw)?;
    io.progress.begin("taking the chosen columns", stats.rows, Unit::Rows);
    graph.walk(true, io.progress, |segment| {
        for (column, weight) in segment.entries() {
            if let Ok(place) = listed.binary_search(&column) {
                writer.push(segment.at.row as u32, place as u32, weight)?;
            }
        }
        Ok(())
    })?;
    Ok(Graph::Stored(writer.finish()?))
}
