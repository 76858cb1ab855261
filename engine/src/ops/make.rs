//! `convert` and `generate`.

use spmill_matrix::{Codec, Distribution, Dtype, MAX_AXIS, Shape, SparseStats};
use spmill_planner::job::{Convert, Generate};
use spmill_storage::{Unit, sparsify};

use super::Operation;
use crate::{
    Error, Result,
    compute::copy::{copy, densify, fill_normal},
    data::graph::Graph,
    driver::{Facts, Outline, Scope, SparseFacts, Task, Types},
};

impl Operation for Convert {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        if self.codec.is_some() && !scope.writes_store() {
            return Err(Error::job("only an .spm store has a codec"));
        }
        match scope.facts(&self.x)? {
            Facts::Dense(x) if scope.wants_sparse() && x.shape.axes().len() <= 2 => {
                let (shape, weights) = (&x.shape, Some(x.place.dtype.real()));
                let stats =
                    SparseStats::estimate(shape.rows(), shape.columns(), shape.count(), weights);
                scope.sparse_result(SparseFacts::estimated(stats))
            }
            Facts::Dense(x) => scope.dense_result(&x.shape, x.types()),
            Facts::Sparse(a) if scope.wants_dense() => {
                let shape = Shape::new(&[a.stats.rows, a.stats.columns]).map_err(Error::job)?;
                scope.dense_result(&shape, Types::of(a.stats.weights.unwrap_or(Dtype::F32)))
            }
            Facts::Sparse(a) => scope.sparse_result(a),
        }
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        let (codec, dtype) = (self.codec.unwrap_or_default(), task.scope().dtype());
        if let Facts::Dense(_) = task.scope().facts(&self.x)? {
            let x = task.dense(&self.x)?;
            if task.scope().wants_sparse() {
                let name = task.scope().name(&self.x);
                task.scope().note(&format!(
                    "{name} is dense, and is written as a sparse matrix of its non-zeros"
                ));
                return task.draft_store(|to, io| Ok(sparsify(&x, to, codec, dtype, io)?));
            }
            let to = task.draft_one(self)?;
            return copy(&task.exec(), "converting", &x, None, &to);
        }
        if task.scope().wants_dense() {
            let graph = task.graph(&self.x, None)?;
            let to = task.draft_one(self)?;
            return densify(&task.exec(), &graph, &to);
        }
        if task.import_as_result(&self.x, codec)? {
            return Ok(());
        }
        match task.graph(&self.x, None)? {
            Graph::Stored(store) if dtype.is_none() && !task.scope().writes_store() => {
                task.export(store)
            }
            graph => task.draft_store(|to, io| {
                io.progress.begin("converting", graph.stats().rows, Unit::Rows);
                let weights = graph.stats().weights.map(|stored| dtype.unwrap_or(stored));
                graph.write(to, codec, weights, |_, _| true, io.progress)
            }),
        }
    }
}

impl Operation for Generate {
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline> {
        match (self.kind, self.nodes, self.edges, &self.shape) {
            (Distribution::Normal, None, None, Some(shape)) => {
                scope.dense_result(&Shape::new(shape).map_err(Error::job)?, Types::of(Dtype::F32))
            }
            (Distribution::Normal, ..) => {
                Err(Error::job("`normal` takes --shape, and no --nodes or --edges"))
            }
            (_, Some(nodes @ 1..=MAX_AXIS), Some(edges), None) => {
                let stats = SparseStats::estimate(nodes, nodes, edges, None);
                scope.sparse_result(SparseFacts::estimated(stats))
            }
            (kind, ..) => Err(Error::job(format!(
                "`{kind}` takes --nodes, from 1 to {MAX_AXIS}, and --edges, and no --shape"
            ))),
        }
    }

    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        let [nodes, edges, seed] =
            [self.nodes, self.edges, self.seed].map(Option::unwrap_or_default);
        if self.kind == Distribution::Normal {
            let to = task.draft_one(self)?;
            return fill_normal(&task.exec(), seed, &to);
        }
        task.draft_store(|to, io| {
            Ok(spmill_storage::generate_graph(self.kind, nodes, edges, seed, to, Codec::Raw, io)?)
        })
    }
}
