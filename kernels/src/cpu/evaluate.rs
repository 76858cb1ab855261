//! Evaluates a formula a block at a time, so that only operands and the result leave the cache.
//!
//! Every loop is plain arithmetic that the compiler vectorises. None is fused or reordered, and
//! rows are reduced in a fixed number of lanes, so all instruction sets give the same bits.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_matrix::{Block, BlockMut, Dtype, Formula, Node, Number, Real, with_type};

use super::{ForkJoinPool, Isa, convert, float::Float, isa::vectorised};

/// The size of one thread's task, in values of the widest operand.
const SHARE: usize = 128 << 10;

/// A row is reduced in `LANES` lanes, and summed in stretches of `STRETCH` values.
const LANES: usize = 16;
const STRETCH: usize = 1 << 10;

/// A formula, with the instruction set and the threads that evaluate it.
#[derive(Clone, Copy, Debug)]
pub struct Evaluator<'a> {
    /// The instruction set.
    pub isa: Isa,
    /// The threads.
    pub pool: &'a ForkJoinPool,
    /// The compiled expression.
    pub formula: &'a Formula,
    /// The type of the computation.
    pub real: Dtype,
}

impl Evaluator<'_> {
    /// Fills `out`. Each operand has as many rows as `out`, or one row that is broadcast. The same
    /// holds for columns, unless the formula reduces rows. `scratch` has [`Formula::scratch_len`]
    /// values for each thread.
    pub fn evaluate(&self, operands: &[Block<&[u8]>], mut out: BlockMut<'_>, scratch: &mut [u8]) {
        let widest = operands.iter().map(Block::width).fold(out.width(), usize::max);
        let (rows, step) = (out.rows(), SHARE.div_ceil(widest));
        let shares = (0..rows).step_by(step).map(|at| (at, out.take_rows(step.min(rows - at))));
        self.pool.share(shares, rows > step, scratch, |(first, out), scratch| {
            with_type!(self.real, T => {
                self.share::<T>(operands, first, out, cast_slice_mut(scratch));
            }, F32: f32, F64: f64);
        });
    }

    fn share<T: Float>(
        &self,
        operands: &[Block<&[u8]>],
        first: usize,
        mut out: BlockMut<'_>,
        scratch: &mut [T],
    ) {
        let (Formula { registers, starts, rows: step, piece }, width) = (self.formula, out.width());
        for left in (0..width).step_by(piece.unwrap_or(width)) {
            for top in (0..out.rows()).step_by(*step) {
                let rows = top..out.rows().min(top + step);
                let columns = left..width.min(left + piece.unwrap_or(width));
                let block = OperandBlock {
                    formula: self.formula,
                    operands,
                    rows: first + rows.start..first + rows.end,
                    columns: piece.map(|_| columns.clone()),
                };
                for (index, register) in registers.iter().enumerate() {
                    if (top == 0 || !register.steady) && block.in_place::<T>(index).is_none() {
                        let (earlier, to) = scratch.split_at_mut(starts[index]);
                        let to = &mut to[..rows.len() * block.width(index)];
                        vectorised!(self.isa, _ => block.fill(self.isa, index, earlier, to));
                    }
                }
                let result = block.values(registers.len() - 1, scratch);
                self.store(result, out.slice_mut(rows, columns));
            }
        }
    }

    fn store<T: Float>(&self, result: &[T], mut out: BlockMut<'_>) {
        let (width, stride) = (out.width(), out.stride());
        if out.dtype().is_float() {
            let result = Block::packed(cast_slice(result), T::DTYPE, [out.rows(), width]);
            return convert(self.isa, result, &[], out);
        }
        with_type!(out.dtype(), W => {
            for (to, from) in out.values_mut::<W>().chunks_mut(stride).zip(result.chunks(width)) {
                to.iter_mut().zip(from).for_each(|(to, from)| *to = W::round_from(from.widen()));
            }
        }, Bool: u8, I64: i64);
    }
}

/// One block of the operands.
struct OperandBlock<'a> {
    formula: &'a Formula,
    operands: &'a [Block<&'a [u8]>],
    rows: Range<usize>,
    /// The block's columns, or `None` for whole rows.
    columns: Option<Range<usize>>,
}

impl<'a> OperandBlock<'a> {
    fn width(&self, register: usize) -> usize {
        let whole = self.formula.registers[register].width;
        self.columns.as_ref().map_or(whole, |columns| columns.len().min(whole))
    }

    fn operand(&self, index: usize) -> Block<&'a [u8]> {
        let operand = self.operands[index];
        let rows = if operand.rows() == 1 { 0..1 } else { self.rows.clone() };
        let columns = self.columns.clone().filter(|_| operand.width() != 1);
        operand.slice(rows, columns.unwrap_or(0..operand.width()))
    }

    /// The values of a register that can be read in place from its operand, and so need not be
    /// filled.
    fn in_place<T: Float>(&self, register: usize) -> Option<&'a [T]> {
        let Node::Operand(index) = self.formula.registers[register].node else { return None };
        let block = self.operand(index);
        let packed = block.stride() == block.width() && self.operands[index].rows() != 1;
        (packed && block.dtype() == T::DTYPE).then(|| block.values())
    }

    fn values<'s, T: Float>(&'s self, register: usize, scratch: &'s [T]) -> &'s [T] {
        let (start, len) = (self.formula.starts[register], self.rows.len() * self.width(register));
        self.in_place(register).unwrap_or_else(|| &scratch[start..start + len])
    }

    #[inline(always)]
    fn fill<T: Float>(&self, isa: Isa, register: usize, earlier: &[T], to: &mut [T]) {
        macro_rules! each {
            ($($x:ident),+ => $value:expr) => {{
                $(let $x = &self.values($x, earlier)[..to.len()];)+
                for at in 0..to.len() {
                    $(let $x = $x[at];)+
                    to[at] = $value;
                }
            }};
        }
        macro_rules! each_row {
            ($x:ident => $value:expr) => {{
                let (width, all) = (self.width($x), self.values($x, earlier));
                for (row, to) in to.iter_mut().enumerate() {
                    let $x = &all[row * width..][..width];
                    *to = $value;
                }
            }};
        }
        if to.is_empty() {
            return;
        }
        let width = self.width(register);
        match self.formula.registers[register].node {
            Node::Operand(index) => {
                let from = self.operand(index);
                let shape = [from.rows(), width];
                convert(isa, from, &[], Block::packed(cast_slice_mut(to), T::DTYPE, shape));
                (from.rows()..self.rows.len()).for_each(|row| to.copy_within(..width, row * width));
            }
            Node::Number(bits) => to.fill(T::round_from(f64::from_bits(bits))),
            Node::Spread(x) => {
                for (row, &x) in to.chunks_exact_mut(width).zip(self.values(x, earlier)) {
                    row.fill(x);
                }
            }
            Node::Negate(x) => each!(x => -x),
            Node::Abs(x) => each!(x => x.abs()),
            Node::Sqrt(x) => each!(x => x.sqrt()),
            Node::Exp(x) => each!(x => x.exp()),
            Node::Log(x) => each!(x => x.log()),
            Node::Expm1(x) => each!(x => x.expm1()),
            Node::Log1p(x) => each!(x => x.log1p()),
            Node::Tanh(x) => each!(x => x.tanh()),
            Node::Erfc(x) => each!(x => x.erfc()),
            Node::Add(x, y) => each!(x, y => x + y),
            Node::Subtract(x, y) => each!(x, y => x - y),
            Node::Multiply(x, y) => each!(x, y => x * y),
            Node::Divide(x, y) => each!(x, y => x / y),
            Node::Pow(x, y) => each!(x, y => x.pow(y)),
            Node::Min(x, y) => each!(x, y => if (x < y) | x.is_nan() { x } else { y }),
            Node::Max(x, y) => each!(x, y => max(x, y)),
            Node::Less(x, y) => each!(x, y => truth(x < y)),
            Node::AtMost(x, y) => each!(x, y => truth(x <= y)),
            Node::Equal(x, y) => each!(x, y => truth(x == y)),
            Node::Unequal(x, y) => each!(x, y => truth(x != y)),
            Node::Where(c, x, y) => each!(c, x, y => if c != T::ZERO { x } else { y }),
            Node::RowSum(x) => each_row!(x => sum(x)),
            Node::RowMax(x) => each_row!(x => fold(x, T::LOWEST, max)),
            Node::RowArgmax(x) => each_row!(x => {
                let best = fold(x, T::LOWEST, max);
                let first = x.iter().position(|&x| (x == best) | x.is_nan());
                T::from_count(first.expect("an empty row is refused") as u64)
            }),
        }
    }
}

#[inline(always)]
fn truth<T: Real>(holds: bool) -> T {
    if holds { T::ONE } else { T::ZERO }
}

#[inline(always)]
fn max<T: Real>(x: T, y: T) -> T {
    if (x > y) | x.is_nan() { x } else { y }
}

/// Sums a row. Its stretches are added in f64, so the error does not grow with the row's length.
#[inline(always)]
fn sum<T: Real>(row: &[T]) -> T {
    let mut total = 0.0;
    for stretch in row.chunks(STRETCH) {
        total += fold(stretch, T::ZERO, T::add).widen();
    }
    T::round_from(total)
}

#[inline(always)]
fn fold<T: Real>(values: &[T], mut all: T, join: impl Fn(T, T) -> T) -> T {
    let (groups, rest) = values.as_chunks::<LANES>();
    if let [first, others @ ..] = groups {
        let mut lanes = *first;
        for group in others {
            for lane in 0..LANES {
                lanes[lane] = join(lanes[lane], group[lane]);
            }
        }
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                lanes[lane] = join(lanes[lane], lanes[lane + half]);
            }
        }
        all = join(all, lanes[0]);
    }
    for &value in rest {
        all = join(all, value);
    }
    all
}
