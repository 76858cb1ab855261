//! The operations. Each is checked against what is known of its operands before any step runs, and
//! again as it starts, against the operands themselves.

mod concat;
mod dense_matmul;
mod entrywise;
mod gradient;
mod make;
mod map;
mod matmul;
mod propagate;
mod scatter;
mod select;
mod series;
mod sparse_matmul;

use spmill_planner::job::Op;

use crate::{
    Result,
    driver::{Outline, Scope, Task},
};

pub trait Operation {
    /// Checks the step, and says what it will make and how.
    fn outline(&self, scope: &Scope<'_, '_>) -> Result<Outline>;

    /// Fetches its operands, drafts its results and fills them.
    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()>;

    /// Whether shards [divide](Task::divide) it among them.
    fn is_divisible(&self, _: &Scope<'_, '_>) -> bool {
        false
    }
}

pub fn of(op: &Op) -> &dyn Operation {
    match op {
        Op::Matmul(op) => op,
        Op::Propagate(op) => op,
        Op::Add(op) => op,
        Op::Mul(op) => op,
        Op::Map(op) => op,
        Op::Select(op) => op,
        Op::Scatter(op) => op,
        Op::Concat(op) => op,
        Op::Convert(op) => op,
        Op::Generate(op) => op,
        Op::Gradient(op) => op,
        _ => unreachable!("the planner and the engine are released together"),
    }
}
