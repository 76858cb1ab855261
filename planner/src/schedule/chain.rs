//! The memory and the time of a chain of row-wise steps, which run on a block of rows at a time.

use std::{iter::Sum, ops::Add};

use spmill_matrix::{
    Dtype,
    footprint::{ALIGN, DENSE_BLOCK},
};

use super::{
    Demand, DenseLocation, Forecast, Machine, READER,
    dense::CORE_TERMS,
    forecast::{Load, Phase},
};

/// The bytes of the results that one thread holds for a block. They about fill a second-level cache.
const BLOCK_BYTES: u64 = 512 << 10;

/// Longer blocks of narrow rows would only leave threads without one.
const MOST_BLOCK_ROWS: u64 = 16 * DENSE_BLOCK[0] as u64;

/// The most bytes of a batch, for each thread.
const BATCH_BYTES: u64 = 2 << 20;

/// What one row-wise step takes, or a chain of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChainSize {
    /// The number of its results and moving operands, each of which is aligned.
    pub parts: u64,
    /// The bytes in a row of all its results, stored or not.
    pub result_bytes: u64,
    /// The bytes in a row of all its moving operands.
    pub operand_bytes: u64,
    /// The bytes of its weights, and of whatever else every row reads whole.
    pub resident_bytes: u64,
    /// The most scratch that one of its kernels needs for a thread.
    pub kernel_bytes: u64,
    /// The f32 multiply-adds for each row.
    pub terms: u64,
}

/// The memory of a chain that runs inside another step's pass, whose slots have no room for it.
#[derive(Clone, Copy, Debug)]
pub struct ChainRoom {
    /// The bytes of each of its [`BATCHES`](Self::BATCHES), which hold rows of operands and results.
    pub batch_bytes: u64,
    /// All that it takes.
    pub bytes: u64,
}

impl ChainRoom {
    /// One batch is read or written while the other is computed.
    pub const BATCHES: usize = 2;
}

/// A chain's part in a job.
#[derive(Clone, Copy, Debug)]
pub struct ChainWork {
    /// The chain.
    pub size: ChainSize,
    /// The rows that it computes.
    pub rows: u64,
    /// The bytes of files that it reads.
    pub read: u64,
    /// The bytes of files that it writes.
    pub written: u64,
}

impl Add for ChainSize {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            parts: self.parts + more.parts,
            result_bytes: self.result_bytes.saturating_add(more.result_bytes),
            operand_bytes: self.operand_bytes.saturating_add(more.operand_bytes),
            resident_bytes: self.resident_bytes.saturating_add(more.resident_bytes),
            kernel_bytes: self.kernel_bytes.max(more.kernel_bytes),
            terms: self.terms.saturating_add(more.terms),
        }
    }
}

impl Sum for ChainSize {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Self::add)
    }
}

impl ChainSize {
    /// The rows that a thread takes through the chain at a time: whole blocks of a dense product, if
    /// one fits.
    pub fn block_rows(&self) -> u64 {
        let rows = (BLOCK_BYTES / self.result_bytes.max(1)).clamp(1, MOST_BLOCK_ROWS);
        let grain = DENSE_BLOCK[0] as u64;
        if rows < grain { rows } else { rows - rows % grain }
    }

    /// The bytes of one thread's scratch.
    pub fn thread_bytes(&self) -> u64 {
        let aligned = |bytes: u64| bytes.next_multiple_of(ALIGN as u64);
        aligned(self.result_bytes.max(BLOCK_BYTES)) + self.padding() + aligned(self.kernel_bytes)
    }

    /// The bytes that aligning its parts may waste, in scratch or in a batch.
    pub fn padding(&self) -> u64 {
        self.parts * ALIGN as u64
    }

    /// The memory that it takes inside another step's pass.
    pub fn room(&self, machine: &Machine) -> ChainRoom {
        let ample = (machine.threads as u64 * BATCH_BYTES).min(machine.spare() / 32);
        let one_row = self.operand_bytes.saturating_add(self.result_bytes);
        let batch_bytes = one_row.max(ample).saturating_add(self.padding());
        let batches = batch_bytes.saturating_mul(ChainRoom::BATCHES as u64);
        let bytes = self.held_bytes(machine).saturating_add(batches).saturating_add(READER);
        ChainRoom { batch_bytes, bytes }
    }

    /// The memory that some chains take together, inside another step's pass.
    pub fn room_of_all(chains: &[Self], machine: &Machine) -> u64 {
        chains.iter().map(|chain| chain.room(machine).bytes).fold(0, u64::saturating_add)
    }

    /// Whether some chains leave half of the memory to other work, and at least `floor` bytes.
    pub fn all_fit(chains: &[Self], machine: &Machine, floor: u64) -> bool {
        let spare = machine.spare();
        Self::room_of_all(chains, machine) <= (spare / 2).min(spare.saturating_sub(floor))
    }

    /// Describes a pass of its own, which holds `row_bytes` of operands and results for each of so
    /// many `rows`.
    pub fn demand(&self, rows: u64, row_bytes: u64, machine: &Machine) -> Demand {
        // The results have several types, so their rows are described as one column of bytes.
        let bytes = DenseLocation { dtype: Dtype::U8, in_memory: false };
        Demand {
            whole_rows: true,
            operand_bytes: [0, row_bytes],
            parts: self.parts,
            scratch: self.held_bytes(machine),
            ..Demand::new([rows, 1], bytes)
        }
    }

    /// The bytes that it holds wherever it runs.
    fn held_bytes(&self, machine: &Machine) -> u64 {
        self.resident_bytes.saturating_add(machine.threads as u64 * self.thread_bytes())
    }
}

impl Forecast {
    /// Adds the time and the traffic of some links of a chain.
    pub fn add_chain(&mut self, machine: &Machine, work: &ChainWork) {
        let ChainWork { size, rows, read, written } = *work;
        let mut load = Load::transfer(machine, read, written, 0);
        let row_seconds =
            size.terms as f64 / CORE_TERMS + size.result_bytes as f64 / machine.rates.cache_read;
        load.core_seconds += rows as f64 * row_seconds;
        load.add_to(self, Phase::Work);
    }
}
