//! Runs chains of row-wise steps.
//!
//! A [`ChainBuilder`] collects the steps, and makes a [`RowProgram`] for any of their results. A
//! program runs in a [`pass`] of its own, or [`inside`] another algorithm's.

mod inside;
mod pass;
mod program;

use std::collections::BTreeMap;

pub use program::RowProgram;
use spmill_kernels::cpu::{Argument, Link};
use spmill_matrix::Dtype;
use spmill_planner::schedule::ChainSize;
use spmill_storage::dense::Dense;

use super::{fetch::fetch, select::IndexList};
use crate::{Result, exec::host::ExecContext};

/// The links of a chain so far, and what they read.
#[derive(Default)]
pub struct ChainBuilder<'a> {
    links: Vec<(Link, ChainSize)>,
    /// The moving operands. One with no matrix stands for the rows that a product hands over.
    moving: Vec<Option<Dense<'a>>>,
    resident: Vec<Dense<'static>>,
}

impl<'a> ChainBuilder<'a> {
    /// Adds a link, and returns its result.
    pub fn link(&mut self, link: Link, size: ChainSize) -> Argument {
        self.links.push((link, size));
        Argument::Link(self.links.len() - 1)
    }

    /// Adds an operand that has a row for each row of the results.
    pub fn moving(&mut self, matrix: Dense<'a>) -> Argument {
        self.moving.push(Some(matrix));
        Argument::Moving(self.moving.len() - 1)
    }

    /// Adds the operand whose rows a product hands over.
    pub fn handed_over(&mut self) -> Argument {
        self.moving.push(None);
        Argument::Moving(self.moving.len() - 1)
    }

    /// Reads a `matrix` into memory, as `dtype`, for every row to use whole.
    pub fn resident(
        &mut self,
        matrix: &Dense<'_>,
        dtype: Dtype,
        exec: &ExecContext<'_>,
    ) -> Result<Argument> {
        let (shape, copy) = (matrix.shape(), Dense::held(matrix.shape().clone(), dtype)?);
        let mut all = copy.claim(0..shape.rows(), 0..shape.columns()).expect("it is in memory");
        fetch(exec.cpu.isa, matrix, [0, 0], all.view_mut())?;
        drop(all);
        self.resident.push(copy);
        Ok(Argument::Resident(self.resident.len() - 1))
    }

    /// Replaces each moving operand by a copy of the listed `rows`.
    pub fn choose(&mut self, rows: &IndexList, exec: &ExecContext<'_>) -> Result<()> {
        for matrix in self.moving.iter_mut().flatten() {
            let shape = matrix.shape().with_rows(rows.count()).map_err(crate::Error::job)?;
            let chosen = exec.scratch(shape, matrix.dtype())?;
            rows.gather(exec, matrix, &chosen)?;
            *matrix = chosen;
        }
        Ok(())
    }

    /// Returns what all the links take.
    pub fn size(&self) -> ChainSize {
        self.links.iter().map(|&(_, size)| size).sum()
    }

    /// Makes the program that computes some `results`, and has only what those need.
    pub fn program(&self, results: &[Argument], exec: &ExecContext<'_>) -> RowProgram<'a> {
        let (mut program, mut renumbered) = (RowProgram::new(exec.cpu.clone()), BTreeMap::new());
        for &result in results {
            if let Argument::Link(link) = self.copy_into(&mut program, result, &mut renumbered) {
                program.results.push(link);
            }
        }
        program
    }

    /// Adds a value to a `program`, after all that it reads, unless it has been `renumbered` already.
    fn copy_into(
        &self,
        program: &mut RowProgram<'a>,
        value: Argument,
        renumbered: &mut BTreeMap<Argument, Argument>,
    ) -> Argument {
        if let Some(&known) = renumbered.get(&value) {
            return known;
        }
        let copy = match value {
            Argument::Moving(index) => {
                program.moving.push(self.moving[index].clone());
                Argument::Moving(program.moving.len() - 1)
            }
            Argument::Resident(index) => {
                program.resident.push(self.resident[index].clone());
                Argument::Resident(program.resident.len() - 1)
            }
            Argument::Link(index) => {
                let (mut link, size) = self.links[index].clone();
                for argument in &mut link.arguments {
                    *argument = self.copy_into(program, *argument, renumbered);
                }
                program.links.push(link);
                program.size = program.size + size;
                Argument::Link(program.links.len() - 1)
            }
        };
        renumbered.insert(value, copy);
        copy
    }
}
