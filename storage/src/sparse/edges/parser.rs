//! Rows to edges between numbered nodes.

use spmill_matrix::MAX_AXIS;

use crate::{
    entries::Entry,
    table::{Cell, Rows, Table},
    text::{Batch, Dialect, leading_digits},
};

/// What a column is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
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
pub(super) struct Parser {
    /// What sources, and targets, stay below.
    bounds: [u64; 2],
    /// How a line of text is laid out.
    layout: Option<(Dialect, Vec<Role>)>,
}

impl Parser {
    pub fn new(table: &Table, chosen: &[usize], [rows, columns]: [u64; 2]) -> Self {
        let layout = table.sample().and_then(|sample| {
            let mut roles = vec![Role::Unused; sample.width];
            for (&column, role) in chosen.iter().zip([Role::Source, Role::Target, Role::Weight]) {
                (std::mem::replace(roles.get_mut(column)?, role) == Role::Unused).then_some(())?;
            }
            Some((sample.dialect, roles)).filter(|_| !chosen.is_empty())
        });
        Self { bounds: [columns, rows], layout }
    }
}

impl Rows for Parser {
    type Batch = Vec<Entry>;

    #[inline]
    fn row(&self, cells: &[Cell<'_>], edges: &mut Vec<Entry>) -> Result<(), String> {
        let (column, row) =
            (node(cells[0], 0, self.bounds[0])?, node(cells[1], 1, self.bounds[1])?);
        edges.push(Entry { row, column, weight: weight(cells)? });
        Ok(())
    }

    /// Takes a line that has bare numbers between single separators.
    #[inline(always)]
    fn quick(&self, line: &[u8], edges: &mut Vec<Entry>) -> Option<usize> {
        let (Dialect { separator, mark }, roles) = self.layout.as_ref()?;
        let after = |at: usize| line.get(at).filter(|&&byte| separator.is(byte)).map(|_| at + 1);
        let node = |at: usize, end: usize| {
            let (id, len) = leading_digits(&line[at..]).filter(|&(id, _)| id < self.bounds[end])?;
            Some((id as u32, at + len))
        };
        let (mut edge, mut at, mut rest) = (Entry::at(0, 1.0), 0, &roles[..]);
        if let [Role::Source, Role::Target, others @ ..] = rest {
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
                Role::Source => (edge.column, at) = node(at, 0)?,
                Role::Target => (edge.row, at) = node(at, 1)?,
                Role::Weight => {
                    let len;
                    (edge.weight, len) = fast_float2::parse_partial(field).ok()?;
                    at += (*mark == b'.' || !field[..len].contains(&b'.')).then_some(len)?;
                }
                Role::Unused => {
                    let bare = |&&byte: &&u8| (b'&'..=b'~').contains(&byte) && !separator.is(byte);
                    at += Some(field.iter().take_while(bare).count()).filter(|&len| len > 0)?;
                }
            }
        }
        matches!(line.get(at), Some(b'\n' | b'\r')).then(|| edges.push(edge)).map(|()| at)
    }
}

/// What an edge's ends are called.
pub(crate) const ENDS: [&str; 2] = ["source", "target"];

/// The number of the node at one `end` of an edge.
#[inline]
pub(crate) fn node(cell: Cell<'_>, end: usize, bound: u64) -> Result<u32, String> {
    match cell.whole() {
        Ok(Some(id)) if (0..bound.into()).contains(&id) => Ok(id as u32),
        _ => Err(not_a_node(cell, ENDS[end], bound)),
    }
}

#[cold]
fn not_a_node(cell: Cell<'_>, end: &str, bound: u64) -> String {
    const RENUMBER: &str = "number the nodes 0, 1, 2 and so on, or use --relabel";
    let problem = match cell.number() {
        _ if cell.is_empty() => return format!("the {end} is missing; fill it in"),
        Err(doubt) => return doubt,
        Ok(Some(id)) if id < 0.0 => format!("is negative; {RENUMBER}"),
        Ok(Some(id)) if id.fract() != 0.0 => format!("is not a whole number; {RENUMBER}"),
        Ok(Some(id)) if id >= MAX_AXIS as f64 => {
            format!("is past the largest possible id, {}; {RENUMBER}", MAX_AXIS - 1)
        }
        Ok(Some(id)) if id >= bound as f64 => past_the_nodes(id as u64, bound),
        Ok(_) => format!("is not a number; {RENUMBER}, or start the line with `# ` to skip it"),
    };
    format!("the {end} {cell} {problem}")
}

/// What is wrong with an `id` that is not below `bound`.
pub(crate) fn past_the_nodes(id: u64, bound: u64) -> String {
    let advice = match bound {
        0 => "so one of those is empty",
        _ if id == bound => {
            "so correct it or, if the ids count from 1, subtract 1 or use --relabel"
        }
        _ => "so correct it or the ids",
    };
    format!(
        "is past the {bound} nodes that it may name, whose ids count from 0; that size comes from \
         --nodes or --shape, or else from the rows of the features, {advice}"
    )
}

/// The weight among an edge's cells, which is 1 if there is none.
#[inline]
pub(crate) fn weight(cells: &[Cell<'_>]) -> Result<f64, String> {
    let Some(cell) = cells.get(2) else { return Ok(1.0) };
    cell.number()?.ok_or_else(|| {
        let problem = if cell.is_empty() {
            "is missing".into()
        } else {
            format!("{cell} is not a plain number")
        };
        format!("the weight {problem}; correct it, or drop the weights with --unweighted")
    })
}
