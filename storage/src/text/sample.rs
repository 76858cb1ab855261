//! What the first lines of a table tell: its dialect, its header, and where its rows begin.

use super::{
    dialect::{Dialect, Separator, is_comment, is_void},
    header::{self, Expected, numbers},
    number::Number,
    rows::Text,
};
use crate::{File, Result, Unwatched};

/// The sample ends at this many lines or bytes, comments apart, but has a few of the longest.
const SAMPLE_LINES: usize = 500;
const SAMPLE_BYTES: usize = 32 << 10;
const LEAST_LINES: usize = 4;

/// A line of the sample.
#[derive(Clone)]
pub(crate) struct Line {
    /// Counted from 1.
    pub number: u64,
    pub text: Vec<u8>,
}

/// The start of a table.
pub(crate) struct Sample {
    pub dialect: Dialect,
    /// The last comment above everything else.
    pub comment: Option<Line>,
    /// The lines above the first row: titles, and the header.
    pub preamble: Vec<Line>,
    /// The header's line, and a name for each column. An index's is empty.
    pub header: Option<(u64, Vec<Vec<u8>>)>,
    /// The first rows, and whether they are surely all that there are.
    pub rows: Vec<Line>,
    pub complete: bool,
    /// Columns, less empty ones at the end.
    pub width: usize,
}

impl Sample {
    /// Samples `file`. A first line that is `repeated` in another part of the table is a header.
    pub fn take(file: &File, expected: &Expected<'_>, repeated: Option<&[u8]>) -> Result<Self> {
        let (mut comment, mut lines, mut complete) = first_lines(file, &Separator::ALL)?;
        let separator = separator(&lines, expected);
        // A quote opens a field only after the separator, so the rows may now end elsewhere.
        if lines.iter().any(|line| line.text.contains(&b'"')) {
            (comment, lines, complete) = first_lines(file, &[separator])?;
        }
        let cells: Vec<_> = lines.iter().map(|line| separator.fields(&line.text)).collect();
        let repeats = lines.first().is_some_and(|line| Some(&line.text[..]) == repeated);
        let (header, first) = header::find(&cells, &lines, separator, expected, repeats);
        let width = header.as_ref().map_or(cells.get(first).map_or(0, Vec::len), |h| h.1.len());

        let shown = cells[first..].iter().flatten().filter_map(|field| Number::parse(field));
        let shown = shown.filter(|number| !number.groups).find_map(|number| number.mark);
        let mark = shown.unwrap_or(if separator == Separator::Byte(b';') { b',' } else { b'.' });
        let (dialect, rows) = (Dialect { separator, mark }, lines.split_off(first));
        Ok(Self { dialect, comment, preamble: lines, header, rows, complete, width })
    }

    /// The fields of one of its lines, bare, and less empty ones at the end.
    pub fn fields<'a>(&self, line: &'a Line) -> Vec<&'a [u8]> {
        self.dialect.separator.fields(&line.text)
    }

    /// The lines above the first row that are not the header.
    pub fn titles(&self) -> impl Iterator<Item = &Line> {
        self.preamble.iter().filter(|line| self.header.as_ref().is_none_or(|h| h.0 != line.number))
    }
}

fn first_lines(file: &File, separators: &[Separator]) -> Result<(Option<Line>, Vec<Line>, bool)> {
    let mut text = Text::open(file, separators, &Unwatched)?;
    let (mut comment, mut lines, mut bytes, mut complete) = (None, Vec::new(), 0, true);
    while let (number, Some(row)) = (text.line(), text.peek()?) {
        if is_comment(row) && lines.is_empty() {
            comment = Some(Line { number, text: row.into() });
        } else if !is_void(row) {
            if lines.len() == SAMPLE_LINES || bytes > SAMPLE_BYTES && lines.len() >= LEAST_LINES {
                return Ok((comment, lines, false));
            }
            bytes += row.len();
            lines.push(Line { number, text: row.into() });
        }
        // It is void, and yet a row if the table turns out to have one column.
        complete &= row != b"\"\"";
        text.skip();
    }
    Ok((comment, lines, complete))
}

/// The separator that finds the names that were asked for. Of those, it is the one under which most
/// lines hold two numbers or else two fields or, where ids are words, are equally wide.
fn separator(lines: &[Line], expected: &Expected<'_>) -> Separator {
    let rank = |&separator: &Separator| {
        let rows: Vec<_> = lines.iter().map(|line| separator.fields(&line.text)).collect();
        let count = |test: &dyn Fn(&[&[u8]]) -> bool| rows.iter().filter(|row| test(row)).count();
        let asked = rows.iter().find(|row| expected.is_asked_for(row));
        let numeric = count(&|row| numbers(row) > 1);
        if !expected.words {
            // A title has spaces in it, so fields count only where there are no numbers to go by.
            let parted = if numeric == 0 { count(&|row| row.len() > 1) } else { 0 };
            return (asked.is_some(), false, numeric, parted);
        }
        let width = asked.or(rows.last()).map_or(0, Vec::len);
        let usual = count(&|row| row.len() == width && expected.known(row) > 1) > 0;
        (asked.is_some(), usual, count(&|row| width > 1 && row.len() == width), numeric)
    };
    Separator::ALL.into_iter().rev().max_by_key(rank).expect("separators")
}
