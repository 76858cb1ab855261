//! What an operation says of itself, so that its step can share a pass with others.

use spmill_kernels::cpu::LinkOp;
use spmill_matrix::{Dtype, Shape, footprint};
use spmill_planner::{
    job::{Indices, Operand},
    schedule::ChainSize,
};

use super::{plan::StepPlan, plan_context::PlanContext};
use crate::{Error, Result};

/// A step whose result is a matrix, of which each row needs only the same row of its moving
/// arguments, and all of the resident ones.
pub struct RowStep {
    /// The plan of its result. Its execution is ignored.
    pub plan: StepPlan,
    pub op: LinkOp,
    pub arguments: Vec<RowArgument>,
    /// The rows of its moving argument that it takes, if not all.
    pub chosen: Option<Indices>,
    /// The operands that [`Operation::reduce`](super::Operation::reduce) reads, once for each pass.
    pub reduced: Vec<Operand>,
}

/// One argument of a [`RowStep`], as its arithmetic sees it.
pub struct RowArgument {
    pub source: ArgumentSource,
    /// Its rows and columns.
    pub shape: [u64; 2],
    /// The type in which it is read. That of a moving argument is its own.
    pub dtype: Dtype,
    /// Whether each row of the result reads only one of its rows. If not, it is resident.
    pub moves: bool,
}

pub enum ArgumentSource {
    Operand(Operand),
    /// The result of the step's reduction with this number.
    Reduction(usize),
    /// The numbers of some columns, among so many.
    Columns(Indices, u64),
}

/// A sparse product that reads its dense operand once, and writes each row of its results once.
pub struct SparseProduct<'o> {
    pub x: &'o Operand,
    /// Whether it computes all the rows, and so could be limited to some.
    pub has_all_rows: bool,
}

impl RowStep {
    /// Describes a step that neither chooses rows nor reduces any. Returns `None` unless its result
    /// has two axes, and nothing is empty.
    pub fn new(plan: StepPlan, op: LinkOp, arguments: Vec<RowArgument>) -> Option<Self> {
        let shape = &plan.dense().shape;
        let is_empty = shape.count() == 0 || arguments.iter().any(|own| own.shape.contains(&0));
        let is_matrix = shape.axes().len() == 2 && !is_empty;
        is_matrix.then(|| Self { plan, op, arguments, chosen: None, reduced: Vec::new() })
    }

    /// Returns what it takes as a link of a chain.
    pub fn size(&self) -> ChainSize {
        let (result, arguments) = (self.plan.dense(), &self.arguments);
        let width = result.shape.columns();
        let mut size = ChainSize {
            parts: 1 + arguments.len() as u64,
            result_bytes: width * result.place.dtype.size() as u64,
            ..ChainSize::default()
        };
        for &RowArgument { shape: [rows, columns], dtype, moves, .. } in arguments {
            let row_bytes = columns * dtype.size() as u64;
            match moves {
                true => size.operand_bytes += row_bytes,
                false => size.resident_bytes += rows * row_bytes,
            }
        }
        (size.kernel_bytes, size.terms) = match (&self.op, &arguments[..]) {
            (LinkOp::Formula(formula, real), _) => {
                ((formula.scratch_len() * real.size()) as u64, 0)
            }
            (LinkOp::Product, [_, RowArgument { shape: [depth, _], dtype: real, .. }]) => {
                let scratch = footprint::dense_scratch(*depth as usize, width as usize, *real);
                let terms = depth * width * (real.size() / size_of::<f32>()) as u64;
                (scratch.iter().sum::<usize>() as u64, terms)
            }
            (LinkOp::Columns, [x, _]) => (width * x.dtype.size() as u64, 0),
            _ => (0, 0),
        };
        size
    }
}

impl RowArgument {
    pub fn flat_shape(&self) -> Result<Shape> {
        Shape::new(&self.shape).map_err(Error::job)
    }
}

impl PlanContext<'_, '_> {
    /// Returns whether all the step's operands are dense, and have at most two axes.
    pub fn has_only_matrices(&self) -> bool {
        let is_matrix = |operand| {
            self.sparse(operand).is_err()
                && self.dense(operand).is_ok_and(|x| x.shape.axes().len() <= 2)
        };
        self.bound.operands.iter().all(|(operand, ..)| is_matrix(operand))
    }

    /// Describes an operand whose rows go with the result's. A vector is a column.
    pub fn moving(&self, operand: &Operand) -> Result<RowArgument> {
        let x = self.dense(operand)?;
        let (shape, dtype) = ([x.shape.rows(), x.shape.columns()], x.place.dtype);
        Ok(RowArgument {
            source: ArgumentSource::Operand(operand.clone()),
            shape,
            dtype,
            moves: true,
        })
    }
}
