//! The eigenvalues of the small projected matrix, and what they say about convergence.

use nalgebra::{DMatrix, DMatrixView};

/// Ritz values that differ by less than this share may be copies of one value.
const LEAST_SEPARATION: f64 = 2e-3;

/// Those that differ by more are distinct, however loose the tolerance is.
const MOST_SEPARATION: f64 = 2e-2;

/// The eigenvalues of a symmetric matrix, falling, and their vectors.
pub struct Eigen {
    pub values: Vec<f64>,
    pub vectors: DMatrix<f64>,
}

impl Eigen {
    pub fn of(matrix: DMatrixView<'_, f64>) -> Self {
        let eigen = matrix.into_owned().symmetric_eigen();
        let mut order = Vec::from_iter(0..matrix.nrows());
        order.sort_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
        let values = order.iter().map(|&index| eigen.eigenvalues[index]).collect();
        Self { values, vectors: eigen.eigenvectors.select_columns(&order) }
    }

    /// The values alone, which take a quarter of the time.
    pub fn values_of(matrix: DMatrixView<'_, f64>) -> Vec<f64> {
        let mut values: Vec<f64> = matrix.symmetric_eigenvalues().data.into();
        values.sort_by(|a, b| b.total_cmp(a));
        values
    }
}

/// Judges Ritz values, which are the squares of singular values. Every error is a singular value's,
/// relative to itself.
#[derive(Clone, Copy)]
pub struct Criterion {
    pub rank: usize,
    /// The columns of a block.
    pub width: usize,
    /// The share of the largest value under which one cannot be told from zero.
    pub noise: f64,
}

impl Criterion {
    /// Returns the most that a wanted value has risen since the step `before`.
    pub fn rise(&self, values: &[f64], before: &[f64]) -> f64 {
        if before.len() < self.rank {
            return f64::INFINITY;
        }
        self.worst(values, |index| values[index] - before[index])
    }

    /// Estimates the error from the residuals, which come from the `remainder` of the last block. A
    /// block method converges as if the next value were a block away, so that gap is the one that counts.
    pub fn error(&self, eigen: &Eigen, remainder: &DMatrix<f64>) -> f64 {
        let Eigen { values, vectors } = eigen;
        let in_last_block = vectors.rows(vectors.nrows() - self.width, self.width);
        self.worst(values, |index| {
            let weights = in_last_block.column(index);
            let residual = weights.dot(&(remainder * weights)).max(0.0).sqrt();
            let gap = values[index] - values[(index + self.width).min(values.len() - 1)];
            if gap > residual { residual * residual / gap } else { residual }
        })
    }

    fn worst(&self, values: &[f64], error_of: impl Fn(usize) -> f64) -> f64 {
        let floor = self.noise * values[0].max(0.0);
        let relative = |index: usize| match error_of(index) {
            error if error <= floor => 0.0,
            error => error / (2.0 * values[index].max(floor)),
        };
        (0..self.rank).map(relative).fold(0.0, f64::max)
    }

    /// A block finds no more copies of a value than it has columns. Returns whether it has found that
    /// many of one, so that further copies could displace the last of the wanted values.
    pub fn may_lack_copies(&self, values: &[f64], tol: f64) -> bool {
        let wanted = &values[..self.rank];
        let separation = (20.0 * tol).clamp(LEAST_SEPARATION, MOST_SEPARATION);
        let last = wanted[self.rank - 1].max(self.noise * values[0]);
        wanted.windows(self.width).any(|copies| {
            let (most, least) = (copies[0], copies[self.width - 1]);
            least >= most * (1.0 - separation) && last < least * (1.0 - 2.0 * tol)
        })
    }
}
