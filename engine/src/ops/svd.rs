//! `svd`. This module checks the keys and plans, and a [`Decomposition`] computes.

use spmill_matrix::{Dtype, Shape, SparseStats, option};
use spmill_planner::{
    job::{FACTORS, ResultName, Svd},
    schedule::{DenseLocation, DenseWork, Repeated, SpmmProblem, SvdSchedule, SvdWork},
};

use crate::{
    Error, Result,
    compute::iterative::{Decomposition, Matrix},
    data::{
        ids::ValueIds,
        meta::{ResultTypes, SparseMeta, ValueMeta},
    },
    exec::host::Placement,
    step::{Operation, PlanContext, SizeGuesses, StepContext, StepPlan},
};

/// The matrix and its transpose, and the types of their factors.
struct Operands {
    matrices: [ValueMeta; 2],
    types: ResultTypes,
}

impl Operands {
    /// Checks the step. `transposed` describes the transpose of a sparse matrix, once that exists.
    fn of(op: &Svd, transposed: Option<SparseMeta>, context: &PlanContext<'_, '_>) -> Result<Self> {
        let (mut a, name) = (context.meta(&op.a)?, context.name(&op.a));
        let types = match &mut a {
            ValueMeta::Dense(x) if x.shape.axes().len() != 2 => {
                let shape = &x.shape;
                return Err(Error::job(format!("{name} is {shape}, but only a matrix has an SVD")));
            }
            ValueMeta::Dense(x) => x.types().floating(),
            ValueMeta::Sparse(edges) => {
                // A size that is only a guess must not refuse the rank.
                if let SparseMeta { shape_known: false, stats, .. } = edges {
                    let nodes = stats.rows.max(op.rank);
                    *stats = SparseStats::estimate(nodes, nodes, stats.nnz, stats.weights);
                }
                ResultTypes::of(context.widest_weights(&[&op.a])?)
            }
        };
        let [rows, columns] = a.lengths();
        if op.rank > rows.min(columns) {
            return Err(Error::job(format!(
                "{name} is {rows} x {columns}, so it has only {} singular values; {} is too high",
                rows.min(columns),
                option!("rank" = op.rank)
            )));
        }
        let turn = || a.clone().through(&op.a.bare().transpose(true)).expect("it is a matrix");
        let transposed = transposed.map_or_else(turn, ValueMeta::Sparse);
        Ok(Self { matrices: [a, transposed], types })
    }

    /// Returns whether the rows are the shorter side.
    fn rows_are_near(&self) -> bool {
        let [rows, columns] = self.matrices[0].lengths();
        rows < columns
    }

    fn place(
        &self,
        op: &Svd,
        block: u64,
        context: &PlanContext<'_, '_>,
    ) -> Result<(SvdWork, Placement<SvdSchedule>)> {
        let is_wide = context.dtype() == Some(Dtype::F64);
        let real = if is_wide { Dtype::F64 } else { self.types.exact.real() };
        let vectors = DenseLocation { dtype: real, in_memory: false };
        let product = |way: usize| match &self.matrices[way ^ usize::from(self.rows_are_near())] {
            ValueMeta::Sparse(a) => Repeated::Sparse(SpmmProblem {
                graph_in_memory: a.in_memory,
                ..SpmmProblem::plain(a.stats, block, vectors, vectors)
            }),
            ValueMeta::Dense(a) => Repeated::Dense(DenseWork {
                matrices: 1,
                rows: a.shape.rows(),
                depth: a.shape.columns(),
                width: block,
                x: DenseLocation { in_memory: a.is_readable_in_place(), ..a.place },
                w: vectors,
                out: vectors,
            }),
        };
        let mut lengths = self.matrices[0].lengths();
        lengths.sort_unstable();
        let work = SvdWork { products: [0, 1].map(product), lengths, rank: op.rank, block, real };
        let is_exact = !self.matrices.iter().any(|a| matches!(a, ValueMeta::Sparse(a) if !a.exact));
        Ok((work, context.place(&work, is_exact)?))
    }

    fn results(&self, op: &Svd, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        let ([rows, columns], rank) = (self.matrices[0].lengths(), op.rank);
        let shape = |axes: &[u64]| Shape::new(axes).map_err(Error::job);
        let shapes = [shape(&[rows, rank])?, shape(&[rank])?, shape(&[rank, columns])?];
        context.dense_results(|name| {
            let index = FACTORS.iter().position(|&factor| factor == name);
            (shapes[index.expect("there are no other results")].clone(), self.types)
        })
    }
}

impl Operation for Svd {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        let operands = Operands::of(self, None, context)?;
        let results = operands.results(self, context)?;
        // A rank past a guessed size is likely a mistake, which the import names better than the budget.
        if context.sparse(&self.a).is_ok_and(|edges| edges.stats.rows < self.rank) {
            return Ok(results);
        }
        let (_, placement) = operands.place(self, SvdWork::quick_block(self.rank), context)?;
        Ok(StepPlan { execution: (&placement).into(), ..results })
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let (matrices, transposed) = if step.planning().sparse(&self.a).is_ok() {
            let a = step.graph(&self.a, None)?;
            Operands::of(self, None, &step.planning())?;
            let transposed = step.transposed_graph(&self.a, None)?;
            let meta = SparseMeta::of(&transposed);
            ([a, transposed].map(Matrix::Sparse), Some(meta))
        } else {
            let a = step.dense(&self.a)?;
            ([a.clone(), a.transposed()].map(Matrix::Dense), None)
        };
        let operands = Operands::of(self, transposed, &step.planning())?;
        let drafts = step.draft(operands.results(self, &step.planning())?)?;
        let drafts = FACTORS.map(|factor| drafts.get(&factor));
        let decomposition = Decomposition {
            matrices,
            name: step.planning().name(&self.a),
            rows_are_near: operands.rows_are_near(),
            centres: self.center == Some(true),
            tol: self.tol_or_default(),
            seed: self.seed.unwrap_or(0),
            checkpoint: step.checkpoint.clone(),
        };

        for block in [SvdWork::quick_block(self.rank), SvdWork::safe_block(self.rank)] {
            let (work, placement) = operands.place(self, block, &step.planning())?;
            step.execution = (&placement).into();
            let convergence = step.run_product(&work, &placement.schedule, |schedule, exec| {
                decomposition.run(drafts, &work, schedule, exec)
            })?;
            step.execution.convergence = convergence;
            if convergence.is_some() {
                return Ok(());
            }
            step.planning().note(&format!(
                "a singular value is repeated {block} times or more, so the method starts again with \
                 a block that can find every copy"
            ));
        }
        unreachable!("a block as wide as the rank lacks no copies")
    }

    fn result_ids(&self, result: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        let [rows, columns] = step.operand_ids(&self.a)?.ids.map(|axis| Some(axis?.shown(true)));
        let [u, _, vt] = FACTORS;
        Ok([rows.filter(|_| result == u), columns.filter(|_| result == vt)])
    }

    fn size_guesses(&self, context: &PlanContext<'_, '_>) -> SizeGuesses<'_> {
        SizeGuesses { result_shape: context.is_unsized(&self.a), ..SizeGuesses::default() }
    }

    fn shows_ids(&self) -> bool {
        true
    }
}
