//! Hops that are written to the checkpoint, so that a later run can start from them.

use std::ops::Range;

use spmill_matrix::Dtype;
use spmill_planner::schedule::SpmmProblem;
use spmill_storage::{IoContext, checkpoint::CheckpointScope};

use super::{column_slice::ColumnSlice, hop_plan::HopPlans};
use crate::Result;

/// The state of some columns after a hop.
#[derive(Clone)]
pub struct HopState<'a> {
    pub number: u64,
    /// The operand of the next hop.
    pub operand: ColumnSlice<'a>,
    /// The weighted sum so far, if there is one.
    pub running_sum: Option<ColumnSlice<'a>>,
    /// Whether the operand is a result, and so is still to be scaled.
    pub is_result: bool,
    /// Where it is saved, if it is saved for these very columns.
    pub checkpoint: CheckpointScope,
}

pub struct SavedHops {
    pub checkpoint: CheckpointScope,
    operand_dtype: Dtype,
    sum_dtype: Dtype,
    hops: u64,
    /// The rows of a whole hop, and of each pruned one from the last backwards.
    rows: u64,
    pruned_rows: Vec<u64>,
    /// The rows of the weighted sum, if there is one.
    sum_rows: Option<u64>,
}

impl SavedHops {
    pub fn new(
        checkpoint: &CheckpointScope,
        problem: &SpmmProblem,
        plans: &HopPlans<'_>,
        sum_rows: Option<u64>,
    ) -> Self {
        Self {
            checkpoint: checkpoint.clone(),
            operand_dtype: problem.operand(),
            sum_dtype: problem.real(),
            hops: problem.hops,
            rows: problem.graph.rows,
            pruned_rows: plans.pruned_rows(),
            sum_rows,
        }
    }

    /// The files of one hop, with what they hold already.
    pub fn open(
        &self,
        number: u64,
        columns: &Range<u64>,
        io: IoContext<'_>,
    ) -> Result<HopState<'static>> {
        let (checkpoint, width) = (self.scope_of(number, columns), columns.end - columns.start);
        checkpoint.set_state(&(number, columns));
        let open = |name, rows, dtype| {
            ColumnSlice::in_scratch(checkpoint.child(name).file(io)?, [rows, width], dtype)
        };
        let operand = open("operand", self.rows_of(number), self.operand_dtype)?;
        let running_sum =
            self.sum_rows.map(|rows| open("sum", rows, self.sum_dtype)).transpose()?;
        Ok(HopState { number, operand, running_sum, is_result: false, checkpoint })
    }

    /// The most bytes that saving a hop of some columns takes.
    pub fn bytes(&self, columns: &Range<u64>) -> u64 {
        let operand = self.rows * self.operand_dtype.size() as u64;
        let sum = self.sum_rows.unwrap_or(0) * self.sum_dtype.size() as u64;
        (operand + sum) * (columns.end - columns.start)
    }

    /// Whether an earlier run began to save a hop, which is then saved whatever that costs.
    pub fn is_begun(&self, number: u64, columns: &Range<u64>) -> bool {
        self.scope_of(number, columns).state::<(u64, Range<u64>)>().is_some()
    }

    /// The hops that earlier runs completed in the form that this run needs, each with its columns.
    pub fn complete(&self, io: IoContext<'_>) -> Result<Vec<(Range<u64>, HopState<'static>)>> {
        let mut found = Vec::new();
        for (number, columns) in
            self.checkpoint.children().iter().filter_map(CheckpointScope::state)
        {
            if number >= self.hops || !self.is_begun(number, &columns) {
                continue;
            }
            let saved = self.open(number, &columns, io)?;
            let is_written = |slice: &ColumnSlice<'_>| slice.matrix.is_written();
            if is_written(&saved.operand) && saved.running_sum.as_ref().is_none_or(is_written) {
                found.push((columns, saved));
            }
        }
        Ok(found)
    }

    /// Deletes the saved hops for which `is_used(number, columns)` is false.
    pub fn retain(&self, is_used: impl Fn(u64, &Range<u64>) -> bool) {
        for scope in self.checkpoint.children() {
            if !scope.state().is_some_and(|(number, columns)| is_used(number, &columns)) {
                scope.clear();
            }
        }
    }

    fn rows_of(&self, number: u64) -> u64 {
        self.pruned_rows.get((self.hops - number) as usize).copied().unwrap_or(self.rows)
    }

    /// Whether a hop is pruned depends on the budget, so its name says how many rows it has.
    fn scope_of(&self, number: u64, Range { start, end }: &Range<u64>) -> CheckpointScope {
        match self.rows_of(number) {
            rows if rows == self.rows => {
                self.checkpoint.child(format_args!("{number} {start}..{end}"))
            }
            rows => self.checkpoint.child(format_args!("{number} {start}..{end} of {rows} rows")),
        }
    }
}
