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
use rustix::mm::{Advice, madvise};
use spmill::{
    DenseView, Dtype, Offset, SparseView,
    foreign::{self, Strided},
};

use crate::raised;

/// An array's memory, which stays where it is for as long as this lives.
pub struct Array {
    buffer: PyUntypedBuffer,
    pub dtype: Dtype,
    /// Whether it is a shared mapping of a file.
    mapped: bool,
}

impl Array {
    /// From an object with a buffer, the name of its type, and whether it is mapped.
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

    pub fn axes(&self) -> Vec<u64> {
        self.buffer.shape().iter().map(|&len| len as u64).collect()
    }

    /// The addresses from its lowest byte to its highest.
    pub fn span(&self) -> Range<usize> {
        let (buffer, first) = (&self.buffer, self.buffer.buf_ptr().addr());
        if buffer.len_bytes() == 0 {
            return first..first;
        }
        let reaches = buffer
            .shape()
            .iter()
            .zip(buffer.strides())
            .map(|(&len, &step)| (len as isize - 1) * step);
        reaches.fold(first..first + buffer.item_size(), |span, reach| {
            span.start.wrapping_add_signed(reach.min(0))..span.end.wrapping_add_signed(reach.max(0))
        })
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

    pub fn view(&self) -> PyResult<DenseView<'_>> {
        let axes = self
            .buffer
            .shape()
            .iter()
            .copied()
            .zip(self.buffer.strides().iter().copied())
            .collect();
        let origin = self.buffer.buf_ptr().addr() - self.span().start;
        let release = self.mapped.then_some(release as fn(&[u8]));
        foreign::dense(Strided { bytes: self.bytes(), origin, axes, release }, self.dtype)
            .map_err(raised)
    }

    /// Its bytes, as room for a result.
    ///
    /// # Safety
    /// Nothing else has them while the slice lives.
    pub unsafe fn room(&mut self) -> PyResult<&mut [u8]> {
        let problem = match &self.buffer {
            buffer if buffer.readonly() => "`out` is read-only",
            buffer
                if !buffer.is_c_contiguous()
                    || !self.start().addr().is_multiple_of(self.dtype.size()) =>
            {
                "`out` must be contiguous, aligned and in C order"
            }
            // SAFETY: as for `bytes`, and the caller's.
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

    /// # Safety
    /// The slice does not outlive `self`.
    unsafe fn values<T: Pod>(&self) -> PyResult<&'static [T]> {
        // SAFETY: the caller's.
        self.slice()
            .map(|values: &[T]| unsafe { slice::from_raw_parts(values.as_ptr(), values.len()) })
    }
}

/// Unmaps the pages under some bytes of a shared mapping. The next touch brings them back.
fn release(bytes: &[u8]) {
    let before = bytes.as_ptr().addr() % rustix::param::page_size();
    let start = bytes.as_ptr().wrapping_sub(before).cast_mut().cast();
    // SAFETY: a shared mapping's contents are its file's, which this leaves as they are.
    unsafe { madvise(start, before + bytes.len(), Advice::LinuxDontNeed) }.ok();
}

/// Compressed rows, checked once.
#[pyclass(frozen, module = "spmill._native")]
pub struct Csr {
    /// It borrows from `arrays`.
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
            .map_err(raised)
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

    /// The same pattern with other weights.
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
            view: view.map_err(raised)?,
            arrays: [&self.arrays[..], &[weights.into()]].concat(),
        })
    }

    /// The same matrix, knowing its transpose.
    fn with_transpose(&self, transpose: &Self) -> Self {
        let arrays = [&self.arrays[..], &transpose.arrays].concat();
        Self { view: foreign::with_transpose(self.view, transpose.view), arrays }
    }
}

impl Csr {
    pub fn view(&self) -> SparseView<'_> {
        self.view
    }
}

/// Values that the engine made, which `numpy.asarray` takes where they lie.
#[pyclass(frozen, module = "spmill._native")]
pub struct Vector {
    _values: Box<dyn Any + Send + Sync>,
    address: usize,
    len: usize,
    code: &'static str,
}

impl Vector {
    /// `code` is NumPy's for the type.
    pub fn new<T: Send + Sync + 'static>(mut values: Vec<T>, code: &'static str) -> Self {
        let (address, len) = (values.as_mut_ptr().expose_provenance(), values.len());
        Self { _values: Box::new(values), address, len, code }
    }
}

#[pymethods]
impl Vector {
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
