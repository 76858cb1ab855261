//! The errors of this crate.

use std::{
    io,
    path::{Path, PathBuf},
};

use spmill_matrix::Bytes;

/// The result of a storage operation.
pub type Result<T> = std::result::Result<T, Error>;

/// What can go wrong with a file.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    #[error("cannot {action} {}: {source}{}", path.display(), way_out(source))]
    Io { action: &'static str, path: PathBuf, source: io::Error },

    /// A file's contents are wrong. `problem` gives the place in the file and the remedy.
    #[error("{}: {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },

    #[error("another run is writing {}; wait for that to end, or stop it", path.display())]
    Busy { path: PathBuf },

    #[error("the system refused {size} of memory ({source}); lower \0--memory\0")]
    Memory { size: Bytes, source: io::Error },

    #[error("interrupted")]
    Cancelled,
}

fn way_out(error: &io::Error) -> &'static str {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    match error.kind() {
        StorageFull | QuotaExceeded | FileTooLarge => "; make room, and run the same command again",
        _ => "",
    }
}

impl Error {
    /// An error about the contents of the file at `path`.
    pub fn invalid(path: &Path, problem: impl Into<String>) -> Self {
        Self::Invalid { path: path.into(), problem: problem.into() }
    }

    /// Returns a closure for `map_err`, which reports that the system failed to `action` the file.
    /// If the `io::Error` wraps one of our own errors, as it does after passing through a library's
    /// stream, that error is unwrapped.
    pub fn io<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |source| {
            let wrap = |source| Self::Io { action, path: path.into(), source };
            source.into().downcast().unwrap_or_else(wrap)
        }
    }
}
