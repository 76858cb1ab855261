//! Shapes that are only estimated until an input is imported or a step has run.
//!
//! An estimate must not refuse a job. A step that makes no sense with one is checked when its turn comes.

use std::collections::BTreeSet;

use spmill_planner::job::{Op, Operand, Role, Side};

use super::{
    Facts, Outline, Scope, Task,
    scope::Occasion,
    wiring::{Key, Wired},
};
use crate::{ErrorKind, Result, ops};

/// What a pass over a job's steps could not be sure of.
#[derive(Default)]
pub struct Guesses {
    /// The steps whose results have estimated shapes.
    estimated: BTreeSet<usize>,
    /// The steps that could not be outlined.
    pub unchecked: BTreeSet<usize>,
}

impl Guesses {
    /// Outlines the next step, unless an estimate stands in the way.
    pub fn outline(&mut self, index: usize, scope: &Scope<'_, '_>) -> Result<Option<Outline>> {
        let name = &scope.wired.step.name;
        if reads_any(scope.wired, &self.unchecked) {
            scope.tell(&format!("the forecast leaves out step `{name}` too"));
            self.unchecked.insert(index);
            return Ok(None);
        }
        let rests_on_estimate = reads_any(scope.wired, &self.estimated)
            || !densified_edges(scope).is_empty()
            || unsized_factors(scope).is_some();
        if rests_on_estimate || counts_unknown_entries(scope) {
            self.estimated.insert(index);
        }
        match ops::of(&scope.wired.step.op).outline(scope) {
            Err(error) if rests_on_estimate && error.kind() == ErrorKind::Job => {
                scope.tell(&format!(
                    "the forecast leaves out step `{name}`, which is checked once its operands' \
                     sizes are counted; by their estimates, {error}"
                ));
                self.unchecked.insert(index);
                Ok(None)
            }
            outline => outline.map(Some),
        }
    }
}

fn reads_any(wired: &Wired<'_>, steps: &BTreeSet<usize>) -> bool {
    wired.keys().any(|key| matches!(key, Key::Result(step, _) if steps.contains(step)))
}

/// Whether an operand is edges whose size is that of their largest id.
fn is_unsized(scope: &Scope<'_, '_>, operand: &Operand) -> bool {
    matches!(scope.facts(operand), Ok(Facts::Sparse(edges)) if !edges.shape_known)
}

/// The unsized edges that a step reads as dense values, so that no other operand gives their size.
fn densified_edges(scope: &Scope<'_, '_>) -> Vec<Operand> {
    let is_read_as_dense = |role: Role| match scope.wired.step.op {
        Op::Convert(_) => scope.wants_dense(),
        Op::Matmul(_) | Op::Gradient(_) => role == Role::Indices,
        _ => role != Role::Graph,
    };
    let operands = scope.wired.operands.iter();
    let edges = operands.filter(|(x, role, _)| is_read_as_dense(*role) && is_unsized(scope, x));
    edges.map(|(operand, ..)| operand.clone()).collect()
}

/// The operands of a product of two unsized edge lists, if it chooses among their rows.
fn unsized_factors<'a>(scope: &Scope<'_, 'a>) -> Option<[&'a Operand; 2]> {
    let Op::Matmul(op) = &scope.wired.step.op else { return None };
    let is_open = op.rows.is_some() && is_unsized(scope, &op.a) && is_unsized(scope, &op.b);
    is_open.then_some([&op.a, &op.b])
}

/// Whether the step gives a value for each entry of a matrix whose entries have not been counted.
fn counts_unknown_entries(scope: &Scope<'_, '_>) -> bool {
    let Op::Gradient(op) = &scope.wired.step.op else { return false };
    let operand = if op.wrt == Side::A { &op.a } else { &op.b };
    matches!(scope.facts(operand), Ok(Facts::Sparse(matrix)) if !matrix.exact)
}

impl Task<'_, '_> {
    /// Checks a step that could not be checked beforehand, against its operands' true sizes.
    pub(super) fn check_late(&mut self) -> Result<()> {
        for operand in densified_edges(&self.scope()) {
            self.graph(&operand, None)?;
        }
        if let Some(factors) = unsized_factors(&self.scope()) {
            self.graphs(factors)?;
        }
        let scope = Scope { occasion: Occasion::Checking, ..self.scope() };
        ops::of(&self.wired.step.op).outline(&scope)?;
        self.fetched.clear();
        Ok(())
    }
}
