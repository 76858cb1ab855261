//! Block Lanczos on the Gram operator of the near side, with full reorthogonalisation and thick restarts.

use nalgebra::{DMatrix, DVector};
use spmill_planner::schedule::SvdWork;
use spmill_storage::checkpoint::CheckpointScope;

use super::{
    blocks::{Blocks, Tall},
    krylov::{History, Krylov},
    orthonormal::{Basis, Extension},
    ritz::{Criterion, Eigen},
    sides::Sides,
};
use crate::{
    Result,
    compute::iterative::pacing::{Countdown, SaveClock},
};

/// The steps after which the method gives up.
pub const MOST_STEPS: u64 = 500;

/// Eigenvectors of the projection cost about as much as a step where the near side's rows, times a
/// block's columns, are so many times the projection's entries.
const STEP_PER_SOLVE: usize = 50;

/// Where they cost more, they wait until the values rise by less than so many times the tolerance.
const NEAR_THE_END: f64 = 5.0;

pub struct Lanczos<'a> {
    pub work: &'a SvdWork,
    /// The number of blocks at which the basis is restarted.
    pub capacity: usize,
    pub criterion: Criterion,
    pub tol: f64,
    pub seed: u64,
    pub blocks: &'a Blocks<'a>,
    pub checkpoint: CheckpointScope,
}

/// The leading eigenvectors of the Gram operator, as far as they were found.
pub struct Subspace {
    pub vectors: Vec<Tall>,
    /// Their Ritz values.
    pub values: Vec<f64>,
    /// The estimated error, which is zero if the basis spanned the whole side.
    pub error: f64,
    pub is_exact: bool,
    pub steps: u64,
}

impl Lanczos<'_> {
    pub fn run(&self, sides: &mut Sides<'_>, mut countdown: Countdown<'_>) -> Result<Subspace> {
        let (blocks, rows) = (self.blocks, self.work.lengths[0]);
        let saved = Krylov::load(&self.checkpoint, rows, self.capacity, blocks)?;
        let mut krylov = saved.map_or_else(|| self.start(), Ok)?;
        let mut clock = SaveClock::new(&self.checkpoint);
        loop {
            let Extension { block, remainder, .. } = self.step(&mut krylov, sides)?;
            let size = krylov.projection.nrows();
            if size as u64 >= rows {
                let live = rows as usize;
                let eigen = Eigen::of(krylov.projection.view((0, 0), (live, live)));
                return Ok(Subspace { is_exact: true, ..self.subspace(&krylov, eigen, 0.0)? });
            }

            let is_last = krylov.history.steps >= MOST_STEPS;
            let is_full = krylov.basis.len() == self.capacity;
            let (error, eigen) = self.judge(&mut krylov, &remainder, is_last || is_full);
            let words = match error.is_finite() {
                true => format!("hop {}, error {error:.1e}", 2 * krylov.history.steps),
                false => format!("hop {}", 2 * krylov.history.steps),
            };
            countdown.report(&words, error, self.work.likely_steps())?;
            krylov.history.neighbours = match eigen {
                Some(eigen) if error <= self.tol || is_last => {
                    return self.subspace(&krylov, eigen, error);
                }
                Some(eigen) if is_full => {
                    krylov = self.restarted(&krylov, &eigen)?;
                    krylov.basis.len() + 1
                }
                _ => 2,
            };
            krylov.basis.push(block);
            clock.save_if_due(|| krylov.save(&self.checkpoint, blocks))?;
        }
    }

    /// Each step has seeds of its own for any random columns.
    fn seed_of(&self, step: u64) -> u64 {
        self.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add((step + 1) << 8)
    }

    /// The columns of the next block that still have room on the near side.
    fn live_columns(&self, blocks: usize) -> usize {
        let width = self.blocks.width;
        (self.work.lengths[0] as usize).saturating_sub(blocks * width).min(width)
    }

    fn start(&self) -> Result<Krylov> {
        let random = self.blocks.random(self.work.lengths[0], self.seed_of(0) - 1)?;
        let nothing = Basis { blocks: &[], neighbours: 0, seed: self.seed_of(0) };
        let first = nothing.extend(random, self.live_columns(0), self.blocks)?.block;
        Ok(Krylov::new(
            vec![first],
            DMatrix::zeros(0, 0),
            History { neighbours: 1, ..History::default() },
        ))
    }

    /// Multiplies the last block, completes the projection with it, and returns the next.
    fn step(&self, krylov: &mut Krylov, sides: &mut Sides<'_>) -> Result<Extension> {
        let Krylov { basis, projection, history: History { steps, neighbours, .. }, .. } = krylov;
        let image = sides.out_and_back(basis.last().expect("a basis has a block"))?;
        *steps += 1;
        let known = Basis { blocks: basis, neighbours: *neighbours, seed: self.seed_of(*steps) };
        let next = known.extend(image, self.live_columns(basis.len()), self.blocks)?;

        let (size, width) = next.overlaps.shape();
        projection.resize_mut(size, size, 0.0);
        projection.columns_mut(size - width, width).copy_from(&next.overlaps);
        projection.fill_lower_triangle_with_upper_triangle();
        Ok(next)
    }

    /// Estimates the error. The projection's eigenvectors come with it if they are `needed`, or if the
    /// error may be small enough.
    fn judge(
        &self,
        krylov: &mut Krylov,
        remainder: &DMatrix<f64>,
        needed: bool,
    ) -> (f64, Option<Eigen>) {
        let (projection, criterion) = (krylov.projection.view_range(.., ..), self.criterion);
        let History { steps, values: before, .. } = &mut krylov.history;
        if projection.nrows() <= criterion.rank {
            return (f64::INFINITY, None);
        }
        let step_cost = self.work.lengths[0] as usize * criterion.width;
        if !needed && STEP_PER_SOLVE * projection.len() > step_cost {
            let values = Eigen::values_of(projection);
            let rise = criterion.rise(&values, before);
            if rise > NEAR_THE_END * self.tol {
                *before = values[..criterion.rank].to_vec();
                return (rise, None);
            }
        }
        let eigen = Eigen::of(projection);
        // Where values crowd, residuals say little. The error then falls with the square of the steps.
        let by_rise = criterion.rise(&eigen.values, before) * *steps as f64;
        *before = eigen.values[..criterion.rank].to_vec();
        (criterion.error(&eigen, remainder).min(by_rise), Some(eigen))
    }

    /// Keeps only the leading Ritz vectors, on which the projection is diagonal.
    fn restarted(&self, krylov: &Krylov, eigen: &Eigen) -> Result<Krylov> {
        let kept = self.work.kept_blocks(self.capacity as u64) as usize * self.blocks.width;
        let basis = self.blocks.combine(&krylov.basis, eigen.vectors.columns(0, kept))?;
        let projection = DMatrix::from_diagonal(&DVector::from_row_slice(&eigen.values[..kept]));
        Ok(Krylov::new(basis, projection, krylov.history.clone()))
    }

    fn subspace(&self, krylov: &Krylov, eigen: Eigen, error: f64) -> Result<Subspace> {
        let weights = eigen.vectors.columns(0, self.criterion.rank);
        let vectors = self.blocks.combine(&krylov.basis, weights)?;
        Ok(Subspace {
            vectors,
            values: eigen.values,
            error,
            is_exact: false,
            steps: krylov.history.steps,
        })
    }
}
