//! A table that keeps a log of its files, and what the readers of such logs share.

use std::{
    fs,
    io::BufReader,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::de::DeserializeOwned;

use super::natural_order;
use crate::io::{Disk, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LogFormat {
    Delta,
    Hudi,
    Iceberg,
}

/// The status of a file according to a log.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileStatus {
    TablePart,
    /// It was left by a write that failed, or that has not finished.
    Uncommitted,
    /// It belongs to the log.
    Metadata,
}

/// A table with a log. Its paths are absolute.
pub(super) struct LoggedTable<'a> {
    pub format: LogFormat,
    pub root: &'a Path,
    /// The folder that is being read, which may be above the root or below it.
    pub folder: &'a Path,
    /// The files under both of those, in order.
    pub files: Vec<PathBuf>,
    pub disk: &'a Arc<Disk>,
    /// The folder's name in messages.
    pub name: &'a Path,
}

impl LoggedTable<'_> {
    /// An error that says why the table's files cannot be taken for its rows.
    pub fn refuse(&self, why: &str) -> Error {
        let (format, root) = (self.format, self.root.display());
        let article = if format == LogFormat::Iceberg { "an" } else { "a" };
        let problem = format!(
            "{root} is {article} {format:?} table, and {why}; read it with {format:?}'s own \
             library, and save its rows as plain Parquet"
        );
        Error::invalid(self.name, problem)
    }

    /// Shows `visit` each JSON value in a file of the log.
    pub fn each_record<T: DeserializeOwned>(
        &self,
        path: &Path,
        mut visit: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let json = BufReader::new(self.disk.open(path)?.reader(0));
        serde_json::Deserializer::from_reader(json).into_iter().try_for_each(
            |record| match record {
                Ok(record) => visit(record),
                Err(error) if error.is_io() => Err(Error::io("read", path)(error)),
                Err(error) => {
                    Err(self.refuse(&format!("{} is unreadable ({error})", path.display())))
                }
            },
        )
    }
}

/// What is directly in `folder`, in order. A folder that does not exist has nothing.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let found = match fs::read_dir(folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        found => found.and_then(|found| found.map(|entry| Ok(entry?.path())).collect()),
    };
    let mut paths: Vec<PathBuf> = found.map_err(Error::io("list", folder))?;
    paths.sort_by(|one, other| natural_order(one, other));
    Ok(paths)
}
