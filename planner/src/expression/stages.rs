//! Splits an expression into passes. A value that depends on all the rows, such as `col_mean(x)`, is
//! reduced in a pass of its own, and is then one more operand of what remains. So is the sum of a
//! sparse operand's rows or columns, which is taken from its entries.

use std::ops::Range;

use spmill_matrix::Shape;

use super::{Expression, Kind, Leaf, Mistake, Term};

/// A part of an expression that one pass evaluates.
#[derive(Debug)]
pub struct Stage<'t> {
    /// The part, with leaves of its own.
    pub expression: Expression<'t>,
    /// What each of those leaves is: the whole expression's leaf of this number or, counting on from
    /// the last of those, the result of a [`Reduction`].
    pub inputs: Vec<usize>,
}

/// What is done with each column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are named as the functions are")]
pub enum Fold {
    Sum,
    Mean,
    Std,
    Min,
    Max,
}

/// A value that is computed before the stages that read it.
#[derive(Debug)]
pub enum Reduction<'t> {
    /// One row, from the columns of a dense value.
    Columns {
        /// The value.
        of: Stage<'t>,
        /// What is done with each column.
        fold: Fold,
        /// Where the call is written.
        span: Range<usize>,
    },
    /// The sums of a sparse operand.
    SparseSums {
        /// The leaf that is the operand.
        leaf: usize,
        /// Whether each row is summed, and not each column.
        of_rows: bool,
        /// Whether the sums are divided by the length of the axis.
        mean: bool,
    },
}

impl Fold {
    /// Returns the shape of the fold of a value that has this `shape`, and so many flat columns.
    pub fn shape(self, shape: &Shape, columns: u64, span: &Range<usize>) -> Result<Shape, Mistake> {
        let refuse = |problem: String| Mistake::new(span.clone(), problem);
        if shape.rows() == 0 && matches!(self, Self::Min | Self::Max) {
            return Err(refuse("a column with no values has no minimum or maximum".into()));
        }
        match *shape.axes() {
            [_, width] => Shape::new(&[1, width]).map_err(refuse),
            [_] if columns == 1 => Shape::new(&[1]).map_err(refuse),
            _ => Err(refuse(format!("this folds the columns of a matrix, but is given {shape}"))),
        }
    }
}

impl<'t> Expression<'t> {
    /// Returns the reductions, each after those that it reads, and the stage that gives the result.
    /// `is_sparse` says so of each leaf.
    pub fn stages(&self, is_sparse: &[bool]) -> (Vec<Reduction<'t>>, Stage<'t>) {
        let (mut reductions, mut texts) = (Vec::new(), Vec::new());
        // The input that stands for each term, if it is a leaf or has been reduced.
        let mut inputs = Vec::new();
        for term in &self.terms {
            let input = match &term.kind {
                &Kind::Leaf(leaf) => Some(leaf),
                _ => self.reduction(term, is_sparse, &inputs).map(|reduction| {
                    let text = &self.text[term.span.clone()];
                    let known = texts.iter().position(|&earlier| earlier == text);
                    let index = known.unwrap_or_else(|| {
                        texts.push(text);
                        reductions.push(reduction);
                        reductions.len() - 1
                    });
                    self.leaves.len() + index
                }),
            };
            inputs.push(input);
        }
        (reductions, self.stage(self.terms.len() - 1, &inputs))
    }

    fn reduction(
        &self,
        term: &Term,
        is_sparse: &[bool],
        inputs: &[Option<usize>],
    ) -> Option<Reduction<'t>> {
        let Kind::Call(name, given) = &term.kind else { return None };
        let (axis, fold) = name.split_once('_')?;
        let fold = match fold {
            "sum" => Fold::Sum,
            "mean" => Fold::Mean,
            "std" => Fold::Std,
            "min" => Fold::Min,
            "max" => Fold::Max,
            _ => return None,
        };
        match (&self.terms[given[0]].kind, fold) {
            (&Kind::Leaf(leaf), Fold::Sum | Fold::Mean) if is_sparse[leaf] => {
                let (of_rows, mean) = (axis == "row", fold == Fold::Mean);
                Some(Reduction::SparseSums { leaf, of_rows, mean })
            }
            _ if axis == "col" => {
                let (of, span) = (self.stage(given[0], inputs), term.span.clone());
                Some(Reduction::Columns { of, fold, span })
            }
            _ => None,
        }
    }

    /// Copies the term `root`, and all that it needs down to the `inputs`.
    fn stage(&self, root: usize, inputs: &[Option<usize>]) -> Stage<'t> {
        let mut is_needed = vec![false; root + 1];
        is_needed[root] = true;
        for index in (0..=root).rev() {
            if let (true, None, Kind::Call(_, given)) =
                (is_needed[index], inputs[index], &self.terms[index].kind)
            {
                given.iter().for_each(|&argument| is_needed[argument] = true);
            }
        }
        let expression = Expression { text: self.text, leaves: Vec::new(), terms: Vec::new() };
        let mut stage = Stage { expression, inputs: Vec::new() };
        let mut renumbered = vec![0; root + 1];
        for index in (0..=root).filter(|&index| is_needed[index]) {
            let Term { kind, span } = &self.terms[index];
            let kind = match (inputs[index], kind) {
                (Some(input), _) => Kind::Leaf(stage.leaf_for(input, || {
                    let operand = self.text[span.clone()].into();
                    let reduced = Leaf { operand, column: false, span: span.clone() };
                    self.leaves.get(input).cloned().unwrap_or(reduced)
                })),
                (None, Kind::Call(name, given)) => {
                    Kind::Call(name, given.iter().map(|&argument| renumbered[argument]).collect())
                }
                (None, number) => number.clone(),
            };
            renumbered[index] = stage.expression.terms.len();
            stage.expression.terms.push(Term { kind, span: span.clone() });
        }
        stage
    }
}

impl Stage<'_> {
    /// Returns the number of the leaf that reads `input`, which is added if there is none.
    fn leaf_for(&mut self, input: usize, leaf: impl FnOnce() -> Leaf) -> usize {
        self.inputs.iter().position(|&own| own == input).unwrap_or_else(|| {
            self.inputs.push(input);
            self.expression.leaves.push(leaf());
            self.inputs.len() - 1
        })
    }
}
