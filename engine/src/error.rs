//! What can go wrong.

use std::{fmt, io};

use spmill_planner::{
    job::{Job, JobError, Subject},
    schedule::BudgetError,
};

/// The result of running, or of planning, a job.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job did not finish. The message names the file, the place and the way out.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<io::Error>,
    /// The part of the job that is wrong, and the name in it.
    subject: Option<Box<Subject>>,
    name: Option<Box<str>>,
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

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), source: None, subject: None, name: None }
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

    pub(crate) fn about(self, subject: Subject) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    /// Says which of its subject's names is wrong.
    pub(crate) fn naming(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Points a mistake in a plan at its line.
    pub(crate) fn in_plan(self, job: &Job) -> Self {
        let subject = self.subject.as_ref().filter(|_| self.kind == ErrorKind::Job);
        let pointed = subject.and_then(|it| job.point_at(it, self.name.as_deref(), &self.message));
        Self { message: pointed.unwrap_or(self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<spmill_storage::Error> for Error {
    fn from(error: spmill_storage::Error) -> Self {
        use spmill_storage::Error as Storage;
        let message = error.to_string();
        let (kind, source) = match error {
            Storage::Io { source, .. } => (ErrorKind::Io, Some(source)),
            Storage::Invalid { .. } => (ErrorKind::Data, None),
            Storage::Busy { .. } => (ErrorKind::Exists, None),
            Storage::Memory { source, .. } => (ErrorKind::Memory, Some(source)),
            Storage::Cancelled => (ErrorKind::Cancelled, None),
        };
        Self { source, ..Self::new(kind, message) }
    }
}

#[doc(hidden)]
impl From<JobError> for Error {
    fn from(error: JobError) -> Self {
        Self::job(error)
    }
}

#[doc(hidden)]
impl From<BudgetError> for Error {
    fn from(budget_error: BudgetError) -> Self {
        Self::new(ErrorKind::Memory, budget_error)
    }
}
