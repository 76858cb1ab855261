//! The columns and the size of a table, from the footers of all its parts.

use spmill_matrix::Dtype;

use super::{Footer, ParquetSizes, label};
use crate::{
    io::{File, Result},
    table::{ColumnOrigin, Heading, TablePart},
};

/// Reads the footers of all the parts, checks that their columns agree, and counts their rows.
pub(crate) fn survey(parts: &[TablePart]) -> Result<(ParquetSizes, Vec<Heading>, u64)> {
    let (mut sizes, mut rows) = (ParquetSizes::default(), 0u64);
    // The first part that has rows gives the columns of all.
    let mut first: Option<(Footer, Vec<Heading>)> = None;
    let mut range_index_holds = true;
    let range_name = |footer: &Footer| footer.range_index.as_ref().and_then(|index| index.name());
    for part in parts {
        let (footer, headings) = Footer::with_headings(part.open()?)?;
        sizes.include(&footer);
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
    Ok((sizes, headings, rows))
}

fn require_same(part: &File, headings: &[Heading], expected: &[Heading]) -> Result<()> {
    if headings == expected {
        return Ok(());
    }
    let odd = headings.iter().enumerate().find(|&(at, own)| expected.get(at) != Some(own));
    let column = odd.map_or("the number of columns".into(), |(_, heading)| label(heading));
    Err(part.invalid(format!(
        "{column} differs from the other parts in name, type or length; give them all the same \
         columns"
    )))
}
