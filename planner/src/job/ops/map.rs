//! The operations that work value by value.

use toml::Spanned;

use crate::{
    expression::{Expression, Mistake},
    job::{
        JobError,
        description::{Description, OperandList},
        keys::operation,
        table::{ParseError, PlanTable},
    },
    operand::Operand,
};

macro_rules! binary {
    ($($(#[$doc:meta])+ $Op:ident,)+) => {$(
        operation! {
            $(#[$doc])+
            $Op {
                /// The left operand.
                a: Operand,
                /// The right operand.
                b: Operand,
            }
        }

        impl Description for $Op {
            fn operands(&self) -> Result<OperandList, JobError> {
                Ok(OperandList::default().graphs([&self.a, &self.b]))
            }
        }

        impl $Op {
            /// The operation on `a` and `b`.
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

operation! {
    /// Row-wise arithmetic on named dense values.
    Map {
        /// The expression, such as `x / max(row_l2(x), 1e-12)`.
        expr: String => read_expression,
    }
}

impl Map {
    /// Evaluates `expr`.
    pub fn new(expr: impl Into<String>) -> Self {
        Self { expr: expr.into() }
    }

    /// Parses the expression.
    #[doc(hidden)]
    pub fn parsed(&self) -> Result<Expression<'_>, JobError> {
        Expression::parse(&self.expr).map_err(|mistake| JobError(mistake.shown_in(&self.expr)))
    }
}

impl Description for Map {
    fn operands(&self) -> Result<OperandList, JobError> {
        Ok(OperandList::default().values(self.parsed()?.leaves.iter().map(|leaf| &leaf.operand)))
    }

    fn point_at(&self, operand: &Operand, problem: String) -> String {
        let leaves = self.parsed().map_or(Vec::new(), |expression| expression.leaves);
        let span = leaves.into_iter().find(|leaf| leaf.operand == *operand).map(|leaf| leaf.span);
        Mistake { span: span.unwrap_or(0..self.expr.len()), problem }.shown_in(&self.expr)
    }
}

/// Reads and checks an expression. An error points into the string, unless that has escapes.
fn read_expression(table: &mut PlanTable<'_>, key: &'static str) -> Result<String, ParseError> {
    let expr = table.need::<Spanned<String>>(key)?;
    let (written, text) = (expr.span(), expr.get_ref());
    let Err(mistake) = Expression::parse(text) else { return Ok(text.clone()) };
    // The string stands between single quotes or triple ones, which a line end may follow.
    let closing = match written.len() - text.len() {
        2 => 1,
        6 | 7 if text.contains('\n') => 3,
        _ => return Err((written, mistake.shown_in(text))),
    };
    let start = written.end - closing - text.len();
    Err((start + mistake.span.start..start + mistake.span.end, mistake.problem))
}
