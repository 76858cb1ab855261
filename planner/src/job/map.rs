//! The operations that work value by value.

use serde::Serialize;

use super::{JobError, Operand};

macro_rules! binary {
    ($($(#[$doc:meta])+ $Op:ident,)+) => {$(
        $(#[$doc])+
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[non_exhaustive]
        pub struct $Op {
            /// The left operand.
            pub a: Operand,
            /// The right operand.
            pub b: Operand,
        }

        impl $Op {
            /// Of `a` and `b`.
            pub fn new(a: impl Into<Operand>, b: impl Into<Operand>) -> Self {
                Self { a: a.into(), b: b.into() }
            }
        }
    )+};
}

binary! {
    /// The sum of two dense matrices, broadcast as NumPy does.
    Add,
    /// The product, value by value, of two dense matrices, broadcast as NumPy does.
    Mul,
}

/// Row-wise arithmetic on named dense values.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Map {
    /// The expression, such as `x / max(row_l2(x), 1e-12)`.
    pub expr: String,
}

impl Map {
    /// Evaluates `expr`.
    pub fn new(expr: impl Into<String>) -> Self {
        Self { expr: expr.into() }
    }

    /// The values that the expression names.
    pub(super) fn operands(&self) -> Result<Vec<Operand>, JobError> {
        Err(JobError("this operation is not built".into()))
    }
}
