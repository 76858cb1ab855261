//! The names that the back end takes from cudarc, in a build without the feature `cuda`. No driver is
//! ever loaded there, so none of these values reaches one.

#![allow(non_camel_case_types, reason = "they keep the driver's names")]

use std::ffi::{c_int, c_uint, c_void};

pub type CUcontext = *mut c_void;
pub type CUevent = *mut c_void;
pub type CUfunction = *mut c_void;
pub type CUmodule = *mut c_void;
pub type CUstream = *mut c_void;
pub type CUdevice = c_int;
pub type CUdeviceptr = u64;

pub const CU_MEMHOSTALLOC_PORTABLE: c_uint = 0;

macro_rules! enums {
    ($($Name:ident: $($Variant:ident),+;)+) => {$(
        #[derive(Clone, Copy)]
        #[repr(u32)]
        pub enum $Name { $($Variant,)+ }
    )+};
}

enums! {
    CUdevice_attribute:
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR;
    CUevent_flags: CU_EVENT_DEFAULT, CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING;
    CUjit_option: CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES;
    CUpointer_attribute: CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    CUresult: CUDA_SUCCESS, CUDA_ERROR_NOT_READY, CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_STUB_LIBRARY;
    CUstream_flags: CU_STREAM_NON_BLOCKING;
}
