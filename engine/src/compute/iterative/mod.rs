//! The methods that repeat a product until they have an answer.
//!
//! Each alternates between an [`operator`], which is one of the ordinary products, and passes over the
//! [`strips`] of tall vectors. Those are in a [`workspace`], which is memory or scratch.

mod fixed_point;
mod hops;
mod operator;
mod pacing;
mod pagerank;
mod saved_panels;
mod search;
mod strips;
mod svd;
mod workspace;

pub use fixed_point::FixedPoint;
pub use hops::Hops;
pub use operator::Matrix;
pub use pagerank::RandomWalk;
pub use svd::Decomposition;

/// How an iteration ended.
#[derive(Clone, Copy, Debug)]
pub struct Convergence {
    /// The most hops that a column took, or the products of an SVD.
    pub hops: u64,
    /// Whether it reached its tolerance.
    pub converged: bool,
}
