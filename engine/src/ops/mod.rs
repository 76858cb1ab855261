//! The operations. Each is checked against what is known of its operands before any step runs, and
//! again as it starts, against the operands themselves.

mod concat;
mod dense_matmul;
mod entrywise;
mod gradient;
mod make;
mod map;
mod map_entries;
mod matmul;
mod pagerank;
mod propagate;
mod scatter;
mod select;
mod selective;
mod series;
mod sparse_matmul;
mod sparse_select;
mod svd;

use spmill_matrix::option;
use spmill_planner::{job::Op, with_op};

use crate::step::Operation;

/// Returns the implementation of an operation.
pub fn of(op: &Op) -> &dyn Operation {
    with_op!(op, op => op)
}

/// What messages advise about operands whose shapes do not go together.
const SHAPE_ADVICE: &str = concat!(
    "the rows of edges are their targets and the columns their sources, so check that they belong \
     together, and any ",
    option!("nodes"),
    " or ",
    option!("transpose")
);
