//! Which of a table's columns are an edge's source, target and weight.

use spmill_matrix::Fields;

use super::names::{self, ColumnName, PLAIN};
use crate::{
    io::Result,
    table::Table,
    text::{Sample, TableHints},
};

/// The columns of the source, the target and the weight, as far as they are known.
type ChosenColumns = [Option<usize>; 3];

const WEIGHT: usize = 2;

/// The hints for sampling a table of edges. Its ids are numbers unless they may be `words`.
pub(crate) fn expected(fields: &Fields, words: bool) -> TableHints<'_> {
    let given = fields.of_edges().into_iter().flatten().map(|(column, _)| column);
    TableHints {
        usual: PLAIN.as_flattened(),
        is_edge_header: Some(names::is_header),
        words,
        ..TableHints::asking_for(given)
    }
}

/// Returns the positions of the source, the target and any weight, with notes on any choice that
/// the user might not expect.
pub(super) fn choose(table: &Table, fields: &Fields) -> Result<(Vec<usize>, Vec<String>)> {
    let Table { headings, .. } = table;
    let (sample, mut notes) = (table.sample(), Vec::new());
    if headings.is_empty() {
        return Ok((Vec::new(), table.notes(&[], "")));
    }
    let top =
        sample.and_then(|s| s.header.as_ref().map(|h| h.0).or(s.rows.first().map(|r| r.number)));
    let refuse = |problem: String| {
        table.invalid(top.map_or(String::new(), |line| format!("line {line}: ")) + &problem)
    };

    let mut found = [None; 3];
    for (role, given) in fields.of_edges().into_iter().enumerate() {
        found[role] = given.map(|(column, key)| table.find(column, key)).transpose()?;
    }
    let names = names_of(table);
    if names == names::RANKED && found == [None; 3] {
        // A column is a source, and a row a target. The ranks follow from the values.
        return Ok((vec![1, 0, 2], table.notes(&[0, 1, 2, 3], "")));
    }
    // An index or a partition key takes only a role that no other column is named for.
    let ordinary: Vec<&[u8]> = names
        .iter()
        .zip(headings)
        .map(|(&name, heading)| if heading.aside { &[] } else { name })
        .collect();
    let ordinary_are_sure = by_name(&ordinary, &mut found).map_err(refuse)?;
    let is_sure = by_name(&names, &mut found).map_err(refuse)? && ordinary_are_sure;
    let is_guessed = [0, 1].map(|end| !is_sure || found[end].is_none());

    let is_named = headings[0].name.is_some();
    let mut free: Vec<_> = (0..headings.len())
        .filter(|&at| !headings[at].aside && !found.contains(&Some(at)))
        .collect();
    if starts_with_row_ids(&free, &names) {
        free.remove(0);
    }
    let (mut free, mut guesses) = (free.into_iter(), Vec::new());
    for end in (0..2).filter(|&end| is_guessed[end]) {
        let name = PLAIN[end][0];
        let column = found[end].or_else(|| free.next()).ok_or_else(|| {
            refuse(format!(
                "there is no column for the {name}; write each edge as `source target [weight]`, \
                 parted by spaces, tabs, commas, semicolons or bars"
            ))
        })?;
        found[end] = Some(column);
        guesses.push(format!("{} is taken for the {name}", table.label(column)));
    }
    let is_unweighted = sample.and_then(|sample| sample.konect).is_some_and(|file| !file.weighted);
    if is_named && !guesses.is_empty() {
        let guesses = guesses.join(", and ");
        notes.push(format!("column {guesses}; \0--source\0 and \0--target\0 choose others"));
    } else if !is_named && found[WEIGHT].is_none() && !is_unweighted {
        // A weight is assumed only in a column after both ends.
        found[WEIGHT] =
            free.next().filter(|&third| found[..2].iter().all(|&end| end < Some(third)));
    }
    notes.extend(sample.and_then(|sample| misleading_comment(sample, found)));

    let chosen: Vec<_> = found.into_iter().flatten().collect();
    let hint = if found[WEIGHT].is_some() {
        ""
    } else {
        "; a column of weights is named `weight`, or given by \0--weight\0"
    };
    Ok((chosen.clone(), [table.notes(&chosen, hint), notes].concat()))
}

/// Whether an index or a partition key has the usual name of a source or a target, while the other
/// end is named too or the columns have no names.
pub(crate) fn has_end_aside(table: &Table) -> bool {
    let mut found = [None; 3];
    let is_sure = by_name(&names_of(table), &mut found) == Ok(true);
    let ends = &found[..2];
    is_sure
        && ends.iter().flatten().any(|&end| table.headings[end].aside)
        && (ends.iter().all(Option::is_some) || table.headings[0].name.is_none())
}

/// The name of each column, which is empty if it has none.
fn names_of(table: &Table) -> Vec<&[u8]> {
    table.headings.iter().map(|heading| heading.name.as_deref().unwrap_or_default()).collect()
}

/// Whether the `free` columns start as a database's table of links does: `id,user_id,item_id`.
fn starts_with_row_ids(free: &[usize], names: &[&[u8]]) -> bool {
    let &[first, second, third, ..] = free else { return false };
    let is_reference = |at: usize| ColumnName::new(names[at]).is_reference();
    ColumnName::new(names[first]).is_row_id() && is_reference(second) && is_reference(third)
}

/// Finds the roles that have no column yet by their names. Says whether those leave no doubt.
fn by_name(names: &[&[u8]], found: &mut ChosenColumns) -> std::result::Result<bool, String> {
    let given = *found;
    let is_given = |at: usize| given.contains(&Some(at));
    let names: Vec<&[u8]> =
        (0..names.len()).map(|at| if is_given(at) { &[] } else { names[at] }).collect();
    let parsed: Vec<_> = names.iter().map(|name| ColumnName::new(name)).collect();

    for (place, declared) in found.iter_mut().zip(names::declared_ends(&parsed)) {
        *place = place.or(declared);
    }
    for (place, plain) in found.iter_mut().zip(PLAIN).filter(|(place, _)| place.is_none()) {
        *place = by_plain_name(&names, plain)?;
    }
    found[WEIGHT] = found[WEIGHT].or_else(|| parsed.iter().position(ColumnName::is_weight));
    if found[..2].iter().all(Option::is_some) {
        return Ok(true);
    }
    if given[..2].iter().any(Option::is_some) {
        for (end, place) in found.iter_mut().enumerate().take(2) {
            *place = place.or_else(|| parsed.iter().position(|name| name.is_end(end)));
        }
        return Ok(true);
    }
    // A pair outranks a single plain name, such as a `source` that says where a row came from.
    let has_one_end = found[..2].iter().any(Option::is_some);
    let ends = names::paired_ends(&parsed).filter(|ends| ends.sure || !has_one_end);
    let Some(names::EndColumns { columns: [source, target], sure }) = ends else { return Ok(true) };
    *found = [Some(source), Some(target), found[WEIGHT]];
    Ok(sure)
}

/// The column that has the first of the `plain` names that any has.
fn by_plain_name(names: &[&[u8]], plain: [&str; 3]) -> std::result::Result<Option<usize>, String> {
    for name in plain {
        let is_named = |&at: &usize| names[at].eq_ignore_ascii_case(name.as_bytes());
        match (0..names.len()).filter(is_named).collect::<Vec<_>>()[..] {
            [] => {}
            [column] => return Ok(Some(column)),
            _ => return Err(format!("more than one column is named `{name}`; rename all but one")),
        }
    }
    Ok(None)
}

/// A note for a comment that looks like a header and would have chosen other columns. NumPy writes
/// its headers as comments, and comments are ignored.
fn misleading_comment(sample: &Sample, found: ChosenColumns) -> Option<String> {
    let (line, names) = sample.commented_names()?;
    let mut named = [None; 3];
    let is_header = by_name(&names, &mut named).ok()? && named[..2].iter().all(Option::is_some);
    (is_header && named != found).then(|| {
        format!(
            "line {line} is a comment, so columns are taken as source, target and weight in that \
             order; remove its `#` to make it the header"
        )
    })
}
