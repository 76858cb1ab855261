//! Draws a plan and its inputs, and works out each step's result as it goes.

use std::fmt::Write;

use super::grid::Grid;
use crate::support::{Array, Sandbox, Sparse};

const LOOPS: [&str; 5] = ["keep", "add", "fill", "replace", "remove"];
const NORMS: [&str; 4] = ["none", "sym", "row", "col"];

/// A seeded source of choices (SplitMix64).
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((x ^ x >> 31) % bound as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        among[self.below(among.len())].clone()
    }
}

/// An input or a result that steps may read.
#[derive(Clone)]
struct Named {
    name: String,
    grid: Grid,
    is_sparse: bool,
}

/// A file that the plan must write.
pub struct Expected {
    pub path: String,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

pub struct Plan {
    pub text: String,
    pub expected: Vec<Expected>,
    /// The largest magnitude in any value, which bounds the rounding errors.
    pub scale: f64,
    pub steps: usize,
}

struct Drawing<'a> {
    dice: &'a mut Dice,
    sandbox: &'a Sandbox,
    /// The lengths of axes. There are few, so that results often fit later steps.
    lengths: [usize; 6],
    pool: Vec<Named>,
    inputs: Vec<String>,
    plan: Plan,
}

/// Writes the inputs of a new plan to the sandbox.
pub fn plan(dice: &mut Dice, sandbox: &Sandbox) -> Plan {
    let (long, short) = (2 + dice.below(24), 2 + dice.below(8));
    let lengths = [long, long, long, short, short, dice.below(2)];
    let plan = Plan { text: String::new(), expected: Vec::new(), scale: 1.0, steps: 0 };
    let mut drawing = Drawing { dice, sandbox, lengths, pool: vec![], inputs: vec![], plan };
    for _ in 0..2 + drawing.dice.below(5) {
        drawing.any_step();
    }
    let text =
        format!("version = 1\n[inputs]\n{}\n{}", drawing.inputs.join("\n"), drawing.plan.text);
    Plan { text, ..drawing.plan }
}

impl Drawing<'_> {
    /// The rows of the latest value more often than not, so that steps form chains.
    fn shape(&mut self) -> [usize; 2] {
        match self.pool.last() {
            Some(last) if !self.dice.one_in(3) => last.grid.shape,
            _ => [self.length(), self.length()],
        }
    }

    fn length(&mut self) -> usize {
        self.dice.pick(&self.lengths)
    }

    fn input(&mut self, extension: &str, bytes: impl AsRef<[u8]>, keys: &str) -> String {
        let name = format!("in{}", self.inputs.len());
        self.sandbox.write(&format!("{name}.{extension}"), bytes);
        self.inputs.push(format!("{name} = {{ path = '{name}.{extension}'{keys} }}"));
        name
    }

    fn array(&mut self, descr: &str, shape: &[usize], values: Vec<f64>) -> String {
        self.input("npy", Array::new(descr, shape, values).to_npy(), "")
    }

    fn new_dense(&mut self, shape: [usize; 2]) -> Named {
        let grid = Grid::dense(shape, |_, _| self.dice.below(9) as f64 / 2.0 - 2.0);
        let descr = self.dice.pick(&["<f4", "<f8"]);
        Named { name: self.array(descr, &shape, grid.values()), grid, is_sparse: false }
    }

    /// Weights are positive, so no degree cancels. Some are listed in two halves, to be summed.
    fn new_sparse(&mut self, shape: [usize; 2]) -> Named {
        let tenths = self.dice.pick(&[0, 1, 3, 3, 8]);
        let mut weight = || (self.dice.below(10) < tenths).then(|| 1.0 + self.dice.below(3) as f64);
        let grid = Grid::sparse(shape, |_, _| weight());
        let halves = |(j, weight): (usize, f64)| {
            let parts = if weight == 2.0 { 2 } else { 1 };
            vec![(j as u32, weight / parts as f64); parts]
        };
        let rows = Vec::from_iter((0..shape[0]).map(|i| grid.row(i).flat_map(halves).collect()));
        let listed = Sparse { rows, columns: shape[1] };
        let mut edges = String::from("source,target,weight\n");
        for (i, row) in listed.rows.iter().enumerate() {
            row.iter().for_each(|(j, weight)| writeln!(edges, "{j},{i},{weight}").unwrap());
        }
        let reaches_end = shape[0] == shape[1] && listed.rows.last().is_some_and(|r| !r.is_empty());
        let name = match self.dice.below(3) {
            0 if reaches_end => self.input("csv", edges, ", duplicates = 'sum'"),
            1 if listed.rows.iter().any(|row| !row.is_empty()) => {
                self.input("csv", edges, &format!(", duplicates = 'sum', shape = {shape:?}"))
            }
            _ => self.input("npz", listed.to_npz(), ""),
        };
        Named { name, grid, is_sparse: true }
    }

    /// A value of this shape and kind: the latest that there is, or sometimes a new input.
    fn value(&mut self, shape: [usize; 2], is_sparse: bool) -> Named {
        let fits = |x: &&Named| x.grid.shape == shape && x.is_sparse == is_sparse;
        let found = self.pool.iter().rev().filter(fits).find(|_| !self.dice.one_in(4));
        found.cloned().unwrap_or_else(|| {
            let new = if is_sparse { self.new_sparse(shape) } else { self.new_dense(shape) };
            self.pool.insert(0, new.clone());
            new
        })
    }

    /// The keys of a value that may be transposed, and what it then holds.
    fn turned(&mut self, [rows, columns]: [usize; 2], is_sparse: bool) -> (String, Grid) {
        let transpose = self.dice.one_in(4);
        let x = self.value(if transpose { [columns, rows] } else { [rows, columns] }, is_sparse);
        let grid = if transpose { x.grid.transposed() } else { x.grid };
        (format!("from = '{}', transpose = {transpose}", x.name), grid)
    }

    fn bare(&mut self, shape: [usize; 2], is_sparse: bool) -> (String, Grid) {
        let (keys, grid) = self.turned(shape, is_sparse);
        (format!("{{ {keys} }}"), grid)
    }

    /// An operand under any view that its kind allows.
    fn operand(&mut self, shape: [usize; 2], is_sparse: bool) -> (String, Grid) {
        if !is_sparse || self.dice.one_in(2) {
            return self.bare(shape, is_sparse);
        }
        let (keys, grid) = self.turned(shape, true);
        let (loops, norm) = (self.dice.pick(&LOOPS), self.dice.pick(&NORMS));
        (format!("{{ {keys}, self_loops = '{loops}', norm = '{norm}' }}"), grid.viewed(loops, norm))
    }

    /// An operand that is read as dense values, though it may be sparse.
    fn values(&mut self, shape: [usize; 2]) -> (String, Grid) {
        let is_sparse = self.dice.one_in(5);
        let (text, grid) = self.operand(shape, is_sparse);
        (text, grid.filled())
    }

    /// A range, a mask, a list with repeats, or two of those joined.
    fn choice(&mut self, length: usize) -> (String, Vec<usize>) {
        let (text, places): (String, Vec<usize>) = match self.dice.below(3) {
            0 => {
                let start = self.dice.below(length + 1);
                let end = start + self.dice.below(length + 1 - start);
                (format!("{start}:{end}"), (start..end).collect())
            }
            1 => {
                let mask = Vec::from_iter((0..length).map(|_| self.dice.below(2) as f64));
                let places = (0..length).filter(|&at| mask[at] == 1.0).collect();
                (self.array("|b1", &[length], mask), places)
            }
            _ => {
                let count = if length == 0 { 0 } else { self.length() };
                let places = Vec::from_iter((0..count).map(|_| self.dice.below(length)));
                (self.array("<i8", &[count], places.iter().map(|&at| at as f64).collect()), places)
            }
        };
        if !self.dice.one_in(5) {
            return (format!("'{text}'"), places);
        }
        let (more, others) = self.choice(length);
        (format!("['{text}', {more}]"), [places, others].concat())
    }

    /// The line of an optional key, and the places that it chooses, which are all without it.
    fn optional(&mut self, key: &str, length: usize) -> (String, Vec<usize>) {
        if !self.dice.one_in(3) {
            return (String::new(), (0..length).collect());
        }
        let (text, places) = self.choice(length);
        (format!("{key} = {text}\n"), places)
    }

    fn add_step(&mut self, op: &str, keys: &str) -> String {
        let name = format!("s{}", self.plan.steps);
        self.plan.steps += 1;
        writeln!(self.plan.text, "[[step]]\nname = '{name}'\nop = '{op}'\n{keys}").unwrap();
        name
    }

    /// Has the latest step write its result, which must then have these values.
    fn expect(&mut self, shape: &[usize], grid: &Grid) {
        let (path, values) = (format!("out/{}.npy", self.plan.expected.len()), grid.values());
        writeln!(self.plan.text, "output = '{path}'").unwrap();
        self.plan.scale = values.iter().fold(self.plan.scale, |most, value| most.max(value.abs()));
        self.plan.expected.push(Expected { path, shape: shape.into(), values });
    }

    /// Offers a result to later steps, and has a step of its own write it.
    fn offer(&mut self, name: String, grid: Grid, is_sparse: bool) {
        self.add_step("convert", &format!("x = '{name}'"));
        self.expect(&grid.shape, &grid);
        // Repeated products could otherwise grow until a wrong value passed for rounding.
        if grid.values().iter().all(|value| value.abs() < 100.0) {
            self.pool.push(Named { name, grid, is_sparse });
        }
    }

    fn step(&mut self, op: &str, keys: &str, grid: Grid, is_sparse: bool) {
        let (name, grid) = (self.add_step(op, keys), if is_sparse { grid } else { grid.filled() });
        match self.dice.below(3) {
            0 if is_sparse => writeln!(self.plan.text, "output = 'out/{name}.spm'").unwrap(),
            0 => self.expect(&grid.shape, &grid),
            _ => {}
        }
        self.offer(name, grid, is_sparse);
    }

    fn any_step(&mut self) {
        let shape = self.shape();
        match self.dice.below(14) {
            0..3 => self.matmul(shape),
            3..5 => self.propagate(shape),
            5 => self.entrywise(shape),
            6 => self.map(shape),
            7 => self.select(shape),
            8 => self.scatter(shape),
            9 => self.concat(shape),
            10 => {
                let (x, grid) = self.operand(shape, true);
                self.step("convert", &format!("x = {x}"), grid, true);
            }
            11 => self.entrywise_gradient(shape),
            _ => self.product_gradient(shape),
        }
    }

    fn matmul(&mut self, shape: [usize; 2]) {
        let kinds =
            self.dice.pick(&[[true, false], [true, false], [true; 2], [false; 2], [false, true]]);
        let height = self.length();
        let (a, left) = self.operand([height, shape[0]], kinds[0]);
        let (b, right) = self.operand(shape, kinds[1]);
        let reduces = kinds == [true, false];
        let reduce = if reduces { self.dice.pick(&["sum", "mean", "min", "max"]) } else { "sum" };
        let (rows, places) = self.optional("rows", height);
        let keys = format!("{rows}a = {a}\nb = {b}\nreduce = '{reduce}'");
        self.step("matmul", &keys, left.times(&right, reduce).rows(&places), kinds == [true; 2]);
    }

    fn propagate(&mut self, shape: [usize; 2]) {
        let ((graph, a), (x, first)) = (self.bare([shape[0]; 2], true), self.values(shape));
        let (loops, norm) = (self.dice.pick(&LOOPS), self.dice.pick(&NORMS[1..]));
        let (count, teleport) = (1 + self.dice.below(3), self.dice.pick(&[0.0, 0.0, 0.25]));
        let (bound, sums) = (self.dice.pick(&[1.0, 1e9]), self.dice.one_in(3));
        let (rows, places) = self.optional("rows", shape[0]);
        let (fixed, held) = self.optional("fixed", shape[0]);
        let (operator, mut hops) = (a.viewed(loops, norm), vec![first.clone()]);
        for hop in 0..count {
            let spread = operator.times(&hops[hop], "sum");
            hops.push(Grid::dense(shape, |i, j| match !fixed.is_empty() && held.contains(&i) {
                true => first.at(i, j),
                false => ((1.0 - teleport) * spread.at(i, j) + teleport * first.at(i, j))
                    .clamp(-bound, bound),
            }));
        }
        let mut keys = format!(
            "{rows}{fixed}graph = {graph}\nx = {x}\nhops = {count}\nself_loops = '{loops}'\n\
             norm = '{norm}'\nteleport = {teleport:?}\n"
        );
        keys += if bound == 1.0 { "clamp = [-1.0, 1.0]\n" } else { "" };
        keys += if sums { "weights = 'mean'\n" } else { "" };
        let name = self.add_step("propagate", &keys);
        let mean = |i, j| hops.iter().map(|hop| hop.at(i, j)).sum::<f64>() / hops.len() as f64;
        let last = if sums { Grid::dense(shape, mean) } else { hops[count].clone() };
        if self.dice.one_in(2) {
            let hop = self.dice.below(count + 1);
            self.offer(format!("{name}[{hop}]"), hops[hop].rows(&places), false);
        }
        self.offer(name, last.rows(&places), false);
    }

    fn entrywise(&mut self, shape: [usize; 2]) {
        let (op, is_sparse) = (self.dice.pick(&["add", "mul"]), !self.dice.one_in(3));
        let ((a, left), (b, right)) =
            (self.operand(shape, is_sparse), self.operand(shape, is_sparse));
        let grid = Grid::sparse(shape, |i, j| match (left.cell(i, j), right.cell(i, j)) {
            (Some(x), Some(y)) => Some(if op == "add" { x + y } else { x * y }),
            (x, y) => x.or(y).filter(|_| op == "add"),
        });
        self.step(op, &format!("a = {a}\nb = {b}"), grid, is_sparse);
    }

    fn map(&mut self, shape: [usize; 2]) {
        let other = self.dice.pick(&[shape, [shape[0], 1], [1, shape[1]]]);
        let is_sparse = self.dice.one_in(4);
        let (x, y) = (self.value(shape, is_sparse), self.value(other, false));
        let ((a, x), (b, y)) = ((x.name, x.grid), (y.name, y.grid));
        let (expr, grid) = match self.dice.one_in(2) {
            true => (
                format!("relu({a}) - {b} / 2"),
                Grid::dense(shape, |i, j| x.at(i, j).max(0.0) - y.at(i, j) / 2.0),
            ),
            false => (
                format!("{a} * {b} + row_sum({a})"),
                Grid::dense(shape, |i, j| x.at(i, j) * y.at(i, j) + x.row_sum(i)),
            ),
        };
        self.step("map", &format!("expr = '{expr}'"), grid, false);
    }

    fn select(&mut self, shape: [usize; 2]) {
        let (x, grid) = self.values(shape);
        let ((rows, down), (columns, across)) =
            (self.optional("rows", shape[0]), self.optional("columns", shape[1]));
        let grid = grid.rows(&down).transposed().rows(&across).transposed();
        self.step("select", &format!("{rows}{columns}x = {x}"), grid, false);
    }

    fn scatter(&mut self, [size, width]: [usize; 2]) {
        let (rows, places) = self.choice(size);
        let (x, from) = self.values([places.len(), width]);
        let source = |i| places.iter().rposition(|&place| place == i);
        let grid = Grid::sparse([size, width], |i, j| from.cell(source(i)?, j));
        self.step("scatter", &format!("x = {x}\nrows = {rows}\nsize = {size}"), grid, false);
    }

    fn concat(&mut self, shape: [usize; 2]) {
        let (axis, mut other, mut joined) = (self.dice.below(2), shape, shape);
        other[axis] = self.length();
        joined[axis] += other[axis];
        let ((a, first), (b, second)) = (self.values(shape), self.values(other));
        let grid = Grid::dense(joined, |i, j| match axis {
            0 if i >= shape[0] => second.at(i - shape[0], j),
            1 if j >= shape[1] => second.at(i, j - shape[1]),
            _ => first.at(i, j),
        });
        let keys = format!("parts = [{a}, {b}]\naxis = '{}'", ["rows", "columns"][axis]);
        self.step("concat", &keys, grid, false);
    }

    /// A gradient with a value for each entry, which then meets a vector of just that length.
    fn vector_step(&mut self, keys: &str, column: &Grid) {
        let (name, count) = (self.add_step("gradient", keys), column.shape[0]);
        let ones = self.array("<f4", &[count], vec![1.0; count]);
        self.add_step("map", &format!("expr = '{ones} - {name}'"));
        self.expect(&[count], &Grid::dense(column.shape, |i, _| 1.0 - column.at(i, 0)));
    }

    fn entrywise_gradient(&mut self, shape: [usize; 2]) {
        let (of, side) = (self.dice.pick(&["add", "mul"]), self.dice.below(2));
        let [(a, left), (b, right), (g, upstream)] = [(); 3].map(|()| self.bare(shape, true));
        let (own, other) = if side == 0 { (left, right) } else { (right, left) };
        let factor = |i, j| if of == "mul" { other.at(i, j) } else { 1.0 };
        let keys =
            format!("of = '{of}'\nwrt = '{}'\na = {a}\nb = {b}\nupstream = {g}", ["a", "b"][side]);
        self.vector_step(&keys, &own.per_entry(|i, j| upstream.at(i, j) * factor(i, j)));
    }

    fn product_gradient(&mut self, shape: [usize; 2]) {
        let (width, is_sparse) = (self.length(), self.dice.one_in(3));
        let (a, left) = self.bare(shape, true);
        let (b, right) = self.bare([shape[1], width], is_sparse);
        let (g, upstream) = self.bare([shape[0], width], is_sparse);
        let reduce = if is_sparse { "sum" } else { self.dice.pick(&["sum", "mean"]) };
        let terms = |i| if reduce == "mean" { left.row(i).count().max(1) as f64 } else { 1.0 };
        let upstream = Grid::dense(upstream.shape, |i, j| upstream.at(i, j) / terms(i));
        let keys = format!("of = 'matmul'\na = {a}\nb = {b}\nupstream = {g}\nreduce = '{reduce}'");
        if self.dice.one_in(2) {
            let all = upstream.times(&right.transposed(), "sum");
            return self.vector_step(&(keys + "\nwrt = 'a'"), &left.per_entry(|i, j| all.at(i, j)));
        }
        let (keys, all) = (keys + "\nwrt = 'b'", left.transposed().times(&upstream, "sum"));
        match is_sparse {
            true => self.vector_step(&keys, &right.per_entry(|i, j| all.at(i, j))),
            false => self.step("gradient", &keys, all, false),
        }
    }
}
