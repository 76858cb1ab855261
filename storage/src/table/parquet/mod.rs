//! A table in Parquet. It is read a page at a time and its footer a row group at a time, so neither
//! the size nor the number of row groups matters.

mod arrow;
mod checksums;
mod chunk;
mod column;
mod footer;
mod groups;
mod meaning;
mod pages;
mod pandas;
mod scan;
mod schema;
mod thrift;

use std::sync::Arc;

use spmill_matrix::{Bytes, Dtype};

pub(crate) use self::{checksums::verify, footer::Footer};
use self::{chunk::Levels, pages::Pages};
use super::{
    TablePart,
    heading::{ColumnOrigin, Heading},
};
use crate::{
    io::{File, Result},
    text::quote,
};

/// The memory that each of a file's columns takes during a pass, whether it is read or not.
const COLUMN_BYTES: u64 = 192;

/// Pages of up to this size, which covers writers' defaults, are read under any budget.
const USUAL_PAGE: u64 = 3 << 19;

/// The number of values that are decoded at once, unless a row has more.
const BATCH: u64 = 8 << 10;

/// The most columns in any of a table's parts, and the size of its largest column chunk.
#[derive(Clone, Copy, Default)]
pub(crate) struct ParquetSizes {
    columns: u64,
    chunk: u64,
}

impl ParquetSizes {
    pub fn memory_needed(&self, columns: usize) -> u64 {
        let pages = self.chunk.max(USUAL_PAGE).saturating_mul(resident_pages(columns));
        pages.saturating_add(COLUMN_BYTES * self.columns)
    }
}

/// The pages in memory at once. Each column has a dictionary and a data page, and one column also
/// has its next page, compressed and decompressed.
fn resident_pages(columns: usize) -> u64 {
    2 * columns as u64 + 2
}

/// The largest page that fits `memory` while so many columns are read at once.
fn page_limit(footer: &Footer, columns: usize, memory: Bytes) -> Result<u64> {
    let schema = COLUMN_BYTES * footer.leaves.len() as u64;
    let Some(room) = memory.0.checked_sub(schema) else {
        // A reader may get only half of what is added, and the budget keeps a reserve.
        let more = Bytes((3 * (schema - memory.0)).next_multiple_of(1 << 20));
        return Err(footer.file.invalid(format!(
            "its {} columns do not fit the budget; raise \0--memory\0 by {more:#}, or save each row as \
             a list",
            footer.leaves.len()
        )));
    };
    Ok((room / resident_pages(columns)).max(USUAL_PAGE))
}

/// Reads the footers of all the parts, checks that their columns agree, and counts their rows.
pub(super) fn survey(parts: &[TablePart]) -> Result<(ParquetSizes, Vec<Heading>, u64)> {
    let (mut extent, mut rows) = (ParquetSizes::default(), 0u64);
    // The first part that has rows gives the columns of all.
    let mut first: Option<(Footer, Vec<Heading>)> = None;
    let mut range_index_holds = true;
    let range_name = |footer: &Footer| footer.range_index.as_ref().and_then(|index| index.name());
    for part in parts {
        let (footer, headings) = Footer::with_headings(part.open()?)?;
        extent.chunk = extent.chunk.max(footer.largest_chunk);
        extent.columns = extent.columns.max(headings.len() as u64);
        let own_rows = footer.rows();
        let fits = footer.range_index.as_ref().is_some_and(|index| index.fits(own_rows));
        range_index_holds &= fits || own_rows == 0;
        match first.as_ref().filter(|_| rows > 0) {
            None => first = Some((footer, headings)),
            Some(_) if own_rows == 0 => {}
            Some((model, expected)) => {
                require_same(&footer.file, &headings, expected)?;
                range_index_holds &= range_name(&footer) == range_name(model);
            }
        }
        rows = rows.saturating_add(own_rows);
    }
    let (footer, mut headings) = first.expect("a table has a part");
    footer.mark_durations(&mut headings);
    let name = range_name(&footer).map(String::into_bytes);
    if name.is_some() && headings.iter().all(|heading| heading.name != name) {
        let origin = if range_index_holds { ColumnOrigin::Index } else { ColumnOrigin::LostIndex };
        let dtype = Some(Dtype::I64);
        headings.push(Heading { name, aside: true, dtype, origin, ..Heading::default() });
    }
    Ok((extent, headings, rows))
}

fn require_same(part: &File, headings: &[Heading], expected: &[Heading]) -> Result<()> {
    if headings == expected {
        return Ok(());
    }
    let odd = headings.iter().enumerate().find(|&(at, own)| expected.get(at) != Some(own));
    let column = odd.map_or("the number of columns".into(), |(_, heading)| {
        format!("column {}", quote(heading.name.as_deref().unwrap_or_default()))
    });
    Err(part.invalid(format!(
        "{column} differs from the other parts in name, type or length; give them all the same \
         columns"
    )))
}

/// Shows `visit` each value that is not null in the columns with these `names`, and which of the
/// names it is under. This is how the checkpoint of a table's log is read.
pub(super) fn each_value(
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
