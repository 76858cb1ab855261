//! The operations that work value by value.

use toml::Spanned;

use crate::{
    expression::{EntryExpression, Expression, Mistake},
    job::{
        JobError,
        description::{Description, OperandList},
        keys::operation,
        table::{ParseError, PlanTable},
    },
    operand::Operand,
    setters::setters,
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

    fn sparse_way(&self) -> &'static str {
        "`map_entries` works on its entries alone, and so do `row_sum` and `col_sum` of its bare name"
    }

    fn point_at(&self, operand: &Operand, problem: String) -> String {
        let leaves = self.parsed().map_or(Vec::new(), |expression| expression.leaves);
        let span = leaves.into_iter().find(|leaf| leaf.operand == *operand).map(|leaf| leaf.span);
        Mistake { span: span.unwrap_or(0..self.expr.len()), problem }.shown_in(&self.expr)
    }
}

operation! {
    /// New weights for the entries of a sparse matrix, and a choice of those that stay.
    MapEntries {
        /// The matrix.
        a: Operand,
        /// The new weight, such as `value * scale[col]`. The default is `value`.
        expr: Option<String> => read_entry_expression,
        /// The condition on which an entry stays, such as `value > 0.1`. It sees the old weight.
        r#where: Option<String> => read_entry_expression,
        /// The number of entries with the largest new weights that each row keeps.
        top_k: Option<u64> { "minimum": 1 },
    }
}

impl MapEntries {
    /// All the entries of `a`, as they are.
    pub fn new(a: impl Into<Operand>) -> Self {
        Self { a: a.into(), expr: None, r#where: None, top_k: None }
    }

    setters! {
        /// Sets the new weight.
        expr: impl Into<String>,
        /// Keeps only the entries for which this is not 0.
        r#where: impl Into<String>,
        /// Keeps only so many of each row's largest entries.
        top_k: u64,
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        [self.expr.as_deref().unwrap_or("value")].into_iter().chain(self.r#where.as_deref())
    }

    /// Parses the new weight, and then any condition.
    #[doc(hidden)]
    pub fn parsed(&self) -> Result<Vec<EntryExpression>, JobError> {
        let parse = |text| EntryExpression::parse(text).map_err(|wrong| wrong.shown_in(text));
        self.texts().map(parse).collect::<Result<_, _>>().map_err(JobError)
    }
}

impl Description for MapEntries {
    fn operands(&self) -> Result<OperandList, JobError> {
        let parsed = self.parsed()?;
        let inputs = parsed.iter().flat_map(|expression| &expression.inputs);
        let vectors = inputs.filter_map(|(input, _)| input.vector());
        Ok(OperandList::default().graphs([&self.a]).values(vectors))
    }

    fn is_ranked(&self, _: &dyn Fn(&Operand) -> bool) -> bool {
        self.top_k.is_some()
    }

    fn point_at(&self, operand: &Operand, problem: String) -> String {
        let place = self.texts().find_map(|text| {
            let mut inputs = EntryExpression::parse(text).ok()?.inputs.into_iter();
            Some((text, inputs.find(|(input, _)| input.vector() == Some(operand))?.1))
        });
        match place {
            Some((text, span)) => Mistake { span, problem }.shown_in(text),
            None => problem,
        }
    }
}

fn read_expression(table: &mut PlanTable<'_>, key: &'static str) -> Result<String, ParseError> {
    checked(table.need(key)?, |text| Expression::parse(text).map(drop))
}

fn read_entry_expression(
    table: &mut PlanTable<'_>,
    key: &'static str,
) -> Result<Option<String>, ParseError> {
    let check = |expr| checked(expr, |text| EntryExpression::parse(text).map(drop));
    table.get(key)?.map(check).transpose()
}

/// Checks an expression. An error points into the string, unless that has escapes.
fn checked(
    expr: Spanned<String>,
    parse: fn(&str) -> Result<(), Mistake>,
) -> Result<String, ParseError> {
    let (written, text) = (expr.span(), expr.get_ref());
    let Err(mistake) = parse(text) else { return Ok(text.clone()) };
    // The string stands between single quotes or triple ones, which a line end may follow.
    let closing = match written.len() - text.len() {
        2 => 1,
        6 | 7 if text.contains('\n') => 3,
        _ => return Err((written, mistake.shown_in(text))),
    };
    let start = written.end - closing - text.len();
    Err((start + mistake.span.start..start + mistake.span.end, mistake.problem))
}
