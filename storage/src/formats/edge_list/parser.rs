//! Parses a table's rows as edges between numbered nodes.

use std::ops::Range;

use crate::{
    entries::Entry,
    table::{
        Cell, RowParser, Table,
        edge::{node, weight},
    },
    text::{Batch, Dialect, leading_digits},
};

/// What a column is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ColumnUse {
    Source,
    Target,
    Weight,
    Unused,
}

impl Batch for Vec<Entry> {
    /// The shortest edge is `0 1\n`.
    const EXPANSION: usize = size_of::<Entry>() / 4;

    fn clear(&mut self) {
        self.clear();
    }
}

/// Reads the cells of a source, a target and perhaps a weight.
pub(super) struct EdgeParser {
    /// The exclusive upper bounds of the sources and of the targets.
    bounds: [u64; 2],
    /// The id of node 0.
    first: u64,
    /// The dialect and each column's use, if the table is text that the fast path can parse.
    layout: Option<(Dialect, Vec<ColumnUse>)>,
}

impl EdgeParser {
    pub fn new(table: &Table, chosen: &[usize], [rows, columns]: [u64; 2], first: u64) -> Self {
        let layout = table.sample().and_then(|sample| {
            let mut roles = vec![ColumnUse::Unused; sample.width];
            for (&column, role) in
                chosen.iter().zip([ColumnUse::Source, ColumnUse::Target, ColumnUse::Weight])
            {
                // The fast path gives each column one use, so none may be chosen twice.
                *roles.get_mut(column).filter(|own| **own == ColumnUse::Unused)? = role;
            }
            Some((sample.dialect, roles)).filter(|_| !chosen.is_empty())
        });
        Self { bounds: [columns, rows], first, layout }
    }

    /// The ids that one end may have.
    #[inline]
    fn ids(&self, end: usize) -> Range<u64> {
        self.first..self.first.saturating_add(self.bounds[end])
    }
}

impl RowParser for EdgeParser {
    type Batch = Vec<Entry>;

    #[inline]
    fn row(&self, cells: &[Cell<'_>], edges: &mut Vec<Entry>) -> Result<(), String> {
        let column = node(cells[0], 0, self.ids(0))?;
        let row = node(cells[1], 1, self.ids(1))?;
        edges.push(Entry { row, column, weight: weight(cells)? });
        Ok(())
    }

    /// The fast path, for a line that has bare numbers between single separators.
    #[inline(always)]
    fn quick(&self, line: &[u8], edges: &mut Vec<Entry>) -> Option<usize> {
        let (Dialect { separator, mark }, roles) = self.layout.as_ref()?;
        let after = |at: usize| line.get(at).filter(|&&byte| separator.is(byte)).map(|_| at + 1);
        let node = |at: usize, end: usize| {
            let (id, len) = leading_digits(&line[at..])?;
            let node = id.checked_sub(self.first).filter(|&node| node < self.bounds[end])?;
            Some((node as u32, at + len))
        };
        let mut edge = Entry::at(0, 1.0);
        let mut at = 0;
        let mut rest = &roles[..];
        if let [ColumnUse::Source, ColumnUse::Target, others @ ..] = rest {
            (edge.column, at) = node(0, 0)?;
            (edge.row, at) = node(after(at)?, 1)?;
            rest = others;
        }
        for role in rest {
            if at > 0 {
                at = after(at)?;
            }
            let field = &line[at..];
            match role {
                ColumnUse::Source => (edge.column, at) = node(at, 0)?,
                ColumnUse::Target => (edge.row, at) = node(at, 1)?,
                ColumnUse::Weight => {
                    let len;
                    (edge.weight, len) = fast_float2::parse_partial(field).ok()?;
                    at += (*mark == b'.' || !field[..len].contains(&b'.')).then_some(len)?;
                }
                ColumnUse::Unused => {
                    let bare = |&&byte: &&u8| (b'&'..=b'~').contains(&byte) && !separator.is(byte);
                    at += Some(field.iter().take_while(bare).count()).filter(|&len| len > 0)?;
                }
            }
        }
        matches!(line.get(at), Some(b'\n' | b'\r')).then(|| edges.push(edge)).map(|()| at)
    }
}
