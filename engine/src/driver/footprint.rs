//! The memory that a plan itself takes: its steps, their forecasts and reports, and their open files.

use super::wiring::Wired;
use crate::{Result, exec::host::Host};

/// What is resident for each of these throughout a job, with all its copies.
const STEP: u64 = 2304;
const OPERAND: u64 = 256;
const INPUT: u64 = 2 << 10;
const OUTPUT: u64 = 3 << 10;

/// The program's own share of the budget covers a plan of this size, which is about 800 steps.
const COVERED: u64 = 2 << 20;

/// Counts a long plan against the budget, and fails if that leaves too little.
pub fn account(host: &mut Host, steps: &[Wired<'_>], inputs: usize) -> Result<()> {
    let of_step = |wired: &Wired<'_>| {
        STEP + OPERAND * wired.operands.len() as u64 + OUTPUT * wired.files().count() as u64
    };
    let bytes = steps.iter().map(of_step).sum::<u64>() + INPUT * inputs as u64;
    if bytes <= COVERED {
        return Ok(());
    }
    host.hold_plan(bytes - COVERED);
    host.require_floor()
}
