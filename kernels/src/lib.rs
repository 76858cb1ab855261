//! Arithmetic on one tile, for CPUs and for CUDA. Nothing here touches a file, and only
//! the making of a layout allocates more than a short list.
//!
//! Both back ends have the same three kernels for SpMM, and get the same bits from them:
//!
//! - **place** converts, scales and rounds rows of the dense operand;
//! - **accumulate** adds each run of entries to its segment's sum, in any order;
//! - **finish** joins each row's segments in order, scales the row and writes it. Given the tile's
//!   entries, it gathers rows of one segment itself, so most rows never wait in memory.
//!
//! Both also **multiply** dense tiles, and **select** from such products.
//! A CPU also **evaluates** expressions, **transposes** blocks,
//! and has the kernels with sparse results, and those for a **prepared** matrix, which is used often.
//!
//! This crate is a part of `spmill`, and only what that crate re-exports is stable.

pub mod cpu;
pub mod cuda;

use spmill_matrix::{Dtype, Reduce};

/// The reduction, the types and the width of an SpMM.
#[derive(Clone, Copy, Debug)]
pub struct Arithmetic {
    /// The reduction.
    pub reduce: Reduce,
    /// Whether a minimum or maximum also says which entry won.
    pub arg: bool,
    /// The type of the dense operand. f16 and bf16 are computed in f32.
    pub operand: Dtype,
    /// The number of columns in the panel.
    pub width: usize,
    /// The number of entries in the whole matrix. It is also the arg of an empty row.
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

/// A finite value was too large for an f16 operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overflow;

/// The teleport and the clamp that a hop applies to a sum after scaling it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Blend {
    /// The weight of hop 0 in the result, or 0 for no teleport.
    pub teleport: f64,
    /// The lower and upper bounds of the result. A NaN passes through.
    pub clamp: Option<[f64; 2]>,
}

/// A tile's position in the whole matrix. A long row may be split across tiles, between two of its
/// segments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seam {
    /// The position of the tile's first entry.
    pub first_entry: u64,
    /// The number of entries of the first row that earlier tiles held.
    pub resumed: u64,
    /// Whether the last row continues in the next tile, and so is carried instead of written.
    pub suspends: bool,
}
