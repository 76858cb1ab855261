//! The truncated SVD.
//!
//! [`lanczos`] finds the leading singular vectors of the matrix's shorter, *near* side, with one product
//! out and one back in each step. [`factors`] makes the values and the far side's vectors of them.

mod blocks;
mod factors;
mod krylov;
mod lanczos;
mod orthonormal;
mod ritz;
mod sides;

use blocks::Blocks;
use factors::Factors;
use lanczos::{Lanczos, Subspace};
use ritz::Criterion;
use sides::Sides;
use spmill_matrix::{Dtype, option};
use spmill_planner::schedule::{SvdSchedule, SvdWork};
use spmill_storage::{checkpoint::CheckpointScope, dense::Dense};

use super::{
    Convergence,
    operator::{Matrix, Operator, PLAIN},
    pacing::Countdown,
    search::first_value,
    workspace::{Unreported, Workspace},
};
use crate::{Error, ErrorKind, Result, exec::host::ExecContext};

/// A singular value under so many roundings of the largest cannot be told from zero. In f64 that holds
/// of their squares, which are all that a Gram matrix has.
const ROUNDINGS: f64 = 16.0;

/// Smaller singular values lose digits when they are squared in f32, or raised to the fourth in f64.
const LEAST_IN_F32: f64 = 1e-12;
const LEAST_IN_F64: f64 = 1e-70;

pub struct Decomposition<'a> {
    /// The matrix and its transpose.
    pub matrices: [Matrix<'a>; 2],
    /// What errors call it.
    pub name: String,
    /// Whether the near side is that of the rows.
    pub rows_are_near: bool,
    pub centres: bool,
    pub tol: f64,
    pub seed: u64,
    /// Where the method keeps its work.
    pub checkpoint: CheckpointScope,
}

impl Decomposition<'_> {
    /// Fills those of `u`, `s` and `vt` that are wanted. Writes nothing, and returns `None`, if a singular
    /// value is repeated so often that only a wider block can find all its copies.
    pub fn run(
        &self,
        drafts: [Option<&Dense<'_>>; 3],
        work: &SvdWork,
        schedule: &SvdSchedule,
        exec: &ExecContext<'_>,
    ) -> Result<Option<Convergence>> {
        let exec = &exec.with_less_memory(schedule.held_bytes);
        let (factors, found) = match self.factor(work, schedule, exec) {
            Ok(Some(factored)) => factored,
            Ok(None) => return Ok(None),
            Err(error) if orthonormal::is_overflow(&error) => {
                return Err(self.out_of_range(work, exec)?);
            }
            Err(error) => return Err(error),
        };
        let largest = factors.values[0];
        let least = if work.real == Dtype::F32 { LEAST_IN_F32 } else { LEAST_IN_F64 };
        if largest < least && self.is_all_under(least, exec)? {
            return Err(self.out_of_range(work, exec)?);
        }
        factors.write(drafts, exec)?;

        let (hops, tol) = (2 * found.steps + work.wanted_blocks(), self.tol);
        let converged = found.error <= tol;
        if !converged {
            exec.io.progress.warn(&format!(
                "after {hops} products, the singular values may still be wrong by {:.1e} of \
                 themselves, which is more than {}",
                found.error,
                option!("tol")
            ));
        }
        let least_resolved = largest * f64::from(f32::EPSILON) / tol;
        let is_blurred = |&value: &f64| value > 0.0 && value < least_resolved;
        if work.real == Dtype::F32 && factors.values.iter().any(is_blurred) {
            exec.io.progress.note(&format!(
                "f32 cannot give singular values under {least_resolved:.1e} to {tol:e} of themselves; \
                 {} can",
                option!("dtype" = "f64")
            ));
        }
        Ok(Some(Convergence { hops, converged }))
    }

    fn factor(
        &self,
        work: &SvdWork,
        schedule: &SvdSchedule,
        exec: &ExecContext<'_>,
    ) -> Result<Option<(Factors, Subspace)>> {
        let unreported = Unreported(exec.io.progress);
        let space = &Workspace {
            exec: unreported.context(exec),
            in_memory: schedule.holding.vectors,
            real: work.real,
            strip_rows: SvdWork::STRIP_ROWS,
        };
        let blocks = &Blocks { space, width: work.block as usize };
        let operator = |way: usize| {
            let matrix = &self.matrices[way ^ usize::from(self.rows_are_near)];
            let tiles = self.checkpoint.child("tiles").child(way);
            Operator::new(matrix, PLAIN, &schedule.products[way], &tiles, exec.io)
        };
        let operators = [operator(0)?, operator(1)?];
        let mut sides = Sides {
            products: operators.each_ref().map(|operator| operator.products(&space.exec)),
            lengths: work.lengths,
            rows_are_near: self.rows_are_near,
            centres: self.centres,
            blocks,
        };

        let noise = (ROUNDINGS * blocks.epsilon()).powi(2).max(4.0 * ROUNDINGS * f64::EPSILON);
        let criterion = Criterion { rank: work.rank as usize, width: blocks.width, noise };
        let lanczos = Lanczos {
            work,
            capacity: schedule.capacity as usize,
            criterion,
            tol: self.tol,
            seed: self.seed,
            blocks,
            checkpoint: self.checkpoint.child("basis").child(work.block),
        };
        let entries = self.matrices[0].entries().saturating_mul(2);
        let countdown = Countdown::begin(exec.io.progress, entries, self.tol, work.likely_steps());
        let mut found = lanczos.run(&mut sides, countdown)?;
        if !found.is_exact && criterion.may_lack_copies(&found.values, self.tol) {
            return Ok(None);
        }
        let near = std::mem::take(&mut found.vectors);
        Ok(Some((Factors::within(near, &mut sides, criterion, self.seed)?, found)))
    }

    /// Returns whether every value is smaller than `least`, though not all are zero.
    fn is_all_under(&self, least: f64, exec: &ExecContext<'_>) -> Result<bool> {
        let reaches = |size: f64| first_value(&self.matrices[0], |value| value.abs() > size, exec);
        Ok(reaches(least)?.is_none() && reaches(0.0)?.is_some())
    }

    /// Says why the products were not finite, or too small to square.
    fn out_of_range(&self, work: &SvdWork, exec: &ExecContext<'_>) -> Result<Error> {
        let name = &self.name;
        let or_widen = match work.real {
            Dtype::F32 => format!(", or use {}", option!("dtype" = "f64")),
            _ => String::new(),
        };
        let problem = match first_value(&self.matrices[0], |value| !value.is_finite(), exec)? {
            Some(found) => format!("{name} has {found}, but only finite values have an SVD"),
            None => format!(
                "the values of {name} are too large or too small to be squared; scale them{or_widen}"
            ),
        };
        Ok(Error::new(ErrorKind::Data, problem))
    }
}
