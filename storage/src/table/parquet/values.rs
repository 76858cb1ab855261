//! A pass over columns that may hold nulls, in which values are not matched up into rows.

use std::sync::Arc;

use super::{
    BATCH, Footer,
    chunk::{self, Levels},
    pages::Pages,
    sizes::USUAL_PAGE,
};
use crate::io::{File, Result};

/// Shows `visit` each value that is not null in the columns with these `names`, and which of the
/// names it is under. This is how the checkpoint of a table's log is read.
pub(crate) fn each_value(
    file: File,
    names: &[&str],
    mut visit: impl FnMut(&str, &[u8]) -> Result<()>,
) -> Result<()> {
    let (footer, headings) = Footer::with_headings(file.clone())?;
    let pages = Arc::new(Pages::new(file.clone(), footer.largest_chunk.max(USUAL_PAGE)));
    let position = |name: &str| {
        headings.iter().position(|heading| heading.name.as_deref() == Some(name.as_bytes()))
    };
    for group in footer.groups() {
        let group = group?;
        for (name, at) in names.iter().filter_map(|name| Some((name, position(name)?))) {
            let unreadable = |why: String| {
                pages.failure().unwrap_or_else(|| file.invalid(format!("column `{name}`: {why}")))
            };
            let mut decoder =
                chunk::open(&footer.leaves[at], &group, at, &pages).map_err(unreadable)?;
            for first in group.rows.clone().step_by(BATCH as usize) {
                let count = BATCH.min(group.rows.end - first) as usize;
                decoder.read(count, &mut Levels::default()).map_err(unreadable)?;
                decoder.cells().iter().try_for_each(|cell| visit(name, &cell.text()))?;
            }
        }
    }
    Ok(())
}
