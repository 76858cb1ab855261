//! What the first lines of a table tell: its dialect, its header, and where its rows begin.
//!
//! A line is passed over as a title only if it cannot be a damaged row. Any other stays among the
//! rows, where reading it gives an error.

use super::{
    dialect::{Dialect, Separator, is_comment, is_void},
    lines::{Text, split_line},
    number::Number,
};
use crate::{File, Result, Unwatched};

/// The sample ends at this many lines or bytes, comments apart.
const SAMPLE_LINES: usize = 500;
const SAMPLE_BYTES: usize = 32 << 10;

/// A line of the sample.
pub(crate) struct Line {
    /// Counted from 1.
    pub number: u64,
    pub text: Vec<u8>,
}

/// The line that names the columns.
pub(crate) struct Header {
    pub line: u64,
    /// One for each column. An index's is empty.
    pub names: Vec<Vec<u8>>,
}

/// The start of a table of numbers.
pub(crate) struct Table {
    pub dialect: Dialect,
    /// The last comment above everything else.
    pub comment: Option<Line>,
    pub titles: Vec<Line>,
    pub header: Option<Header>,
    /// The first rows, and whether they are all that there are.
    pub rows: Vec<Line>,
    pub complete: bool,
    /// Columns, less empty ones at the end.
    pub width: usize,
}

impl Table {
    /// Samples `file`. A line with a name that is `known` is a header before any other.
    pub fn sample(file: &File, known: impl Fn(&[u8]) -> bool) -> Result<Self> {
        let (comment, mut lines, complete) = first_lines(file)?;
        let dialect = dialect(&lines);
        let cells: Vec<_> = lines.iter().map(|line| fields(dialect.separator, line)).collect();
        let (header, first) = header(&cells, &lines, dialect.separator, known);
        let width = header.as_ref().map_or(cells.get(first).map_or(0, Vec::len), |h| h.names.len());
        let rows = lines.split_off(first);
        lines.retain(|line| header.as_ref().is_none_or(|header| header.line != line.number));
        Ok(Self { dialect, comment, titles: lines, header, rows, complete, width })
    }

    /// The fields of one of its lines, less empty ones at the end.
    pub fn fields<'a>(&self, line: &'a Line) -> Vec<&'a [u8]> {
        fields(self.dialect.separator, line)
    }
}

fn first_lines(file: &File) -> Result<(Option<Line>, Vec<Line>, bool)> {
    let mut text = Text::new(file, 0, &Unwatched);
    let (mut comment, mut lines, mut number, mut bytes) = (None, Vec::new(), 0, 0);
    while let mut block @ [_, ..] = text.next()? {
        while !block.is_empty() {
            number += 1;
            let line = split_line(&mut block)
                .map_err(|problem| file.invalid(format!("line {number}: {problem}")))?;
            if is_comment(line) && lines.is_empty() {
                if line.to_ascii_lowercase().trim_ascii_start().starts_with(b"%%matrixmarket") {
                    return Err(file.invalid(format!(
                        "line {number}: Matrix Market is not a supported format; load it in Python \
                         and write it with scipy.sparse.save_npz"
                    )));
                }
                comment = Some(Line { number, text: line.into() });
            } else if !is_void(line) {
                if lines.len() == SAMPLE_LINES || bytes > SAMPLE_BYTES && lines.len() > 1 {
                    return Ok((comment, lines, false));
                }
                bytes += line.len();
                lines.push(Line { number, text: line.into() });
            }
        }
    }
    Ok((comment, lines, true))
}

fn fields(separator: Separator, line: &Line) -> Vec<&[u8]> {
    let mut fields = Vec::new();
    if separator.split(&line.text, &mut fields).is_err() {
        return vec![&line.text];
    }
    while fields.len() > 1 && fields.pop_if(|field| field.is_empty()).is_some() {}
    fields
}

fn is_number(field: &[u8]) -> bool {
    Number::parse(field).is_some()
}

fn numbers(fields: &[&[u8]]) -> usize {
    fields.iter().filter(|field| is_number(field)).count()
}

/// The separator under which most lines hold two numbers, or else two fields, and the decimal mark
/// that those numbers show.
fn dialect(lines: &[Line]) -> Dialect {
    let score = |&separator: &Separator| {
        let rows = lines.iter().map(|line| fields(separator, line));
        rows.fold((0, 0), |(numeric, parted), fields| {
            (numeric + usize::from(numbers(&fields) > 1), parted + usize::from(fields.len() > 1))
        })
    };
    // A title has spaces in it, so fields count only where there are no numbers to go by.
    let rank = |separator: &Separator| match score(separator) {
        (0, parted) => (0, parted),
        (numeric, _) => (numeric, 0),
    };
    let separator = Separator::ALL.into_iter().rev().max_by_key(rank).expect("separators");

    let rows = lines.iter().map(|line| fields(separator, line)).filter(|row| numbers(row) > 1);
    let plain = rows.flatten().filter_map(Number::parse).filter(|number| !number.groups);
    let usual = if separator == Separator::Byte(b';') { b',' } else { b'.' };
    Dialect { separator, mark: plain.filter_map(|number| number.mark).next().unwrap_or(usual) }
}

/// The sample's lines as fields. None is empty.
type Cells<'a> = [Vec<&'a [u8]>];

/// The header, if there is one, and the first line that must be read as a row.
fn header(
    cells: &Cells<'_>,
    lines: &[Line],
    separator: Separator,
    known: impl Fn(&[u8]) -> bool,
) -> (Option<Header>, usize) {
    let first = first_row(cells);
    let width = cells.get(first).map(Vec::len);
    let row_names = width.is_some() && has_row_names(&cells[first..], &lines[first]);
    let lacks_index = |at: usize| row_names && Some(cells[at].len() + 1) == width;
    let fits = |at: usize| {
        // Where separators mark empty fields, a row may leave its last columns empty.
        let len = cells[at].len();
        let spans = |width| len == width || len > width && separator != Separator::Blanks;
        let filled = cells[at].iter().filter(|field| !field.is_empty()).count();
        filled > 1 && (width.is_none_or(spans) || lacks_index(at))
    };

    // A line of known names is the header even if the rows will not match it.
    let names = |&at: &usize| cells[at].iter().filter(|field| known(field)).count();
    let named =
        (0..first).filter(|at| names(at) > 0 && fits(*at) || names(at) > 1 && known(cells[*at][0]));
    let named = named.max_by_key(names);
    let is_words = |at: usize| numbers(&cells[at]) == 0 || is_numbered_header(&cells[at..]);
    let header = named.or((0..first).rfind(|&at| width.is_some() && fits(at) && is_words(at)));

    // Only known names prove that a line as wide as the rows is a title, and not a row of names.
    let may_be_row = |&at: &usize| match header {
        Some(header) if at >= header => at > header,
        _ => named.is_none() && width.is_none_or(|width| cells[at].len() == width),
    };
    let first = (0..first).find(may_be_row).unwrap_or(first);
    let header = header.filter(|&at| at < first).map(|at| {
        let index = lacks_index(at).then_some(&[][..]);
        let names = index.iter().chain(&cells[at]).map(|name| name.to_vec()).collect();
        Header { line: lines[at].number, names }
    });
    (header, first)
}

/// The first line that looks like a row: it starts with a number, or, in a table whose rows start
/// with a label, it holds two.
fn first_row(cells: &Cells<'_>) -> usize {
    let starts_with_number = |row: &Vec<&[u8]>| {
        row.iter().find(|field| !field.is_empty()).is_some_and(|field| is_number(field))
    };
    let first = match cells.iter().rfind(|row| numbers(row) > 1) {
        Some(last) if !starts_with_number(last) => cells.iter().position(|row| numbers(row) > 1),
        _ => cells.iter().position(starts_with_number),
    };
    let first = first.unwrap_or(cells.len());
    first + usize::from(is_numbered_header(&cells[first..]))
}

/// pandas numbers the columns that have no names, and leaves the name of its index empty.
fn is_numbered_header(cells: &Cells<'_>) -> bool {
    let [top, next, ..] = cells else { return false };
    matches!((&top[..], &next[..]), ([[], names @ ..], [[_, ..], ..]) if names.len() > 1 && counts_from(0, names.iter().copied()))
}

/// R writes no name above its row names, which alone are quoted, or which count from 1.
fn has_row_names(rows: &Cells<'_>, first: &Line) -> bool {
    first.text.starts_with(b"\"") && !first.text.ends_with(b"\"")
        || rows.len() > 1 && counts_from(1, rows.iter().map(|row| row[0]))
}

fn counts_from<'a>(first: u64, fields: impl Iterator<Item = &'a [u8]>) -> bool {
    fields.zip(first..).all(|(field, count)| field == count.to_string().as_bytes())
}
