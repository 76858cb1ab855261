//! A job, joined to the caller's memory and listeners, ready to go.

use std::path::PathBuf;

use spmill_matrix::{Dtype, Element, Real};
use spmill_planner::job::{Job, Operand};
use spmill_storage::sys::frugal;

use crate::{
    Canceller, DenseView, Event, Report, Result, Shard, SparseMatrix, SparseView,
    data::{graph::Graph, value::Value},
    driver::{self, Bindings, Goal, ReportPaths},
    exec::host,
    observe::events::Monitor,
    step::bound::{Destination, OutputBuffer},
};

/// One run of a [`Job`].
///
/// Operands and results that are not files are attached here by name. A job on files alone keeps
/// checkpoints, and running it again goes on from the last.
///
/// An input file that changes meanwhile is an error. But files are mapped, and this crate installs no
/// signal handler, so one that is cut short may end the process with `SIGBUS` first.
#[must_use = "nothing happens until it is run"]
pub struct Run<'a> {
    pub(crate) job: Job,
    pub(crate) bindings: Bindings<'a>,
    overwrite: bool,
    update: bool,
    reports: ReportPaths,
    pub(crate) monitor: Monitor<'a>,
}

impl<'a> Run<'a> {
    /// A run of `job`.
    pub fn new(job: Job) -> Self {
        Self {
            job,
            bindings: Bindings::default(),
            overwrite: false,
            update: false,
            reports: ReportPaths::default(),
            monitor: Monitor::default(),
        }
    }

    /// Gives a name to a sparse matrix in memory. It replaces any input of that name.
    pub fn sparse(mut self, name: impl Into<String>, matrix: SparseView<'a>) -> Self {
        let name = name.into();
        self.bindings.transposes.insert(name.clone(), matrix.transpose);
        self.bindings.inputs.insert(name, Value::Graph(Graph::Borrowed(matrix.matrix)));
        self
    }

    /// Gives a name to a dense array in memory. It replaces any input of that name.
    pub fn dense(mut self, name: impl Into<String>, array: DenseView<'a>) -> Self {
        self.bindings.inputs.insert(name.into(), Value::dense(array.0));
        self
    }

    /// Puts a dense result, such as `"y"` or `"hops[2]"`, in `values`, in C order and in their type.
    /// After an error they hold nothing of use.
    pub fn result_into<T: Element>(self, result: impl Into<Operand>, values: &'a mut [T]) -> Self {
        self.send_to_slice(result.into(), bytemuck::cast_slice_mut(values), T::DTYPE)
    }

    /// Puts a sparse result in `matrix`, in its type. Like any of the caller's memory, it is outside
    /// the budget. After an error it holds nothing of use.
    pub fn sparse_into<T: Real>(
        self,
        result: impl Into<Operand>,
        matrix: &'a mut SparseMatrix<T>,
    ) -> Self {
        self.send(result.into(), Destination::Csr { arrays: matrix, passed_on: false })
    }

    /// Puts the arg of a step that takes a minimum or maximum in `positions`.
    pub fn arg_into(self, step: impl Into<Operand>, positions: &'a mut [i64]) -> Self {
        let arg = format!("{}.arg", step.into());
        self.send_to_slice(arg.into(), bytemuck::cast_slice_mut(positions), Dtype::I64)
    }

    /// Puts a dense result of any shape in `bytes`.
    pub(super) fn send_to_slice(self, result: Operand, bytes: &'a mut [u8], dtype: Dtype) -> Self {
        self.send(result, Destination::Memory(OutputBuffer { bytes, dtype, axes: None }))
    }

    pub(super) fn send(mut self, result: Operand, to: Destination<'a>) -> Self {
        self.bindings.results.push((result, to));
        self
    }

    /// Whether to replace another job's results, and to compute this job's afresh.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Whether to replace results whose job or inputs have changed. The job still resumes its own
    /// work, and does nothing if that is done. A file that no job wrote is not replaced.
    pub fn update(self, update: bool) -> Self {
        Self { update, ..self }
    }

    /// Does only this shard's share, of a job whose inputs and results are files that all the shards
    /// see. The [report](Report::complete) says whether that completed the job.
    pub fn shard(mut self, shard: Shard) -> Self {
        self.bindings.shard = Some(shard);
        self
    }

    /// Also writes the report, or the forecast, to a JSON file.
    pub fn report_to(mut self, path: impl Into<PathBuf>) -> Self {
        self.reports.report = Some(path.into());
        self
    }

    /// Also writes a JSON file that Perfetto opens, with a lane for each stage, worker and CUDA stream.
    pub fn trace_to(mut self, path: impl Into<PathBuf>) -> Self {
        self.reports.trace = Some(path.into());
        self
    }

    /// Also draws the tiling and the timeline, in an SVG file.
    pub fn picture_to(mut self, path: impl Into<PathBuf>) -> Self {
        self.reports.picture = Some(path.into());
        self
    }

    /// Calls `listener` with each note and report of progress, from any of the job's threads.
    pub fn on_event(mut self, listener: impl Fn(Event) + Send + Sync + 'a) -> Self {
        self.monitor.listeners.push(Box::new(listener));
        self
    }

    /// A handle with which any thread can stop this run.
    pub fn canceller(&self) -> Canceller {
        self.monitor.canceller.clone()
    }

    /// Checks the job and plans its steps, from the inputs' headers alone. An input that is not there
    /// yet is taken to be as its `shape`, `dtype` and `nnz` say.
    pub fn explain(self) -> Result<Report> {
        self.drive(Goal::Explain)
    }

    /// Runs the job, and returns when its results are complete and synced.
    pub fn run(self) -> Result<Report> {
        let Self { overwrite, update, .. } = self;
        self.drive(Goal::Run { overwrite, update })
    }

    fn drive(mut self, goal: Goal) -> Result<Report> {
        let job = &self.job;
        let has_files =
            !job.inputs.is_empty() || job.steps.iter().any(|step| step.output.is_some());
        if has_files && frugal::is_tight(host::budget(&job.resources)) {
            frugal::economise();
            self.monitor.before_long_phase = Some(frugal::shed_code);
        }
        driver::drive(job, self.bindings, &self.monitor, goal, self.reports)
            .map_err(|error| error.in_plan(&self.job))
    }
}
