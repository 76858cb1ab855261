//! A Delta Lake table's log: its commits in JSON, and its checkpoints in Parquet.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    logged::{FileStatus, LoggedTable, entries},
    name,
};
use crate::{
    io::{Result, extension},
    table::{parquet, partition},
    text::quote,
};

const REMOVES: &str = "its log removes parts, whose rows would be read as if they were still there";
const DELETES: &str =
    "it has deletion vectors, whose rows would be read as if they were still there";

/// The columns of a checkpoint that matter.
const ADDED: &str = "add.path";
const REMOVED: &str = "remove.path";
/// A struct with a single member goes by its own name.
const ADDED_ALONE: &str = "add";
const REMOVED_ALONE: &str = "remove";
const DELETION_VECTOR: &str = "add.deletionVector.storageType";
const SCHEMA: &str = "metaData.schemaString";
const PARTITION_KEY: &str = "metaData.partitionColumns";

/// A line of a commit.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    add: Option<Add>,
    remove: Option<IgnoredAny>,
    meta_data: Option<DeltaMetadata>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Add {
    path: String,
    deletion_vector: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeltaMetadata {
    schema_string: Option<String>,
    partition_columns: Option<Vec<String>>,
}

/// The status of each of the table's files according to the log. Since a log that removes anything
/// is refused, the order of its actions does not matter.
pub(super) fn statuses(table: &LoggedTable<'_>) -> Result<Vec<FileStatus>> {
    let statuses = vec![FileStatus::Uncommitted; table.files.len()];
    let mut replay = LogReplay { table, statuses, keys: BTreeSet::new(), absent: None };
    let log = table.root.join("_delta_log");
    let files = entries(&log)?;
    let of_type = |wanted| {
        files.iter().filter(move |path| extension(path) == wanted && version(path).is_some())
    };
    of_type("json").try_for_each(|path| table.each_record(path, |action| replay.commit(action)))?;

    // A checkpoint may have several parts, and may keep its list of files in sidecars.
    let latest = of_type("parquet").filter_map(|path| version(path)).max();
    let sidecars = entries(&log.join("_sidecars"))?;
    let sidecars = sidecars.iter().filter(|path| extension(path) == "parquet");
    for path in of_type("parquet").filter(|path| version(path) == latest).chain(sidecars) {
        let columns =
            [REMOVED, REMOVED_ALONE, DELETION_VECTOR, SCHEMA, PARTITION_KEY, ADDED, ADDED_ALONE];
        let file = table.disk.open(path)?;
        parquet::each_value(file, &columns, |column, value| replay.checkpoint(column, value))?;
    }
    if !has_whole_history(&files) {
        return Err(table.refuse("some commits are missing from its log"));
    }
    replay.finish()
}

/// The version at the start of the name of a file in the log.
fn version(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.split('.').next()?.parse().ok()
}

/// Whether the log has every commit since its start, or since its last checkpoint.
fn has_whole_history(log: &[PathBuf]) -> bool {
    let is_checkpoint =
        |path: &&PathBuf| memchr::memmem::find(name(path), b".checkpoint").is_some();
    let checkpoint = log.iter().filter(is_checkpoint).filter_map(|path| version(path)).max();
    let commits = log.iter().filter(|path| extension(path) == "json");
    let commits = commits.filter_map(|path| version(path)).filter(|&at| Some(at) > checkpoint);
    let commits: BTreeSet<_> = commits.collect();
    let first = checkpoint.map_or(0, |version| version.saturating_add(1));
    commits.iter().zip(0..).all(|(&version, count)| version - first == count)
}

struct LogReplay<'a> {
    table: &'a LoggedTable<'a>,
    statuses: Vec<FileStatus>,
    /// The columns by which the table is partitioned.
    keys: BTreeSet<Vec<u8>>,
    /// A part that was added, and is not there.
    absent: Option<Vec<u8>>,
}

impl LogReplay<'_> {
    fn commit(&mut self, Action { add, remove, meta_data }: Action) -> Result<()> {
        if remove.is_some() {
            return Err(self.table.refuse(REMOVES));
        }
        if let Some(Add { path, deletion_vector }) = add {
            if deletion_vector.is_some() {
                return Err(self.table.refuse(DELETES));
            }
            self.add(path.as_bytes());
        }
        if let Some(DeltaMetadata { schema_string, partition_columns }) = meta_data {
            self.keys.extend(partition_columns.into_iter().flatten().map(String::into_bytes));
            self.check_schema(schema_string.unwrap_or_default().as_bytes())?;
        }
        Ok(())
    }

    fn checkpoint(&mut self, column: &str, value: &[u8]) -> Result<()> {
        match column {
            REMOVED | REMOVED_ALONE => return Err(self.table.refuse(REMOVES)),
            DELETION_VECTOR => return Err(self.table.refuse(DELETES)),
            SCHEMA => self.check_schema(value)?,
            PARTITION_KEY => drop(self.keys.insert(value.into())),
            _ => self.add(value),
        }
        Ok(())
    }

    /// Takes in a part, whose path is a URI that may be relative to the root.
    fn add(&mut self, uri: &[u8]) {
        let LoggedTable { root, folder, files, .. } = self.table;
        let local = partition::unescape(uri.strip_prefix(b"file:").unwrap_or(uri));
        let path = root.join(OsStr::from_bytes(&local));
        let is_elsewhere =
            !path.starts_with(root) || memchr::memmem::find(&local, b"://").is_some();
        match files.binary_search(&path) {
            Ok(at) => self.statuses[at] = FileStatus::TablePart,
            Err(_) if is_elsewhere || path.starts_with(folder) => self.absent = Some(local),
            Err(_) => {}
        }
    }

    fn check_schema(&self, schema: &[u8]) -> Result<()> {
        if serde_json::from_slice(schema).is_ok_and(|schema| maps_a_column(&schema)) {
            let why = "it uses column mapping, so its parts have other names for its columns";
            return Err(self.table.refuse(why));
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<FileStatus>> {
        let Self { table, statuses, keys, absent } = self;
        if let Some(path) = absent {
            return Err(table.refuse(&format!("its log lists {}, which is not here", quote(&path))));
        }
        let parts = table
            .files
            .iter()
            .zip(&statuses)
            .filter(|(_, status)| **status == FileStatus::TablePart);
        for (path, _) in parts {
            let own: BTreeSet<_> = partition::keys(table.root, path).map(|(key, _)| key).collect();
            if let Some(key) = keys.difference(&own).next() {
                return Err(table.refuse(&format!("only its log has its column {}", quote(key))));
            }
        }
        Ok(statuses)
    }
}

/// Whether any field in a schema is stored under another name than its own.
fn maps_a_column(schema: &Value) -> bool {
    let stored = &schema["metadata"]["delta.columnMapping.physicalName"];
    match schema {
        _ if !stored.is_null() && *stored != schema["name"] => true,
        Value::Array(fields) => fields.iter().any(maps_a_column),
        Value::Object(members) => members.values().any(maps_a_column),
        _ => false,
    }
}
