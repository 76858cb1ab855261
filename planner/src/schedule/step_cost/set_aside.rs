//! The memory that a job sets aside throughout, for its plan and for the results that it holds
//! between steps.

use crate::schedule::Machine;

/// Small results are held in memory between steps in one part in so many of the budget.
const HELD_SHARE: u64 = 16;

/// A smaller budget than this holds no results between steps.
const LEAST_TO_HOLD: u64 = 32 << 20;

/// Returns the memory to set aside for results that only later steps read.
pub fn memory_for_held_results(machine: &Machine) -> u64 {
    if machine.spare() >= LEAST_TO_HOLD { machine.spare() / HELD_SHARE } else { 0 }
}

/// Returns a budget that leaves `needed` bytes once memory is set aside for held results.
pub fn budget_with_held_results(needed: u64) -> u64 {
    needed + needed / (HELD_SHARE / 2)
}

/// The counts that decide how much memory a plan itself takes: its steps, their forecasts and reports,
/// and their open files.
#[derive(Clone, Copy, Debug)]
pub struct PlanSize {
    /// The number of steps.
    pub steps: u64,
    /// The number of operands, over all steps.
    pub operands: u64,
    /// The number of inputs.
    pub inputs: u64,
    /// The number of output files.
    pub outputs: u64,
}

impl PlanSize {
    /// What is resident for each of the plan's parts throughout a job, with all its copies.
    const STEP_BYTES: u64 = 2304;
    const OPERAND_BYTES: u64 = 256;
    const INPUT_BYTES: u64 = 2 << 10;
    const OUTPUT_BYTES: u64 = 3 << 10;

    /// The program's own share of the budget covers a plan of this size, which is about 800 steps.
    const ALLOWANCE: u64 = 2 << 20;

    /// Returns the memory that must be taken out of the budget of every step.
    pub fn bytes_beyond_allowance(&self) -> u64 {
        let bytes = Self::STEP_BYTES * self.steps
            + Self::OPERAND_BYTES * self.operands
            + Self::INPUT_BYTES * self.inputs
            + Self::OUTPUT_BYTES * self.outputs;
        bytes.saturating_sub(Self::ALLOWANCE)
    }
}
