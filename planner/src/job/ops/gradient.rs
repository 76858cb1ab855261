//! The backward passes.

use spmill_matrix::{Reduce, named};

use crate::{
    job::{
        JobError,
        description::{Description, OperandList},
        keys::{key_values, operation},
    },
    operand::Operand,
    setters::setters,
};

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

key_values!(Forward, Side);

operation! {
    /// The gradient of a loss with respect to one operand, given that with respect to the result.
    ///
    /// A dense operand's has its shape. A sparse operand's is a vector, with a value for each stored
    /// entry, in row-major order.
    Gradient {
        /// The operation.
        of: Forward,
        /// The operand whose gradient is wanted.
        wrt: Side,
        /// The left operand, which is sparse.
        a: Operand,
        /// The right operand.
        b: Operand,
        /// The gradient of the result. It is sparse if that is, and then zero where it has no entry.
        upstream: Operand,
        /// The reduction of a product with a dense `b`. The default is the sum.
        reduce: Option<Reduce>,
        /// The arg of a minimum or a maximum: an int64 input, or that of an earlier step, as `name.arg`.
        arg: Option<Operand>,
    }
}

impl Gradient {
    /// The gradient of the operation `of` on `[a, b]`, with respect to `wrt`.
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

impl Description for Gradient {
    fn operands(&self) -> Result<OperandList, JobError> {
        let operands = OperandList::default().graphs([&self.a]);
        let operands = match self.of {
            Forward::Matmul => operands.values([&self.b, &self.upstream]),
            Forward::Add | Forward::Mul => operands.graphs([&self.b, &self.upstream]),
        };
        Ok(operands.values(&self.arg))
    }
}
