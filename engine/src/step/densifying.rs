//! The note that a large sparse operand is about to have its zeros written out.

use spmill_matrix::{Bytes, Dtype};
use spmill_planner::job::Operand;

use super::plan_context::PlanContext;

/// A dense copy is worth a note from this size on, if it is so many times the sparse matrix's.
const LARGE: u64 = 32 << 20;
const GROWTH: u64 = 4;

impl PlanContext<'_, '_> {
    /// Tells the user the cost of making a sparse operand dense, if that is large, and the way round it.
    pub fn note_densifying(&self, operand: &Operand) {
        let Ok(a) = self.sparse(operand) else { return };
        let size = a.stats.weights.unwrap_or(Dtype::F32).size() as u64;
        let dense = a.stats.rows.saturating_mul(a.stats.columns).saturating_mul(size);
        if dense >= LARGE.max(a.bytes().saturating_mul(GROWTH)) {
            self.note(&format!(
                "{} is sparse, in {}, and is made dense here, in {}. {}",
                self.name(operand),
                Bytes(a.bytes()),
                Bytes(dense),
                self.bound.step.op.description().sparse_way()
            ));
        }
    }
}
