//! An Iceberg table's metadata. Its lists of files are in Avro and are not read, so its parts are
//! held to the totals in its snapshots' summaries.

use std::path::Path;

use serde::Deserialize;

use super::{
    logged::{Logged, Status, entries},
    name,
};
use crate::{
    Result,
    input::{Listing, extension},
};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Metadata {
    current_snapshot_id: Option<i64>,
    #[serde(default)]
    snapshots: Vec<Snapshot>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Snapshot {
    snapshot_id: Option<i64>,
    #[serde(default)]
    summary: Summary,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Summary {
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

/// What the latest metadata makes of each of the table's files.
pub(super) fn statuses(table: &Logged<'_>) -> Result<Vec<Status>> {
    let (metadata, data) = (table.root.join("metadata"), table.root.join("data"));
    let mut listed = None;
    if let Some(latest) = entries(&metadata)?.iter().rfind(|path| is_version(path)) {
        table.each_record(latest, |found| {
            listed = count_parts(table, found)?;
            Ok(())
        })?;
    }
    let files = if data.is_dir() { Listing::of(&data)?.files } else { Vec::new() };
    let present = files.iter().filter(|path| extension(path) != "crc").count();
    if listed != Some(present) {
        return Err(table.refuse("its `data` holds other parts than its current snapshot does"));
    }
    let status = |path: &Path| match path {
        _ if path.starts_with(&data) => Status::Part,
        _ if path.starts_with(&metadata) => Status::Metadata,
        _ => Status::Uncommitted,
    };
    Ok(table.files.iter().map(|path| status(path)).collect())
}

/// The number of parts in the current snapshot, if it says. Fails if any snapshot removes rows.
fn count_parts(table: &Logged<'_>, metadata: Metadata) -> Result<Option<usize>> {
    let only_appends = |Snapshot { summary, .. }: &Snapshot| {
        summary.operation.as_deref() == Some("append")
            && summary.total_delete_files.as_deref().is_none_or(|count| count == "0")
    };
    if !metadata.snapshots.iter().all(only_appends) {
        return Err(table.refuse("its snapshots delete or replace rows"));
    }
    let is_current = |snapshot: &&Snapshot| snapshot.snapshot_id == metadata.current_snapshot_id;
    let current = metadata.snapshots.iter().find(is_current);
    Ok(current.and_then(|snapshot| snapshot.summary.total_data_files.as_ref()?.parse().ok()))
}
