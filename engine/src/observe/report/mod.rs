//! What a job cost, or will cost.

mod bottleneck;
mod text;

use std::path::PathBuf;

pub use bottleneck::{Bottleneck, Circumstances};
use serde::Serialize;
use spmill_planner::schedule::{Busy, Forecast, Verdict};
pub use text::Seconds;

/// What a job cost or, from [`Run::explain`](crate::Run::explain), what it is expected to.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Its time.
    pub seconds: f64,
    /// The peak resident memory of the whole process. In a forecast, the most that the job adds.
    pub peak_memory_bytes: u64,
    /// The budget for resident memory.
    pub budget_bytes: u64,
    /// In a forecast, the most scratch that the job holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scratch_bytes: Option<u64>,
    /// Bytes read from files, scratch included.
    pub bytes_read: u64,
    /// Bytes written to files, scratch included.
    pub bytes_written: u64,
    /// Bytes sent to a GPU.
    pub bytes_uploaded: u64,
    /// Bytes fetched from a GPU.
    pub bytes_downloaded: u64,
    /// The busy time of each stage.
    pub busy_seconds: Busy,
    /// What held the job back, if it did anything.
    pub bottleneck: Option<Bottleneck>,
    /// Whether it was planned with rates from [`calibrate`](crate::calibrate()), and not the defaults.
    pub calibrated: bool,
    /// Whether the results were there already, so that nothing was done.
    pub up_to_date: bool,
    /// Whether it went on from the checkpoint of an earlier run.
    pub resumed: bool,
    /// Whether the results are there. Only a shard can end without them.
    pub complete: bool,
    /// The shards whose parts the job then needs next. There are none if another is at work on a step
    /// that is not divided, or on joining the parts.
    pub missing_shards: Vec<u32>,
    /// In a shard's forecast, the bytes that the shared file system serves to all the shards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_bytes: Option<u64>,
    /// In a shard's forecast, the further time that joining the parts takes, if all run at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joining_seconds: Option<f64>,
    /// The files that hold the results.
    #[serde(serialize_with = "lossily")]
    pub outputs: Vec<PathBuf>,
    /// The steps, in order.
    pub steps: Vec<StepReport>,
    /// In a forecast, the forecast for half the budget, if the job fits it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub half_budget: Option<Box<Report>>,
    /// In a forecast, the forecast for twice the budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub twice_budget: Option<Box<Report>>,
}

/// How one step ran, or will run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepReport {
    /// Its name.
    pub name: String,
    /// Its operation.
    pub op: String,
    /// `cpu`, `cuda:N` or `cuda:N,M`.
    pub device: String,
    /// For a dense result, `whole`, `panels` or `inner chunks`; for a sparse one, `row sweep` or
    /// `sorted terms`.
    pub schedule: Option<String>,
    /// Row blocks of the sparse operand.
    pub row_chunks: u64,
    /// Panels of the dense operand.
    pub col_chunks: u64,
    /// Blocks of the shared dimension.
    pub inner_chunks: u64,
    /// The GPU memory that it allocates.
    pub device_memory_bytes: u64,
    /// Its time.
    pub seconds: f64,
    /// If it iterated, the most hops that a column took or, for `svd`, the products with the matrix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hops: Option<u64>,
    /// If it iterated, whether it reached its `tol`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub converged: Option<bool>,
    /// The step whose pass it shares, if it has none of its own. In a run, that step has its time too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fused_into: Option<String>,
    /// In a forecast, the rest of its cost.
    #[serde(flatten)]
    pub forecast: Option<StepForecast>,
}

/// What a step is expected to cost, beyond its time.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepForecast {
    /// Why its schedule was chosen, if it has one.
    pub reason: Option<String>,
    /// The most resident memory while it runs.
    pub peak_memory_bytes: u64,
    /// The most scratch, with what it holds for other steps.
    pub scratch_bytes: u64,
    /// Bytes read from files, scratch included.
    pub bytes_read: u64,
    /// Bytes written to files, scratch included.
    pub bytes_written: u64,
    /// Bytes sent to a GPU.
    pub bytes_uploaded: u64,
    /// Bytes fetched from a GPU.
    pub bytes_downloaded: u64,
    #[serde(skip)]
    pub(crate) phases: [(f64, Busy); Forecast::PHASES.len()],
}

impl StepForecast {
    pub(crate) fn new(forecast: &Forecast, verdict: Option<Verdict>) -> Self {
        Self {
            reason: verdict.map(|verdict| text::reason(verdict, forecast.seconds)),
            peak_memory_bytes: forecast.host_bytes,
            scratch_bytes: forecast.scratch_bytes,
            bytes_read: forecast.bytes_read,
            bytes_written: forecast.bytes_written,
            bytes_uploaded: forecast.bytes_uploaded,
            bytes_downloaded: forecast.bytes_downloaded,
            phases: forecast.phases,
        }
    }
}

impl Report {
    pub(crate) fn is_forecast(&self) -> bool {
        self.scratch_bytes.is_some()
    }

    /// Adds a step, and its expected cost.
    pub(crate) fn add(&mut self, report: StepReport, step: &Forecast) {
        self.steps.push(report);
        self.seconds += step.seconds;
        self.peak_memory_bytes = self.peak_memory_bytes.max(step.host_bytes);
        self.scratch_bytes = self.scratch_bytes.max(Some(step.scratch_bytes));
        step.phases.iter().for_each(|(_, busy)| self.busy_seconds.add(busy, 1.0));
        for (total, more) in [
            (&mut self.bytes_read, step.bytes_read),
            (&mut self.bytes_written, step.bytes_written),
            (&mut self.bytes_uploaded, step.bytes_uploaded),
            (&mut self.bytes_downloaded, step.bytes_downloaded),
        ] {
            *total = total.saturating_add(more);
        }
    }
}

fn lossily<S: serde::Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}
