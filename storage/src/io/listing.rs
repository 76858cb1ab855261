//! Recursive listings of folders.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{Error, Result};

/// The deepest nesting of folders that is searched. It stops a cycle of links.
const DEEPEST: usize = 16;

/// The files under a folder, in order of their paths.
pub(crate) struct FolderListing {
    pub files: Vec<PathBuf>,
    /// Files and folders whose names start with `.` or `_`, such as Spark's `_SUCCESS`. Nothing
    /// below them is listed. A partition's folder, such as `_c0=7`, is not among them.
    pub hidden: Vec<PathBuf>,
}

impl FolderListing {
    pub fn of(folder: &Path) -> Result<Self> {
        let (mut files, mut hidden) = (Vec::new(), Vec::new());
        let mut folders = vec![(folder.to_owned(), 0)];
        while let Some((folder, depth)) = folders.pop() {
            if depth > DEEPEST {
                let problem =
                    format!("folders nest more than {DEEPEST} deep; name the one with the parts");
                return Err(Error::invalid(&folder, problem));
            }
            for entry in fs::read_dir(&folder).map_err(Error::io("list", &folder))? {
                let entry = entry.map_err(Error::io("list", &folder))?;
                match (entry.file_name().as_bytes(), entry.path()) {
                    ([b'_', key @ ..], path) if key.contains(&b'=') && path.is_dir() => {
                        folders.push((path, depth + 1));
                    }
                    ([b'.' | b'_', ..], path) => hidden.push(path),
                    (_, path) if path.is_dir() => folders.push((path, depth + 1)),
                    (_, path) => files.push(path),
                }
            }
        }
        files.sort();
        hidden.sort();
        Ok(Self { files, hidden })
    }
}
