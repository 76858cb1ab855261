//! Where an input is: a file, a member of one, or a folder.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::{Error, Result};

/// Folders of parts nest no deeper than this, unless a link leads in a circle.
const DEEPEST: usize = 16;

/// An input's path, taken apart.
#[derive(Clone, Debug)]
pub struct Location {
    /// The file or folder.
    pub path: PathBuf,
    /// The array in it, from a path such as `data.npz:edge_index`.
    pub member: Option<String>,
}

impl Location {
    /// A colon starts a member's name only where what precedes it is a file, and the whole is not.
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

    /// The folder whose files are read, if this is one. An OGB download is read from its `raw/`.
    pub fn folder(&self) -> Option<PathBuf> {
        [self.path.join("raw"), self.path.clone()].into_iter().find(|folder| folder.is_dir())
    }

    /// The files that may be read: the one, or those under a folder.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        self.folder()
            .map_or_else(|| Ok(vec![self.path.clone()]), |folder| Ok(Listing::of(&folder)?.files))
    }
}

/// What is under a folder, in order of its paths.
pub(crate) struct Listing {
    pub files: Vec<PathBuf>,
    /// Files and folders whose names start with `.` or `_`, such as Spark's `_SUCCESS`. Nothing
    /// below them is listed. A partition's folder, such as `_c0=7`, is not among them.
    pub hidden: Vec<PathBuf>,
}

impl Listing {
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
