//! What an operation answers when it is planned.

use std::collections::BTreeMap;

use spmill_matrix::{Dtype, SparseStats};
use spmill_planner::{
    job::ResultName,
    schedule::{DenseLocation, Forecast, Machine, Summary, Verdict},
};

use crate::{
    compute::iterative::Convergence,
    data::meta::{DenseMeta, ValueMeta},
    exec::host::{Host, Placement},
};

/// What a step will make, and how.
pub struct StepPlan {
    pub results: BTreeMap<ResultName, ValueMeta>,
    pub execution: Execution,
}

impl StepPlan {
    /// Returns the metadata of the main result, which must be dense.
    pub fn dense(&self) -> &DenseMeta {
        match &self.results[&ResultName::Main] {
            ValueMeta::Dense(result) => result,
            ValueMeta::Sparse(_) => unreachable!("the operation planned a dense result"),
        }
    }

    /// Returns the type and the location of the main result, which must be dense.
    pub fn place(&self) -> DenseLocation {
        self.dense().place
    }

    /// Returns the type in which the main result, which must be dense, is computed: f64 if the result
    /// is of that type, and otherwise the type that suits its `operands`.
    pub fn real(&self, operands: Dtype) -> Dtype {
        if self.place().dtype == Dtype::F64 { Dtype::F64 } else { operands }
    }

    /// Returns the statistics of the main result, which must be sparse.
    pub fn stats(&self) -> &SparseStats {
        match &self.results[&ResultName::Main] {
            ValueMeta::Sparse(result) => &result.stats,
            ValueMeta::Dense(_) => unreachable!("the operation planned a sparse result"),
        }
    }

    /// Returns the size of all the results.
    pub fn result_bytes(&self) -> u64 {
        self.results.values().map(ValueMeta::bytes).fold(0, u64::saturating_add)
    }
}

/// How a step runs. The step's entry in a report is made from this.
#[derive(Clone, Copy)]
pub struct Execution {
    pub machine: Machine,
    /// The name of the schedule, if the step has a choice of them.
    pub schedule: Option<&'static str>,
    /// Why the schedule was chosen. This is worked out only when the job is explained.
    pub verdict: Option<Verdict>,
    /// The numbers of row, column and inner chunks.
    pub chunks: [u64; 3],
    /// The step's cost. Without one, it is priced as one pass over its operands and its results.
    pub forecast: Option<Forecast>,
    /// Whether the step sorts, which takes all the memory that it can use.
    pub sorts: bool,
    /// Whether a sparse result is sure to have about as many entries as planned. Most such counts
    /// are only estimates, which must not refuse a job for lack of disk space.
    pub knows_entries: bool,
    /// How an iteration ended, once it has.
    pub convergence: Option<Convergence>,
}

impl Execution {
    /// Describes one pass on the CPU.
    pub fn plain(host: &Host) -> Self {
        Self {
            machine: host.machine(),
            schedule: None,
            verdict: None,
            chunks: [1; 3],
            forecast: None,
            sorts: false,
            knows_entries: false,
            convergence: None,
        }
    }
}

impl<S> From<&Placement<S>> for Execution {
    fn from(placement: &Placement<S>) -> Self {
        let Summary { name, chunks, sorts, forecast } = placement.summary;
        let (machine, verdict) = (placement.machine, placement.verdict);
        Self {
            machine,
            schedule: Some(name),
            verdict,
            chunks,
            forecast: Some(forecast),
            sorts,
            knows_entries: false,
            convergence: None,
        }
    }
}
