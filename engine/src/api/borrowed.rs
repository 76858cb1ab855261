//! Operands in the caller's own memory.

use spmill_matrix::{Csr, Dtype, Element, Offset, Real, Shape};
use spmill_storage::dense::Dense;

use super::invalid;
use crate::Result;

/// A sparse matrix in the caller's arrays, as compressed rows. It is checked once, when it is made,
/// and can then be used in any number of jobs without being copied.
#[derive(Clone, Copy, Debug)]
pub struct SparseView<'a> {
    pub(crate) matrix: Csr<'a>,
    pub(crate) transpose: Option<Csr<'a>>,
}

impl<'a> SparseView<'a> {
    /// Row `i` has the entries `offsets[i]..offsets[i + 1]`, whose `columns` must be in order.
    /// Repeated columns are parallel entries. Offsets are `u32`, `u64` or `usize`, and weights `f32`
    /// or `f64`.
    pub fn new<T: Real>(
        shape: [usize; 2],
        offsets: &'a [impl Offset],
        columns: &'a [u32],
        weights: &'a [T],
    ) -> Result<Self> {
        Csr::new(shape.map(|axis| axis as u64), offsets, columns, Some(weights))
            .map(Self::of)
            .map_err(invalid)
    }

    /// As [`new`](Self::new), with every weight 1.
    pub fn unweighted(
        shape: [usize; 2],
        offsets: &'a [impl Offset],
        columns: &'a [u32],
    ) -> Result<Self> {
        Csr::new::<f32, _>(shape.map(|axis| axis as u64), offsets, columns, None)
            .map(Self::of)
            .map_err(invalid)
    }

    /// Attaches the transpose, which jobs then need not build. That is most of the time of a dense
    /// operand's [`Gradient`](crate::Gradient), so a training loop makes it once. This checks every
    /// entry of both, so keep the view that it returns.
    pub fn with_transpose(self, transpose: SparseView<'a>) -> Result<Self> {
        match self.matrix.mirrors(&transpose.matrix) {
            true => Ok(Self { transpose: Some(transpose.matrix), ..self }),
            false => Err(invalid("this is not the matrix's transpose; make that again".into())),
        }
    }

    fn of(matrix: Csr<'a>) -> Self {
        Self { matrix, transpose: None }
    }
}

/// A dense array in the caller's memory.
#[derive(Clone, Debug)]
pub struct DenseView<'a>(pub(crate) Dense<'a>);

impl<'a> DenseView<'a> {
    /// `values` in C order. One axis is a vector, and axes before the last two are a batch.
    pub fn new<T: Element>(shape: &[usize], values: &'a [T]) -> Result<Self> {
        Self::of(shape, values, T::DTYPE)
    }

    /// As [`new`](Self::new), for the arg of a minimum or a maximum, or for ids.
    pub fn integers(shape: &[usize], values: &'a [i64]) -> Result<Self> {
        Self::of(shape, values, Dtype::I64)
    }

    fn of(shape: &[usize], values: &'a [impl bytemuck::Pod], dtype: Dtype) -> Result<Self> {
        let shape = Shape::new(&shape.iter().map(|&axis| axis as u64).collect::<Vec<_>>())
            .map_err(invalid)?;
        if shape.count() != values.len() as u64 {
            return Err(invalid(format!(
                "{shape} takes {} values, not {}",
                shape.count(),
                values.len()
            )));
        }
        Ok(Self(Dense::borrowed(bytemuck::cast_slice(values), shape, dtype)))
    }
}
