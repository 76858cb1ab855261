//! A job, joined to the caller's memory and listeners, ready to go.

use std::{
    path::PathBuf,
    pin::Pin,
    task::{Context, Poll, ready},
};

use spmill_matrix::{Dtype, Element, Real};
use spmill_planner::job::{Job, Operand};
use spmill_storage::sys::frugal;
use tokio::{sync::mpsc, task::JoinHandle};

use crate::{
    Canceller, DenseView, Error, ErrorKind, Event, Report, Result, Shard, SparseMatrix, SparseView,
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
    pub fn result_into<T: Element>(
        mut self,
        result: impl Into<Operand>,
        values: &'a mut [T],
    ) -> Self {
        let buffer =
            OutputBuffer { bytes: bytemuck::cast_slice_mut(values), dtype: T::DTYPE, axes: None };
        self.bindings.results.push((result.into(), Destination::Memory(buffer)));
        self
    }

    /// Puts a sparse result in `matrix`, in its type. Like any of the caller's memory, it is outside
    /// the budget. After an error it holds nothing of use.
    pub fn sparse_into<T: Real>(
        mut self,
        result: impl Into<Operand>,
        matrix: &'a mut SparseMatrix<T>,
    ) -> Self {
        self.bindings
            .results
            .push((result.into(), Destination::Csr { arrays: matrix, passed_on: false }));
        self
    }

    /// Puts the arg of a step that takes a minimum or maximum in `positions`.
    pub fn arg_into(mut self, step: impl Into<Operand>, positions: &'a mut [i64]) -> Self {
        let buffer = OutputBuffer {
            bytes: bytemuck::cast_slice_mut(positions),
            dtype: Dtype::I64,
            axes: None,
        };
        let arg = format!("{}.arg", step.into());
        self.bindings.results.push((arg.into(), Destination::Memory(buffer)));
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
        if has_files && host::budget(&job.resources) <= frugal::SMALL_BUDGET {
            frugal::economise();
            self.monitor.before_long_phase = Some(frugal::shed_code);
        }
        driver::drive(job, self.bindings, &self.monitor, goal, self.reports)
            .map_err(|error| error.in_plan(&self.job))
    }
}

impl Run<'static> {
    /// Starts the job on the current tokio runtime's pool for blocking work.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn spawn(self) -> Running {
        let (sender, events) = mpsc::channel(BACKLOG);
        let canceller = self.canceller();
        let run = self.on_event(move |event| {
            if !matches!(event, Event::Progress(_)) || sender.capacity() > BACKLOG / 2 {
                sender.try_send(event).ok();
            }
        });
        let span = tracing::Span::current();
        let task = tokio::task::spawn_blocking(move || span.in_scope(|| run.run()));
        Running { task, events, canceller }
    }
}

/// The events that may wait to be read. Progress may take only half, which leaves room for notes.
const BACKLOG: usize = 1024;

/// A job that is running. Await it for its report. Dropping it cancels the job.
#[derive(Debug)]
#[must_use = "dropping it cancels the job"]
pub struct Running {
    task: JoinHandle<Result<Report>>,
    events: mpsc::Receiver<Event>,
    canceller: Canceller,
}

impl Running {
    /// The next event, or `None` once the job has ended. The job never waits for events to be read:
    /// if hundreds pile up, it drops the later ones.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// Asks the job to stop. Await it to know that it has.
    pub fn cancel(&self) {
        self.canceller.cancel();
    }
}

impl Future for Running {
    type Output = Result<Report>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(match ready!(Pin::new(&mut self.task).poll(context)) {
            Ok(outcome) => outcome,
            Err(error) => match error.try_into_panic() {
                Ok(panic) => std::panic::resume_unwind(panic),
                Err(_) => Err(Error::new(ErrorKind::Cancelled, "the runtime shut down")),
            },
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cancel();
    }
}
