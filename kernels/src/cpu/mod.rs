//! The kernels on a CPU: each call is cut into shares of equal work, which threads take in turn.

mod convert;
mod finish;
mod gather;
mod isa;
mod team;
mod vector;

use std::iter;

pub use convert::convert;
pub use finish::{Factors, Outputs, Rows};
pub use isa::Isa;
use spmill_matrix::{Block, BlockMut, Entries, LINE, Runs, footprint, with_element};
pub use team::Team;
use vector::Source;

use crate::Arithmetic;

/// A tile's entries, and the rows of the dense operand that they point at.
#[derive(Clone, Copy, Debug)]
pub struct Terms<'a> {
    /// The entries.
    pub entries: Entries<'a>,
    /// The operand.
    pub x: Block<&'a [u8]>,
}

/// The kernels, for one instruction set and one team of threads.
#[derive(Clone, Copy, Debug)]
pub struct Kernels<'a> {
    /// The instruction set.
    pub isa: Isa,
    /// The threads.
    pub team: &'a Team,
    /// What they compute.
    pub arithmetic: Arithmetic,
}

impl Kernels<'_> {
    /// `to = from`, converted, with each row times its scale if there are `scales`.
    pub fn place(&self, from: Block<&[u8]>, scales: &[u8], mut to: BlockMut<'_>) {
        let (rows, size) = (from.rows(), to.dtype().size());
        let step = self.share_of(rows);
        let shares = (0..rows).step_by(step).map(|first| {
            let share = first..rows.min(first + step);
            let scales = scales.get(share.start * size..share.end * size).unwrap_or_default();
            (from.slice(share.clone(), 0..from.width()), scales, to.take_rows(share.len()))
        });
        self.team.share(shares, step < rows, &mut [], |(from, scales, to), _| {
            convert(self.isa, from, scales, to);
        });
    }

    /// Adds each run to its segment in `sums`, whose rows are [`footprint::sum_len`] values long.
    pub fn accumulate(&self, terms: Terms<'_>, runs: Runs<'_>, sums: &mut [u8]) {
        with_element!(self.arithmetic.operand, X => self.accumulate_as::<X>(terms, runs, sums));
    }

    fn accumulate_as<X: Source>(&self, terms: Terms<'_>, runs: Runs<'_>, sums: &mut [u8]) {
        let count = runs.targets.len();
        if count == 0 {
            return;
        }
        let gather = gather::Gather::<X>::new(self.isa, &self.arithmetic, terms);
        let sum_len = footprint::sum_len(self.arithmetic.width, self.arithmetic.arg);
        let entries = (runs.ends[count - 1] - runs.starts[0]) as usize;
        let step = count.div_ceil(entries.div_ceil(self.share_of(entries)).max(1));

        // Targets rise, so each share takes the sums up to its last target, and no two overlap.
        let (mut rest, mut base): (&mut [X::Real], _) = (bytemuck::cast_slice_mut(sums), 0);
        let shares = (0..count).step_by(step).map(|first| {
            let runs = runs.slice(first..count.min(first + step));
            let end = (runs.targets[runs.targets.len() - 1] & !Runs::RESUME) as usize + 1;
            let sums = rest.split_off_mut(..(end - base) * sum_len).expect("targets fit the sums");
            (runs, sums, std::mem::replace(&mut base, end))
        });
        self.team.share(shares, step < count, &mut [], |(runs, sums, base), _| {
            gather.runs(gather::Target { runs, sums, base, streamer: None });
        });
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
    ) {
        // A row costs about as much to write as an entry does to gather.
        let offsets = rows.offsets;
        let count = offsets.len() - 1;
        let work = |row: usize| row + if terms.is_some() { offsets[row] as usize } else { 0 };
        let (total, step) = (work(count) - work(0), self.share_of(work(count) - work(0)));
        let mut first = 0;
        let shares = iter::from_fn(|| {
            (first < count).then(|| {
                let end = first_where(first + 1, count, |row| work(row) >= work(first) + step);
                let share = std::mem::replace(&mut first, end)..end;
                let outputs = outputs.take_rows(share.len(), end == count, rows.seam.suspends);
                (share, outputs)
            })
        });
        with_element!(self.arithmetic.operand, X => {
            let finisher = finish::Finisher::<X>::new(self, rows, terms, factors);
            self.team.share(shares, step < total, scratch, |(share, outputs), scratch| {
                finisher.run(share, outputs, scratch);
            });
        });
    }

    /// How many of `rows` rows, gathered or moved, make a share: few enough for the threads to end
    /// together, and enough to be worth waking one for.
    fn share_of(&self, rows: usize) -> usize {
        const LEAST_BYTES: usize = 128 << 10;
        const SHARES_PER_THREAD: usize = 16;
        let row_bytes = (self.arithmetic.width * self.arithmetic.operand.size()).max(LINE);
        (rows / (self.team.threads() * SHARES_PER_THREAD)).max(LEAST_BYTES.div_ceil(row_bytes))
    }
}

/// The first of `low..high` for which a rising predicate holds, or `high`.
fn first_where(mut low: usize, mut high: usize, holds: impl Fn(usize) -> bool) -> usize {
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if holds(middle) { (low, middle) } else { (middle + 1, high) };
    }
    low
}

/// Bytes as values. An empty slice may have any address.
fn values<T: bytemuck::Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}
