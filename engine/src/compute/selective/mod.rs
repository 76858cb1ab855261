//! Products of which only some entries are kept: those of a mask, those above a threshold, or each
//! row's largest.
//!
//! The right operand is held a panel of columns at a time. A sum then never spans two panels, so it
//! has its final value, and is kept or dropped, in the thread that computes it.

mod dense;
mod filters;
mod gpu;
mod panels;
mod pass;
mod sparse;

pub use filters::{Ranking, saving_seldom, with_top_k};
pub use panels::resumable_store;
use spmill_planner::schedule::{SelectiveSchedule, SelectiveWork};
use spmill_storage::checkpoint::CheckpointScope;

use crate::{data::graph::Graph, exec::host::ExecContext};

/// What decides on each entry by itself. The patterns have the product's shape.
#[derive(Default)]
pub struct Filter<'a> {
    /// The pattern outside which nothing is computed.
    pub mask: Option<Graph<'a>>,
    /// The patterns whose positions are left out.
    pub excluded: Vec<Graph<'a>>,
    /// The least value that is kept, beside NaN.
    pub threshold: Option<f64>,
}

/// A selective product, short of its operands.
#[derive(Clone, Copy)]
pub struct SelectiveProduct<'a> {
    pub filter: &'a Filter<'a>,
    pub work: &'a SelectiveWork,
    pub schedule: &'a SelectiveSchedule,
    /// Where the entries of finished panels are kept.
    pub checkpoint: &'a CheckpointScope,
    pub exec: &'a ExecContext<'a>,
}
