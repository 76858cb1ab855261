//! Infers a table's dialect, its header and its first row from its first lines.

use super::{
    comments::{Marked, RowPattern},
    dialect::{Dialect, Separator, is_blank},
    foreign,
    header::{self, HeaderLine, Line, numbers},
    hints::TableHints,
    konect::Konect,
    marks::{comment_text, is_marked, is_spaced},
    number::ParsedNumber,
    rows::Text,
};
use crate::io::{File, NoProgress, Result};

/// The sample ends at `SAMPLE_LINES` lines or `SAMPLE_BYTES` bytes, without comments, but has at
/// least `LEAST_LINES` lines.
const SAMPLE_LINES: usize = 500;
const SAMPLE_BYTES: usize = 32 << 10;
const LEAST_LINES: usize = 4;

/// After this many marked lines that may be rows, the sample stops looking for unmarked ones.
const MOST_MARKED: usize = 50_000;

/// The start of a table.
pub(crate) struct Sample {
    pub dialect: Dialect,
    /// The pattern that tells the table's rows from its comments.
    pub pattern: RowPattern,
    /// The comments above the header or the first row, as many as a sample holds.
    pub comments: Vec<(Line, Marked)>,
    /// What the first comments say, if the file is KONECT's.
    pub konect: Option<Konect>,
    /// The lines above the first row: titles, and the header.
    pub preamble: Vec<Line>,
    /// The number of the header's line, and a name for each column. An index column's name is
    /// empty.
    pub header: Option<HeaderLine>,
    /// The first rows. If `complete` is true, the file has no others.
    pub rows: Vec<Line>,
    pub complete: bool,
    /// The number of columns, without empty ones at the end.
    pub width: usize,
    /// Notes for the user on how the table was understood.
    pub notes: Vec<String>,
}

impl Sample {
    /// Samples `file`. A first line that is `repeated` in another part of the table is a header.
    pub fn take(file: &File, expected: &TableHints<'_>, repeated: Option<&[u8]>) -> Result<Self> {
        foreign::refuse(file, expected)?;
        let mut start = FirstLines::read(file, &Separator::ALL, expected)?;
        let separator = separator(start.likely_rows(), expected);
        // A quote opens a field only after the separator, so the rows may now end elsewhere.
        if start.unmarked.iter().any(|line| line.text.contains(&b'"')) {
            start = FirstLines::read(file, &[separator], expected)?;
        }
        let reader = Sampler { separator, expected, repeated };
        let (pattern, comments, mut lines) = reader.sort_out(&start);
        let (cells, header, first) = reader.lay_out(&lines);
        let width = width(&cells[first..], header.as_ref());
        let header = header.or_else(|| reader.commented_header(comments.last()?, width));
        let is_numbered = header.is_none() && header::may_be_numbered(&cells[first..], expected);
        let notes = is_numbered.then(|| {
            format!(
                "line {}, which counts the columns, is taken for a row; if it is the header that \
                 pandas writes, delete it",
                lines[first].number
            )
        });

        let shown = cells[first..].iter().flatten().filter_map(|field| ParsedNumber::parse(field));
        let shown = shown.filter(|number| !number.groups).find_map(|number| number.mark);
        let mark = shown.unwrap_or(if separator == Separator::Byte(b';') { b',' } else { b'.' });

        let text = |at: usize| comments.get(at).map(|line| &line.text[..]);
        let konect = text(0).and_then(|first| Konect::parse(first, text(1)));
        let judge = |(at, line): (usize, Line)| {
            let is_known = at < konect.as_ref().map_or(0, Konect::lines) || reader.names(&line);
            let kind =
                if is_known { Marked::Comment } else { pattern.judge_above_rows(&line.text) };
            (line, kind)
        };
        let comments = comments.into_iter().enumerate().map(judge).collect();
        let rows = lines.split_off(first);
        Ok(Self {
            dialect: Dialect { separator, mark },
            pattern,
            comments,
            konect,
            preamble: lines,
            header,
            rows,
            complete: start.complete,
            width,
            notes: notes.into_iter().collect(),
        })
    }

    /// The fields of one of the sample's lines, without quotes and without empty fields at the end.
    pub fn fields<'a>(&self, line: &'a Line) -> Vec<&'a [u8]> {
        self.dialect.separator.fields(&line.text)
    }

    /// The [`fields`](Self::fields) of each of the first rows.
    pub fn row_fields(&self) -> Vec<Vec<&[u8]>> {
        self.rows.iter().map(|row| self.fields(row)).collect()
    }

    /// The last comment above a table without a header, if it has a field for each column: its
    /// line, and those fields.
    pub fn commented_names(&self) -> Option<(u64, Vec<&[u8]>)> {
        let (line, _) = self.comments.last().filter(|_| self.header.is_none())?;
        let names = self.dialect.separator.fields(comment_text(&line.text));
        (names.len() == self.width).then_some((line.number, names))
    }

    /// The lines above the first row that are not the header.
    pub fn titles(&self) -> impl Iterator<Item = &Line> {
        self.preamble.iter().filter(|line| self.header.as_ref().is_none_or(|h| h.0 != line.number))
    }
}

/// The first lines of a file that are not blank, by whether they start as comments do.
#[derive(Default)]
struct FirstLines {
    unmarked: Vec<Line>,
    marked: Vec<Line>,
    /// Whether no row is left out.
    complete: bool,
}

impl FirstLines {
    fn read(file: &File, separators: &[Separator], expected: &TableHints<'_>) -> Result<Self> {
        let has_room = |lines: &[Line], bytes: usize| {
            lines.len() < LEAST_LINES || lines.len() < SAMPLE_LINES && bytes <= SAMPLE_BYTES
        };
        let mut text = Text::open(file, separators, &NoProgress)?;
        let mut start = Self { complete: true, ..Self::default() };
        let mut unmarked_bytes = 0;
        let mut marked_bytes = 0;
        let mut possible_rows = 0;
        while let (number, Some(row)) = (text.line(), text.peek()?) {
            if is_marked(row) {
                possible_rows += usize::from(expected.words && !is_spaced(row));
                if has_room(&start.marked, marked_bytes) {
                    marked_bytes += row.len();
                    start.marked.push(Line { number, text: row.into() });
                } else if possible_rows > MOST_MARKED {
                    return Ok(Self { complete: false, ..start });
                } else {
                    start.complete &= is_spaced(row);
                }
            } else if !is_blank(row) {
                if !has_room(&start.unmarked, unmarked_bytes) {
                    return Ok(Self { complete: false, ..start });
                }
                unmarked_bytes += row.len();
                start.unmarked.push(Line { number, text: row.into() });
            }
            // A lone `""` is blank here, but it is a row if the table turns out to have one column.
            start.complete &= row != b"\"\"";
            text.skip();
        }
        Ok(start)
    }

    /// The lines that show the separator.
    fn likely_rows(&self) -> Vec<&Line> {
        match self.unmarked.is_empty() {
            true => self.marked.iter().filter(|line| !is_spaced(&line.text)).collect(),
            false => self.unmarked.iter().collect(),
        }
    }
}

/// Makes sense of a table's first lines, once its separator is known.
struct Sampler<'a> {
    separator: Separator,
    expected: &'a TableHints<'a>,
    repeated: Option<&'a [u8]>,
}

impl Sampler<'_> {
    /// The fields of `lines`, any header among them, and the position of the first row.
    fn lay_out<'l>(&self, lines: &'l [Line]) -> (Vec<Vec<&'l [u8]>>, Option<HeaderLine>, usize) {
        let cells: Vec<_> = lines.iter().map(|line| self.separator.fields(&line.text)).collect();
        let repeats = lines.first().is_some_and(|line| Some(&line.text[..]) == self.repeated);
        let (header, first) = header::find(&cells, lines, self.separator, self.expected, repeats);
        (cells, header, first)
    }

    /// Decides which marked lines belong to the table. Returns the pattern that decides it for the
    /// rest of the file, the comments above the table, and the table's lines.
    fn sort_out(&self, start: &FirstLines) -> (RowPattern, Vec<Line>, Vec<Line>) {
        let (cells, header, first) = self.lay_out(&start.unmarked);
        let rows = &cells[first..];
        let width = match width(rows, header.as_ref()) {
            0 => start.likely_rows().last().map_or(0, |l| self.separator.fields(&l.text).len()),
            width => width,
        };
        let pattern = RowPattern::new(self.separator, width, rows, self.expected);
        let is_row = |line: &&Line| pattern.judge(&line.text) == Marked::Row;

        // The table starts with its first unmarked line, unless marked rows or names precede that.
        let top = start.unmarked.first().map_or(u64::MAX, |line| line.number);
        let leading = start.marked.partition_point(|line| line.number < top);
        let opens = |&at: &usize| {
            let (line, later) = (&start.marked[at], &start.marked[at + 1..]);
            let is_last = at + 1 == leading;
            is_last && self.is_header_of_index(line, width)
                || is_row(&line) && self.is_first_row(line, later, rows, &pattern)
        };
        let opening = if first == 0 { (0..leading).find(opens) } else { None };
        let (comments, marked) = start.marked.split_at(opening.unwrap_or(leading));
        let (opening, marked) = marked.split_at(opening.is_some().into());

        // No row stands above the header or a title.
        let preamble_end = start.unmarked[..first].last().map_or(0, |line| line.number);
        let (between, marked) =
            marked.split_at(marked.partition_point(|l| l.number < preamble_end));
        let marked_rows = marked.iter().filter(is_row);
        let mut lines: Vec<_> = opening.iter().chain(marked_rows).chain(&start.unmarked).collect();
        lines.sort_by_key(|line| line.number);
        (pattern, [comments, between].concat(), lines.into_iter().cloned().collect())
    }

    /// A marked line at the top that looks like a row may as well be a commented header. It is a
    /// row only if the `later` marked lines or the unmarked `rows` give a reason.
    fn is_first_row(
        &self,
        line: &Line,
        later: &[Line],
        rows: &[Vec<&[u8]>],
        pattern: &RowPattern,
    ) -> bool {
        if self.names(line) {
            return false;
        }
        let fields = self.separator.fields(&line.text);
        if let Some(matches) = pattern.matches_numbers(&fields) {
            return matches;
        }
        let has_mark = |field: &&[u8]| matches!(field, [b'#' | b'%', _, ..]);
        let ids_have_marks = fields[1..].iter().chain(rows.iter().flatten()).any(has_mark);
        let recurs = rows.iter().flatten().any(|id| fields.contains(id));
        // Between blanks, several lines of prose may have the table's width by chance.
        let is_part_of_table = |(gap, other): (u64, &Line)| {
            let adjoins = other.number == line.number + gap;
            (self.separator != Separator::Blanks || !adjoins)
                && pattern.judge(&other.text) == Marked::Row
        };
        let is_alone = rows.is_empty() && self.expected.words;
        ids_have_marks || recurs || is_alone || (1..).zip(later).any(is_part_of_table)
    }

    /// Whether a comment holds the names that a header would have.
    fn names(&self, comment: &Line) -> bool {
        let names = self.separator.fields(comment_text(&comment.text));
        self.expected.is_asked_for(&names) || self.expected.names_edges(&names)
    }

    /// Spreadsheets head a column of row numbers with `#`.
    fn is_header_of_index(&self, line: &Line, width: usize) -> bool {
        let names = self.separator.fields(&line.text);
        self.separator != Separator::Blanks
            && (names[0], names.len()) == (b"#", width)
            && self.expected.names_edges(&names)
    }

    /// NumPy and SNAP write their headers as comments. One is used if the user asks for its names.
    fn commented_header(&self, comment: &Line, width: usize) -> Option<HeaderLine> {
        let spellings = [comment_text(&comment.text), &comment.text];
        let mut spellings = spellings.into_iter().map(|text| self.separator.fields(text));
        let names =
            spellings.find(|names| names.len() == width && self.expected.is_asked_for(names));
        Some((comment.number, names?.into_iter().map(Vec::from).collect()))
    }
}

/// The number of columns, which is 0 if there is neither a header nor a row.
fn width(rows: &[Vec<&[u8]>], header: Option<&HeaderLine>) -> usize {
    header.map_or(rows.first().map_or(0, Vec::len), |(_, names)| names.len())
}

/// Chooses the separator. One that finds the names that the user asked for wins. Among equals, the
/// best gives the most lines with two numbers, or else with two fields. Where ids are words, the
/// best gives the most lines of equal width.
fn separator(lines: Vec<&Line>, expected: &TableHints<'_>) -> Separator {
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
        let is_header = |row: &[&[u8]]| expected.known(row) > 1 || expected.names_edges(row);
        let usual = count(&|row| row.len() == width && is_header(row)) > 0;
        (asked.is_some(), usual, count(&|row| width > 1 && row.len() == width), numeric)
    };
    Separator::ALL.into_iter().rev().max_by_key(rank).expect("separators")
}
