//! `matmul` with `mask`, `exclude`, `diagonal`, `threshold` or `top_k`, which keep a part of the product.

mod dense;
mod patterns;
mod result;
mod sparse;

use spmill_matrix::option;
use spmill_planner::job::{Diagonal, Matmul};

use crate::{
    Error, Result,
    data::{
        ids::{COLUMNS, ROWS},
        meta::ValueMeta,
    },
    step::{
        Operation, PlanContext, StepContext,
        ids::{OperandAxis, product_rows},
    },
};

/// Checks the keys, and chooses the algorithm by whether the operands are sparse or dense.
pub fn implementation<'j>(
    op: &'j Matmul,
    context: &PlanContext<'_, '_>,
) -> Result<Box<dyn Operation + 'j>> {
    check_keys(op)?;
    let [sparse, dense] = match (context.meta(&op.a)?, context.meta(&op.b)?) {
        (ValueMeta::Sparse(_), ValueMeta::Sparse(_)) => return Ok(Box::new(sparse::OfSparse(op))),
        (ValueMeta::Dense(_), ValueMeta::Dense(_)) => return Ok(Box::new(dense::OfDense(op))),
        (ValueMeta::Sparse(_), _) => [&op.a, &op.b],
        _ => [&op.b, &op.a],
    };
    Err(Error::job(format!(
        "{} is for a product of two sparse matrices or of two dense ones, but {} is sparse and {} \
         is dense. If a table is read as the wrong one, give its `kind`; otherwise multiply in \
         full, and choose from the result in a later step",
        given_keys(op).next().expect("the product is selective"),
        context.name(sparse),
        context.name(dense),
    )))
}

/// Lists the selective keys that are given, as messages name them.
fn given_keys(op: &Matmul) -> impl Iterator<Item = &'static str> {
    let keys = [
        (option!("mask"), op.mask.is_some()),
        (option!("exclude"), op.exclude.is_some()),
        (option!("threshold"), op.threshold.is_some()),
        (option!("top_k"), op.top_k.is_some()),
        (option!("diagonal"), op.diagonal.is_some()),
    ];
    keys.into_iter().filter_map(|(key, is_given)| is_given.then_some(key))
}

fn check_keys(op: &Matmul) -> Result<()> {
    check_top_k(op.top_k)?;
    if op.threshold.is_some_and(f64::is_nan) {
        return Err(Error::job(concat!(option!("threshold"), " is a number, not NaN")));
    }
    match given_keys(op).next().filter(|&key| key != option!("diagonal")) {
        Some(other) if op.diagonal == Some(Diagonal::Only) => Err(Error::job(format!(
            "{} gives a dense vector, which {other} cannot choose from; leave out one of them",
            option!("diagonal" = "only")
        ))),
        _ => Ok(()),
    }
}

/// Fails if a step would keep none of each row.
pub fn check_top_k(top_k: Option<u64>) -> Result<()> {
    match top_k {
        Some(0) => Err(Error::job(concat!(
            option!("top_k"),
            " is at least 1, not 0; leave it out to keep every entry"
        ))),
        _ => Ok(()),
    }
}

/// Puts each pattern in the order of the product's rows and columns. The diagonal pairs rows
/// with columns, so under that key those must have the same ids.
pub fn match_ids(op: &Matmul, step: &mut StepContext<'_, '_>) -> Result<()> {
    let (a, b) = (step.operand_ids(&op.a)?, step.operand_ids(&op.b)?);
    let rows = OperandAxis { ids: product_rows(&a, &b), ..a.along(ROWS) };
    for pattern in op.mask.iter().chain(&op.exclude) {
        step.match_pattern(pattern, [rows.clone(), b.along(COLUMNS)])?;
    }
    // A pattern that is a factor too has moved that factor with it.
    let (moved_a, moved_b) = (step.operand_ids(&op.a)?, step.operand_ids(&op.b)?);
    for (before, after) in [(&a, &moved_a), (&b, &moved_b)] {
        step.check_both_axes(&[before.clone(), after.clone()])?;
    }
    if op.diagonal.is_some() {
        step.check_same_ids([rows, b.along(COLUMNS)])?;
    }
    Ok(())
}
