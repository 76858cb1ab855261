//! Which of a table's columns are an edge's source, target and weight.

use crate::text::{Header, Table, quote};

/// The usual names of the source, the target and the weight, the likeliest first.
const NAMES: [[&str; 3]; 3] =
    [["source", "src", "from"], ["target", "dst", "to"], ["weight", "w", "value"]];

/// The most columns or lines that notes name.
const SHOWN: usize = 5;

/// What a column is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Source,
    Target,
    Weight,
    Unused,
}

const ROLES: [Role; 3] = [Role::Source, Role::Target, Role::Weight];

fn is(name: &[u8], usual: &str) -> bool {
    name.eq_ignore_ascii_case(usual.as_bytes())
}

pub(super) fn is_usual(name: &[u8]) -> bool {
    NAMES.as_flattened().iter().any(|usual| is(name, usual))
}

/// Each column's role. Whatever the user might not expect of that goes to `notes`.
pub(super) fn roles(table: &Table, notes: &mut Vec<String>) -> Result<Vec<Role>, String> {
    for title in table.titles.iter().take(SHOWN) {
        notes.push(format!("line {}, {}, is taken for a title", title.number, quote(&title.text)));
    }
    let mut roles = vec![Role::Unused; table.width];
    let line = match (&table.header, table.rows.first()) {
        (Some(Header { line, names }), _) => {
            by_name(names, &mut roles).map_err(|problem| format!("line {line}: {problem}"))?;
            *line
        }
        (None, Some(row)) => row.number,
        (None, None) => return Ok(roles),
    };

    // Left out are an index, which has no name, and a spreadsheet's empty columns.
    let rows: Vec<_> = table.rows.iter().map(|row| table.fields(row)).collect();
    let counts = |&column: &usize| match &table.header {
        Some(Header { names, .. }) => {
            !names[column].is_empty() && !names[column].starts_with(b"Unnamed: ")
        }
        None => rows.iter().any(|row| row.get(column).is_some_and(|field| !field.is_empty())),
    };
    let label = |column: usize| match &table.header {
        Some(Header { names, .. }) => quote(&names[column]),
        None => (column + 1).to_string(),
    };
    let free: Vec<_> =
        (0..table.width).filter(counts).filter(|&c| roles[c] == Role::Unused).collect();
    let mut free = free.into_iter();
    let mut guessed = Vec::new();
    for (role, [name, ..]) in ROLES.into_iter().zip(NAMES).take(2) {
        if !roles.contains(&role) {
            let column = free.next().ok_or_else(|| {
                format!(
                    "line {line}: there is no column for the {name}; write each edge as `source \
                     target [weight]`, parted by spaces, tabs, commas, semicolons or bars"
                )
            })?;
            roles[column] = role;
            guessed.push(format!("{} is taken for the {name}", label(column)));
        }
    }
    if table.header.is_none() {
        free.next().into_iter().for_each(|column| roles[column] = Role::Weight);
        notes.extend(misleading_comment(table, &roles));
    } else if !guessed.is_empty() {
        notes.push(format!("column {}", guessed.join(", and ")));
    }

    let unused: Vec<_> = free.map(label).collect();
    if !unused.is_empty() {
        let more = if unused.len() > SHOWN { ", ..." } else { "" };
        let hint = if roles.contains(&Role::Weight) {
            ""
        } else {
            "; a column of weights is named `weight`"
        };
        notes.push(format!(
            "unused columns: {}{more}{hint}",
            unused[..unused.len().min(SHOWN)].join(", ")
        ));
    }
    Ok(roles)
}

fn by_name(names: &[Vec<u8>], roles: &mut [Role]) -> Result<(), String> {
    for (role, usual) in ROLES.into_iter().zip(NAMES) {
        let columns = |usual| (0..names.len()).filter(move |&column| is(&names[column], usual));
        let Some(name) = usual.into_iter().find(|name| columns(name).next().is_some()) else {
            continue;
        };
        if columns(name).count() > 1 {
            return Err(format!("more than one column is named `{name}`; rename all but one"));
        }
        columns(name).for_each(|column| roles[column] = role);
    }
    Ok(())
}

/// NumPy writes its header as a comment. It names nothing, so say where it would have mattered.
fn misleading_comment(table: &Table, roles: &[Role]) -> Option<String> {
    let comment = table.comment.as_ref()?;
    let mut names: Vec<_> = table
        .fields(comment)
        .iter()
        .map(|name| name.strip_prefix(b"#").unwrap_or(name).trim_ascii().to_vec())
        .collect();
    if names.len() == roles.len() + 1 {
        names.remove(0);
    }
    let mut named = vec![Role::Unused; names.len()];
    by_name(&names, &mut named).ok()?;
    let is_header = named.len() == roles.len()
        && named.contains(&Role::Source)
        && named.contains(&Role::Target);
    (is_header && named != roles).then(|| {
        format!(
            "line {} is a comment, so columns are taken as source, target and weight in that \
             order; remove its `#` to make it the header",
            comment.number
        )
    })
}
