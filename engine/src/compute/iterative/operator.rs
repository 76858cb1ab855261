//! The product that a method repeats.

use spmill_kernels::Blend;
use spmill_matrix::Reduce;
use spmill_planner::schedule::{DenseSchedule, DenseWork, RepeatedSchedule};
use spmill_storage::{IoContext, checkpoint::CheckpointScope, dense::Dense};

use crate::{
    Result,
    compute::{
        gemm::DenseProduct,
        prepared::{Prepared, Signature},
        spmm::{RepeatedSpmm, Scaling},
    },
    data::{graph::Graph, row_values::RowValues},
    exec::host::ExecContext,
};

/// The left operand of the product.
#[derive(Clone)]
pub enum Matrix<'a> {
    Sparse(Graph<'a>),
    Dense(Dense<'a>),
}

impl Matrix<'_> {
    /// The values that a product reads.
    pub fn entries(&self) -> u64 {
        match self {
            Self::Sparse(graph) => graph.stats().nnz,
            Self::Dense(matrix) => matrix.shape().count(),
        }
    }
}

/// What a hop does beside multiplying: its scaling, its blend, and the rows that it fixes.
pub type HopRule<'r> = (&'r Scaling<'r>, Blend, Option<RowValues>);

/// The rule of a product with the matrix as it stands.
pub const PLAIN: HopRule<'static> = (&Scaling::NONE, Blend { teleport: 0.0, clamp: None }, None);

/// A matrix that is ready for any number of products.
#[expect(clippy::large_enum_variant, reason = "a step has two")]
pub enum Operator<'a> {
    Sparse { spmm: RepeatedSpmm<'a>, layout_bytes: u64 },
    Dense { matrix: Dense<'a>, work: DenseWork, schedule: DenseSchedule },
}

impl<'a> Operator<'a> {
    /// Prepares a matrix, and keeps any tiles of it in the `checkpoint`.
    pub fn new(
        matrix: &Matrix<'a>,
        rule: HopRule<'_>,
        schedule: &RepeatedSchedule,
        checkpoint: &CheckpointScope,
        io: IoContext<'_>,
    ) -> Result<Self> {
        Ok(match (matrix, schedule) {
            (
                Matrix::Sparse(graph),
                &RepeatedSchedule::Sparse { ref problem, ref schedule, graph_bytes, layout_bytes },
            ) => {
                let io = IoContext { checkpoint, ..io };
                let spmm = RepeatedSpmm::new(graph, rule, (problem, schedule, graph_bytes), io)?;
                Self::Sparse { spmm, layout_bytes }
            }
            (Matrix::Dense(matrix), RepeatedSchedule::Dense(work, schedule)) => {
                Self::Dense { matrix: matrix.clone(), work: *work, schedule: schedule.clone() }
            }
            _ => unreachable!("the schedule was made for the matrix"),
        })
    }

    /// Begins a run of products.
    pub fn products<'o>(&'o self, exec: &'o ExecContext<'o>) -> Products<'o> {
        let prepared = match self {
            &Self::Sparse { ref spmm, layout_bytes: bytes @ 1.. } => {
                spmm.plain_matrix().map(|matrix| Prepared::new(matrix, exec.cpu, bytes))
            }
            _ => None,
        };
        Products { operator: self, prepared, exec }
    }
}

/// An operator, with the faster layouts that its products have earned.
pub struct Products<'o> {
    operator: &'o Operator<'o>,
    prepared: Option<Prepared<'o>>,
    exec: &'o ExecContext<'o>,
}

impl Products<'_> {
    /// Sets `out` to the product with `x`. `origin` is hop 0, if the operator's rule reads that.
    pub fn multiply(
        &mut self,
        x: &Dense<'_>,
        origin: Option<&Dense<'_>>,
        out: &Dense<'_>,
    ) -> Result<()> {
        if self.multiply_prepared(x, out)? {
            return Ok(());
        }
        match self.operator {
            Operator::Sparse { spmm, .. } => spmm.multiply(x, origin, out, self.exec),
            Operator::Dense { matrix, work, schedule } => {
                let product = DenseProduct {
                    x: matrix.clone(),
                    w: x.clone(),
                    out: out.clone(),
                    factors: &|_| [0, 0],
                    checkpoint: &CheckpointScope::NONE,
                };
                product.run(work, schedule, self.exec)
            }
        }
    }

    /// Returns false if the product needs the pipeline.
    fn multiply_prepared(&mut self, x: &Dense<'_>, out: &Dense<'_>) -> Result<bool> {
        let Some(prepared) = &mut self.prepared else { return Ok(false) };
        let width = x.shape().columns();
        let signature = Signature { dtype: x.dtype(), width: width as usize, reduce: Reduce::Sum };
        let x = x.view(0..x.shape().rows(), 0..width)?;
        let mut out = out.claim(0..out.shape().rows(), 0..width).expect("the vectors are held too");
        Ok(prepared.multiply(signature, (x.bytes(), out.view_mut().bytes_mut()), |_| true))
    }
}
