//! Runs a chain of row-wise steps on one tile.
//!
//! Each thread takes a block of rows through all the links, so only operands and results leave its
//! cache. A link calls the kernel that its step calls when it runs alone, and rounds to the type in
//! which that step would store its result. So a chain changes no bit.

use std::iter::zip;

use spmill_matrix::{Block, BlockMut, Dtype, Formula, footprint::ALIGN};

use super::{Evaluator, ForkJoinPool, Isa, Multiplier, convert, multiply::ABREAST};

/// The fewest values, over all links, that are worth sharing among threads.
const LEAST_SHARED: usize = 32 << 10;

/// One step of a chain.
#[derive(Clone, Debug)]
pub struct Link {
    /// What it computes.
    pub op: LinkOp,
    /// What it reads.
    pub arguments: Vec<Argument>,
    /// The type of its result.
    pub dtype: Dtype,
    /// The columns of its result.
    pub width: usize,
}

/// What a link computes.
#[derive(Clone, Debug)]
pub enum LinkOp {
    /// An expression over its arguments, and the type in which that is evaluated.
    Formula(Formula, Dtype),
    /// The first argument times the second, which has the type of the computation.
    Product,
    /// The columns of the first argument that the second lists, as u32.
    Columns,
    /// The arguments side by side.
    Join,
}

/// What a link reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Argument {
    /// The block's rows of the moving operand with this number.
    Moving(usize),
    /// All of the resident operand with this number.
    Resident(usize),
    /// The result of the earlier link with this number.
    Link(usize),
}

/// Where some columns of one link's result go.
#[derive(Debug)]
pub struct ChainOutput<'a> {
    /// The number of the link.
    pub link: usize,
    /// The first of the columns.
    pub column: usize,
    /// Their place, which has the link's type.
    pub to: BlockMut<'a>,
}

/// A chain and one tile of its operands, with the instruction set and the threads that compute it.
#[derive(Clone, Copy, Debug)]
pub struct Chain<'a> {
    /// The instruction set.
    pub isa: Isa,
    /// The threads.
    pub pool: &'a ForkJoinPool,
    /// The links, each after those that it reads.
    pub links: &'a [Link],
    /// The operands that have a row for each of the tile's.
    pub moving: &'a [Block<&'a [u8]>],
    /// The operands that every row reads whole.
    pub resident: &'a [Block<&'a [u8]>],
    /// The most rows in a block.
    pub block_rows: usize,
}

impl Chain<'_> {
    /// Fills the `outputs`, which have the tile's rows. For each thread, `scratch` has a block of
    /// every link's result, and then the most scratch that any link's kernel needs.
    pub fn run(&self, mut outputs: Vec<ChainOutput<'_>>, scratch: &mut [u8]) {
        let rows = outputs.first().map_or(0, |output| output.to.rows());
        let even_share = rows.div_ceil(self.pool.threads()).next_multiple_of(ABREAST);
        let step = even_share.clamp(1, self.block_rows);
        let blocks = (0..rows).step_by(step).map(|first| {
            let len = step.min(rows - first);
            let parts = outputs.iter_mut().map(|output| ChainOutput {
                link: output.link,
                column: output.column,
                to: output.to.take_rows(len),
            });
            (first, len, Vec::from_iter(parts))
        });
        let widths = self.links.iter().map(|link| link.width);
        let several = rows > step && rows * widths.sum::<usize>() >= LEAST_SHARED;
        self.pool.share(blocks, several, scratch, |(first, len, outputs), scratch| {
            let results = self.compute_block(first, len, scratch);
            for ChainOutput { link, column, mut to } in outputs {
                to.copy_from(results[link].slice(0..len, column..column + to.width()));
            }
        });
    }

    /// Returns every link's result for so many `rows` of the tile, from its row `first` on.
    fn compute_block<'s>(
        &self,
        first: usize,
        rows: usize,
        mut scratch: &'s mut [u8],
    ) -> Vec<Block<&'s [u8]>> {
        let mut results: Vec<Block<&[u8]>> = Vec::with_capacity(self.links.len());
        for link in self.links {
            let argument = |argument: &Argument| match *argument {
                Argument::Moving(index) => {
                    let tile = self.moving[index];
                    tile.slice(first..first + rows, 0..tile.width())
                }
                Argument::Resident(index) => self.resident[index],
                Argument::Link(index) => results[index],
            };
            let arguments = Vec::from_iter(link.arguments.iter().map(argument));
            let shape = [rows, link.width];
            let bytes = (rows * link.width * link.dtype.size()).next_multiple_of(ALIGN);
            let room = scratch.split_off_mut(..bytes).expect("the planner sized the scratch");
            let out = Block::packed(&mut *room, link.dtype, shape);
            self.compute_link(&link.op, &arguments, out, scratch);
            results.push(Block::packed(room, link.dtype, shape));
        }
        results
    }

    fn compute_link(
        &self,
        op: &LinkOp,
        arguments: &[Block<&[u8]>],
        mut out: BlockMut<'_>,
        scratch: &mut [u8],
    ) {
        let (isa, pool) = (self.isa, &ForkJoinPool::new(1));
        match (op, arguments) {
            (&LinkOp::Formula(ref formula, real), _) => {
                Evaluator { isa, pool, formula, real }.evaluate(arguments, out, scratch);
            }
            (LinkOp::Product, &[x, w]) => {
                Multiplier { isa, pool, x, w, resumes: false }.multiply(None, Some(out), scratch);
            }
            (LinkOp::Columns, &[x, list]) => pick_columns(isa, x, list.values(), out, scratch),
            (LinkOp::Join, parts) => {
                let mut start = 0;
                for &part in parts {
                    copy(isa, part, out.slice_mut(0..part.rows(), start..start + part.width()));
                    start += part.width();
                }
            }
            _ => unreachable!("a product and a choice of columns have two arguments"),
        }
    }
}

/// Copies the listed `columns`. To change their type, it needs `scratch` for one row of them.
fn pick_columns(
    isa: Isa,
    from: Block<&[u8]>,
    columns: &[u32],
    mut to: BlockMut<'_>,
    scratch: &mut [u8],
) {
    let pairs = zip(0.., columns.iter().map(|&column| column as usize));
    if from.dtype() == to.dtype() {
        return to.copy_columns(from, pairs);
    }
    let mut picked = Block::packed(scratch, from.dtype(), [1, columns.len()]);
    for row in 0..from.rows() {
        picked.copy_columns(from.slice(row..row + 1, 0..from.width()), pairs.clone());
        convert(isa, picked.view(), &[], to.take_rows(1));
    }
}

/// Values that keep their type keep their bits, even those of a NaN.
fn copy(isa: Isa, from: Block<&[u8]>, mut to: BlockMut<'_>) {
    if from.dtype() == to.dtype() { to.copy_from(from) } else { convert(isa, from, &[], to) }
}
