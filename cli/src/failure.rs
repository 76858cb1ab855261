//! The ways in which the program fails.

use std::io;

/// Why the program did not do what it was asked.
pub enum Failure {
    Usage(String),
    Job(spmill::Error),
    System(io::Error),
}

impl From<spmill::Error> for Failure {
    fn from(error: spmill::Error) -> Self {
        Self::Job(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::System(error)
    }
}
