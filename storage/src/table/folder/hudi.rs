//! A Hudi table's timeline. A part is named `GROUP_TOKEN_INSTANT.parquet`, and a change to its rows
//! makes a later version of its group, or a hidden log file beside it.

use std::{collections::BTreeSet, path::Path};

use super::{
    logged::{FileStatus, LoggedTable, entries},
    name,
};
use crate::{
    io::{Result, extension},
    text::quote,
};

/// The status of each of the table's files according to the timeline.
pub(super) fn statuses(table: &LoggedTable<'_>) -> Result<Vec<FileStatus>> {
    let hoodie = table.root.join(".hoodie");
    let timeline = [entries(&hoodie)?, entries(&hoodie.join("timeline"))?].concat();
    if timeline.iter().any(|path| extension(path) == "replacecommit") {
        return Err(table.refuse("its timeline replaces parts"));
    }
    let commits =
        timeline.iter().filter(|path| matches!(&*extension(path), "commit" | "deltacommit"));
    let committed: BTreeSet<_> = commits.filter_map(|path| instant(name(path))).collect();
    // Commits before the start of the timeline have been archived.
    let earliest = timeline.iter().filter_map(|path| instant(name(path))).min();

    let folders: BTreeSet<_> = table.files.iter().filter_map(|path| path.parent()).collect();
    for folder in folders {
        if entries(folder)?.iter().any(|path| is_log_file(path)) {
            return Err(table.refuse("it has log files, which change the rows in its parts"));
        }
    }

    let mut groups = BTreeSet::new();
    let mut status = |path: &Path| {
        let pieces: Vec<_> = name(path).splitn(3, |&byte| byte == b'_').collect();
        let Some(written) = pieces.get(2).and_then(|last| instant(last)) else {
            return Err(
                table.refuse(&format!("{} is not named as its parts are", quote(name(path))))
            );
        };
        if !committed.contains(written) && earliest.is_none_or(|earliest| written >= earliest) {
            return Ok(FileStatus::Uncommitted);
        }
        if !groups.insert(path.with_file_name(String::from_utf8_lossy(pieces[0]).as_ref())) {
            return Err(table.refuse("it keeps older versions of parts beside the new ones"));
        }
        Ok(FileStatus::TablePart)
    };
    table.files.iter().map(|path| status(path)).collect()
}

/// The digits that `text` starts with, if there are any.
fn instant(text: &[u8]) -> Option<&[u8]> {
    text.split(|byte| !byte.is_ascii_digit()).next().filter(|digits| !digits.is_empty())
}

fn is_log_file(path: &Path) -> bool {
    name(path).starts_with(b".") && memchr::memmem::find(name(path), b".log.").is_some()
}
