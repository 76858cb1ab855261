//! What can go wrong.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use spmill_kernels::Overflow;
use spmill_matrix::{Bytes, FrontEnd, option};

use spmill_planner::{
    job::{Job, JobError, Subject},
    schedule::BudgetError,
};

/// The result of running, or of planning, a job.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job did not finish. The message names the file, the place and the way out. A program can
/// read the same facts through the methods here.
pub struct Error {
    kind: ErrorKind,
    /// The message, with its options marked for a front end to spell.
    message: String,
    source: Option<io::Error>,
    details: Box<ErrorDetails>,
}

#[derive(Debug, Default)]
struct ErrorDetails {
    path: Option<PathBuf>,
    needed: Option<Bytes>,
    budget: Option<Bytes>,
    /// Whether `needed` and `budget` are of a GPU's memory.
    is_on_gpu: bool,
    /// Whether a GPU's driver reported it.
    is_of_driver: bool,
    shapes: Option<[Vec<u64>; 2]>,
    /// The step or the input that is wrong, and the name in it, by which to find a line of the plan.
    subject: Option<Subject>,
    name: Option<String>,
}

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job makes no sense: an unknown key or name, or shapes that do not match.
    Job,
    /// An input is damaged, or holds something that it should not.
    Data,
    /// The system would not read or write a file.
    Io,
    /// A budget is too small, or the system has too little memory.
    Memory,
    /// There is no usable GPU, or it failed.
    Device,
    /// Something else is where a result would go, or another run is writing it.
    Exists,
    /// The job was cancelled.
    Cancelled,
}

impl Error {
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The system's own error, if one was the cause. The message includes its text.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.source.as_ref()
    }

    /// The file or the folder that the error is about, if it is about one.
    pub fn path(&self) -> Option<&Path> {
        self.details.path.as_deref()
    }

    /// If a budget is too small, a budget that is enough for what failed. The message says whether
    /// that is `memory` or `device_memory`.
    pub fn needed(&self) -> Option<Bytes> {
        self.details.needed
    }

    /// If a budget is too small, that budget.
    pub fn budget(&self) -> Option<Bytes> {
        self.details.budget
    }

    /// If two shapes do not go together, their axes, in the order in which the message names them.
    pub fn shapes(&self) -> Option<[&[u64]; 2]> {
        self.details.shapes.as_ref().map(|shapes| shapes.each_ref().map(Vec::as_slice))
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), source: None, details: Box::default() }
    }

    /// Returns the message with its options still marked, to be quoted in another message or a note.
    pub(crate) fn marked_message(&self) -> &str {
        &self.message
    }

    pub(crate) fn of_driver(mut self) -> Self {
        self.details.is_of_driver = true;
        self
    }

    /// Whether a GPU failed, so that the same work might succeed on the CPU.
    pub(crate) fn is_of_driver(&self) -> bool {
        self.details.is_of_driver
    }

    pub(crate) fn with_path(mut self, path: &Path) -> Self {
        self.details.path = Some(path.into());
        self
    }

    pub(crate) fn with_shapes(mut self, one: &[u64], other: &[u64]) -> Self {
        self.details.shapes = Some([one.into(), other.into()]);
        self
    }

    /// Records the job's memory budget, if the error says that it is too small.
    pub(crate) fn under_budget(mut self, memory: u64) -> Self {
        if self.details.needed.is_some() && !self.details.is_on_gpu {
            self.details.budget = Some(Bytes(memory));
        }
        self
    }

    /// Records the budget for a GPU's memory, if the error says that it is too small.
    pub(crate) fn under_gpu_budget(mut self, memory: Option<u64>) -> Self {
        if self.details.is_on_gpu {
            self.details.budget = memory.map(Bytes);
        }
        self
    }

    pub(crate) fn job(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Job, message)
    }

    /// Says which step failed, where the message names no file.
    pub(crate) fn in_step(mut self, step: &str) -> Self {
        if matches!(self.kind, ErrorKind::Job | ErrorKind::Memory) {
            self.message = format!("step `{step}`: {}", self.message);
        }
        self.about(Subject::Step(step.into()))
    }

    pub(crate) fn advising(self, way_out: &str) -> Self {
        Self { message: format!("{}; {way_out}", self.message), ..self }
    }

    pub(crate) fn about(mut self, subject: Subject) -> Self {
        self.details.subject = Some(subject);
        self
    }

    /// Says which of its subject's names is wrong.
    pub(crate) fn naming(mut self, name: &str) -> Self {
        self.details.name = Some(name.into());
        self
    }

    /// Points a mistake in a plan at its line.
    pub(crate) fn in_plan(self, job: &Job) -> Self {
        let subject = self.details.subject.as_ref().filter(|_| self.kind == ErrorKind::Job);
        let pointed =
            subject.and_then(|it| job.point_at(it, self.details.name.as_deref(), &self.message));
        Self { message: pointed.unwrap_or(self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&FrontEnd::Rust.spell(&self.message))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut error = f.debug_struct("Error");
        error.field("kind", &self.kind).field("message", &self.to_string());
        error.field("source", &self.source).finish_non_exhaustive()
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<spmill_storage::Error> for Error {
    fn from(error: spmill_storage::Error) -> Self {
        use spmill_storage::Error as Storage;
        let message = error.to_string();
        let (kind, path, source) = match error {
            Storage::Io { path, source, .. } => (ErrorKind::Io, Some(path), Some(source)),
            Storage::Invalid { path, .. } => (ErrorKind::Data, Some(path), None),
            Storage::Busy { path } => (ErrorKind::Exists, Some(path), None),
            Storage::Memory { source, .. } => (ErrorKind::Memory, None, Some(source)),
            Storage::Cancelled => (ErrorKind::Cancelled, None, None),
        };
        Self {
            kind,
            message,
            source,
            details: Box::new(ErrorDetails { path, ..Default::default() }),
        }
    }
}

impl From<JobError> for Error {
    fn from(error: JobError) -> Self {
        Self::job(error)
    }
}

#[doc(hidden)]
impl From<Overflow> for Error {
    fn from(_: Overflow) -> Self {
        let way_out = option!("hop_dtype" = "bf16");
        let message = format!(
            "the features, or a hop of them, have a value beyond ±65504 once scaled, which f16 cannot \
             hold; use {way_out}"
        );
        Self::new(ErrorKind::Data, message)
    }
}

impl From<BudgetError> for Error {
    fn from(error: BudgetError) -> Self {
        let (needed, is_on_gpu) = match error {
            BudgetError::Counts { .. } => (None, false),
            BudgetError::Memory(needed) => (Some(needed), false),
            BudgetError::DeviceMemory(needed) => (Some(needed), true),
        };
        let details = Box::new(ErrorDetails { needed, is_on_gpu, ..Default::default() });
        Self { details, ..Self::new(ErrorKind::Memory, error) }
    }
}
