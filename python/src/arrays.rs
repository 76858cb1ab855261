//! Python's memory as the engine's operands, and the engine's as Python's.
//!
//! An object's bytes are borrowed while the interpreter runs other threads. As with any extension
//! that lets go of the lock, those must not change the array meanwhile.

#![allow(unsafe_code)]

use std::{any::Any, ops::Range, slice, sync::Arc};

use bytemuck::Pod;
use pyo3::{
    buffer::PyUntypedBuffer,
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
    types::PyDict,
};
use spmill::{
    DenseView, Dtype, Offset, SparseView,
    foreign::{self, Strided},
};

use crate::to_exception;

/// An array's memory, which stays where it is for as long as this lives.
pub struct Array {
    buffer: PyUntypedBuffer,
    pub dtype: Dtype,
    /// Whether it is a shared mapping of a file.
    mapped: bool,
}

impl Array {
    /// Reads a tuple of an object with a buffer, the name of its type, and whether it is mapped.
    pub fn new(described: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (object, dtype, mapped): (Bound<'_, PyAny>, Bound<'_, PyAny>, bool) =
            described.extract()?;
        let dtype: Dtype = dtype.extract::<&str>()?.parse().map_err(PyTypeError::new_err)?;
        let buffer = PyUntypedBuffer::get(&object)?;
        match buffer.item_size() == dtype.size() && buffer.suboffsets().is_none() {
            true => Ok(Self { buffer, dtype, mapped }),
            false => Err(PyTypeError::new_err(format!("this is not an array of {dtype}"))),
        }
    }

    /// Borrows an array of floats in the native byte order. Any other object gives `None`.
    pub fn of_floats(object: &Bound<'_, PyAny>) -> Option<Self> {
        let buffer = PyUntypedBuffer::get(object).ok()?;
        let dtype = match buffer.format().to_bytes() {
            b"e" => Dtype::F16,
            b"f" => Dtype::F32,
            b"d" => Dtype::F64,
            _ => return None,
        };
        buffer.suboffsets().is_none().then_some(Self { buffer, dtype, mapped: false })
    }

    pub fn shape(&self) -> &[usize] {
        self.buffer.shape()
    }

    pub fn axes(&self) -> Vec<u64> {
        self.buffer.shape().iter().map(|&len| len as u64).collect()
    }

    /// Returns the range of addresses from its lowest byte to its highest.
    pub fn span(&self) -> Range<usize> {
        let (buffer, first) = (&self.buffer, self.buffer.buf_ptr().addr());
        if buffer.len_bytes() == 0 {
            return first..first;
        }
        let mut span = first..first + buffer.item_size();
        for (&len, &stride) in buffer.shape().iter().zip(buffer.strides()) {
            // An axis with a negative stride extends the span downwards.
            let distance = (len as isize - 1) * stride;
            span.start = span.start.wrapping_add_signed(distance.min(0));
            span.end = span.end.wrapping_add_signed(distance.max(0));
        }
        span
    }

    /// An empty array may have any address, so it is given one that suits every type.
    fn start(&self) -> *mut u8 {
        let span = self.span();
        if span.is_empty() {
            std::ptr::dangling_mut::<u64>().cast()
        } else {
            self.buffer.buf_ptr().with_addr(span.start).cast()
        }
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: a buffer's values lie in one allocation, which it keeps alive.
        unsafe { slice::from_raw_parts(self.start(), self.span().len()) }
    }

    /// Returns its bytes, if they are contiguous, aligned and in C order.
    pub fn packed_bytes(&self) -> Option<&[u8]> {
        let is_aligned = self.start().addr().is_multiple_of(self.dtype.size());
        (self.buffer.is_c_contiguous() && is_aligned).then(|| self.bytes())
    }

    pub fn view(&self) -> PyResult<DenseView<'_>> {
        let (shape, strides) = (self.buffer.shape(), self.buffer.strides());
        let axes = shape.iter().copied().zip(strides.iter().copied()).collect();
        let origin = self.buffer.buf_ptr().addr() - self.span().start;
        let release = self.mapped.then_some(release as fn(&[u8]));
        foreign::dense(Strided { bytes: self.bytes(), origin, axes, release }, self.dtype)
            .map_err(to_exception)
    }

    /// Returns its bytes, for a result to be written to.
    ///
    /// # Safety
    /// Nothing else may refer to them while the slice lives.
    pub unsafe fn bytes_mut(&mut self) -> PyResult<&mut [u8]> {
        let problem = match &self.buffer {
            buffer if buffer.readonly() => "`out` is read-only",
            _ if self.packed_bytes().is_none() => {
                "`out` must be contiguous, aligned and in C order"
            }
            // SAFETY: the buffer keeps the bytes alive, and the caller promises exclusive access.
            _ => return Ok(unsafe { slice::from_raw_parts_mut(self.start(), self.span().len()) }),
        };
        Err(PyValueError::new_err(problem))
    }

    pub fn slice<T: Pod>(&self) -> PyResult<&[T]> {
        let plain = self.buffer.is_c_contiguous() && self.dtype.size() == size_of::<T>();
        let values = bytemuck::try_cast_slice(self.bytes()).ok().filter(|_| plain);
        values.ok_or_else(|| {
            PyTypeError::new_err("indices and weights must be contiguous, and of their own types")
        })
    }

    /// Returns the values with no bound on their lifetime.
    ///
    /// # Safety
    /// The slice must not outlive `self`.
    unsafe fn values<T: Pod>(&self) -> PyResult<&'static [T]> {
        // SAFETY: the caller keeps `self` alive for as long as the slice.
        self.slice()
            .map(|values: &[T]| unsafe { slice::from_raw_parts(values.as_ptr(), values.len()) })
    }
}

/// Whether two ranges of addresses have any in common.
pub fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

/// Unmaps the pages under some bytes of a shared mapping. The next touch brings them back.
fn release(bytes: &[u8]) {
    // SAFETY: this is handed only to views of shared mappings.
    unsafe { foreign::release_shared_pages(bytes) }
}

/// A CSR matrix whose arrays have been validated.
#[pyclass(frozen, module = "spmill._native")]
pub struct Csr {
    /// This view borrows from `arrays`.
    view: SparseView<'static>,
    pub arrays: Vec<Arc<Array>>,
}

#[pymethods]
impl Csr {
    #[new]
    fn new(py: Python<'_>, shape: [usize; 2], arrays: Vec<Bound<'_, PyAny>>) -> PyResult<Self> {
        fn checked(
            shape: [usize; 2],
            offsets: &'static [impl Offset],
            rest: &[Arc<Array>],
        ) -> PyResult<SparseView<'static>> {
            // SAFETY: the view is kept with its arrays.
            unsafe {
                match rest {
                    [columns, weights] if weights.dtype == Dtype::F64 => {
                        SparseView::new(shape, offsets, columns.values()?, weights.values::<f64>()?)
                    }
                    [columns, weights] => {
                        SparseView::new(shape, offsets, columns.values()?, weights.values::<f32>()?)
                    }
                    _ => SparseView::unweighted(shape, offsets, rest[0].values()?),
                }
            }
            .map_err(to_exception)
        }
        let arrays = arrays
            .iter()
            .map(|array| Array::new(array).map(Arc::new))
            .collect::<PyResult<Vec<_>>>()?;
        // SAFETY: the view is kept with its arrays.
        let view = py.detach(|| unsafe {
            match arrays[0].dtype.size() {
                4 => checked(shape, arrays[0].values::<u32>()?, &arrays[1..]),
                _ => checked(shape, arrays[0].values::<u64>()?, &arrays[1..]),
            }
        })?;
        Ok(Self { view, arrays })
    }

    /// Returns the same pattern with other weights.
    fn reweighted(&self, weights: &Bound<'_, PyAny>) -> PyResult<Self> {
        let weights = Array::new(weights)?;
        // SAFETY: the view is kept with its arrays.
        let view = unsafe {
            match weights.dtype {
                Dtype::F64 => foreign::reweighted(self.view, weights.values::<f64>()?),
                _ => foreign::reweighted(self.view, weights.values::<f32>()?),
            }
        };
        Ok(Self {
            view: view.map_err(to_exception)?,
            arrays: [&self.arrays[..], &[weights.into()]].concat(),
        })
    }

    /// Returns the same matrix with its transpose attached, which jobs then need not build.
    fn with_transpose(&self, transpose: &Self) -> Self {
        let arrays = [&self.arrays[..], &transpose.arrays].concat();
        Self { view: foreign::with_transpose(self.view, transpose.view), arrays }
    }
}

impl Csr {
    pub fn view(&self) -> SparseView<'_> {
        self.view
    }

    /// # Safety
    /// The view must not outlive `self.arrays`, or a clone of them.
    pub unsafe fn unbounded_view(&self) -> SparseView<'static> {
        self.view
    }
}

/// Values that the engine made, which `numpy.asarray` wraps without a copy.
#[pyclass(frozen, module = "spmill._native")]
pub struct OwnedArray {
    _values: Box<dyn Any + Send + Sync>,
    address: usize,
    len: usize,
    code: &'static str,
}

impl OwnedArray {
    /// `code` is NumPy's type string for `T`.
    pub fn new<T: Send + Sync + 'static>(mut values: Vec<T>, code: &'static str) -> Self {
        let (address, len) = (values.as_mut_ptr().expose_provenance(), values.len());
        Self { _values: Box::new(values), address, len, code }
    }
}

#[pymethods]
impl OwnedArray {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("shape", (self.len,))?;
        interface.set_item("typestr", self.code)?;
        interface.set_item("data", (self.address, false))?;
        Ok(interface)
    }
}
