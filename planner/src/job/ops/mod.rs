//! The operations' descriptions, and the enum that lists them.

mod arrange;
mod gradient;
mod make;
mod map;
mod product;
mod solve;

use std::path::PathBuf;

pub use arrange::{Axis, Concat, Scatter, Select};
pub use gradient::{Forward, Gradient, Side};
pub use make::{Convert, Generate};
pub use map::{Add, Map, MapEntries, Mul};
pub use product::{ARG, Diagonal, HOP_SUM, HopWeights, LAST_HOP, Matmul, Propagate, Recipe, Rule};
use serde::Serialize;
pub use solve::{FACTORS, Pagerank, Stopping, Svd};
use spmill_matrix::{Role, unknown};
use toml::Spanned;

use super::{
    JobError,
    description::Description,
    keys::{KeySchema, Keys},
    table::{ParseError, PlanTable},
};
use crate::operand::Operand;

/// Declares [`Op`], and everything else that needs one case for each operation.
macro_rules! operations {
    ($($(#[$doc:meta])+ $Op:ident = $name:literal,)+) => {
        /// What a step does.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(tag = "op")]
        #[non_exhaustive]
        pub enum Op {
            $($(#[$doc])+ #[serde(rename = $name)] $Op($Op),)+
        }

        impl Op {
            /// Its name in a plan.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$Op(_) => $name,)+ }
            }

            /// What it reads and makes.
            #[doc(hidden)]
            pub fn description(&self) -> &dyn Description {
                match self { $(Self::$Op(op) => op,)+ }
            }

            /// The paths that its keys hold.
            #[doc(hidden)]
            pub fn paths_mut(&mut self) -> Vec<&mut PathBuf> {
                match self { $(Self::$Op(op) => op.paths_mut(),)+ }
            }

            /// Reads the keys of the operation that `name` names from a step's table.
            pub(super) fn read(
                name: &Spanned<String>,
                table: &mut PlanTable<'_>,
            ) -> Result<Self, ParseError> {
                match name.get_ref().as_str() {
                    $($name => $Op::read(table).map(Self::$Op),)+
                    other => Err((name.span(), unknown("op", other, &[$($name),+]))),
                }
            }

            /// Lists each operation's name and keys.
            pub(super) fn schemas() -> Vec<(&'static str, Vec<KeySchema>)> {
                vec![$(($name, $Op::schema()),)+]
            }
        }

        $(impl From<$Op> for Op {
            fn from(op: $Op) -> Self {
                Self::$Op(op)
            }
        })+

        /// Evaluates `$body` with `$inner` bound to the struct inside an `Op`. The engine reaches
        /// its own trait through this, and fails to compile while an operation lacks that trait.
        #[doc(hidden)]
        #[macro_export]
        macro_rules! with_op {
            ($op:expr, $inner:ident => $body:expr) => {
                match $op {
                    $($crate::job::Op::$Op($inner) => $body,)+
                    _ => unreachable!("every variant is listed"),
                }
            };
        }
    };
}

operations! {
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
    /// An expression over a sparse matrix's entries.
    MapEntries = "map_entries",
    /// The ranks of a graph's nodes.
    Pagerank = "pagerank",
    /// A truncated singular value decomposition.
    Svd = "svd",
}

impl Op {
    /// The values that it reads.
    #[doc(hidden)]
    pub fn operands(&self) -> Result<Vec<(Operand, Role)>, JobError> {
        Ok(self.description().operands()?.0)
    }
}
