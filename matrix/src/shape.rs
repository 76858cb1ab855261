//! The shape of a dense array, and the matrix that a product sees in it.

use std::fmt;

use crate::Split;

/// NumPy's limit, so that every result can be written as `.npy`.
const MAX_AXES: usize = 64;

/// The axes of a dense array. One axis is a column vector, and axes before the last two are a
/// batch, which a product sees as more columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape(Vec<u64>);

impl Shape {
    /// Fails for a scalar, for too many axes, and where the size in bytes could overflow.
    pub fn new(axes: &[u64]) -> Result<Self, String> {
        let shape = Self(axes.to_vec());
        let bytes = axes.iter().try_fold(16u64, |product, &axis| product.checked_mul(axis.max(1)));
        match bytes {
            _ if axes.is_empty() => Err("a single number is not a matrix; give it an axis".into()),
            _ if axes.len() > MAX_AXES => {
                Err(format!("{} axes are past the limit of {MAX_AXES}", axes.len()))
            }
            None => Err(format!("the shape {shape} is too large to be real")),
            Some(_) if shape.rows().max(shape.columns()) > crate::MAX_AXIS => Err(format!(
                "the shape {shape} is past the limit of {} rows or columns",
                crate::MAX_AXIS
            )),
            Some(_) => Ok(shape),
        }
    }

    /// The axes, outermost first.
    pub fn axes(&self) -> &[u64] {
        &self.0
    }

    /// The length of the axis that a product sums over.
    pub fn rows(&self) -> u64 {
        self.0[self.row_axis()]
    }

    /// The number of matrices in the batch.
    pub fn batch(&self) -> u64 {
        self.0[..self.row_axis()].iter().product()
    }

    /// The panels of an array of this shape in C order. Each matrix of the batch is one panel.
    pub fn panels(&self) -> Split {
        Split::even(self.columns(), self.batch())
    }

    /// The columns of all the batch's matrices, side by side.
    pub fn columns(&self) -> u64 {
        self.batch() * self.0.get(self.row_axis() + 1).unwrap_or(&1)
    }

    /// The number of values.
    pub fn count(&self) -> u64 {
        self.0.iter().product()
    }

    /// The shape of a product that has `rows` rows.
    pub fn with_rows(&self, rows: u64) -> Result<Self, String> {
        let mut axes = self.0.clone();
        axes[self.row_axis()] = rows;
        Self::new(&axes)
    }

    /// The axes in reverse, which is the shape of a transpose unless this is a batch.
    pub fn reversed(&self) -> Self {
        Self(self.0.iter().rev().copied().collect())
    }

    fn row_axis(&self) -> usize {
        self.0.len().saturating_sub(2)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(u64::to_string).collect::<Vec<_>>().join(" x "))
    }
}
