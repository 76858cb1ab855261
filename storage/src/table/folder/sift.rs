//! Finds the tables with a log that a folder is, contains or lies in, and checks the folder's files
//! against those logs.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    delta, hudi, iceberg,
    logged::{FileStatus, LogFormat, LoggedTable, entries},
    name, partition,
};
use crate::io::{Disk, Error, Result};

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
