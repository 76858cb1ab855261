//! Which lines that start with `#` or `%` are comments, and which are rows.
//!
//! Hashtags, channel names and colours start with `#`, so the mark alone does not decide. Such a
//! *marked* line is a row if it has the table's fields, the first column may hold words, and no
//! space follows the mark.

use super::{
    dialect::{Separator, bare},
    header::{is_number, numeric_columns},
    hints::TableHints,
    marks::{is_spaced, unmarked},
};

/// What a marked line is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marked {
    Row,
    /// A comment that has the table's fields. It is skipped, and a note counts it.
    Doubtful,
    Comment,
}

/// What the rows of one table look like, so that marked lines can be compared with them.
#[derive(Clone, Debug)]
pub(crate) struct RowPattern {
    separator: Separator,
    width: usize,
    /// The columns in which the unmarked rows hold numbers.
    numeric: Vec<usize>,
    /// How many leading columns hold ids, among which a word may follow any run of numbers.
    ids: usize,
}

impl RowPattern {
    /// The pattern of a table of `width` columns whose unmarked rows start with `rows`.
    pub(super) fn new(
        separator: Separator,
        width: usize,
        rows: &[Vec<&[u8]>],
        expected: &TableHints<'_>,
    ) -> Self {
        let ids = match expected {
            TableHints { words: false, .. } => 0,
            // Any comment of two words would pass for an edge between blanks.
            _ if expected.values || separator == Separator::Blanks => 1,
            _ => 2,
        };
        let numeric = if rows.is_empty() { Vec::new() } else { numeric_columns(rows, width) };
        Self { separator, width, numeric, ids }
    }

    /// Judges a marked line that stands among the rows.
    pub fn judge(&self, line: &[u8]) -> Marked {
        let Some(fields) = self.fields(line).filter(|fields| self.has_numbers(fields)) else {
            return self.judge_without_mark(line);
        };
        // A spreadsheet pads a comment with empty fields.
        if self.width > 1 && fields[1..].iter().all(|field| field.is_empty()) {
            return Marked::Comment;
        }
        let id = unmarked(fields[0]);
        let is_row = match id {
            [] if self.width == 1 => return Marked::Comment,
            [] => self.separator != Separator::Blanks && !self.numeric.contains(&0),
            [b' ' | b'\t', ..] => false,
            // Among numbered nodes, `#3 4` is an edge that someone has commented out.
            _ if self.numeric.contains(&0) => self.ids > 0 && !is_number(id),
            _ => true,
        };
        match is_row {
            true => Marked::Row,
            false if is_spaced(line) && self.numeric.contains(&0) => self.judge_without_mark(line),
            false => Marked::Doubtful,
        }
    }

    /// Judges a marked line above the first row, where prose is expected.
    pub(super) fn judge_above_rows(&self, line: &[u8]) -> Marked {
        let parts_prose = self.separator == Separator::Blanks || self.width == 1;
        let is_prose = parts_prose && is_spaced(line) && self.numeric.is_empty();
        // A commented header has words where the rows have numbers.
        let is_header = self.fields(line).is_some_and(|fields| !self.fills_numeric(&fields));
        match self.judge(line) {
            _ if is_prose => Marked::Comment,
            _ if is_header => self.judge_without_mark(line),
            Marked::Row => Marked::Doubtful,
            other => other,
        }
    }

    /// Whether a row has numbers wherever the table has them, if it has any. The first column is
    /// left out, because it holds the mark.
    pub(super) fn matches_numbers(&self, fields: &[&[u8]]) -> Option<bool> {
        self.numeric.iter().any(|&column| column > 0).then(|| self.fills_numeric(fields))
    }

    fn fills_numeric(&self, fields: &[&[u8]]) -> bool {
        let holds_number = |&column: &usize| fields.get(column).is_some_and(|f| is_number(f));
        self.numeric.iter().filter(|&&column| column > 0).all(holds_number)
    }

    /// Only numbers show that the text of a comment was once a row.
    fn judge_without_mark(&self, line: &[u8]) -> Marked {
        let is_row = |fields: Vec<&[u8]>| self.numeric.iter().all(|&at| is_number(fields[at]));
        match !self.numeric.is_empty() && self.fields(unmarked(line)).is_some_and(is_row) {
            true => Marked::Doubtful,
            false => Marked::Comment,
        }
    }

    /// Whether the numeric columns after the ids hold numbers, marked ids or missing values.
    fn has_numbers(&self, fields: &[&[u8]]) -> bool {
        let mut columns = self.numeric.iter().filter(|&&column| column >= self.ids.max(1));
        columns.all(|&column| {
            let field = fields[column];
            field.is_empty() || is_number(field) || matches!(field, [b'#' | b'%', _, ..])
        })
    }

    /// The bare fields of a line, if it has as many as the table.
    fn fields<'a>(&self, line: &'a [u8]) -> Option<Vec<&'a [u8]>> {
        let mut fields = Vec::new();
        self.separator.split_to_width(line, self.width, &mut fields).ok()?;
        (fields.len() == self.width).then(|| fields.into_iter().map(bare).collect())
    }
}
