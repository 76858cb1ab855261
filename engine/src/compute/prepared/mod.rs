//! Repeated products of one matrix in memory, which go from the caller's arrays straight to the kernels.
//!
//! There is no pipeline, since nothing is read or written. What the calls share is kept: the matrix in
//! the kernels' types, the threads' scratch and, once reuse has shown, any layout that pays.

mod allowance;
mod layouts;
mod row_orders;
#[cfg(test)]
mod tests;
mod tile;
mod tuning;

use std::time::Instant;

use allowance::Allowance;
use layouts::Layouts;
use spmill_kernels::cpu::{ForkJoinPool, Isa, prepared::Lane};
use spmill_matrix::{Csr, Dtype, Reduce};
use tile::Call;
use tuning::{Layout, Tuner};

use crate::exec::backend::cpu::Cpu;

/// A call cannot be cancelled, so one that would take more than a few seconds is left to a job.
/// The limits are on the entries, and on the entries times the width.
const MOST_ENTRIES: u64 = 128 << 20;
const MOST_TERMS: u64 = 8 << 30;

/// The number of signatures that are remembered.
const SIGNATURES: usize = 32;

/// What must be the same for two calls to be the same product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The type of the operand and of the result.
    pub dtype: Dtype,
    /// Their columns.
    pub width: usize,
    /// The reduction.
    pub reduce: Reduce,
}

/// A matrix, and what its earlier products have left for later ones.
pub struct Prepared<'a> {
    matrix: Csr<'a>,
    isa: Isa,
    threads: usize,
    allowance: Allowance,
    /// The signatures that have been seen. One that is left to jobs has no tuner.
    seen: Vec<(Signature, Option<Tuner>)>,
    single: Option<Layouts<'a, f32>>,
    double: Option<Layouts<'a, f64>>,
}

impl<'a> Prepared<'a> {
    /// Prepares for the threads of `cpu`. It will never hold more than `memory`.
    pub fn new(matrix: Csr<'a>, cpu: &Cpu, memory: u64) -> Self {
        let (isa, threads, allowance) = (cpu.isa, cpu.pool.threads(), Allowance::new(memory));
        Self { matrix, isa, threads, allowance, seen: Vec::new(), single: None, double: None }
    }

    /// Sets `y` to the product with `x`, or returns `false` if that is a job's work. Both are packed rows.
    /// `is_for_cpu` is asked once for each signature.
    pub fn multiply(
        &mut self,
        signature: Signature,
        (x, y): (&[u8], &mut [u8]),
        is_for_cpu: impl FnOnce(&mut [u8]) -> bool,
    ) -> bool {
        let (stats, Signature { dtype, width, .. }) = (*self.matrix.stats(), signature);
        let row_bytes = (width * dtype.size()) as u64;
        let fits =
            |bytes: &[u8], rows: u64| Some(bytes.len() as u64) == rows.checked_mul(row_bytes);
        if !fits(x, stats.columns) || !fits(y, stats.rows) {
            return false;
        }
        let index =
            self.seen.iter().position(|(seen, _)| *seen == signature).unwrap_or_else(|| {
                let is_taken = self.suits(signature) && is_for_cpu(y);
                self.seen.truncate(SIGNATURES - 1);
                self.seen.insert(0, (signature, is_taken.then(|| Tuner::new(signature, &stats))));
                0
            });
        // A pool borrows the process's parked threads, so a matrix holds none between calls.
        let cpu = Cpu { isa: self.isa, pool: ForkJoinPool::new(self.threads) };
        let call = Call { cpu: &cpu, signature, x, y };
        let Self { matrix, allowance, seen, single, double, .. } = self;
        match dtype.real() {
            Dtype::F64 => run(call, matrix, double, (seen, index), allowance),
            _ => run(call, matrix, single, (seen, index), allowance),
        }
    }

    /// Frees all that it holds. Later products start afresh.
    pub fn release(&mut self) {
        self.seen.retain(|(_, tuner)| tuner.is_none());
        (self.single, self.double) = (None, None);
        self.allowance.reset();
    }

    fn suits(&self, Signature { dtype, width, .. }: Signature) -> bool {
        let nnz = self.matrix.stats().nnz;
        matches!(dtype, Dtype::F16 | Dtype::F32 | Dtype::F64)
            && (1..=MOST_ENTRIES).contains(&nnz)
            && (1..=MOST_TERMS / nnz).contains(&(width as u64))
    }
}

/// Computes a product on the layout that its tuner asks for, and tells the tuner how long that took.
fn run<'a, T: Lane>(
    mut call: Call<'_>,
    matrix: &Csr<'a>,
    layouts: &mut Option<Layouts<'a, T>>,
    (seen, index): (&mut [(Signature, Option<Tuner>)], usize),
    allowance: &mut Allowance,
) -> bool {
    let Some(tuner) = &mut seen[index].1 else { return false };
    if layouts.is_none() {
        *layouts = Layouts::new(matrix, allowance);
    }
    let Some(layouts) = layouts else { return false };
    let mut losers = Vec::new();
    loop {
        let layout = tuner.layout();
        if layouts.make(layout, &call.cpu.pool, allowance) {
            let started = tuner.is_timing().then(Instant::now);
            if layouts.multiply(layout, &mut call, allowance).is_some() {
                losers.extend(tuner.record(started.map(|at| at.elapsed()).unwrap_or_default()));
                break;
            }
        }
        if layout == Layout::Tile {
            return false;
        }
        tuner.give_up(layout);
        losers.push(layout);
    }
    let is_used = |layout| seen.iter().flat_map(|(_, tuner)| tuner).any(|tuner| tuner.uses(layout));
    losers
        .into_iter()
        .filter(|&loser| !is_used(loser))
        .for_each(|loser| layouts.discard(loser, allowance));
    true
}
