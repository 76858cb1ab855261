//! The one way in which a file gets its name: write it beside, sync, rename, sync the folder.

use std::{
    ffi::OsString,
    fs::{self, TryLockError},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{Disk, Error, File, Result};

/// A file that will bear a name once it is complete. Dropped before that, it leaves nothing.
#[derive(Debug)]
pub struct Staged {
    file: File,
    /// Always the same for one name, so a run takes over what a killed run left.
    partial: PathBuf,
    published: bool,
}

impl Staged {
    /// Begins the file that will be `path`, making its folder. Whatever is at `path` stays for now.
    pub fn begin(disk: &Arc<Disk>, path: &Path) -> Result<Self> {
        let name = path.file_name().ok_or_else(|| Error::invalid(path, "name a file to write"))?;
        // Renaming would replace the link or the device itself.
        if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
            return Err(Error::invalid(
                path,
                "this is a folder, link or device; name a file to write",
            ));
        }
        let partial =
            path.with_file_name(OsString::from_iter([".".as_ref(), name, ".part".as_ref()]));
        fs::create_dir_all(folder_of(path)).map_err(Error::io("make the folder of", path))?;
        let options = fs::File::options().read(true).write(true).create(true).clone();
        let file = options.open(&partial).map_err(Error::io("create", path))?;

        // A run that held the lock a moment ago may have published the very file that we opened.
        let busy = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        let inode = |metadata: std::io::Result<fs::Metadata>| metadata.ok().map(|m| m.ino());
        if busy || inode(file.metadata()) != inode(fs::symlink_metadata(&partial)) {
            return Err(Error::invalid(path, "another run is writing it; wait for that to end"));
        }
        file.set_len(0).map_err(Error::io("create", path))?;
        Ok(Self { file: disk.adopt(file, path, true), partial, published: false })
    }

    /// The file to write. Messages call it by its final name.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Waits until the contents are on the disk. Publishing changes nothing in what this returns.
    pub fn sync(&self) -> Result<fs::Metadata> {
        self.file.sync()
    }

    /// Gives the file its name, for good.
    pub fn publish(mut self) -> Result<File> {
        self.sync()?;
        let path = self.file.path();
        fs::rename(&self.partial, path).map_err(Error::io("create", path))?;
        self.published = true;
        let folder = folder_of(path);
        fs::File::open(folder).and_then(|f| f.sync_all()).map_err(Error::io("sync", folder))?;
        Ok(self.file.clone())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.published {
            fs::remove_file(&self.partial).ok();
        }
    }
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
