//! What a job cost, or will cost.

use std::{fmt, path::PathBuf};

use serde::Serialize;
use spmill_matrix::Bytes;
use spmill_planner::schedule::Forecast;

/// What a job cost or, from [`Run::explain`](crate::Run::explain), what it is expected to.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Its time.
    pub seconds: f64,
    /// The peak resident memory of the whole process. In a forecast, the most that the job adds.
    pub peak_memory_bytes: u64,
    /// Bytes read from files, scratch included.
    pub bytes_read: u64,
    /// Bytes written to files, scratch included.
    pub bytes_written: u64,
    /// Bytes sent to a GPU.
    pub bytes_uploaded: u64,
    /// Bytes fetched from it.
    pub bytes_downloaded: u64,
    /// Whether the results were there already, so that nothing was done.
    pub up_to_date: bool,
    /// Whether it went on from the checkpoint of an earlier run.
    pub resumed: bool,
    /// The files that hold the results.
    #[serde(serialize_with = "lossily")]
    pub outputs: Vec<PathBuf>,
    /// The steps, in order.
    pub steps: Vec<StepReport>,
}

/// How one step ran, or will run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepReport {
    /// Its name.
    pub name: String,
    /// Its operation.
    pub op: String,
    /// `cpu`, or `cuda:N`.
    pub device: String,
    /// For a product, `whole`, `panels` or `inner chunks`.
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
}

impl Report {
    /// Adds the expected cost of a step.
    pub(crate) fn add(&mut self, step: &Forecast) {
        self.seconds += step.seconds;
        self.peak_memory_bytes = self.peak_memory_bytes.max(step.host_bytes);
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

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for step in &self.steps {
            writeln!(f, "{step}")?;
        }
        let [memory, read, written] =
            [self.peak_memory_bytes, self.bytes_read, self.bytes_written].map(Bytes);
        write!(f, "{:.2} s, {memory} of memory, {read} read, {written} written", self.seconds)
    }
}

impl fmt::Display for StepReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, op, device, row_chunks, col_chunks, inner_chunks, .. } = self;
        write!(f, "{name}: {op} on {device}, {:.2} s", self.seconds)?;
        if let Some(schedule) = &self.schedule {
            write!(
                f,
                "; {schedule}: {row_chunks} row x {col_chunks} column x {inner_chunks} inner chunks"
            )?;
        }
        match self.device_memory_bytes {
            0 => Ok(()),
            bytes => write!(f, "; {} on the GPU", Bytes(bytes)),
        }
    }
}
