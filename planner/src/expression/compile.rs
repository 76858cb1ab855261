//! From terms to registers. Functions become the few operations that kernels have, and what is
//! written twice is computed once.

use std::{collections::HashMap, f64::consts::FRAC_1_SQRT_2};

use spmill_matrix::{Formula, Node, Register};

use super::{Expression, Kind};

impl Expression<'_> {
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
