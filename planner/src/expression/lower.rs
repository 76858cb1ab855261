//! Holds an expression's terms to its operands' shapes, and makes the broadcasting explicit.

use spmill_matrix::{Dtype, Formula, Shape};

use super::{COMPARISONS, Expression, Kind, Mistake, Term, folds_rows, needs_rows};

/// An expression, for operands of known shapes. The result and each operand are seen *flat*: as
/// rows of their last axis, or as one column where there are only vectors and no row is folded.
#[derive(Debug)]
pub struct Lowered {
    /// The shape of the result.
    pub shape: Shape,
    /// Its type, if it holds truths or positions.
    pub whole: Option<Dtype>,
    /// The arithmetic.
    pub formula: Formula,
    /// The flat rows come in groups of this many. Within one, each operand moves on with every row
    /// or stays on one.
    pub period: u64,
    /// A slip that NumPy's rules allow.
    pub warning: Option<String>,
    /// The axes of the result, and then of each operand, all of one length.
    axes: Vec<Vec<u64>>,
}

impl Lowered {
    /// The flat rows and columns of an operand, or of the result.
    pub fn flat(&self, operand: Option<usize>) -> [u64; 2] {
        let (width, leading) = self.split(operand);
        [leading.iter().product(), width]
    }

    /// The flat row of an operand that goes with one of the result's.
    pub fn row_of(&self, operand: usize, row: u64) -> u64 {
        broadcast_index(self.split(Some(operand)).1, self.split(None).1, row)
    }

    fn split(&self, operand: Option<usize>) -> (u64, &[u64]) {
        let axes = &self.axes[operand.map_or(0, |operand| operand + 1)];
        (axes[axes.len() - 1], &axes[..axes.len() - 1])
    }
}

/// The axes to which NumPy broadcasts two arrays, if it does.
pub fn broadcast(a: &[u64], b: &[u64]) -> Option<Vec<u64>> {
    let rank = a.len().max(b.len());
    let axis = |(a, b)| if a == b || b == 1 { Some(a) } else { (a == 1).then_some(b) };
    padded(a, rank).into_iter().zip(padded(b, rank)).map(axis).collect()
}

/// The place in an array of axes `own` that goes with a place in its broadcast to `whole`, both
/// counted in C order.
pub fn broadcast_index(own: &[u64], whole: &[u64], mut index: u64) -> u64 {
    let (mut found, mut step) = (0, 1);
    for (&own, &whole) in own.iter().rev().zip(whole.iter().rev()) {
        found += index % whole % own * step;
        (index, step) = (index / whole, step * own);
    }
    found
}

fn padded(axes: &[u64], rank: usize) -> Vec<u64> {
    [&vec![1; rank - axes.len()], axes].concat()
}

impl Expression<'_> {
    /// `operands` has what messages call each leaf, and its shape.
    pub fn lower(&self, operands: &[(String, Shape)]) -> Result<Lowered, Mistake> {
        let mut axes = Vec::new();
        for (leaf, (name, shape)) in self.leaves.iter().zip(operands) {
            axes.push(match (leaf.column, shape.axes()) {
                (true, &[len] | &[len, 1]) => vec![len, 1],
                (true, _) => {
                    let problem = format!("`column` takes a vector, but {name} is {shape}");
                    return Err(Mistake::new(leaf.span.clone(), problem));
                }
                (false, axes) => axes.to_vec(),
            });
        }
        let (result, warning) = self.shapes(&axes, operands)?;
        let shape = Shape::new(&result).map_err(|why| Mistake::new(0..self.text.len(), why))?;
        let folds = |term: &Term| matches!(term.kind, Kind::Call(name, _) if needs_rows(name));
        let upright = result.len() == 1 && !self.terms.iter().any(folds);
        axes.insert(0, result);
        let rank = axes[0].len().max(2);
        for axes in &mut axes {
            *axes = if upright { vec![axes[0], 1] } else { padded(axes, rank) };
        }

        // Axes of one row say nothing of who moves.
        let mut leading = (0..rank - 1).rev().filter(|&axis| axes[0][axis] != 1).peekable();
        let moving = |axis: usize| axes[1..].iter().map(|own| own[axis] != 1).collect::<Vec<_>>();
        let moves = leading.peek().map_or(vec![false; operands.len()], |&axis| moving(axis));
        let period = leading.take_while(|&axis| moving(axis) == moves).map(|axis| axes[0][axis]);

        let formula = self.formula(|leaf| (axes[leaf + 1][rank - 1] as usize, !moves[leaf]));
        let whole = match self.terms[self.terms.len() - 1].kind {
            Kind::Call("row_argmax", _) => Some(Dtype::I64),
            Kind::Call(name, _) if COMPARISONS.contains(&name) => Some(Dtype::Bool),
            _ => None,
        };
        let period = period.product();
        Ok(Lowered { shape, whole, formula, period, warning, axes })
    }

    /// Broadcasts term by term, for the axes of the last and any warning.
    fn shapes(
        &self,
        leaves: &[Vec<u64>],
        operands: &[(String, Shape)],
    ) -> Result<(Vec<u64>, Option<String>), Mistake> {
        const STAND_IT_UP: &str = "As in NumPy, a vector is a row; to give each row one of its \
                                   values, write `column(name)` in a `map` step";
        let (mut shapes, mut warning) = (Vec::<Vec<u64>>::new(), None);
        for Term { kind, span } in &self.terms {
            let describe = |term: usize| {
                let axes: Vec<_> = shapes[term].iter().map(u64::to_string).collect();
                let name = match &self.terms[term] {
                    &Term { kind: Kind::Leaf(leaf), .. } => operands[leaf].0.clone(),
                    Term { span, .. } => format!("`{}`", &self.text[span.clone()]),
                };
                let vector = if axes.len() == 1 { "a vector of " } else { "" };
                format!("{name} is {vector}{}", axes.join(" x "))
            };
            let (name, given) = match kind {
                &Kind::Leaf(leaf) => {
                    shapes.push(leaves[leaf].clone());
                    continue;
                }
                Kind::Number(_) => ("", &[][..]),
                Kind::Call(name, given) => (*name, &given[..]),
            };
            for (&a, &b) in given.iter().flat_map(|a| given.iter().map(move |b| (a, b))) {
                let meant_as_column = |vector: usize, matrix: usize| {
                    matches!((&shapes[vector][..], &shapes[matrix][..]),
                        (&[len @ (2..)], &[.., rows, columns]) if len == rows && len != columns)
                };
                let slip = meant_as_column(a, b) || meant_as_column(b, a);
                let both = || format!("{} and {}", describe(a), describe(b));
                if broadcast(&shapes[a], &shapes[b]).is_none() {
                    let way_out = if slip { STAND_IT_UP } else { "Axes must be equal, or 1" };
                    let problem = format!("{}, which do not broadcast. {way_out}", both());
                    return Err(Mistake::new(span.clone(), problem));
                } else if slip && warning.is_none() {
                    warning = Some(format!("{}, which make a square. {STAND_IT_UP}", both()));
                }
            }
            let axes = given.iter().try_fold(Vec::new(), |all, &at| broadcast(&all, &shapes[at]));
            let mut axes = axes.expect("each pair broadcasts");
            if let Some(width) = axes.last_mut().filter(|_| folds_rows(name)) {
                if *width == 0 && (name.ends_with("max") || name == "row_min") {
                    let extreme = if name == "row_min" { "minimum" } else { "maximum" };
                    let problem =
                        format!("{}, and an empty row has no {extreme}", describe(given[0]));
                    return Err(Mistake::new(span.clone(), problem));
                }
                *width = 1;
            }
            shapes.push(axes);
        }
        Ok((shapes.pop().expect("there is a term"), warning))
    }
}
