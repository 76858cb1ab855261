//! One pass over the rows of some tall matrices, which may also sum something over all the rows.
//!
//! The rows are cut into *strips* of a fixed length. Each strip has totals of its own, and those are
//! merged in order, so no bit depends on the budget or on the threads.

use std::{iter, sync::Mutex};

use spmill_matrix::{Block, BlockMut, Dtype, lock};
use spmill_planner::schedule::{Demand, DenseLocation, Ring, Tile, Tiles};
use spmill_storage::dense::Dense;

use crate::{
    Result,
    compute::fetch::{bring, fetch, put},
    exec::{
        backend::Call,
        host::ExecContext,
        pipeline::Pass,
        slot::{Packer, Slot},
    },
};

/// The most bytes that a task works on, so that a cancellation is soon seen.
const LONGEST_TASK: u64 = 256 << 20;

/// The bytes that a thread takes at a time, in whole strips.
const SHARE_BYTES: u64 = 256 << 10;

/// Matrices in C order, which all have the same number of rows.
#[derive(Clone, Copy, Default)]
pub struct StripPass<'a> {
    pub reads: &'a [Dense<'a>],
    /// These are read, and written where they lie.
    pub updates: &'a [Dense<'a>],
    pub writes: &'a [Dense<'a>],
    /// The number of totals.
    pub totals: usize,
    /// What makes one total of an earlier and a later, if not their sum.
    pub merge: Option<&'a (dyn Fn(f64, f64) -> f64 + Sync)>,
}

/// The same rows of each of a pass's matrices.
pub struct Strip<'s> {
    pub inputs: Vec<Block<&'s [u8]>>,
    /// The matrices that are updated, and then those that are written.
    pub outputs: Vec<BlockMut<'s>>,
    /// The strip's own totals, which start at zero.
    pub totals: &'s mut [f64],
}

/// What a pass does with each strip.
pub type Kernel<'k> = &'k (dyn Fn(&mut Strip<'_>) + Sync);

impl StripPass<'_> {
    /// Runs `kernel` on every strip, on all threads, and returns the totals.
    pub fn run(
        &self,
        strip_rows: u64,
        exec: &ExecContext<'_>,
        kernel: Kernel<'_>,
    ) -> Result<Vec<f64>> {
        let all = || self.reads.iter().chain(self.outputs());
        let strip_bytes =
            |x: &Dense<'_>| strip_rows * x.shape().columns() * x.dtype().size() as u64;
        let (worked, copied) = (
            all().map(strip_bytes).sum::<u64>(),
            all().filter(|x| !x.in_memory()).map(strip_bytes).sum::<u64>(),
        );
        let rows = all().next().expect("a pass has a matrix").shape().rows();
        let strips = rows.div_ceil(strip_rows);

        // The planner cuts a column with one value for each strip.
        let demand = Demand {
            row_chunks: strips.saturating_mul(worked).div_ceil(LONGEST_TASK),
            whole_rows: true,
            operand_bytes: [0, copied + 8 * self.totals as u64],
            parts: all().count() as u64,
            ..Demand::new([strips, 1], DenseLocation { dtype: Dtype::U8, in_memory: false })
        };
        let tiles = demand.cut(&exec.machine)?;
        // One writer takes the tasks in order. With nothing to copy, there is nothing to overlap.
        let slots = if copied == 0 { 1 } else { tiles.ring.slots };
        let ring = Ring { slots, writers: 1, ..tiles.ring };
        let share = (SHARE_BYTES / worked).max(1) as usize;
        let totals = Mutex::new(vec![0.0; self.totals]);
        let pass = Running { pass: self, exec, kernel, tiles, rows, strip_rows, share, totals };
        exec.run_pass(ring, &pass)?;
        Ok(std::mem::take(&mut lock(&pass.totals)))
    }

    fn outputs(&self) -> impl Iterator<Item = &Dense<'_>> {
        self.updates.iter().chain(self.writes)
    }
}

struct Running<'a> {
    pass: &'a StripPass<'a>,
    exec: &'a ExecContext<'a>,
    kernel: Kernel<'a>,
    tiles: Tiles,
    rows: u64,
    strip_rows: u64,
    /// The number of strips that a thread takes at a time.
    share: usize,
    totals: Mutex<Vec<f64>>,
}

impl Running<'_> {
    /// The rows of a matrix that lie in some strips.
    fn part(&self, matrix: &Dense<'_>, strips: &Tile) -> Tile {
        let [start, end] = [strips.rows.start, strips.rows.end].map(|at| at * self.strip_rows);
        Tile { rows: start..end.min(self.rows), columns: 0..matrix.shape().columns() }
    }

    /// Cuts the rows of a task into shares, and those into strips.
    fn compute(&self, whole: Strip<'_>) {
        let (strip_rows, totals) = (self.strip_rows as usize, self.pass.totals);
        let is_shared = whole.rows() > self.share * strip_rows;
        let mut rest = whole;
        let shares = iter::from_fn(|| {
            let mut share = Strip::empty();
            rest.move_to(&mut share, self.share, [strip_rows, totals]).then_some(share)
        });
        self.exec.cpu.pool.share(shares, is_shared, &mut [], |mut share, _| {
            let mut strip = Strip::empty();
            while share.move_to(&mut strip, 1, [strip_rows, totals]) {
                strip.totals.fill(0.0);
                (self.kernel)(&mut strip);
            }
        });
    }
}

impl Strip<'_> {
    fn empty() -> Self {
        Self { inputs: Vec::new(), outputs: Vec::new(), totals: &mut [] }
    }

    fn rows(&self) -> usize {
        self.inputs.first().map_or_else(|| self.outputs[0].rows(), Block::rows)
    }

    /// Moves up to `count` strips, each of so many rows and totals, to `front`. Returns false if none is left.
    fn move_to(&mut self, front: &mut Self, count: usize, [rows, totals]: [usize; 2]) -> bool {
        let (left, taken) = (self.rows(), self.rows().min(count * rows));
        front.inputs.clear();
        front.outputs.clear();
        for input in &mut self.inputs {
            front.inputs.push(input.slice(0..taken, 0..input.width()));
            *input = input.slice(taken..left, 0..input.width());
        }
        front.outputs.extend(self.outputs.iter_mut().map(|output| output.take_rows(taken)));
        let totals = self.totals.split_off_mut(..taken.div_ceil(rows) * totals);
        front.totals = totals.expect("each strip has its totals");
        taken > 0
    }
}

impl Pass for Running<'_> {
    type Task = Tile;
    type Reader = ();

    fn tasks(&self) -> impl Iterator<Item = Result<Tile>> + Send {
        self.tiles.iter().map(Ok)
    }

    fn reader(&self) {}

    fn load(&self, strips: &Tile, (): &mut (), mut slot: Packer<'_>) -> Result<Call<'_>> {
        let (isa, mut slot) = (self.exec.cpu.isa, slot.rest());
        let mut totals = slot.hand_on(Dtype::F64, [strips.shape()[0], self.pass.totals], None);
        let read = |x| bring(isa, x, &self.part(x, strips), x.dtype(), &mut slot);
        let inputs = self.pass.reads.iter().map(read).collect::<Result<Vec<_>, _>>()?;

        let claim = |x| {
            let Tile { rows, columns } = self.part(x, strips);
            x.claim(rows, columns)
        };
        let (mut claims, mut outputs) =
            (Vec::from_iter(self.pass.outputs().map(claim)), Vec::new());
        for (index, (x, claim)) in self.pass.outputs().zip(&mut claims).enumerate() {
            if let Some(claim) = claim {
                outputs.push(claim.view_mut());
                continue;
            }
            let part = self.part(x, strips);
            let mut block = slot.hand_on(x.dtype(), part.shape(), x.file_offset(part.corner()));
            if index < self.pass.updates.len() {
                fetch(isa, x, part.corner(), block.view_mut())?;
            }
            outputs.push(block);
        }
        let totals = if self.pass.totals == 0 { &mut [] } else { totals.values_mut() };
        self.compute(Strip { inputs: inputs.iter().map(Block::view).collect(), outputs, totals });
        Ok(Call::Nothing)
    }

    fn store(&self, strips: &Tile, _: &Call<'_>, slot: &Slot) -> Result<u64> {
        for (index, x) in (1..).zip(self.pass.outputs().filter(|x| !x.in_memory())) {
            let part = self.part(x, strips);
            put(x, part.corner(), slot.handed_on(index, x.dtype(), part.shape()))?;
        }
        if self.pass.totals > 0 {
            let of_strips = slot.handed_on(0, Dtype::F64, [strips.shape()[0], self.pass.totals]);
            let mut totals = lock(&self.totals);
            for own in of_strips.values::<f64>().chunks_exact(totals.len()) {
                let pairs = totals.iter_mut().zip(own);
                match self.pass.merge {
                    Some(merge) => pairs.for_each(|(total, &own)| *total = merge(*total, own)),
                    None => pairs.for_each(|(total, own)| *total += own),
                }
            }
        }
        Ok(0)
    }
}
