//! What can go wrong with a file.

use std::{
    io,
    path::{Path, PathBuf},
};

use spmill_matrix::Bytes;

/// The result of touching storage.
pub type Result<T> = std::result::Result<T, Error>;

/// What can go wrong with a file.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    #[error("cannot {action} {}: {source}{}", path.display(), way_out(source))]
    Io { action: &'static str, path: PathBuf, source: io::Error },

    /// The problem gives the place in the file and the way out.
    #[error("{}: {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },

    #[error("another run is writing {}; wait for that to end, or stop it", path.display())]
    Busy { path: PathBuf },

    #[error("the system refused {size} of memory ({source}); lower --memory")]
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
    /// A file's contents are wrong.
    pub fn invalid(path: &Path, problem: impl Into<String>) -> Self {
        Self::Invalid { path: path.into(), problem: problem.into() }
    }

    /// For `map_err`: the system would not `action` the file. An error of ours that came through
    /// a library's stream is passed on as it was.
    pub fn io<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |source| {
            let wrap = |source| Self::Io { action, path: path.into(), source };
            source.into().downcast().unwrap_or_else(wrap)
        }
    }
}

/// Whether an error from a well-formed call means that the file system does not offer that call.
pub(crate) fn is_unsupported(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EINVAL | libc::ENODEV | libc::ENOSYS | libc::EOPNOTSUPP)
    )
}
