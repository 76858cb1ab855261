//! The backward passes.

use serde::Serialize;
use spmill_matrix::{Reduce, named};

use super::{Operand, setters};

named! {
    /// An operation that has a [`Gradient`].
    Forward as "operation with a gradient" {
        /// A sparse matrix times a dense or a sparse one.
        Matmul = "matmul",
        /// The sum of two sparse matrices.
        Add = "add",
        /// Their product, entry by entry.
        Mul = "mul",
    }
}

named! {
    /// One of two operands.
    Side as "operand" {
        /// The left.
        A = "a",
        /// The right.
        B = "b",
    }
}

/// The gradient of a loss with respect to one operand, given that with respect to the result.
///
/// A dense operand's has its shape. A sparse operand's is a vector, with a value for each stored
/// entry, in row-major order.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Gradient {
    /// The operation.
    pub of: Forward,
    /// The operand whose gradient is wanted.
    pub wrt: Side,
    /// The left operand, which is sparse.
    pub a: Operand,
    /// The right operand.
    pub b: Operand,
    /// The gradient of the result. It is sparse if that is, and then zero where it has no entry.
    pub upstream: Operand,
    /// The reduction of a product with a dense `b`. The default is the sum.
    pub reduce: Option<Reduce>,
    /// The arg of a minimum or a maximum: an int64 input, or that of an earlier step, as `name.arg`.
    pub arg: Option<Operand>,
}

impl Gradient {
    /// That of the operation `of` on `[a, b]`, with respect to `wrt`.
    pub fn new(
        of: Forward,
        wrt: Side,
        operands: [impl Into<Operand>; 2],
        upstream: impl Into<Operand>,
    ) -> Self {
        let [a, b] = operands.map(Into::into);
        Self { of, wrt, a, b, upstream: upstream.into(), reduce: None, arg: None }
    }

    setters! {
        /// Sets the reduction.
        reduce: Reduce,
        /// Says which entry gave each minimum or maximum.
        arg: impl Into<Operand>,
    }
}
