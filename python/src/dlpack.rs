//! DLPack capsules of arrays on a GPU, in the unversioned form that every library reads and writes.

#![allow(unsafe_code)]

use std::{
    any::Any,
    ffi::{CStr, c_void},
    ptr, slice,
};

use pyo3::{exceptions::PyTypeError, ffi, prelude::*};
use spmill::Dtype;

/// The name of a capsule that no consumer has taken over.
const NAME: &CStr = c"dltensor";

/// DLPack's number for the memory of a CUDA device.
const CUDA: i32 = 2;

/// DLPack's code for the kind of each type.
const KINDS: [(Dtype, u8); 13] = [
    (Dtype::I8, 0),
    (Dtype::I16, 0),
    (Dtype::I32, 0),
    (Dtype::I64, 0),
    (Dtype::U8, 1),
    (Dtype::U16, 1),
    (Dtype::U32, 1),
    (Dtype::U64, 1),
    (Dtype::F16, 2),
    (Dtype::F32, 2),
    (Dtype::F64, 2),
    (Dtype::Bf16, 4),
    (Dtype::Bool, 6),
];

/// `DLManagedTensor`, with the fields of its inner structs in line.
#[repr(C)]
struct Managed {
    data: *mut c_void,
    device_kind: i32,
    device: i32,
    axis_count: i32,
    kind: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// These count values. They may be null, for C order.
    strides: *const i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// One of our arrays, with all that its description points at.
#[repr(C)]
struct Exported {
    managed: Managed,
    axes: Vec<i64>,
    memory: Box<dyn Any + Send>,
}

/// An array's address, shape, strides in bytes unless it is in C order, and type.
type Description = (u64, Vec<i64>, Option<Vec<i64>>, String);

/// Describes the array in a capsule. The capsule keeps owning it, and must be kept while it is used.
#[pyfunction]
pub fn read_dlpack(capsule: &Bound<'_, PyAny>) -> PyResult<Description> {
    // SAFETY: this checks that the object is a capsule of that name, which then holds such a struct.
    let managed = unsafe {
        ffi::PyCapsule_GetPointer(capsule.as_ptr(), NAME.as_ptr()).cast::<Managed>().as_ref()
    };
    let managed = managed.ok_or_else(|| PyErr::fetch(capsule.py()))?;
    let is_ours = |&&(dtype, kind): &&(Dtype, u8)| {
        (kind, 8 * dtype.size(), 1) == (managed.kind, managed.bits.into(), managed.lanes)
    };
    let Some(&(dtype, _)) = KINDS.iter().find(is_ours) else {
        return Err(PyTypeError::new_err(
            "a matrix holds real numbers of a usual type, and this array does not",
        ));
    };
    let list = |start: *const i64| {
        let len = managed.axis_count as usize;
        // SAFETY: each list that is there has a number for each axis.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, len) })
    };
    let in_bytes =
        |strides: &[i64]| strides.iter().map(|stride| stride * dtype.size() as i64).collect();
    Ok((
        managed.data.addr() as u64 + managed.byte_offset,
        list(managed.shape).unwrap_or_default().into(),
        list(managed.strides).map(in_bytes),
        dtype.to_string(),
    ))
}

/// Makes a capsule of an array in C order, which keeps its `memory` until the consumer is done.
pub fn export<'py>(
    py: Python<'py>,
    (gpu, address): (usize, u64),
    shape: &[i64],
    dtype: Dtype,
    memory: Box<dyn Any + Send>,
) -> PyResult<Bound<'py, PyAny>> {
    let strides = (1..=shape.len()).map(|after| shape[after..].iter().product::<i64>());
    let axes = Vec::from_iter(shape.iter().copied().chain(strides));
    let managed = Managed {
        data: ptr::without_provenance_mut(address as usize),
        device_kind: CUDA,
        device: gpu as i32,
        axis_count: shape.len() as i32,
        kind: KINDS.iter().find(|&&(listed, _)| listed == dtype).map_or(0, |&(_, kind)| kind),
        bits: 8 * dtype.size() as u8,
        lanes: 1,
        shape: axes.as_ptr(),
        strides: axes[shape.len()..].as_ptr(),
        byte_offset: 0,
        context: ptr::null_mut(),
        deleter: Some(delete),
    };
    let exported = Box::into_raw(Box::new(Exported { managed, axes, memory }));
    // SAFETY: the name is static, and either the capsule or its consumer deletes the struct, once.
    unsafe {
        let capsule = ffi::PyCapsule_New(exported.cast(), NAME.as_ptr(), Some(delete_unless_taken));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(exported.cast()))
    }
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: `export` boxed an `Exported`, whose first field this is.
    drop(unsafe { Box::from_raw(managed.cast::<Exported>()) });
}

/// A consumer renames the capsule when it takes the array over.
unsafe extern "C" fn delete_unless_taken(capsule: *mut ffi::PyObject) {
    // SAFETY: this is a capsule that `export` made.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, NAME.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, NAME.as_ptr()).cast());
        }
    }
}
