//! Which of a table's first lines are titles, which is the header, and which is the first row.
//!
//! A line is passed over as a title only if it cannot be a damaged row. Any other stays among the
//! rows, where reading it gives an error.

use super::{
    dialect::Separator,
    hints::TableHints,
    number::{ParsedNumber, integer, truth},
};

/// A line of the sample.
#[derive(Clone)]
pub(crate) struct Line {
    /// The line's number, counted from 1.
    pub number: u64,
    pub text: Vec<u8>,
}

/// Whether a field is a number, a boolean, or what spreadsheets and R write for a missing number.
/// Any of these suggests a row of data.
pub(super) fn is_number(field: &[u8]) -> bool {
    ParsedNumber::parse(field).is_some()
        || truth(field).is_some()
        || matches!(field, b"NA" | b"#N/A")
}

pub(super) fn numbers(fields: &[&[u8]]) -> usize {
    fields.iter().filter(|field| is_number(field)).count()
}

fn starts_with_number(row: &[&[u8]]) -> bool {
    row.iter().find(|field| !field.is_empty()).is_some_and(|field| is_number(field))
}

/// The fields of each line of the sample. No line is empty.
type Cells<'a> = [Vec<&'a [u8]>];

/// The number of a header's line, and its names.
pub(super) type HeaderLine = (u64, Vec<Vec<u8>>);

/// Returns the header, if there is one, and the index of the first line that must be read as a row.
pub(super) fn find(
    cells: &Cells<'_>,
    lines: &[Line],
    separator: Separator,
    expected: &TableHints<'_>,
    repeats: bool,
) -> (Option<HeaderLine>, usize) {
    let mut first = match expected.words || expected.values {
        true => first_mixed_row(cells, separator),
        false => first_numeric_row(cells),
    };
    first += usize::from(is_numbered_header(&cells[first..], expected));

    // In a table of words, only known names tell a header from a row. With blanks as separators a
    // title can look like either, so the search goes further.
    let reach = first + if separator == Separator::Blanks { 3 } else { 1 };
    let certain = (0..reach.min(cells.len())).find(|&at| {
        let usual = expected.known(&cells[at]) > 1 && expected.asked.is_empty();
        let words = numbers(&cells[at]) == 0 && (usual && at >= first || repeats && at == 0);
        words || expected.is_asked_for(&cells[at])
    });
    let certain = certain.or(is_edge_header(&cells[first..], expected).then_some(first));
    first = certain.map_or(first, |at| first.max(at + 1));

    let width = cells.get(first).map(Vec::len);
    let lacks_index = |at: usize| {
        Some(cells[at].len() + 1) == width
            && has_row_names(&cells[first..], &lines[first], &lines[at])
    };
    let fits = |at: usize| {
        // Where separators mark empty fields, a row may leave its last columns empty.
        let len = cells[at].len();
        let spans = |width| len == width || len > width && separator != Separator::Blanks;
        let filled = cells[at].iter().filter(|field| !field.is_empty()).count();
        filled > 1 && (width.is_none_or(spans) || lacks_index(at))
            || expected.values && (Some(len) == width || lacks_index(at))
    };

    // A line of known names is the header even if the rows will not match it.
    let names = |&at: &usize| expected.known(&cells[at]);
    let named = (0..first).filter(|&at| {
        names(&at) > 0 && fits(at) || names(&at) > 1 && expected.known(&cells[at][..1]) == 1
    });
    let named = certain.or(named.max_by_key(names));
    let is_words =
        |at: usize| numbers(&cells[at]) == 0 || is_numbered_header(&cells[at..], expected);
    let header = named.or((0..first).rfind(|&at| width.is_some() && fits(at) && is_words(at)));

    // A line as wide as the rows may itself be a row. It counts as a title only above a header of
    // known names.
    let may_be_row = |&at: &usize| match header {
        Some(header) if at >= header => at > header,
        _ => named.is_none() && width.is_none_or(|width| cells[at].len() == width),
    };
    let start = (0..first).find(may_be_row).unwrap_or(first);
    let header = header.filter(|&at| at < start).map(|at| {
        let index = lacks_index(at).then_some(&[][..]);
        (lines[at].number, index.iter().chain(&cells[at]).map(|name| name.to_vec()).collect())
    });
    (header, start)
}

/// The first line that looks like a row of numbered nodes: it starts with a number, or, in a table
/// whose rows start with a label, it holds two.
fn first_numeric_row(cells: &Cells<'_>) -> usize {
    let first = match cells.iter().rfind(|row| numbers(row) > 1) {
        Some(last) if !starts_with_number(last) => cells.iter().position(|row| numbers(row) > 1),
        _ => cells.iter().position(|row| starts_with_number(row)),
    };
    first.unwrap_or(cells.len())
}

/// The first line with numbers in the columns where the sample's later half has them. If there are
/// no such columns, it is the first line of full width.
fn first_mixed_row(cells: &Cells<'_>, separator: Separator) -> usize {
    let Some(width) = cells.last().map(Vec::len) else { return 0 };
    let numeric = numeric_columns(&cells[cells.len() / 2..], width);
    let is_row = |row: &Vec<&[u8]>| {
        let found = numeric.iter().filter(|&&column| holds_number(row, column)).count();
        match numeric.len() {
            0 if separator == Separator::Blanks => row.len() == width || starts_with_number(row),
            0 => row.len() >= width.min(2) || starts_with_number(row),
            all => {
                let whole = found == all && separator != Separator::Blanks && row.len() <= width;
                whole || found > 0 && row.len() == width || starts_with_number(row)
            }
        }
    };
    cells.iter().position(is_row).unwrap_or(cells.len())
}

fn holds_number(row: &[&[u8]], column: usize) -> bool {
    row.get(column).is_some_and(|field| is_number(field))
}

/// The columns in which most `rows` hold numbers. A damaged row does not make a column one of words.
pub(super) fn numeric_columns(rows: &Cells<'_>, width: usize) -> Vec<usize> {
    let is_numeric = |&column: &usize| {
        4 * rows.iter().filter(|row| holds_number(row, column)).count() >= 3 * rows.len()
    };
    (0..width).filter(is_numeric).collect()
}

/// Whether the first line names the ends of edges. Names such as `node1` and `u` may be ids too,
/// and are taken for ids if the rows below have more of their kind.
fn is_edge_header(cells: &Cells<'_>, expected: &TableHints<'_>) -> bool {
    fn stem(field: &[u8]) -> &[u8] {
        &field[..field.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1)]
    }
    let [top, rows @ ..] = cells else { return false };
    let is_like_top = |field: &&[u8]| top.iter().take(2).any(|name| stem(name) == stem(field));
    let mut ids = rows.iter().filter(|&row| row != top).flat_map(|row| row.iter().take(2));
    numbers(top) == 0 && expected.names_edges(top) && !ids.any(is_like_top)
}

/// pandas numbers the columns that have no names. Either it leaves the name of its index empty, or
/// the table holds values, and some column has no other integer.
fn is_numbered_header(cells: &Cells<'_>, expected: &TableHints<'_>) -> bool {
    let [top, rows @ ..] = cells else { return false };
    match &top[..] {
        [[], names @ ..] => {
            rows.first().is_some_and(|next| !next[0].is_empty())
                && counts_from(0, names.iter().copied())
        }
        names => expected.values && counts_from(0, names.iter().copied()) && stands_out(top, rows),
    }
}

/// Whether a first row of 0, 1, 2 could be such a header. Most lists of edges start with `0 1`, so
/// there it must stand out from the other rows.
pub(super) fn may_be_numbered(cells: &Cells<'_>, expected: &TableHints<'_>) -> bool {
    let [top, rows @ ..] = cells else { return false };
    let counts = top.len() > 1 && !rows.is_empty() && counts_from(0, top.iter().copied());
    counts && (expected.values || stands_out(top, rows))
}

/// Whether the `top` row has the only integer of some column.
fn stands_out(top: &[&[u8]], rows: &Cells<'_>) -> bool {
    let lacks_integers = |column: usize| {
        let mut fields = rows.iter().filter_map(|row| row.get(column)).peekable();
        fields.peek().is_some() && fields.all(|field| integer(field).is_none())
    };
    (0..top.len()).any(lacks_integers)
}

/// Whether the rows start with R's row names, which have no name in the header. They are the only
/// quoted fields, or they count from 1. Above a single column, only quotes tell its name from a
/// title.
fn has_row_names(rows: &Cells<'_>, first: &Line, header: &Line) -> bool {
    let counted = rows.len() > 1 && counts_from(1, rows.iter().map(|row| row[0]));
    let quoted = first.text.starts_with(b"\"") && !first.text.ends_with(b"\"");
    (quoted || counted) && (rows[0].len() > 2 || quoted && header.text.starts_with(b"\""))
}

fn counts_from<'a>(first: u64, fields: impl Iterator<Item = &'a [u8]>) -> bool {
    fields.zip(first..).all(|(field, count)| field == count.to_string().as_bytes())
}
