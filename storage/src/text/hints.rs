//! What the reader of a table expects of it.

use spmill_matrix::Column;

/// Says whether the fields of a line are the names of a header.
type HeaderTest = fn(&[&[u8]]) -> bool;

/// Hints about a table, which help to find its separator and its header.
#[derive(Default)]
pub(crate) struct TableHints<'a> {
    /// The names of columns that the user gave. `usual` has names that headers often contain.
    pub asked: Vec<&'a str>,
    pub usual: &'a [&'a str],
    /// Whether the user gave some column by its position.
    pub has_positions: bool,
    /// Recognizes further names for the ends of an edge, if the table holds edges.
    pub is_edge_header: Option<HeaderTest>,
    /// Whether some columns hold words, such as ids.
    pub words: bool,
    /// Whether the table holds values, for which one column is enough, as opposed to edges.
    pub values: bool,
}

impl<'a> TableHints<'a> {
    /// The hints that follow from the `columns` that the user gave, by name or by position.
    pub fn asking_for(columns: impl Iterator<Item = &'a Column>) -> Self {
        let mut hints = Self::default();
        for column in columns {
            match column {
                Column::Name(name) if name.parse::<u64>().is_err() => hints.asked.push(name),
                _ => hints.has_positions = true,
            }
        }
        hints
    }

    /// How many of `fields` are names that a header would have.
    pub(super) fn known(&self, fields: &[&[u8]]) -> usize {
        let names = || self.asked.iter().chain(self.usual);
        fields.iter().filter(|field| names().any(|name| is(field, name))).count()
    }

    pub(super) fn names_edges(&self, fields: &[&[u8]]) -> bool {
        self.is_edge_header.is_some_and(|is_header| is_header(fields))
    }

    pub(super) fn is_asked_for(&self, fields: &[&[u8]]) -> bool {
        let has = |name: &&str| fields.iter().any(|field| is(field, name));
        !self.asked.is_empty() && self.asked.iter().all(has)
    }
}

fn is(field: &[u8], name: &str) -> bool {
    field.eq_ignore_ascii_case(name.as_bytes())
}
