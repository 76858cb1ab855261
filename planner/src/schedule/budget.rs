//! What a machine's memory leaves for a step, and the error for a step that does not fit.

use std::fmt;

use spmill_matrix::{Bytes, option};

use super::Machine;

/// What the program takes before it does anything: code, stacks and heap. A build with every check
/// left on has more code.
pub const PROGRAM: u64 = if cfg!(debug_assertions) { 11 << 20 } else { 9 << 20 };

/// The touched part of a computing thread's stack and heap.
const THREAD: u64 = 96 << 10;

/// Why nothing fits.
#[derive(Debug, PartialEq, Eq)]
pub enum BudgetError {
    /// The given counts are too few, and these would do.
    Counts {
        /// Row, column and inner chunks.
        fitting: [u64; 3],
    },
    /// No counts fit the memory, and this much would do.
    Memory(Bytes),
    /// No counts fit the GPU's memory, and this much would do.
    DeviceMemory(Bytes),
}

impl fmt::Display for BudgetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Counts { fitting: [rows, columns, inner] } => write!(
                f,
                "the given chunk counts do not fit the budget; these do: {} {} {}. Or leave them \
                 unset, or raise the budget",
                option!("row_chunks" = rows),
                option!("col_chunks" = columns),
                option!("inner_chunks" = inner),
            ),
            Self::Memory(least) => {
                let needed = option!("memory" = format_args!("{least:#}"));
                write!(f, "the budget is too small; it needs {needed} or more")
            }
            Self::DeviceMemory(least) => {
                let needed = option!("device_memory" = format_args!("{least:#}"));
                write!(f, "the GPU's budget is too small; it needs {needed} or more")
            }
        }
    }
}

impl Machine {
    /// What the program and its threads take.
    pub fn overhead(&self) -> u64 {
        PROGRAM + self.threads as u64 * THREAD
    }

    /// The memory for a phase that has the budget to itself, such as an import.
    pub fn spare(&self) -> u64 {
        self.memory.saturating_sub(self.overhead())
    }

    /// Calls a planner with what is left beside `bytes` that hold something else. The budget that
    /// an error asks for includes them.
    pub fn beside<S>(
        &self,
        bytes: u64,
        planner: impl FnOnce(&Self) -> Result<S, BudgetError>,
    ) -> Result<S, BudgetError> {
        let rest = Self { memory: self.memory.saturating_sub(bytes), ..*self };
        planner(&rest).map_err(|error| match error {
            BudgetError::Memory(least) => BudgetError::Memory(Bytes(least.0.saturating_add(bytes))),
            other => other,
        })
    }

    /// Fails unless [`spare`](Self::spare) is at least `bytes`.
    pub fn require(&self, bytes: u64) -> Result<(), BudgetError> {
        let least = (bytes + self.overhead()).next_multiple_of(1 << 20);
        if self.spare() >= bytes { Ok(()) } else { Err(BudgetError::Memory(Bytes(least))) }
    }
}
