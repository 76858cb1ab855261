//! Reads the cells of an edge as node numbers and a weight.

use spmill_matrix::MAX_AXIS;

use super::Cell;

/// The names of an edge's ends in messages.
pub(crate) const ENDS: [&str; 2] = ["source", "target"];

/// Parses the node number at one `end` of an edge, which must be below `bound`.
#[inline]
pub(crate) fn node(cell: Cell<'_>, end: usize, bound: u64) -> Result<u32, String> {
    match cell.whole() {
        Ok(Some(id)) if (0..bound.into()).contains(&id) => Ok(id as u32),
        _ => Err(not_a_node(cell, ENDS[end], bound)),
    }
}

#[cold]
fn not_a_node(cell: Cell<'_>, end: &str, bound: u64) -> String {
    const RENUMBER: &str = "number the nodes 0, 1, 2 and so on, or use \0--relabel=true\0";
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
            "so correct it or, if the ids count from 1, subtract 1 or use \0--relabel=true\0"
        }
        _ => "so correct it or the ids",
    };
    format!(
        "is past the {bound} nodes that it may name, whose ids count from 0; that size comes from \
         \0--nodes\0 or \0--shape\0, or else from the rows of the features, {advice}"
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
