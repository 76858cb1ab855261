//! Repeated products of a matrix in memory, which need no job.

#![allow(unsafe_code)]

use std::sync::Arc;

use pyo3::prelude::*;
use spmill::{
    PreparedProduct, Reduce,
    foreign::{self, Signature},
};

use crate::{
    arrays::{Array, Csr, overlap},
    plan::Job,
    to_exception,
};

/// A product of fewer terms than this is over sooner than another thread could use the interpreter.
const TERMS_TO_DETACH: usize = 16 << 10;

/// A matrix, with what its products under some resources share.
#[pyclass(frozen, module = "spmill._native")]
pub struct Prepared {
    /// This borrows from `_arrays`.
    product: PreparedProduct<'static>,
    _arrays: Vec<Arc<Array>>,
    nnz: usize,
}

#[pymethods]
impl Prepared {
    /// The matrix counts against the budget with so many `held` bytes.
    #[new]
    fn new(matrix: &Csr, settings: &Job, held: u64) -> PyResult<Self> {
        // SAFETY: the view is kept with its arrays.
        let view = unsafe { matrix.unbounded_view() };
        let product = foreign::prepare_beside(held, view, settings.0.resources.clone());
        let nnz = matrix.arrays[1].axes()[0] as usize;
        Ok(Self { product: product.map_err(to_exception)?, _arrays: matrix.arrays.clone(), nnz })
    }

    /// The memory that may be held between calls under these settings.
    #[staticmethod]
    fn allowance(settings: &Job) -> PyResult<u64> {
        foreign::allowance(&settings.0.resources).map_err(to_exception)
    }

    /// Sets `y` to the product with `x`. If anything is out of the ordinary, it returns `False` and
    /// leaves `y` as it was, so that a job can compute the product or say what is wrong.
    fn multiply(
        &self,
        x: &Bound<'_, PyAny>,
        reduce: &Bound<'_, PyAny>,
        y: &Bound<'_, PyAny>,
    ) -> bool {
        let (py, reduce) = (x.py(), reduce.extract::<&str>().map(str::parse::<Reduce>));
        let (Some(x), Some(mut y), Ok(Ok(reduce))) =
            (Array::of_floats(x), Array::of_floats(y), reduce)
        else {
            return false;
        };
        let width = match (x.shape(), y.shape()) {
            ([_], [_]) => 1,
            ([_, width], [_, other]) if width == other => *width,
            _ => return false,
        };
        let dtype = x.dtype;
        if dtype != y.dtype || overlap(&x.span(), &y.span()) {
            return false;
        }
        // SAFETY: it does not overlap `x`, and the matrix's arrays are the package's own.
        let (Some(x), Ok(y)) = (x.packed_bytes(), unsafe { y.bytes_mut() }) else { return false };
        let signature = Signature { dtype, width, reduce };
        let mut multiply = || foreign::try_multiply(&self.product, signature, x, y);
        if self.nnz.saturating_mul(width) < TERMS_TO_DETACH {
            multiply()
        } else {
            py.detach(multiply)
        }
    }
}
