//! The location of an input, which is a file, a member of a file, or a folder.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::io::{FolderListing, Result};

/// An input's path, taken apart.
#[derive(Clone, Debug)]
pub struct Location {
    /// The file or folder.
    pub path: PathBuf,
    /// The name of an array in the file, from a path such as `data.npz:edge_index`.
    pub member: Option<String>,
}

impl Location {
    /// Splits `path`. A colon starts a member's name only if what precedes it is a file, and the
    /// whole path does not exist.
    pub fn of(path: &Path) -> Self {
        let bytes = path.as_os_str().as_bytes();
        let before = |colon: usize| Path::new(OsStr::from_bytes(&bytes[..colon]));
        let colon = memchr::memchr_iter(b':', bytes).find(|&colon| before(colon).is_file());
        match colon.filter(|_| !path.exists()) {
            Some(colon) => Self {
                path: before(colon).into(),
                member: Some(String::from_utf8_lossy(&bytes[colon + 1..]).into()),
            },
            None => Self { path: path.into(), member: None },
        }
    }

    /// The folder whose files are read, if the input is a folder. An OGB download is read from its
    /// `raw/`.
    pub fn folder(&self) -> Option<PathBuf> {
        [self.path.join("raw"), self.path.clone()].into_iter().find(|folder| folder.is_dir())
    }

    /// The files that may be read, which are the file itself or those under a folder.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        self.folder().map_or_else(
            || Ok(vec![self.path.clone()]),
            |folder| Ok(FolderListing::of(&folder)?.files),
        )
    }
}

/// Returns what messages call some paths, of which there is at least one.
pub fn name_of(paths: &[PathBuf]) -> PathBuf {
    let mut name = paths[0].clone().into_os_string();
    match paths {
        [_] => {}
        [_, second] => name.extend([" and ".as_ref(), second.as_os_str()]),
        _ => name.push(format!(" and {} more", paths.len() - 1)),
    }
    name.into()
}
