//! The operations, and the step that names one.

use std::path::PathBuf;

use serde::Serialize;
pub use spmill_matrix::Role;
use spmill_matrix::{Dtype, named};

use super::*;

/// An operation, its name, and where its result goes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// What later steps call the result.
    pub name: String,
    /// The operation.
    #[serde(flatten)]
    pub op: Op,
    /// The file to write or, for [`Propagate`], the folder of `hop_k.npy` files.
    pub output: Option<PathBuf>,
    /// The type of the result. The default is that of the dense operand.
    pub dtype: Option<Dtype>,
    /// How the output is written, where its name does not say.
    pub format: Option<Format>,
    /// Counts that replace the job's.
    #[serde(skip_serializing_if = "is_default")]
    pub chunks: Chunks,
}

impl Step {
    /// A step whose result goes only to later steps, or to memory.
    pub fn new(name: impl Into<String>, op: impl Into<Op>) -> Self {
        Self {
            name: name.into(),
            op: op.into(),
            output: None,
            dtype: None,
            format: None,
            chunks: Chunks::new(),
        }
    }

    setters! {
        /// Writes the result.
        output: impl Into<PathBuf>,
        /// Sets the type of the result.
        dtype: Dtype,
        /// Sets how the output is written.
        format: Format,
    }

    /// Sets the step's own chunk counts.
    #[must_use]
    pub fn chunks(self, chunks: Chunks) -> Self {
        Self { chunks, ..self }
    }
}

named! {
    /// A way of writing a result that no file name stands for.
    Format as "format" {
        /// The values of a dense matrix, in C order, with no header.
        Raw = "raw",
    }
}

macro_rules! ops {
    ($($(#[$doc:meta])+ $Op:ident = $name:literal,)+) => {
        /// What a step does.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(tag = "op")]
        #[non_exhaustive]
        pub enum Op {
            $($(#[$doc])+ #[serde(rename = $name)] $Op($Op),)+
        }

        impl Op {
            pub(super) const NAMES: &[&str] = &[$($name),+];

            /// Its name in a plan.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$Op(_) => $name,)+ }
            }
        }

        $(impl From<$Op> for Op {
            fn from(op: $Op) -> Self {
                Self::$Op(op)
            }
        })+
    };
}

ops! {
    /// One product.
    Matmul = "matmul",
    /// Several hops over a graph.
    Propagate = "propagate",
    /// A sum, entry by entry.
    Add = "add",
    /// A product, entry by entry.
    Mul = "mul",
    /// An expression over rows.
    Map = "map",
    /// Some rows and columns.
    Select = "select",
    /// Rows put in their places among zeros.
    Scatter = "scatter",
    /// Matrices joined.
    Concat = "concat",
    /// A change of format.
    Convert = "convert",
    /// Random data.
    Generate = "generate",
    /// A backward pass.
    Gradient = "gradient",
}

impl Op {
    /// The values that it reads.
    #[doc(hidden)]
    pub fn operands(&self) -> Result<Vec<(Operand, Role)>, JobError> {
        let (graphs, values, indices): (Vec<_>, Vec<_>, Vec<_>) = match self {
            Self::Matmul(op) => (vec![&op.a], vec![&op.b], vec![op.rows.as_ref()]),
            Self::Propagate(op) => {
                (vec![&op.graph], vec![&op.x], vec![op.rows.as_ref(), op.fixed.as_ref()])
            }
            Self::Add(Add { a, b }) | Self::Mul(Mul { a, b }) => (vec![a, b], vec![], vec![]),
            Self::Map(op) => {
                return Ok(op.operands()?.into_iter().map(|x| (x, Role::Values)).collect());
            }
            Self::Select(op) => (vec![], vec![&op.x], vec![op.rows.as_ref(), op.columns.as_ref()]),
            Self::Scatter(op) => (vec![], vec![&op.x], vec![op.rows.as_ref()]),
            Self::Concat(op) => (vec![], op.parts.iter().collect(), vec![]),
            Self::Convert(op) => (vec![&op.x], vec![], vec![]),
            Self::Generate(_) => Default::default(),
            Self::Gradient(op @ Gradient { of: Forward::Matmul, .. }) => {
                (vec![&op.a], [&op.b, &op.upstream].into_iter().chain(&op.arg).collect(), vec![])
            }
            Self::Gradient(op) => {
                (vec![&op.a, &op.b, &op.upstream], Vec::from_iter(&op.arg), vec![])
            }
        };
        let indices = indices.into_iter().flatten().flat_map(Indices::operands).collect();
        let roles = [(graphs, Role::Graph), (values, Role::Values), (indices, Role::Indices)];
        Ok(roles
            .into_iter()
            .flat_map(|(all, role)| all.into_iter().map(move |x| (x.clone(), role)))
            .collect())
    }
}
