//! Which of a folder's files are the parts of a table.
//!
//! Delta Lake, Hudi and Iceberg keep a log of which files count, and leave the others in place. Such
//! a table is read only where its log shows that rows were never deleted or replaced.

mod delta;
mod hudi;
mod iceberg;
mod logged;
mod sift;

use std::{
    cmp::Ordering,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{SHOWN, TablePart, parquet, partition, starts_as_parquet};
use crate::{
    io::{Disk, Error, FolderListing, Result, extension},
    text::{first_few, inner_extension, quote},
};

/// The extensions of hidden files that may hold rows.
const TABLES: [&str; 4] = ["parquet", "csv", "tsv", "txt"];

/// Hidden folders in which writers keep their own records.
const RECORDS: [&str; 6] = [
    "_delta_log",
    "_change_data",
    "_symlink_format_manifest",
    ".hoodie",
    "_spark_metadata",
    ".git",
];

/// How the names of files that only describe a table start.
const DOCUMENTS: [&str; 3] = ["readme", "license", "licence"];

/// A table's files, and notes on what else is in its folder.
#[derive(Clone)]
pub(crate) struct TableParts {
    pub files: Arc<[TablePart]>,
    pub(super) notes: Vec<String>,
}

impl From<Vec<TablePart>> for TableParts {
    fn from(files: Vec<TablePart>) -> Self {
        Self { files: files.into(), notes: Vec::new() }
    }
}

impl TableParts {
    /// The parts of the table in `folder`, in the order of their numbers.
    pub fn in_folder(folder: &Path, disk: &Arc<Disk>) -> Result<Self> {
        let refuse = |problem: &str| Err(Error::invalid(folder, problem));
        if folder.join("_temporary").exists() && !folder.join("_SUCCESS").exists() {
            return refuse(
                "it has `_temporary` and no `_SUCCESS`, so the job that writes it has not finished",
            );
        }
        let FolderListing { mut files, mut hidden } = FolderListing::of(folder)?;
        files.retain(|path| extension(path) != "crc");
        let uncommitted = sift::sift(folder, &mut files, &hidden, disk)?;
        let mut strangers = remove_strangers(&mut files);
        if files.is_empty() {
            return refuse("this folder has no parts of a table; name a file");
        }
        let is_mixed = files.iter().any(|path| inner_extension(path) != inner_extension(&files[0]));
        if is_mixed && !files.iter().all(|path| is_called_part(path)) {
            return refuse(
                "this folder holds several kinds of file, and not the parts of one table; name a file",
            );
        }
        strangers.retain(|path| !is_document(path));
        hidden.retain(|path| may_hold_rows(path));

        let notes = [
            passed_over(folder, &uncommitted, "that the table's log does not list"),
            passed_over(folder, &strangers, "unlike the parts"),
            passed_over(folder, &hidden, "whose names start with `.` or `_`"),
            own_key(folder),
        ];
        files.sort_by(|one, other| natural_order(one, other));
        let files = files.into_iter().map(|path| TablePart::Closed(disk.clone(), path)).collect();
        Ok(Self { files, notes: notes.into_iter().flatten().collect() })
    }

    /// The parts of several tables, in turn.
    pub fn joined(tables: &[Self]) -> Self {
        let files = tables.iter().flat_map(|table| table.files.iter().cloned()).collect();
        Self { files, notes: tables.iter().flat_map(|table| table.notes.clone()).collect() }
    }

    /// Checks the checksums of Parquet's pages, of which reading sees only those in used columns.
    pub fn verify(&self) -> Result<()> {
        for part in self.files.iter() {
            let file = part.open()?;
            if starts_as_parquet(&file)? {
                parquet::verify(file)?;
            }
        }
        Ok(())
    }
}

fn name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_encoded_bytes()
}

fn is_called_part(path: &Path) -> bool {
    name(path).starts_with(b"part")
}

fn is_document(path: &Path) -> bool {
    let name = name(path).to_ascii_lowercase();
    extension(path) == "md" || DOCUMENTS.iter().any(|start| name.starts_with(start.as_bytes()))
}

/// Beside files that are called parts, removes and returns those with another extension.
fn remove_strangers(files: &mut Vec<PathBuf>) -> Vec<PathBuf> {
    let Some(usual) = files.iter().find(|path| is_called_part(path)).map(|path| extension(path))
    else {
        return Vec::new();
    };
    let belongs =
        |path: &Path| is_called_part(path) || !usual.is_empty() && extension(path) == usual;
    files.extract_if(.., |path| !belongs(path)).collect()
}

/// Whether a hidden file is a table, or a hidden folder has one in it.
fn may_hold_rows(hidden: &Path) -> bool {
    // macOS keeps a file's attributes under its name with `._` before it.
    let is_table =
        |path: &Path| TABLES.contains(&&*inner_extension(path)) && !name(path).starts_with(b"._");
    if RECORDS.iter().any(|records| name(hidden) == records.as_bytes()) {
        false
    } else if hidden.is_dir() {
        FolderListing::of(hidden)
            .map_or(true, |found| found.files.iter().any(|path| is_table(path)))
    } else {
        is_table(hidden)
    }
}

/// A note that counts the `paths`, and names the first.
fn passed_over(folder: &Path, paths: &[PathBuf], which: &str) -> Option<String> {
    let relative = |path: &PathBuf| {
        quote(path.strip_prefix(folder).unwrap_or(path).as_os_str().as_encoded_bytes())
    };
    let (count, shown) = (paths.len(), first_few(paths.iter().map(relative), SHOWN));
    (count > 0).then(|| format!("files {which} are not read ({count}): {shown}"))
}

/// A note on the key of a folder that is itself one partition of a table.
fn own_key(folder: &Path) -> Option<String> {
    let key = quote(&partition::key_and_value(name(folder))?.0);
    Some(format!("the key {key} in its own name is not a column; to use it, name the folder above"))
}

/// Compares paths so that `part-9` comes before `part-10`.
pub(crate) fn natural_order(one: &Path, other: &Path) -> Ordering {
    fn pieces(path: &Path) -> impl Iterator<Item = (usize, &[u8])> {
        let bytes = path.as_os_str().as_encoded_bytes();
        bytes.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|piece| {
            let digits = &piece[piece.iter().take_while(|&&byte| byte == b'0').count()..];
            if piece[0].is_ascii_digit() { (digits.len(), digits) } else { (usize::MAX, piece) }
        })
    }
    pieces(one).cmp(pieces(other))
}
