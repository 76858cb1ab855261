//! The CPU kernels. Each call is cut into shares of work, which the threads take in turn.

mod cache;
mod chain;
mod convert;
mod element;
mod elementary;
mod evaluate;
mod finish;
mod float;
mod gather;
mod isa;
mod multiply;
mod operand;
mod pool;
pub mod prepared;
pub mod selective;
pub mod sparse;
pub mod tall;
mod transpose;
mod vector;

use std::{iter, mem, ops::Range, sync::OnceLock};

pub use chain::{Argument, Chain, ChainOutput, Link, LinkOp};
pub use convert::convert;
use element::{DenseElement, with_operand};
pub use evaluate::Evaluator;
pub use finish::{Factors, Outputs, Rows};
pub use float::exp;
pub use isa::Isa;
pub use multiply::Multiplier;
pub use operand::make_operand;
pub use pool::ForkJoinPool;
use spmill_matrix::{Block, BlockMut, Entries, LINE, Runs, SEGMENT, first_where, footprint};
pub use transpose::transpose;

use crate::{Arithmetic, Overflow};

/// A tile's entries, and the rows of the dense operand that they point at.
#[derive(Clone, Copy, Debug)]
pub struct Terms<'a> {
    /// The entries.
    pub entries: Entries<'a>,
    /// The dense operand.
    pub x: Block<&'a [u8]>,
}

/// The SpMM kernels, for one instruction set and one pool of threads.
#[derive(Clone, Copy, Debug)]
pub struct Kernels<'a> {
    /// The instruction set.
    pub isa: Isa,
    /// The threads.
    pub pool: &'a ForkJoinPool,
    /// The reduction, its types and its width.
    pub arithmetic: Arithmetic,
}

impl Kernels<'_> {
    /// Converts `from` into `to`, and multiplies each row by its scale if there are `scales`.
    pub fn place(
        &self,
        from: Block<&[u8]>,
        scales: &[u8],
        mut to: BlockMut<'_>,
    ) -> Result<(), Overflow> {
        let (rows, size) = (from.rows(), to.dtype().real().size());
        let shares = self.shares(rows, |row| row).map(|share| {
            let scales = scales.get(share.start * size..share.end * size).unwrap_or_default();
            (from.slice(share.clone(), 0..from.width()), scales, to.take_rows(share.len()))
        });
        self.try_share(shares, rows > self.least_share(), &mut [], |(from, scales, to), _| {
            make_operand(self.isa, from, scales, to)
        })
    }

    /// Adds each run to its segment in `sums`, whose rows are [`footprint::sum_len`] values long.
    pub fn accumulate(&self, terms: Terms<'_>, runs: Runs<'_>, sums: &mut [u8]) {
        with_operand!(self.arithmetic.operand, X => self.accumulate_as::<X>(terms, runs, sums));
    }

    fn accumulate_as<X: DenseElement>(&self, terms: Terms<'_>, runs: Runs<'_>, sums: &mut [u8]) {
        let count = runs.targets.len();
        if count == 0 {
            return;
        }
        let gather = gather::Gather::<X>::new(self.isa, &self.arithmetic, terms);
        let sum_len = footprint::sum_len(self.arithmetic.width, self.arithmetic.arg);
        // This estimates a run's cost. There may be gaps between runs, but no run is longer than a
        // segment.
        let mean = ((runs.ends[count - 1] - runs.starts[0]) as usize / count).min(SEGMENT) + 1;

        // Targets rise, so each share takes the sums up to its last target, and no two overlap.
        let (mut rest, mut base): (&mut [X::Real], _) = (bytemuck::cast_slice_mut(sums), 0);
        let shares = self.shares(count, |run| run * mean).map(|share| {
            let runs = runs.slice(share);
            let end = (runs.targets[runs.targets.len() - 1] & !Runs::RESUME) as usize + 1;
            let sums = rest.split_off_mut(..(end - base) * sum_len).expect("targets fit the sums");
            (runs, sums, mem::replace(&mut base, end))
        });
        self.pool.share(
            shares,
            count * mean > self.least_share(),
            &mut [],
            |(runs, sums, base), _| {
                gather.runs(gather::GatherTarget { runs, sums, base, streamer: None });
            },
        );
    }

    /// Finishes `rows` into `outputs`. With `terms`, rows of one segment are gathered here; all other
    /// segments are in `sums`. `scratch` has [`footprint::worker_scratch`] bytes for each thread.
    pub fn finish(
        &self,
        rows: Rows<'_>,
        terms: Option<Terms<'_>>,
        factors: Factors<'_>,
        mut outputs: Outputs<'_>,
        scratch: &mut [u8],
    ) -> Result<(), Overflow> {
        // A row costs about as much to write as an entry does to gather.
        let offsets = rows.offsets;
        let count = offsets.len() - 1;
        let work = |row: usize| row + if terms.is_some() { offsets[row] as usize } else { 0 };
        let shares = self.shares(count, work).map(|share| {
            let outputs = outputs.take_rows(share.len(), share.end == count, rows.seam.suspends);
            (share, outputs)
        });
        let several = work(count) > self.least_share();
        with_operand!(self.arithmetic.operand, X => {
            let finisher = finish::Finisher::<X>::new(self, rows, terms, factors);
            self.try_share(shares, several, scratch, |(share, outputs), scratch| {
                finisher.run(share, outputs, scratch)
            })
        })
    }

    /// As [`ForkJoinPool::share`], for work that may overflow.
    fn try_share<T: Send>(
        &self,
        shares: impl Iterator<Item = T> + Send,
        several: bool,
        scratch: &mut [u8],
        work: impl Fn(T, &mut [u8]) -> Result<(), Overflow> + Sync,
    ) -> Result<(), Overflow> {
        let failure = OnceLock::new();
        self.pool.share(shares, several, scratch, |share, scratch| {
            if let Err(overflow) = work(share, scratch) {
                failure.get_or_init(|| overflow);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Cuts `0..count` into shares, where `work(i)` is the number of rows that are gathered or
    /// moved before item `i`. Shares shrink as the work runs out. Long ones keep the prefetcher
    /// busy, and short ones let the threads finish together.
    fn shares(
        &self,
        count: usize,
        work: impl Fn(usize) -> usize + Send,
    ) -> impl Iterator<Item = Range<usize>> + Send {
        let parts = 2 * self.pool.threads();
        let least = self.least_share();
        let mut first = 0;
        iter::from_fn(move || {
            (first < count).then(|| {
                let goal = work(first) + ((work(count) - work(first)) / parts).max(least);
                let end =
                    first_where(first as u64 + 1..count as u64, |at| work(at as usize) >= goal)
                        as usize;
                mem::replace(&mut first, end)..end
            })
        })
    }

    /// The fewest rows that are worth giving to another thread.
    fn least_share(&self) -> usize {
        (128 << 10) / (self.arithmetic.width * self.arithmetic.operand.size()).max(LINE)
    }
}

/// Casts bytes to values. An empty slice may have any alignment.
fn values<T: bytemuck::Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}
