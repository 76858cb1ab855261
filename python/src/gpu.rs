//! Streams, buffers and sparse matrices on a GPU. Handles and addresses are plain numbers here:
//! `_gpu_arrays.py` takes them from live arrays, and checks shapes and types before any call.

#![allow(unsafe_code)]

use std::{path::PathBuf, sync::Arc};

use pyo3::{exceptions::PyValueError, prelude::*};
use spmill::foreign::gpu::{self, GpuOperands, Source};

use crate::{
    arrays::{Array, Csr},
    dlpack,
    plan::Job,
    to_exception,
};

/// Returns the number of the GPU whose memory has this address.
#[pyfunction]
pub fn gpu_at(address: u64) -> PyResult<usize> {
    gpu::gpu_at(address).map_err(to_exception)
}

/// A GPU, and one of the caller's streams on it.
#[pyclass(frozen, module = "spmill._native")]
pub struct Queue(gpu::Queue);

#[pymethods]
impl Queue {
    #[new]
    fn new(py: Python<'_>, number: usize, stream: usize) -> PyResult<Self> {
        // SAFETY: the stream is that of an array on this GPU, and a queue lasts for one call.
        py.detach(|| unsafe { gpu::Queue::new(number, stream) }).map(Self).map_err(to_exception)
    }

    fn is_sound(&self, py: Python<'_>) -> PyResult<bool> {
        py.detach(|| gpu::is_sound(&self.0)).map_err(to_exception)
    }

    fn after(&self, other: &Self) -> PyResult<()> {
        self.0.after(&other.0).map_err(to_exception)
    }

    fn mark(&self) -> PyResult<Mark> {
        self.0.mark().map(Mark).map_err(to_exception)
    }

    fn buffer(&self, size: usize) -> PyResult<GpuBuffer> {
        self.0.buffer(size).map(|buffer| GpuBuffer(buffer.into())).map_err(to_exception)
    }

    /// Counts the stream's work so far as a use of a buffer, after its earlier uses.
    fn touch(&self, buffer: &GpuBuffer) -> PyResult<()> {
        self.0.using(&buffer.0, || Ok(())).map_err(to_exception)
    }

    fn upload(&self, described: &Bound<'_, PyAny>, to: u64) -> PyResult<()> {
        let array = Array::new(described)?;
        let bytes = array.slice::<u8>()?;
        // SAFETY: the address is that of an array of so many bytes.
        described.py().detach(|| unsafe { self.0.upload(bytes, to) }).map_err(to_exception)
    }

    fn download(&self, address: u64, described: &Bound<'_, PyAny>) -> PyResult<()> {
        let mut array = Array::new(described)?;
        // SAFETY: the host's array is new, and the address is that of as many bytes.
        unsafe {
            let bytes = array.bytes_mut()?;
            described.py().detach(|| self.0.download(address, bytes)).map_err(to_exception)
        }
    }
}

/// A point in a stream.
#[pyclass(frozen, module = "spmill._native")]
pub struct Mark(gpu::Mark);

#[pymethods]
impl Mark {
    fn is_reached(&self) -> bool {
        self.0.is_reached()
    }

    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.wait()).map_err(to_exception)
    }
}

/// Memory on a GPU.
#[pyclass(frozen, module = "spmill._native")]
pub struct GpuBuffer(Arc<gpu::GpuBuffer>);

#[pymethods]
impl GpuBuffer {
    #[getter]
    fn address(&self) -> u64 {
        self.0.address()
    }

    fn to_dlpack<'py>(
        &self,
        py: Python<'py>,
        gpu: usize,
        shape: Vec<i64>,
        dtype: &str,
    ) -> PyResult<Bound<'py, PyAny>> {
        let dtype = dtype.parse().map_err(PyValueError::new_err)?;
        dlpack::export(py, (gpu, self.0.address()), &shape, dtype, Box::new(self.0.clone()))
    }
}

/// A sparse matrix on a GPU, for operands that are computed in one type.
#[pyclass(frozen, module = "spmill._native")]
pub struct GpuMatrix {
    /// This borrows from `_arrays`.
    matrix: gpu::GpuMatrix<'static>,
    _arrays: Vec<Arc<Array>>,
}

#[pymethods]
impl GpuMatrix {
    /// `source` is a `Csr` or the path of a store. The `settings` give the budgets.
    #[new]
    fn new(
        source: &Bound<'_, PyAny>,
        dtype: &str,
        queue: &Queue,
        settings: &Job,
    ) -> PyResult<Self> {
        let (dtype, path) =
            (dtype.parse().map_err(PyValueError::new_err)?, source.extract::<PathBuf>());
        let view;
        let (from, _arrays) = match &path {
            Ok(path) => (Source::Store(path), Vec::new()),
            Err(_) => {
                let csr = source.cast::<Csr>()?.get();
                // SAFETY: the view is kept with its arrays.
                view = unsafe { csr.unbounded_view() };
                (Source::Arrays(&view), csr.arrays.clone())
            }
        };
        let matrix =
            source.py().detach(|| gpu::upload(from, dtype, &queue.0, &settings.0.resources));
        Ok(Self { matrix: matrix.map_err(to_exception)?, _arrays })
    }

    /// Enqueues a `kernel`: `multiply`, `weight_gradient` or `operand_gradient`. The `form` is the
    /// reduction, the type and the width. The `addresses` are those of x,
    /// the weights, the upstream gradient, the arg, the positions and the result.
    fn enqueue(
        &self,
        py: Python<'_>,
        kernel: &str,
        queue: &Queue,
        form: (String, String, usize),
        addresses: [u64; 6],
    ) -> PyResult<()> {
        let ((reduce, dtype, width), [x, weights, upstream, arg, positions, out]) =
            (form, addresses);
        let reduce = reduce.parse().map_err(PyValueError::new_err)?;
        let dtype = dtype.parse().map_err(PyValueError::new_err)?;
        let operands =
            GpuOperands { reduce, dtype, width, x, weights, upstream, arg, positions, out };
        let enqueue = match kernel {
            "multiply" => gpu::GpuMatrix::multiply,
            "weight_gradient" => gpu::GpuMatrix::weight_gradient,
            "operand_gradient" => gpu::GpuMatrix::operand_gradient,
            _ => return Err(PyValueError::new_err(format!("there is no kernel `{kernel}`"))),
        };
        // SAFETY: the package has checked the arrays, which are live on the queue's stream.
        py.detach(|| unsafe { enqueue(&self.matrix, &queue.0, operands) }).map_err(to_exception)
    }
}
