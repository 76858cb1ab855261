//! Which of a table's columns are an edge's source, target and weight.

use spmill_matrix::{Column, Fields};

use crate::{
    Result,
    table::Table,
    text::{Expected, Sample},
};

/// The usual names of the source, the target and the weight, the likeliest first.
const NAMES: [[&str; 3]; 3] =
    [["source", "src", "from"], ["target", "dst", "to"], ["weight", "w", "value"]];

/// The names that the user gives, as against positions.
pub(crate) fn asked<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<&'a str> {
    let names = columns.into_iter().filter_map(|column| match column {
        Column::Name(name) if name.parse::<u64>().is_err() => Some(&**name),
        _ => None,
    });
    names.collect()
}

/// What a table of edges may look like. Its ids are numbers, or may be `words`.
pub(crate) fn expected(fields: &Fields, words: bool) -> Expected<'_> {
    let asked = asked([&fields.source, &fields.target, &fields.weight].into_iter().flatten());
    Expected { asked, usual: NAMES.as_flattened(), words, values: false }
}

/// The positions of the source, the target and any weight, and notes on what the user might not
/// expect of them.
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
    for (role, given) in [&fields.source, &fields.target, &fields.weight].into_iter().enumerate() {
        found[role] =
            given.as_ref().map(|column| table.find(column, NAMES[role][0])).transpose()?;
    }
    let names: Vec<_> = headings.iter().map(|heading| heading.name.as_deref()).collect();
    by_name(&names, &mut found).map_err(refuse)?;

    let is_named = names[0].is_some();
    let taken = found;
    let mut free =
        (0..headings.len()).filter(|&at| !headings[at].aside && !taken.contains(&Some(at)));
    let mut guessed = Vec::new();
    for (place, [name, ..]) in found.iter_mut().zip(NAMES).take(2).filter(|(at, _)| at.is_none()) {
        let column = *place.insert(free.next().ok_or_else(|| {
            refuse(format!(
                "there is no column for the {name}; write each edge as `source target [weight]`, \
                 parted by spaces, tabs, commas, semicolons or bars"
            ))
        })?);
        guessed.push(format!("{} is taken for the {name}", table.label(column)));
    }
    if is_named && !guessed.is_empty() {
        notes.push(format!("column {}", guessed.join(", and ")));
    } else if !is_named && found[2].is_none() {
        // With ends from elsewhere, no column is the third.
        found[2] = free.next().filter(|&third| found[..2].iter().all(|&end| end < Some(third)));
    }
    notes.extend(sample.filter(|_| !is_named).and_then(|sample| misleading_comment(sample, found)));

    let chosen: Vec<_> = found.into_iter().flatten().collect();
    let hint = if found[2].is_some() {
        ""
    } else {
        "; a column of weights is named `weight`, or given by --weight"
    };
    Ok((chosen.clone(), [table.notes(&chosen, hint), notes].concat()))
}

/// Finds the roles that have no column yet by their usual names.
fn by_name(
    names: &[Option<&[u8]>],
    found: &mut [Option<usize>; 3],
) -> std::result::Result<(), String> {
    let taken = *found;
    for (place, usual) in found.iter_mut().zip(NAMES).filter(|(place, _)| place.is_none()) {
        let columns = |usual: &'static str| {
            let is = move |name: &[u8]| name.eq_ignore_ascii_case(usual.as_bytes());
            (0..names.len())
                .filter(move |&at| names[at].is_some_and(is) && !taken.contains(&Some(at)))
        };
        let Some(name) = usual.into_iter().find(|name| columns(name).next().is_some()) else {
            continue;
        };
        if columns(name).count() > 1 {
            return Err(format!("more than one column is named `{name}`; rename all but one"));
        }
        *place = columns(name).next();
    }
    Ok(())
}

/// NumPy writes its header as a comment. It names nothing, so say where it would have mattered.
fn misleading_comment(sample: &Sample, found: [Option<usize>; 3]) -> Option<String> {
    let comment = sample.comment.as_ref()?;
    let names = sample.fields(comment).into_iter();
    let mut names: Vec<_> =
        names.map(|name| Some(name.strip_prefix(b"#").unwrap_or(name).trim_ascii())).collect();
    if names.len() == sample.width + 1 {
        names.remove(0);
    }
    let mut named = [None; 3];
    by_name(&names, &mut named).ok()?;
    let is_header = names.len() == sample.width && named[0].is_some() && named[1].is_some();
    (is_header && named != found).then(|| {
        format!(
            "line {} is a comment, so columns are taken as source, target and weight in that \
             order; remove its `#` to make it the header",
            comment.number
        )
    })
}
