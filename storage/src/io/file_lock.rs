//! Advisory locks on files, which keep two runs from doing the same work at once.

use std::{
    fs::{self, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
};

use super::{folder_of, tree};

/// Opens or creates a file, and locks it until it is closed. Returns `None` if another run has the
/// lock.
pub(crate) fn lock(path: &Path) -> io::Result<Option<fs::File>> {
    let file = tree::open_or_create(path)?;
    let busy = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    // A run that held the lock a moment ago may have renamed the very file that was opened here.
    Ok((!busy && is_at(file.metadata(), path)).then_some(file))
}

/// As [`lock`], but first makes the file's folder. A run that ends deletes such folders, which it
/// may do between any two of these steps, so they are then taken again.
pub(crate) fn lock_in_folder(path: &Path) -> io::Result<Option<fs::File>> {
    const RETRIES: usize = 8;
    let attempt = || fs::create_dir_all(folder_of(path)).and_then(|()| lock(path));
    let was_deleted = |error: &io::Error| {
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists)
    };
    let mut outcomes = (0..RETRIES).map(|_| attempt());
    outcomes.find(|outcome| !outcome.as_ref().is_err_and(was_deleted)).unwrap_or_else(attempt)
}

/// Whether `path` still names the file that has this metadata.
pub(crate) fn is_at(file: io::Result<fs::Metadata>, path: &Path) -> bool {
    file.is_ok_and(|file| fs::symlink_metadata(path).is_ok_and(|found| found.ino() == file.ino()))
}
