//! The operations that repeat a product until they have an answer.

use spmill_matrix::option;

use crate::{
    job::{
        JobError,
        description::{Description, OperandList, Outputs, ResultName, Results},
        keys::operation,
    },
    operand::Operand,
    setters::setters,
};

/// A larger number of hops is surely a mistake.
const MOST_HOPS: u32 = 100_000;

/// The results of an [`Svd`]: the left vectors, the values, and the right vectors as rows.
pub const FACTORS: [ResultName; 3] =
    [ResultName::Named("u"), ResultName::Named("s"), ResultName::Named("vt")];

/// When a column of an iteration stops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stopping {
    /// It stops at the first hop at which the sum of its absolute changes is under this.
    pub tol: f64,
    /// It stops at this hop in any case.
    pub most_hops: u32,
}

pub(super) fn check_hops(hops: u32) -> Result<(), JobError> {
    match hops {
        1..=MOST_HOPS => Ok(()),
        _ => Err(JobError(format!("hops must be from 1 to {MOST_HOPS}, not {hops}"))),
    }
}

pub(super) fn check_tol(tol: f64) -> Result<(), JobError> {
    match tol > 0.0 {
        true => Ok(()),
        false => Err(JobError(format!("{} is a positive number, not {tol}", option!("tol")))),
    }
}

operation! {
    /// The share of its time that a random walk spends at each node. The walk follows edges by weight,
    /// and jumps from a node that has no way out as it does when it teleports.
    Pagerank {
        /// The graph, which is square and has no negative weight.
        graph: Operand,
        /// Where teleports lead. Each column is scaled to sum to 1, and gives a column of the result.
        /// The default is all nodes alike.
        personalize: Option<Operand>,
        /// The chance of a teleport at each hop. The default is 0.15.
        teleport: Option<f64> { "minimum": 0, "maximum": 1 },
        /// A column stops once the sum of its absolute changes in a hop is under this. The default is 1e-8.
        tol: Option<f64> { "exclusiveMinimum": 0 },
        /// The most hops. The default is 1000.
        hops: Option<u32> { "minimum": 1 },
    }
}

impl Pagerank {
    /// The PageRank of `graph`.
    pub fn new(graph: impl Into<Operand>) -> Self {
        Self { graph: graph.into(), personalize: None, teleport: None, tol: None, hops: None }
    }

    setters! {
        /// Makes teleports lead to the nodes in proportion to each column of these weights.
        personalize: impl Into<Operand>,
        /// Sets the chance of a teleport, which is 1 less the damping factor.
        teleport: f64,
        /// Sets the change under which a column stops.
        tol: f64,
        /// Sets the most hops.
        hops: u32,
    }

    /// Returns the chance of a teleport.
    #[doc(hidden)]
    pub fn teleport_or_default(&self) -> f64 {
        self.teleport.unwrap_or(0.15)
    }

    /// Returns when a column stops.
    #[doc(hidden)]
    pub fn stopping(&self) -> Stopping {
        Stopping { tol: self.tol.unwrap_or(1e-8), most_hops: self.hops.unwrap_or(1000) }
    }
}

impl Description for Pagerank {
    fn operands(&self) -> Result<OperandList, JobError> {
        Ok(OperandList::default().graphs([&self.graph]).values(&self.personalize))
    }

    fn outputs(&self) -> Result<Outputs, JobError> {
        let Stopping { tol, most_hops } = self.stopping();
        check_hops(most_hops).and(check_tol(tol)).map(|()| Outputs::File)
    }
}

operation! {
    /// The largest singular values of a matrix, with their vectors: `u`, `s` and `vt`.
    Svd {
        /// The matrix, which is sparse or dense.
        a: Operand,
        /// The number of singular values.
        rank: u64 { "minimum": 1 },
        /// Whether each column's mean is taken off first, as in PCA. A sparse matrix stays sparse.
        center: Option<bool>,
        /// The relative error of the singular values, as far as it can be estimated. The default is 1e-4.
        tol: Option<f64> { "exclusiveMinimum": 0 },
        /// The seed of the random start. The default is 0.
        seed: Option<u64>,
    }
}

impl Svd {
    /// The first `rank` singular values and vectors of `a`.
    pub fn new(a: impl Into<Operand>, rank: u64) -> Self {
        Self { a: a.into(), rank, center: None, tol: None, seed: None }
    }

    setters! {
        /// Takes each column's mean off first.
        center: bool,
        /// Sets the relative error of the singular values.
        tol: f64,
        /// Sets the seed of the random start.
        seed: u64,
    }

    /// Returns the relative error that is wanted.
    #[doc(hidden)]
    pub fn tol_or_default(&self) -> f64 {
        self.tol.unwrap_or(1e-4)
    }
}

impl Description for Svd {
    fn operands(&self) -> Result<OperandList, JobError> {
        Ok(OperandList::default().graphs([&self.a]))
    }

    fn results(&self) -> Results {
        Results { default: None, hops: None, named: &["u", "s", "vt"] }
    }

    fn outputs(&self) -> Result<Outputs, JobError> {
        if self.rank == 0 {
            return Err(JobError(format!("{} is at least 1", option!("rank"))));
        }
        check_tol(self.tol_or_default()).map(|()| Outputs::Folder(FACTORS.into()))
    }
}
