//! The tree of files and folders: what is at a path, and making or deleting it.

use std::{
    fs,
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytes;

use super::{Error, Result, resolved};
use crate::sys;

/// The system's error, if it says that nothing is at `path`.
pub fn absence(path: &Path) -> Option<io::Error> {
    fs::metadata(path).err().filter(|error| error.kind() == ErrorKind::NotFound)
}

/// The device and inode of a file, which are the same by every path that leads to it.
pub fn file_id(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// The space that a file takes on its disk. Holes take none.
pub fn allocated_bytes(path: &Path) -> u64 {
    fs::symlink_metadata(path).map_or(0, |found| 512 * found.blocks())
}

/// The paths in a folder, or none if it cannot be listed.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Reads a small file of text. An error says that it could not `action` the path.
pub fn read_text(path: &Path, action: &'static str) -> Result<String> {
    let mut text = String::new();
    let read = fs::File::open(path)
        .and_then(|file| DecodeReaderBytes::new(file).read_to_string(&mut text));
    read.map(|_| text).map_err(Error::io(action, path))
}

/// Opens a file for reading and writing, with whatever it holds, or else creates it.
pub(crate) fn open_or_create(path: &Path) -> io::Result<fs::File> {
    fs::File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// Makes a folder, and those that lead to it.
pub fn make_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(Error::io("make", folder))
}

/// Deletes a folder with all that it holds.
pub fn remove_folder(folder: &Path) -> Result<()> {
    fs::remove_dir_all(folder).map_err(Error::io("delete", folder))
}

/// Deletes a file, if there is one.
pub fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io("delete", path)(error)),
        _ => Ok(()),
    }
}

/// A file system.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    /// The number of its device.
    pub id: u64,
    /// Its free bytes.
    pub free: u64,
}

impl Volume {
    /// Finds the file system that a folder is on, or will be on once it is made.
    pub fn of(folder: &Path) -> Option<Self> {
        let folder = resolved(folder);
        let (known, (id, _)) = folder.ancestors().find_map(|path| Some((path, file_id(path)?)))?;
        Some(Self { id, free: sys::free_space_at(known).ok()? })
    }
}
