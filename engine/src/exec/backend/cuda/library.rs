//! Finds the CUDA driver's library, and the entry points that we call.
//!
//! cudarc supplies the types, but not the calls. It opens `libcuda.so`, which may be a toolkit's stub,
//! before `libcuda.so.1`. It also reads a result as an enum, and a newer driver has codes that the enum
//! lacks.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    process, ptr,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use super::sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUjit_option,
    CUmodule, CUpointer_attribute, CUresult, CUstream,
};
#[cfg(feature = "cuda")]
use libloading::Library;
use spmill_matrix::option;

use crate::{Error, ErrorKind, Result};

/// The name under which a driver installs itself. A toolkit's stub has only the unnumbered one.
#[cfg(feature = "cuda")]
const INSTALLED_NAME: &str = "libcuda.so.1";

/// The id of the process that first asked for the driver, or 0.
static LOADED_BY: AtomicU32 = AtomicU32::new(0);

/// What an entry point returns, which may be any number.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
#[must_use]
pub struct Status(u32);

impl Status {
    /// Returns whether work that was asked about is done, and the status that is left to check.
    pub fn readiness(self) -> (bool, Self) {
        match self.0 == CUresult::CUDA_ERROR_NOT_READY as u32 {
            true => (false, Self(CUresult::CUDA_SUCCESS as u32)),
            false => (true, self),
        }
    }
}

macro_rules! entry_points {
    ($($name:ident($($Argument:ty),*);)+) => {
        /// The driver's functions, with the signatures of `cuda.h`.
        #[allow(non_snake_case, reason = "they keep the driver's names")]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($Argument),*) -> Status,)+
        }

        impl Api {
            #[cfg(feature = "cuda")]
            fn find() -> Result<Self, String> {
                let library = library()?;
                let missing = |name| format!("the NVIDIA driver lacks {name}; install one for CUDA 12 or later");
                Ok(Self {$(
                    // SAFETY: the signature is the driver's, and the library is never unloaded.
                    $name: *unsafe { library.get(stringify!($name).as_bytes()) }
                        .map_err(|_| missing(stringify!($name)))?,
                )+})
            }
        }
    };
}

entry_points! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuGetErrorString(Status, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetUuid(*mut [u8; 16], CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxRelease_v2(CUdevice);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxGetDevice(*mut CUdevice);
    cuPointerGetAttribute(*mut c_void, CUpointer_attribute, CUdeviceptr);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemcpyHtoDAsync_v2(CUdeviceptr, *const u8, usize, CUstream);
    cuMemcpyDtoHAsync_v2(*mut u8, CUdeviceptr, usize, CUstream);
    cuModuleLoadDataEx(*mut CUmodule, *const c_char, c_uint, *mut CUjit_option, *mut *mut c_void);
    cuModuleUnload(CUmodule);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuLaunchKernel(
        CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream,
        *mut *mut c_void, *mut *mut c_void
    );
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamDestroy_v2(CUstream);
    cuStreamSynchronize(CUstream);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventDestroy_v2(CUevent);
    cuEventRecord(CUevent, CUstream);
    cuEventSynchronize(CUevent);
    cuEventQuery(CUevent);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
}

/// Whether this process was forked from one that had loaded the driver, which it then cannot use.
pub fn is_forked_child() -> bool {
    ![0, process::id()].contains(&LOADED_BY.load(SeqCst))
}

impl Api {
    #[cfg(not(feature = "cuda"))]
    fn find() -> Result<Self, String> {
        Err("spmill was built without its feature `cuda`".into())
    }

    /// Loads the driver, once.
    pub fn get() -> Result<&'static Self> {
        static API: OnceLock<Result<Api, String>> = OnceLock::new();
        // This comes first, since a child may have inherited a lock that nobody will release.
        let parent = LOADED_BY.compare_exchange(0, process::id(), SeqCst, SeqCst).err();
        if parent.is_some_and(|parent| parent != process::id()) {
            let why = "this process was forked after its parent had asked for a GPU, and CUDA does not \
                       survive that; start it afresh, as Python's `spawn` method does";
            return Err(Error::new(ErrorKind::Device, why));
        }
        let api = API.get_or_init(Self::find);
        api.as_ref().map_err(|why| Error::new(ErrorKind::Device, why))
    }

    /// Turns a status into a result. An error says that the driver would not do `action`.
    pub fn check(&self, status: Status, action: &str) -> Result<()> {
        let is = |result: CUresult| status.0 == result as u32;
        if is(CUresult::CUDA_SUCCESS) {
            return Ok(());
        }
        let (kind, way_out) = if is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) {
            (
                ErrorKind::Memory,
                concat!("lower ", option!("device_memory"), " or ", option!("memory")),
            )
        } else if is(CUresult::CUDA_ERROR_STUB_LIBRARY) {
            (ErrorKind::Device, "take the toolkit's stubs off LD_LIBRARY_PATH")
        } else {
            (ErrorKind::Device, "check the driver with nvidia-smi")
        };
        let (meaning, code) = (self.meaning(status), status.0);
        let message = format!("CUDA cannot {action}: {meaning} (error {code}); {way_out}");
        Err(Error::new(kind, message).of_driver())
    }

    fn meaning(&self, status: Status) -> String {
        let mut text = ptr::null();
        // SAFETY: the driver leaves the pointer null, or points it at a static string.
        unsafe {
            let _ = (self.cuGetErrorString)(status, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        }
        .to_string_lossy()
        .into()
    }
}

/// Opens the installed driver or, failing that, a library under any other name that cudarc knows.
#[cfg(feature = "cuda")]
fn library() -> Result<&'static Library, String> {
    use cudarc::driver::sys::{culib, is_culib_present};
    // SAFETY: these load the system's own libcuda, whose initialisers have no preconditions.
    unsafe {
        match Library::new(INSTALLED_NAME) {
            Ok(library) => Ok(Box::leak(Box::new(library))),
            Err(_) if is_culib_present() => Ok(culib()),
            Err(_) => Err("no NVIDIA driver is installed (libcuda was not found)".into()),
        }
    }
}
