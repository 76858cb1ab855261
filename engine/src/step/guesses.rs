//! The shapes that a step's plan can only estimate until an input is imported.

use spmill_planner::job::{Operand, Role};

use super::plan_context::PlanContext;
use crate::data::meta::ValueMeta;

/// The estimates that a step's plan rests on. An estimate must not refuse a job, so a step that makes
/// no sense with one is checked again when its turn comes.
#[derive(Default)]
pub struct SizeGuesses<'j> {
    /// The unsized edge lists that the step reads as dense values. No other operand gives their size.
    pub densified: Vec<Operand>,
    /// All the sparse operands, of any size, whose zeros the step writes out.
    pub made_dense: Vec<Operand>,
    /// Two unsized edge lists that take their size from each other, if the plan depends on that size.
    pub factors: Option<[&'j Operand; 2]>,
    /// Whether the shape of a result is an estimate, even though the step itself can be checked.
    pub result_shape: bool,
}

impl SizeGuesses<'_> {
    /// Returns whether the size of an operand is an estimate.
    pub fn any_operand(&self) -> bool {
        !self.densified.is_empty() || self.factors.is_some()
    }
}

impl PlanContext<'_, '_> {
    /// Returns whether an operand is an edge list whose size is that of its largest id.
    pub fn is_unsized(&self, operand: &Operand) -> bool {
        matches!(self.meta(operand), Ok(ValueMeta::Sparse(edges)) if !edges.shape_known)
    }

    /// Returns the guesses of a step that reads an operand as dense if `is_dense` says so of its role.
    pub fn guesses_of_dense(&self, is_dense: impl Fn(Role) -> bool) -> SizeGuesses<'static> {
        let mut made_dense = Vec::new();
        for (operand, role, _) in &self.bound.operands {
            if is_dense(*role) && self.sparse(operand).is_ok() && !made_dense.contains(operand) {
                made_dense.push(operand.clone());
            }
        }
        let densified = made_dense.iter().filter(|edges| self.is_unsized(edges)).cloned().collect();
        SizeGuesses { densified, made_dense, ..Default::default() }
    }
}
