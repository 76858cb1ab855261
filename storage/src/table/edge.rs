//! Reads the cells of an edge as node numbers and a weight.

use std::ops::Range;

use spmill_matrix::MAX_AXIS;

use super::Cell;

/// The names of an edge's ends in messages.
pub(crate) const ENDS: [&str; 2] = ["source", "target"];

/// Parses the node number at one `end` of an edge. It must be among the `ids`, whose first is node 0.
#[inline]
pub(crate) fn node(cell: Cell<'_>, end: usize, ids: Range<u64>) -> Result<u32, String> {
    named_node(cell, ENDS[end], ids)
}

/// As [`node`], for an end that messages call `name`.
#[inline]
pub(crate) fn named_node(cell: Cell<'_>, name: &str, ids: Range<u64>) -> Result<u32, String> {
    match cell.whole().ok().flatten().and_then(|id| u64::try_from(id).ok()) {
        Some(id) if ids.contains(&id) => Ok((id - ids.start) as u32),
        _ => Err(not_a_node(cell, name, ids)),
    }
}

#[cold]
fn not_a_node(cell: Cell<'_>, end: &str, ids: Range<u64>) -> String {
    const RENUMBER: &str = "number the nodes 0, 1, 2 and so on, or use \0--relabel=true\0";
    let problem = match cell.number() {
        _ if cell.is_empty() => return format!("the {end} is missing; fill it in"),
        Err(doubt) => return doubt,
        Ok(Some(id)) if id < 0.0 => format!("is negative; {RENUMBER}"),
        Ok(Some(id)) if id.fract() != 0.0 => format!("is not a whole number; {RENUMBER}"),
        Ok(Some(id)) if id - ids.start as f64 >= MAX_AXIS as f64 => {
            format!("is past the largest possible id, {}; {RENUMBER}", MAX_AXIS - 1)
        }
        Ok(Some(id)) if !ids.contains(&(id as u64)) => outside_the_nodes(id as u64, ids),
        Ok(_) => format!("is not a number; {RENUMBER}, or start the line with `# ` to skip it"),
    };
    format!("the {end} {cell} {problem}")
}

/// What is wrong with an `id` that is not among the `ids`.
pub(crate) fn outside_the_nodes(id: u64, Range { start: first, end }: Range<u64>) -> String {
    let advice = match end - first {
        _ if id < first => {
            return format!("is below the first id, {first}; correct it or \0--first_id\0");
        }
        0 => "so one of those is empty",
        _ if first == 0 && id == end => {
            "so correct it or, if the ids count from 1, use \0--first_id=1\0 or \0--relabel=true\0"
        }
        _ => "so correct it or the ids",
    };
    format!(
        "is past the {} nodes that it may name, whose ids count from {first}; that size comes from \
         \0--nodes\0, from \0--shape\0 (the rows, which are targets, and then the columns, which are \
         sources), or else from the rows of the features, {advice}",
        end - first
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
        format!("the weight {problem}; correct it, or drop the weights with \0--unweighted=true\0")
    })
}
