//! Atomic publication of files. A draft is written beside its final path, synced and renamed, and
//! then its folder is synced.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Disk, Error, File, Result,
    file_lock::{is_at, lock},
    folder_of,
};
use crate::sys::is_unsupported;

/// A file that gets its final name once it is complete. If it is dropped before that, it is
/// deleted.
#[derive(Debug)]
pub struct Draft {
    file: File,
    partial: PathBuf,
    /// Whether the file survives a drop, because it has been published or a journal owns it.
    stays: bool,
}

impl Draft {
    /// Begins an empty draft of `path`, and creates its folder. Any file at `path` stays until the
    /// draft is published.
    pub fn begin(disk: &Arc<Disk>, path: &Path) -> Result<Self> {
        let mut draft = Self::resume(disk, path)?;
        draft.stays = false;
        draft.file.clear().map(|()| draft)
    }

    /// Opens the draft of `path`, with whatever an earlier run left in it.
    pub(crate) fn resume(disk: &Arc<Disk>, path: &Path) -> Result<Self> {
        let partial =
            Self::place(disk, path).ok_or_else(|| Error::invalid(path, "name a file to write"))?;
        check_replaceable(path)?;
        fs::create_dir_all(folder_of(path)).map_err(Error::io("make the folder of", path))?;
        let file = lock(&partial).map_err(Error::io("create", path))?;
        let file = file.ok_or_else(|| Error::Busy { path: path.into() })?;
        Ok(Self { file: disk.adopt(file, path, true), partial, stays: true })
    }

    /// Makes a draft of a complete `file`, which lies at `partial` and stays there if it is dropped.
    pub(crate) fn over(file: File, partial: PathBuf) -> Result<Self> {
        check_replaceable(file.path())?;
        Ok(Self { file, partial, stays: true })
    }

    /// The file to write. Messages call it by its final name.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The path of the draft of `path`. It is the same in every run, so that a run takes over what
    /// a killed run left.
    pub fn place(disk: &Disk, path: &Path) -> Option<PathBuf> {
        let tag = disk.tag.get().map_or("", String::as_str);
        let parts = [".".as_ref(), path.file_name()?, tag.as_ref(), ".part".as_ref()];
        Some(path.with_file_name(OsString::from_iter(parts)))
    }

    /// The path of the file until it is published.
    pub(crate) fn partial(&self) -> &Path {
        &self.partial
    }

    /// Waits until the contents are on the disk. Publishing does not change the size or the
    /// modification time that this returns.
    pub fn sync(&self) -> Result<fs::Metadata> {
        self.file.sync()
    }

    /// Syncs the file and gives it its final name, durably.
    pub fn publish(mut self) -> Result<File> {
        self.sync()?;
        let path = self.file.path();
        fs::rename(&self.partial, path).map_err(Error::io("create", path))?;
        self.stays = true;
        sync_folder(folder_of(path))?;
        Ok(self.file.clone())
    }

    /// Writes `bytes` as the whole file, and publishes it.
    pub fn publish_bytes(self, bytes: &[u8]) -> Result<()> {
        self.file.write_at(0, bytes)?;
        self.publish().map(drop)
    }

    /// Deletes the draft, even if a journal owns it. Handles that are open can still read it.
    pub(crate) fn discard(mut self) {
        self.stays = false;
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.stays {
            fs::remove_file(&self.partial).ok();
        }
    }
}

/// Fails if a link or a device is at `path`, because renaming would replace that itself.
fn check_replaceable(path: &Path) -> Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
        return Err(Error::invalid(path, "this is a folder, link or device; name a file to write"));
    }
    Ok(())
}

/// Makes the names in a folder durable, where that can be done. Some file systems, such as CIFS, cannot
/// sync a folder, and none can sync one that we may write but not read.
pub(crate) fn sync_folder(folder: &Path) -> Result<()> {
    match fs::File::open(folder).and_then(|open| open.sync_all()) {
        Err(error) if is_unsupported(&error) || error.kind() == io::ErrorKind::PermissionDenied => {
            Ok(())
        }
        outcome => outcome.map_err(Error::io("sync", folder)),
    }
}

/// Deletes the draft at `partial`, if it is this run's `open` file or no run has it locked.
pub(crate) fn discard(partial: &Path, open: Option<&File>) {
    if !partial.exists() {
        return;
    }
    let held = lock(partial).ok().flatten();
    if held.is_some() || open.is_some_and(|file| is_at(file.metadata(), partial)) {
        fs::remove_file(partial).ok();
    }
}
