//! The operations that work value by value.

use serde::Serialize;
use toml::Spanned;

use super::{
    JobError, Operand,
    parse::{Fault, Table},
};
use crate::expression::{Expression, Mistake};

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
    /// The sum of two dense matrices, broadcast as NumPy does, or of two sparse ones, on the union
    /// of their patterns.
    Add,
    /// The product, value by value, of two dense matrices, broadcast as NumPy does, or of two sparse
    /// ones, on the intersection of their patterns.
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

    /// The expression, read.
    #[doc(hidden)]
    pub fn parsed(&self) -> Result<Expression<'_>, JobError> {
        Expression::parse(&self.expr).map_err(|mistake| JobError(mistake.shown_in(&self.expr)))
    }

    /// The values that the expression names.
    pub(super) fn operands(&self) -> Result<Vec<Operand>, JobError> {
        Ok(self.parsed()?.leaves.into_iter().map(|leaf| leaf.operand).collect())
    }

    /// A problem with one of those, above the place where it is named.
    #[doc(hidden)]
    pub fn point_at(&self, operand: &Operand, problem: String) -> String {
        let leaves = self.parsed().map_or(Vec::new(), |expression| expression.leaves);
        let span = leaves.into_iter().find(|leaf| leaf.operand == *operand).map(|leaf| leaf.span);
        Mistake { span: span.unwrap_or(0..self.expr.len()), problem }.shown_in(&self.expr)
    }
}

/// Reads a step's table in a plan. A mistake is placed within the string, unless that has escapes.
pub(super) fn parse(table: &mut Table<'_>) -> Result<Map, Fault> {
    let expr = table.need::<Spanned<String>>("expr")?;
    let (written, text) = (expr.span(), expr.get_ref());
    let Err(mistake) = Expression::parse(text) else { return Ok(Map::new(text)) };
    // Between single quotes or triple ones, the first of which may end its line.
    let closing = match written.len() - text.len() {
        2 => 1,
        6 | 7 if text.contains('\n') => 3,
        _ => return Err((written, mistake.shown_in(text))),
    };
    let start = written.end - closing - text.len();
    Err((start + mistake.span.start..start + mistake.span.end, mistake.problem))
}
