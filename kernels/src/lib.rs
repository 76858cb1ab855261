//! Arithmetic on one tile, for CPUs and for CUDA. Nothing here touches a file or allocates.
//!
//! Both back ends have the same three kernels for a sparse product, and get the same bits from them:
//!
//! - **place** converts and scales rows of the dense operand;
//! - **accumulate** adds each run of entries to its segment's sum, in any order;
//! - **finish** joins each row's segments in order, scales the row and writes it. Given the tile's
//!   entries, it gathers rows of one segment itself, so most rows never wait in memory.
//!
//! Both also **multiply** dense tiles, and a CPU **evaluates** expressions and **transposes**.
//!
//! This crate is a part of `spmill`, and only what that crate re-exports is stable.

pub mod cpu;
pub mod cuda;

use spmill_matrix::{Dtype, Reduce};

/// What is computed, and in which type.
#[derive(Clone, Copy, Debug)]
pub struct Arithmetic {
    /// The reduction.
    pub reduce: Reduce,
    /// Whether a minimum or maximum also says which entry won.
    pub arg: bool,
    /// The type of the dense operand. f16 is computed in f32.
    pub operand: Dtype,
    /// The columns of the panel.
    pub width: usize,
    /// The entries of the whole matrix, which is an empty row's arg.
    pub nnz: u64,
}

impl Arithmetic {
    /// The type of weights, scales and sums.
    pub fn real(&self) -> Dtype {
        self.operand.real()
    }

    /// Whether terms are compared, not added. A minimum is the maximum of the negated terms.
    pub fn compares(&self) -> bool {
        matches!(self.reduce, Reduce::Min | Reduce::Max)
    }
}

/// What a hop does to a sum after scaling it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Blend {
    /// The share that comes from hop 0 instead, or 0.
    pub teleport: f64,
    /// The least and the greatest value. A NaN stays.
    pub clamp: Option<[f64; 2]>,
}

/// How a tile's rows lie in the whole matrix. A long row may be cut between two of its segments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seam {
    /// The position of the tile's first entry.
    pub first_entry: u64,
    /// The entries of the first row that earlier tiles held.
    pub resumed: u64,
    /// Whether the last row goes on in the next tile, and so is carried instead of written.
    pub suspends: bool,
}
