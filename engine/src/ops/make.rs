//! `convert` and `generate`.

use spmill_kernels::cpu::LinkOp;
use spmill_matrix::{Codec, Distribution, Dtype, MAX_AXIS, Shape, SparseStats, option};
use spmill_planner::job::{Convert, Generate, ResultName};
use spmill_storage::{Unit, sparsify};

use crate::{
    Error, Result,
    compute::copy::{copy, densify, fill_normal},
    data::{
        graph::Graph,
        ids::{COLUMNS, ValueIds},
        meta::{ResultTypes, SparseMeta, ValueMeta},
    },
    step::{
        Operation, PlanContext, SizeGuesses, StepContext, StepPlan, ids::common_ids,
        row_step::RowStep,
    },
};

impl Operation for Convert {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        if self.codec.is_some() && !context.writes_store() {
            return Err(Error::job("only an .spm store has a codec"));
        }
        match context.meta(&self.x)? {
            meta if self.vector == Some(true) => match meta {
                ValueMeta::Dense(x) if matches!(x.shape.axes(), [_] | [_, 1] | [1, _]) => context
                    .dense_result(&Shape::new(&[x.shape.count()]).map_err(Error::job)?, x.types()),
                _ => Err(Error::job(format!(
                    "{} is not dense with one column or one row, so it cannot become a `vector`",
                    context.name(&self.x)
                ))),
            },
            ValueMeta::Dense(x) if context.wants_sparse() && x.shape.axes().len() <= 2 => {
                let (shape, weights) = (&x.shape, Some(x.place.dtype.real()));
                let stats =
                    SparseStats::estimate(shape.rows(), shape.columns(), shape.count(), weights);
                context.sparse_result(SparseMeta::estimated(stats))
            }
            ValueMeta::Dense(x) => context.dense_result(&x.shape, x.types()),
            ValueMeta::Sparse(_) if context.wants_dense() => {
                let x = context.dense(&self.x)?;
                context.dense_result(&x.shape, x.types())
            }
            ValueMeta::Sparse(a) => context.sparse_result(a),
        }
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let (codec, dtype) = (self.codec.unwrap_or_default(), step.planning().dtype());
        if let ValueMeta::Dense(_) = step.planning().meta(&self.x)? {
            let mut x = step.dense(&self.x)?;
            if self.vector == Some(true) && x.shape().columns() != 1 {
                x = x.transposed();
            }
            if step.planning().wants_sparse() {
                let name = step.planning().name(&self.x);
                step.planning().note(&format!(
                    "{name} is dense, and is written as a sparse matrix of its non-zeros"
                ));
                return step.draft_store(|to, io| Ok(sparsify(&x, to, codec, dtype, io)?));
            }
            let to = step.draft_dense(self.plan(&step.planning())?)?;
            return copy(&step.exec(), "converting", &x, None, &to);
        }
        if step.planning().wants_dense() {
            let graph = step.graph(&self.x, None)?;
            step.planning().note_densifying(&self.x);
            let to = step.draft_dense(self.plan(&step.planning())?)?;
            return densify(&step.exec(), &graph, &to);
        }
        if step.import_as_result(&self.x, codec)? {
            return Ok(());
        }
        match step.graph(&self.x, None)? {
            Graph::Stored(store) if dtype.is_none() && !step.planning().writes_store() => {
                step.export(store)
            }
            graph => step.draft_store(|to, io| {
                io.progress.begin("converting", graph.stats().rows, Unit::Rows);
                let weights = graph.stats().weights.map(|stored| dtype.unwrap_or(stored));
                graph.write(to, codec, weights, |_, _| true, io.progress)
            }),
        }
    }

    fn row_step(&self, context: &PlanContext<'_, '_>) -> Result<Option<RowStep>> {
        if !context.has_only_matrices() || context.wants_sparse() || self.vector == Some(true) {
            return Ok(None);
        }
        Ok(RowStep::new(self.plan(context)?, LinkOp::Join, vec![context.moving(&self.x)?]))
    }

    fn result_ids(&self, _: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        let operands = step.entrywise_ids()?;
        let [rows, columns] = common_ids(&operands);
        Ok(match self.vector {
            Some(true) => [if operands[0].lengths[COLUMNS] == 1 { rows } else { columns }, None],
            _ => [rows, columns],
        })
    }

    fn size_guesses(&self, context: &PlanContext<'_, '_>) -> SizeGuesses<'_> {
        context.guesses_of_dense(|_| context.wants_dense())
    }
}

impl Operation for Generate {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        let [nodes_key, edges_key, shape_key] =
            [option!("nodes"), option!("edges"), option!("shape")];
        match (self.kind, self.nodes, self.edges, &self.shape) {
            (Distribution::Normal, None, None, Some(shape)) => context
                .dense_result(&Shape::new(shape).map_err(Error::job)?, ResultTypes::of(Dtype::F32)),
            (Distribution::Normal, ..) => Err(Error::job(format!(
                "`normal` takes {shape_key}, and no {nodes_key} or {edges_key}"
            ))),
            (_, Some(nodes @ 1..=MAX_AXIS), Some(edges), None) => {
                let stats = SparseStats::estimate(nodes, nodes, edges, None);
                let mut plan = context.sparse_result(SparseMeta::estimated(stats))?;
                plan.execution.knows_entries = true;
                Ok(plan)
            }
            (kind, ..) => Err(Error::job(format!(
                "`{kind}` takes {nodes_key}, from 1 to {MAX_AXIS}, and {edges_key}, and no {shape_key}"
            ))),
        }
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let [nodes, edges, seed] =
            [self.nodes, self.edges, self.seed].map(Option::unwrap_or_default);
        if self.kind == Distribution::Normal {
            let to = step.draft_dense(self.plan(&step.planning())?)?;
            return fill_normal(&step.exec(), seed, &to);
        }
        step.draft_store(|to, io| {
            Ok(spmill_storage::generate_graph(self.kind, nodes, edges, seed, to, Codec::Raw, io)?)
        })
    }
}
