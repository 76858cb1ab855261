//! The expressions of `map`. [`parse`] reads one into terms, and [`lower`] holds the terms to the
//! operands' shapes, for which [`compile`] turns them into a kernel's formula. Before that, [`stages`]
//! takes out what needs a pass of its own. `map_entries` has the same language, with the leaves in
//! [`entries`].

mod compile;
mod entries;
mod lower;
mod parse;
mod stages;

use std::ops::Range;

pub use entries::{EntryExpression, EntryInput};
pub use lower::{Lowered, broadcast, broadcast_index};
pub use stages::{Fold, Reduction, Stage};

use crate::operand::Operand;

/// The functions, and the arguments that each takes.
const FUNCTIONS: &[(&str, &[&str])] = &[
    ("abs", &["x"]),
    ("sqrt", &["x"]),
    ("exp", &["x"]),
    ("log", &["x"]),
    ("log1p", &["x"]),
    ("sigmoid", &["x"]),
    ("tanh", &["x"]),
    ("relu", &["x"]),
    ("leaky_relu", &["x", "slope"]),
    ("elu", &["x"]),
    ("gelu", &["x"]),
    ("pow", &["x", "power"]),
    ("min", &["x", "y"]),
    ("max", &["x", "y"]),
    ("clamp", &["x", "low", "high"]),
    ("where", &["condition", "x", "y"]),
    ("row_sum", &["x"]),
    ("row_mean", &["x"]),
    ("row_std", &["x"]),
    ("row_min", &["x"]),
    ("row_max", &["x"]),
    ("row_argmax", &["x"]),
    ("row_l1", &["x"]),
    ("row_l2", &["x"]),
    ("softmax", &["x"]),
    ("col_sum", &["x"]),
    ("col_mean", &["x"]),
    ("col_std", &["x"]),
    ("col_min", &["x"]),
    ("col_max", &["x"]),
    ("column", &["vector"]),
];

/// The operators that compare, each before any that it begins with.
const COMPARISONS: [&str; 6] = ["<=", ">=", "==", "!=", "<", ">"];

/// The characters that are shown on either side of a mistake.
const CONTEXT: usize = 60;

/// An expression that is well formed.
#[derive(Debug)]
pub struct Expression<'t> {
    text: &'t str,
    /// The values that it reads, each once.
    pub leaves: Vec<Leaf>,
    /// Each after its arguments, so that nothing that walks them need recurse.
    terms: Vec<Term>,
}

/// A value that an expression reads.
#[derive(Clone, Debug)]
pub struct Leaf {
    /// Its name.
    pub operand: Operand,
    /// Whether it is a vector that is taken as a column.
    pub column: bool,
    /// Where it is first named.
    pub span: Range<usize>,
}

#[derive(Debug)]
struct Term {
    kind: Kind,
    span: Range<usize>,
}

#[derive(Clone, Debug)]
enum Kind {
    Leaf(usize),
    Number(f64),
    /// A function or an operator, and the terms that it is given.
    Call(&'static str, Vec<usize>),
}

/// What is wrong with an expression, and where.
#[derive(Debug)]
pub struct Mistake {
    /// The bytes of the text.
    pub span: Range<usize>,
    /// The problem, and the way out.
    pub problem: String,
}

impl Mistake {
    fn new(span: Range<usize>, problem: impl Into<String>) -> Self {
        Self { span, problem: problem.into() }
    }

    /// The problem, above the part of `text` that has it.
    pub fn shown_in(&self, text: &str) -> String {
        let flat = |c: char| if c.is_whitespace() { ' ' } else { c };
        let before = &text[..self.span.start];
        let skipped = before.chars().count().saturating_sub(CONTEXT);
        let before: String = before.chars().skip(skipped).map(flat).collect();
        let marks = text[self.span.clone()].chars().count().clamp(1, CONTEXT);
        let rest: String =
            text[self.span.start..].chars().take(marks + CONTEXT).map(flat).collect();
        let (indent, marks) = (before.chars().count(), "^".repeat(marks));
        format!("{}\n      | {before}{rest}\n      | {:indent$}{marks}", self.problem, "")
    }
}

/// Returns whether a function makes one value of each row.
fn folds_rows(function: &str) -> bool {
    function.starts_with("row_")
}

/// Returns whether a function reads whole rows.
fn needs_rows(function: &str) -> bool {
    folds_rows(function) || function == "softmax"
}
