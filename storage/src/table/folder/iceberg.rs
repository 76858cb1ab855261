//! An Iceberg table's metadata. Its lists of files are in Avro and are not read, so its parts are
//! held to the totals in its snapshots' summaries.

use std::path::Path;

use serde::Deserialize;

use super::{
    logged::{FileStatus, LoggedTable, entries},
    name,
};
use crate::io::{FolderListing, Result, extension};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct IcebergMetadata {
    current_snapshot_id: Option<i64>,
    #[serde(default)]
    snapshots: Vec<IcebergSnapshot>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct IcebergSnapshot {
    snapshot_id: Option<i64>,
    #[serde(default)]
    summary: SnapshotSummary,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct SnapshotSummary {
    operation: Option<String>,
    total_data_files: Option<String>,
    total_delete_files: Option<String>,
}

/// Whether `path` is one version of a table's metadata.
pub(super) fn is_version(path: &Path) -> bool {
    let endings: [&[u8]; 2] = [b".metadata.json", b".metadata.json.gz"];
    endings.iter().any(|ending| name(path).ends_with(ending))
        && path.parent().is_some_and(|folder| name(folder) == b"metadata")
}

/// The status of each of the table's files according to the latest metadata.
pub(super) fn statuses(table: &LoggedTable<'_>) -> Result<Vec<FileStatus>> {
    let metadata = table.root.join("metadata");
    let data = table.root.join("data");
    let mut listed = None;
    if let Some(latest) = entries(&metadata)?.iter().rfind(|path| is_version(path)) {
        table.each_record(latest, |found| {
            listed = count_parts(table, found)?;
            Ok(())
        })?;
    }
    let files = if data.is_dir() { FolderListing::of(&data)?.files } else { Vec::new() };
    let present = files.iter().filter(|path| extension(path) != "crc").count();
    if listed != Some(present) {
        return Err(table.refuse("its `data` holds other parts than its current snapshot does"));
    }
    let status = |path: &Path| match path {
        _ if path.starts_with(&data) => FileStatus::TablePart,
        _ if path.starts_with(&metadata) => FileStatus::Metadata,
        _ => FileStatus::Uncommitted,
    };
    Ok(table.files.iter().map(|path| status(path)).collect())
}

/// The number of parts in the current snapshot, if it says. Fails if any snapshot removes rows.
fn count_parts(table: &LoggedTable<'_>, metadata: IcebergMetadata) -> Result<Option<usize>> {
    let only_appends = |IcebergSnapshot { summary, .. }: &IcebergSnapshot| {
        summary.operation.as_deref() == Some("append")
            && summary.total_delete_files.as_deref().is_none_or(|count| count == "0")
    };
    if !metadata.snapshots.iter().all(only_appends) {
        return Err(table.refuse("its snapshots delete or replace rows"));
    }
    let is_current =
        |snapshot: &&IcebergSnapshot| snapshot.snapshot_id == metadata.current_snapshot_id;
    let current = metadata.snapshots.iter().find(is_current);
    Ok(current.and_then(|snapshot| snapshot.summary.total_data_files.as_ref()?.parse().ok()))
}
