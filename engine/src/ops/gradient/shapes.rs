//! The shapes that both kinds of gradient work out.

use spmill_matrix::Shape;
use spmill_planner::job::Operand;

use crate::{Error, Result, data::meta::SparseMeta, step::PlanContext};

/// Returns the shape of a sparse operand's gradient, which has a value for each entry. Until the
/// entries are counted, the length of the caller's buffer is trusted.
pub fn per_entry(context: &PlanContext<'_, '_>, operand: &SparseMeta) -> Result<Shape> {
    let count = context.buffer_len().filter(|_| !operand.exact).unwrap_or(operand.stats.nnz);
    Shape::new(&[count]).map_err(Error::job)
}

/// Makes the error for an operand that should have the shape of the forward result.
pub fn mismatch(
    context: &PlanContext<'_, '_>,
    operand: &Operand,
    found: &[u64],
    wanted: &[u64],
) -> Error {
    let name = context.name(operand);
    let [is, must_be] =
        [found, wanted].map(|axes| Vec::from_iter(axes.iter().map(u64::to_string)).join(" x "));
    let problem = format!("{name} is {is}, but it must have the shape of the result, {must_be}");
    Error::job(problem).with_shapes(found, wanted)
}
