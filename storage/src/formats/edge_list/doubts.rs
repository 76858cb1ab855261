//! Notes for edges that are read by the rules, and whose first rows suggest another meaning.

use std::ops::RangeInclusive;

use spmill_matrix::Relabel;

use super::names::ColumnName;
use crate::{
    formats::Keys,
    table::Table,
    text::{ParsedNumber, Sample, quote},
};

/// The notes for a table whose `chosen` columns are the source, the target and any weight.
pub(super) fn notes(table: &Table, chosen: &[usize], keys: &Keys) -> Vec<String> {
    let mut notes = Vec::from_iter(two_id_spaces(table, chosen, keys));
    if let Some(sample) = table.sample() {
        let rows = sample.row_fields();
        notes.extend(header_as_edge(sample, &rows).filter(|_| keys.names_nodes()));
        notes.extend(undirected_type(sample, &rows).filter(|_| !keys.reading.undirected));
        if let (None, None, Some(&weight)) = (&sample.header, &keys.fields.weight, chosen.get(2)) {
            notes.extend(times_as_weights(&rows, weight));
        }
    }
    notes
}

/// A note for a first row that may be a header of unusual names, which cannot be told from an edge
/// between two words.
fn header_as_edge(sample: &Sample, rows: &[Vec<&[u8]>]) -> Option<String> {
    let (first, later) = rows.split_first().filter(|_| sample.header.is_none())?;
    let is_words = first.iter().all(|id| id.iter().any(u8::is_ascii_alphabetic));
    (is_words && !later.iter().flatten().any(|id| first.contains(id))).then(|| {
        let (line, text) = (sample.rows[0].number, quote(&sample.rows[0].text));
        format!(
            "line {line}, {text}, is taken for an edge; if it is a header, name its columns with \
             \0--source\0 and \0--target\0"
        )
    })
}

/// A note for Gephi's column that says of each edge whether it is directed.
fn undirected_type(sample: &Sample, rows: &[Vec<&[u8]>]) -> Option<String> {
    let (_, names) = sample.header.as_ref()?;
    let column = names.iter().position(|name| name.eq_ignore_ascii_case(b"type"))?;
    let mut types = rows.iter().filter_map(|row| row.get(column));
    types.any(|kind| kind.eq_ignore_ascii_case(b"undirected")).then(|| {
        format!(
            "column {} calls edges undirected, but each is read in one direction; \0--undirected=true\0 \
             adds the other to all of them",
            quote(&names[column])
        )
    })
}

/// A note for weights that look like times, as in SNAP's temporal networks of `source target time`.
fn times_as_weights(rows: &[Vec<&[u8]>], column: usize) -> Option<String> {
    const TIMES: [RangeInclusive<f64>; 7] = [
        // Years, YYYYMMDD and YYYYMMDDhhmmss.
        1900.0..=2100.0,
        1900e4..=2100e4,
        1900e10..=2100e10,
        // Seconds since 1970, from 1976 to 2100, then milliseconds, microseconds and nanoseconds.
        2e8..=4.1e9,
        2e11..=4.1e12,
        2e14..=4.1e15,
        2e17..=4.1e18,
    ];
    let values = || rows.iter().filter_map(|row| ParsedNumber::parse(row.get(column)?));
    // Some data sets write 0 for a time that they do not know.
    let known = || values().map(|number| number.value).filter(|&value| value != 0.0);
    let fits = |times: &RangeInclusive<f64>| known().all(|value| times.contains(&value));
    (known().next().is_some() && TIMES.iter().any(fits)).then(|| {
        format!(
            "column {column} (from 0) is taken for the weight, but it looks like times; \
             \0--unweighted=true\0 leaves it out"
        )
    })
}

/// A note for Neo4j's id spaces. `:START_ID(Actor)` and `:END_ID(Movie)` may use the same id for
/// different nodes.
fn two_id_spaces(table: &Table, chosen: &[usize], keys: &Keys) -> Option<String> {
    let space =
        |end: usize| ColumnName::new(table.headings[*chosen.get(end)?].name.as_ref()?).space;
    let (sources, targets) = (space(0)?, space(1)?);
    let is_settled = keys.reading.shape.is_some()
        || keys.reading.offset.is_some()
        || keys.reading.relabel == Relabel::Separate
        || keys.nodes.iter().any(Option::is_some);
    (sources != targets && !is_settled).then(|| {
        format!(
            "its sources are in the id space {} and its targets in {}, but equal ids are taken for \
             one node; to keep the two apart, use \0--relabel=separate\0, or give a rectangular \0--shape\0 or a node table for each",
            quote(sources.as_bytes()),
            quote(targets.as_bytes())
        )
    })
}
