//! A whole matrix as one tile for the SpMM kernels.

use spmill_kernels::{
    Arithmetic, Seam,
    cpu::{Factors, Outputs, Rows, Terms},
};
use spmill_matrix::{Block, Entries, Runs, SparseStats, footprint};

use super::{Signature, allowance::Allowance};
use crate::{
    compute::long_rows::LongRows,
    exec::backend::cpu::{Cpu, is_far_result},
};

/// One product: its operand, and the place for its result.
pub struct Call<'c> {
    pub cpu: &'c Cpu,
    pub signature: Signature,
    pub x: &'c [u8],
    pub y: &'c mut [u8],
}

pub struct Tile<'t> {
    pub stats: &'t SparseStats,
    pub offsets: &'t [u32],
    pub entries: Entries<'t>,
    pub long_rows: &'t LongRows,
}

impl Tile<'_> {
    /// Computes a product, unless its scratch is past the allowance.
    pub fn multiply(&self, call: &mut Call<'_>, allowance: &mut Allowance) -> Option<()> {
        let Call { cpu, signature: Signature { dtype, width, reduce }, x, ref mut y } = *call;
        let (&Self { stats, offsets, entries, .. }, real) = (self, dtype.real());
        let LongRows { starts, ends, targets } = self.long_rows;
        let for_threads = cpu.pool.threads() * footprint::worker_scratch(width, false, real);
        let for_sums = starts.len() * width * real.size();
        let (scratch, sums) = allowance.scratch(for_threads + for_sums)?.split_at_mut(for_threads);

        let arithmetic = Arithmetic { reduce, arg: false, operand: dtype, width, nnz: stats.nnz };
        let kernels = cpu.kernels(arithmetic);
        let terms = Terms { entries, x: Block::packed(x, dtype, [stats.columns as usize, width]) };
        kernels.accumulate(terms, Runs { starts, ends, targets, skips: &[] }, sums);

        let rows = Rows { offsets, sums_at: &[], starts, sums, seam: Seam::default(), carry: &[] };
        let far_out = is_far_result(y);
        let out = Block::packed(&mut **y, dtype, [stats.rows as usize, width]);
        let outputs = Outputs { out: Some(out), far_out, ..Outputs::default() };
        kernels.finish(rows, Some(terms), Factors::default(), outputs, scratch).ok()
    }
}
