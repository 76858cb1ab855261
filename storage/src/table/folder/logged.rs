//! Finds the tables with a log that a folder is, contains or lies in, and checks the folder's files
//! against those logs.

use std::{
    collections::BTreeSet,
    fs,
    io::BufReader,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::de::DeserializeOwned;

use super::{delta, hudi, iceberg, name, partition};
use crate::io::{Disk, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum LogFormat {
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
    format: LogFormat,
    pub root: &'a Path,
    /// The folder that is being read, which may be above the root or below it.
    pub folder: &'a Path,
    /// The files under both of those, in order.
    pub files: Vec<PathBuf>,
    pub disk: &'a Arc<Disk>,
    /// The folder's name in messages.
    name: &'a Path,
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

/// Removes from the `files` under `folder` those that a log shows not to be parts, and returns the
/// uncommitted ones. Fails if the others would not give the table's rows.
pub(super) fn sift(
    folder: &Path,
    files: &mut Vec<PathBuf>,
    hidden: &[PathBuf],
    disk: &Arc<Disk>,
) -> Result<Vec<PathBuf>> {
    let real = folder.canonicalize().map_err(Error::io("open", folder))?;
    let absolute = |path: &Path| real.join(path.strip_prefix(folder).unwrap_or(path));
    let marks = hidden.iter().chain(&*files).filter_map(|path| marked(&absolute(path)));
    let mut tables: BTreeSet<_> = marks.chain(enclosing(&real)).collect();
    // A table may keep logs in several formats, of which one is enough.
    let mut roots = BTreeSet::new();
    tables.retain(|(root, _)| roots.insert(root.clone()));

    let mut uncommitted = Vec::new();
    for (root, format) in &tables {
        let own = files.iter().map(|path| absolute(path)).filter(|path| path.starts_with(root));
        let (format, own) = (*format, own.collect());
        let table = LoggedTable { format, root, folder: &real, files: own, disk, name: folder };
        let mut statuses = match format {
            LogFormat::Delta => delta::statuses(&table)?.into_iter(),
            LogFormat::Hudi => hudi::statuses(&table)?.into_iter(),
            LogFormat::Iceberg => iceberg::statuses(&table)?.into_iter(),
        };
        if !statuses.as_slice().contains(&FileStatus::TablePart) && real.starts_with(root) {
            return Err(table.refuse("its log lists none of the files here"));
        }
        files.retain(|path| {
            let status = absolute(path).starts_with(root).then(|| statuses.next()).flatten();
            uncommitted.extend((status == Some(FileStatus::Uncommitted)).then(|| path.clone()));
            status.is_none_or(|status| status == FileStatus::TablePart)
        });
    }
    Ok(uncommitted)
}

/// The root and the format of the table whose log `path` is, or is a file of.
fn marked(path: &Path) -> Option<(PathBuf, LogFormat)> {
    let parent = path.parent()?;
    match name(path) {
        b"_delta_log" => Some((parent.into(), LogFormat::Delta)),
        b".hoodie" => Some((parent.into(), LogFormat::Hudi)),
        _ if iceberg::is_version(path) => Some((parent.parent()?.into(), LogFormat::Iceberg)),
        _ => None,
    }
}

/// The tables of which `folder` holds some of the data.
fn enclosing(folder: &Path) -> Vec<(PathBuf, LogFormat)> {
    let is_partition = |folder: &Path| partition::key_and_value(name(folder)).is_some();
    let above_keys = folder.ancestors().find(|folder| !is_partition(folder));
    let mut tables = Vec::new();
    for root in folder.ancestors().skip(1) {
        // Only Delta's partitions are sure to be named for their keys.
        if Some(root) == above_keys && root.join("_delta_log").is_dir() {
            tables.push((root.into(), LogFormat::Delta));
        }
        if root.join(".hoodie").is_dir() {
            tables.push((root.into(), LogFormat::Hudi));
        }
        if folder.starts_with(root.join("data")) {
            let metadata = entries(&root.join("metadata")).unwrap_or_default();
            tables.extend(metadata.iter().find_map(|path| marked(path)));
        }
    }
    tables
}

/// What is directly in `folder`, in order. A folder that does not exist has nothing.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let found = match fs::read_dir(folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        found => found.and_then(|found| found.map(|entry| Ok(entry?.path())).collect()),
    };
    let mut paths: Vec<PathBuf> = found.map_err(Error::io("list", folder))?;
    paths.sort_by(|one, other| super::natural_order(one, other));
    Ok(paths)
}
