//! From terms and shapes to a formula. Broadcasting becomes explicit, functions become the few
//! operations that kernels have, and what is written twice is computed once.

use std::{collections::HashMap, f64::consts::FRAC_1_SQRT_2};

use spmill_matrix::{Dtype, Formula, Node, Register, Shape};

use super::{COMPARISONS, Expression, Kind, Mistake, Term};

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

    /// Compiles the terms. `leaf` gives each leaf's width, and whether all its rows are equal.
    pub(super) fn formula(&self, leaf: impl Fn(usize) -> (usize, bool)) -> Formula {
        let mut builder = Builder::default();
        let mut registers: Vec<usize> = Vec::new();
        for term in &self.terms {
            registers.push(match &term.kind {
                &Kind::Leaf(index) => {
                    let (width, steady) = leaf(index);
                    builder.push(Node::Operand(index), width, steady)
                }
                Kind::Number(number) => builder.number(*number),
                Kind::Call(name, given) => {
                    builder.call(name, &given.iter().map(|&at| registers[at]).collect::<Vec<_>>())
                }
            });
        }
        Formula::new(builder.registers)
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

fn folds_rows(function: &str) -> bool {
    function.starts_with("row_")
}

/// Returns whether a function reads whole rows.
pub(super) fn needs_rows(function: &str) -> bool {
    folds_rows(function) || function == "softmax"
}

#[derive(Default)]
struct Builder {
    registers: Vec<Register>,
    known: HashMap<(Node, usize), usize>,
}

impl Builder {
    fn call(&mut self, name: &str, given: &[usize]) -> usize {
        let two = Node::Number(2f64.to_bits());
        match (name, given) {
            ("-", &[x]) => self.each([x], |[x]| Node::Negate(x)),
            ("abs", &[x]) => self.each([x], |[x]| Node::Abs(x)),
            ("sqrt", &[x]) => self.each([x], |[x]| Node::Sqrt(x)),
            ("exp", &[x]) => self.each([x], |[x]| Node::Exp(x)),
            ("log", &[x]) => self.each([x], |[x]| Node::Log(x)),
            ("log1p", &[x]) => self.each([x], |[x]| Node::Log1p(x)),
            ("tanh", &[x]) => self.each([x], |[x]| Node::Tanh(x)),
            ("+", &[x, y]) => self.each([x, y], |[x, y]| Node::Add(x, y)),
            ("-", &[x, y]) => self.each([x, y], |[x, y]| Node::Subtract(x, y)),
            ("*", &[x, y]) => self.each([x, y], |[x, y]| Node::Multiply(x, y)),
            ("/", &[x, y]) => self.each([x, y], |[x, y]| Node::Divide(x, y)),
            ("pow", &[x, y]) if self.registers[y].node == two => self.call("*", &[x, x]),
            ("pow", &[x, y]) => self.each([x, y], |[x, y]| Node::Pow(x, y)),
            ("min", &[x, y]) => self.each([x, y], |[x, y]| Node::Min(x, y)),
            ("max", &[x, y]) => self.each([x, y], |[x, y]| Node::Max(x, y)),
            ("<", &[x, y]) | (">", &[y, x]) => self.each([x, y], |[x, y]| Node::Less(x, y)),
            ("<=", &[x, y]) | (">=", &[y, x]) => self.each([x, y], |[x, y]| Node::AtMost(x, y)),
            ("==", &[x, y]) => self.each([x, y], |[x, y]| Node::Equal(x, y)),
            ("!=", &[x, y]) => self.each([x, y], |[x, y]| Node::Unequal(x, y)),
            ("where", &[c, x, y]) => self.each([c, x, y], |[c, x, y]| Node::Where(c, x, y)),
            ("row_sum", &[x]) => self.push(Node::RowSum(x), 1, self.registers[x].steady),
            ("row_max", &[x]) => self.push(Node::RowMax(x), 1, self.registers[x].steady),
            ("row_argmax", &[x]) => self.push(Node::RowArgmax(x), 1, self.registers[x].steady),
            ("relu", &[x]) => {
                let zero = self.number(0.0);
                self.call("max", &[x, zero])
            }
            ("leaky_relu", &[x, slope]) => {
                let below = self.call("*", &[x, slope]);
                self.rectified(x, below)
            }
            ("elu", &[x]) => {
                let below = self.each([x], |[x]| Node::Expm1(x));
                self.rectified(x, below)
            }
            ("sigmoid", &[x]) => {
                let (one, decay) = (self.number(1.0), self.through(x, &["-", "exp"]));
                let divisor = self.call("+", &[one, decay]);
                self.call("/", &[one, divisor])
            }
            // The normal distribution's function is erfc(-x / √2) / 2.
            ("gelu", &[x]) => {
                let [half, scale] = [0.5, -FRAC_1_SQRT_2].map(|number| self.number(number));
                let [half, scaled] = [half, scale].map(|factor| self.call("*", &[x, factor]));
                let tail = self.each([scaled], |[x]| Node::Erfc(x));
                self.call("*", &[half, tail])
            }
            ("softmax", &[x]) => {
                let peak = self.call("row_max", &[x]);
                let lowered = self.call("-", &[x, peak]);
                let powers = self.call("exp", &[lowered]);
                let sum = self.call("row_sum", &[powers]);
                self.call("/", &[powers, sum])
            }
            ("row_min", &[x]) => self.through(x, &["-", "row_max", "-"]),
            ("clamp", &[x, low, high]) => {
                let raised = self.call("max", &[x, low]);
                self.call("min", &[raised, high])
            }
            ("row_mean", &[x]) => {
                let count = self.number(self.registers[x].width as f64);
                let sum = self.call("row_sum", &[x]);
                self.call("/", &[sum, count])
            }
            ("row_l1", &[x]) => self.through(x, &["abs", "row_sum"]),
            ("row_l2", &[x]) => self.through(x, &["square", "row_sum", "sqrt"]),
            ("row_std", &[x]) => {
                let mean = self.call("row_mean", &[x]);
                let centred = self.call("-", &[x, mean]);
                self.through(centred, &["square", "row_mean", "sqrt"])
            }
            ("square", &[x]) => self.call("*", &[x, x]),
            _ => unreachable!("`{name}` was parsed with its arguments"),
        }
    }

    /// Gives `x` where that is positive, and `below` elsewhere.
    fn rectified(&mut self, x: usize, below: usize) -> usize {
        let zero = self.number(0.0);
        let is_positive = self.call(">", &[x, zero]);
        self.call("where", &[is_positive, x, below])
    }

    fn through(&mut self, x: usize, functions: &[&str]) -> usize {
        functions.iter().fold(x, |x, name| self.call(name, &[x]))
    }

    /// An operation on each value, with single columns spread to the width of the others.
    fn each<const N: usize>(&mut self, given: [usize; N], node: fn([usize; N]) -> Node) -> usize {
        let registers = given.map(|at| self.registers[at]);
        let width = registers.iter().map(|r| r.width).find(|&width| width != 1).unwrap_or(1);
        let spread = given.map(|at| match self.registers[at] {
            own if own.width == width => at,
            own => self.push(Node::Spread(at), width, own.steady),
        });
        self.push(node(spread), width, registers.iter().all(|register| register.steady))
    }

    fn number(&mut self, number: f64) -> usize {
        self.push(Node::Number(number.to_bits()), 1, true)
    }

    fn push(&mut self, node: Node, width: usize, steady: bool) -> usize {
        *self.known.entry((node, width)).or_insert_with(|| {
            self.registers.push(Register { node, width, steady });
            self.registers.len() - 1
        })
    }
}
