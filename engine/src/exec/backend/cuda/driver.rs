//! Owned handles to the CUDA driver. This is the only file that calls it.
//!
//! It uses cudarc's thin layer, not the safe one: that tracks one read event a buffer, which lets
//! two streams that read a panel race with its next writer. Here nothing is ordered implicitly, and
//! memory waits for the whole context before it is freed, so an error can unwind at any point.

#![allow(unsafe_code)]

use std::{
    ffi::{CString, c_int, c_void},
    ops::{Deref, DerefMut},
    ptr,
    sync::Arc,
    time::Duration,
};

use cudarc::driver::{
    DriverError, result,
    sys::{self, CUdevice_attribute as Attribute, CUevent_flags, CUjit_option, CUresult},
};
use spmill_kernels::cuda::{Address, Launch};

use spmill_matrix::option;

use crate::{Error, ErrorKind, Result};

/// The driver's version that first reads our PTX, and the oldest GPU that runs it.
const LEAST_DRIVER: c_int = 12_000;
const LEAST_CAPABILITY: (i32, i32) = (7, 0);

/// Returns a function for `map_err`, which says that the driver would not do `action`.
fn failed(action: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| {
        let text =
            error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
        let (kind, way_out) = match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => (
                ErrorKind::Memory,
                concat!("lower ", option!("device_memory"), " or ", option!("memory")),
            ),
            CUresult::CUDA_ERROR_STUB_LIBRARY => {
                (ErrorKind::Device, "take the toolkit's stubs off LD_LIBRARY_PATH")
            }
            _ => (ErrorKind::Device, "check the driver with nvidia-smi"),
        };
        Error::new(
            kind,
            format!("CUDA cannot {action}: {text} (error {}); {way_out}", error.0 as u32),
        )
    }
}

/// A GPU that the driver knows.
#[derive(Clone, Debug)]
pub struct DeviceProperties {
    pub number: usize,
    pub name: String,
    pub memory: u64,
    pub capability: (i32, i32),
    device: sys::CUdevice,
}

/// Loads the driver, and lists its GPUs.
pub fn list_gpus() -> Result<Vec<DeviceProperties>> {
    let unusable = |why: String| Err(Error::new(ErrorKind::Device, why));
    // SAFETY: this loads the system's own libcuda. Any other call would panic without it.
    if !unsafe { sys::is_culib_present() } {
        return unusable("no NVIDIA driver is installed (libcuda was not found)".into());
    }
    result::init().map_err(failed("start"))?;
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failed("start"))?;
    if version < LEAST_DRIVER {
        return unusable(format!(
            "the NVIDIA driver is for CUDA {}; install one for 12 or later",
            version / 1000
        ));
    }
    let card = |number: c_int| {
        let device = result::device::get(number)?;
        // SAFETY: the driver has just returned this device.
        let (memory, major, minor) = unsafe {
            (
                result::device::total_mem(device)? as u64,
                result::device::get_attribute(
                    device,
                    Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                )?,
                result::device::get_attribute(
                    device,
                    Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                )?,
            )
        };
        let name = result::device::get_name(device)?;
        Ok(DeviceProperties {
            number: number as usize,
            name,
            memory,
            capability: (major, minor),
            device,
        })
    };
    let gpus = result::device::get_count().and_then(|count| (0..count).map(card).collect());
    gpus.map_err(failed("list its devices"))
}

/// A GPU's primary context, which we share with any other library in the process.
pub struct Context {
    pub properties: DeviceProperties,
    context: sys::CUcontext,
}

/// The driver's handles may be used from any thread that has bound their context.
macro_rules! thread_safe {
    ($($Handle:ty),+) => {$(
        // SAFETY: the driver is thread-safe, and every method binds the context first.
        unsafe impl Send for $Handle {}
        // SAFETY: as above.
        unsafe impl Sync for $Handle {}
    )+};
}
thread_safe!(Context, Module, Stream, Event, Pinned);

impl Context {
    pub fn open(properties: DeviceProperties) -> Result<Arc<Self>> {
        if properties.capability < LEAST_CAPABILITY {
            let why = format!("{} is older than compute capability 7.0", properties.name);
            return Err(Error::new(ErrorKind::Device, why));
        }
        // SAFETY: the device came from `list_gpus`.
        let context = unsafe { result::primary_ctx::retain(properties.device) };
        Ok(Arc::new(Self { context: context.map_err(failed("open the GPU"))?, properties }))
    }

    pub fn free_memory(&self) -> Result<u64> {
        self.call("measure free memory", result::mem_get_info).map(|(free, _)| free as u64)
    }

    /// Makes a driver call with this context bound to the calling thread.
    fn call<T>(
        &self,
        action: &'static str,
        call: impl FnOnce() -> std::result::Result<T, DriverError>,
    ) -> Result<T> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { result::ctx::set_current(self.context) }
            .and_then(|()| call())
            .map_err(failed(action))
    }

    /// Frees a resource once nothing in flight can be using it. If the wait fails, the context
    /// is dead, and so is whatever was in flight.
    fn retire(&self, release: impl FnOnce() -> std::result::Result<(), DriverError>) {
        self.call("wait", result::ctx::synchronize).ok();
        self.call("release", release).ok();
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every handle holds an `Arc` of the context, so none is left.
        unsafe { result::primary_ctx::release(self.properties.device) }.ok();
    }
}

/// Declares a handle that `$release` frees.
macro_rules! handle {
    ($(#[$doc:meta])* $Name:ident($Raw:ty $(, $field:ident: $Type:ty)?), $release:expr) => {
        $(#[$doc])*
        pub struct $Name {
            context: Arc<Context>,
            raw: $Raw,
            $($field: $Type,)?
        }

        impl Drop for $Name {
            fn drop(&mut self) {
                // SAFETY: the handle is ours, and `retire` has waited for all work that used it.
                self.context.retire(|| unsafe { $release(self.raw) });
            }
        }
    };
}
handle!(Module(sys::CUmodule), result::module::unload);
handle!(Stream(sys::CUstream), result::stream::destroy);
handle!(Event(sys::CUevent), result::event::destroy);
handle!(
    /// Memory on the GPU.
    Allocation(Address, len: usize),
    result::free_sync
);
handle!(
    /// Page-locked host memory. It is cacheable, since the CPU reads results from it.
    Pinned(*mut c_void, len: usize),
    result::free_host
);

impl Module {
    pub fn load(context: &Arc<Context>, ptx: &str) -> Result<Self> {
        let (ptx, mut log, mut raw) =
            (CString::new(ptx).expect("PTX is text"), [0u8; 4096], ptr::null_mut());
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
        let loaded = context.call("load the kernels", || {
            // SAFETY: the text ends in a NUL, and the options describe `log`, which outlives the call.
            unsafe {
                sys::cuModuleLoadDataEx(
                    &mut raw,
                    ptx.as_ptr().cast(),
                    2,
                    options.as_mut_ptr(),
                    values.as_mut_ptr(),
                )
            }
            .result()
        });
        let log = String::from_utf8_lossy(&log);
        loaded.map_err(|error| {
            Error::new(error.kind(), format!("{error} {}", log.trim_end_matches('\0')).trim_end())
        })?;
        Ok(Self { context: context.clone(), raw })
    }
}

impl Allocation {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        // SAFETY: the memory is uninitialised, and the host never reads it. Unlike the stream-ordered
        // allocator's, it is ready for every stream at once.
        let raw = context
            .call("allocate device memory", || unsafe { result::malloc_sync(len.max(1)) })?;
        Ok(Self { context: context.clone(), raw, len })
    }

    /// Returns the device address of a range of the allocation's bytes.
    pub fn at(&self, range: std::ops::Range<usize>) -> Address {
        assert!(range.start <= range.end && range.end <= self.len, "outside the allocation");
        self.raw + range.start as u64
    }
}

impl Pinned {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE;
        // SAFETY: the memory is initialised below, before anything can see it.
        let raw = context.call("pin host memory", || unsafe { result::malloc_host(len, flags) })?;
        // SAFETY: the driver has just given us `len` bytes there.
        unsafe { raw.cast::<u8>().write_bytes(0, len) };
        Ok(Self { context: context.clone(), raw, len })
    }
}

impl Deref for Pinned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are ours and initialised. Whoever starts a copy waits before looking.
        unsafe { std::slice::from_raw_parts(self.raw.cast(), self.len) }
    }
}

impl DerefMut for Pinned {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.raw.cast(), self.len) }
    }
}

impl Event {
    /// Makes an event whose waiter sleeps, since the cores have copying to do.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Self::with(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    /// Makes an event that also records when it happens.
    pub fn timed(context: &Arc<Context>) -> Result<Self> {
        Self::with(context, CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn with(context: &Arc<Context>, timing: CUevent_flags) -> Result<Self> {
        let flags = CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 | timing as u32;
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a live handle.
        let create = || unsafe { sys::cuEventCreate(&mut raw, flags) }.result();
        context.call("make an event", create)?;
        Ok(Self { context: context.clone(), raw })
    }

    /// Returns the time since an earlier event. Both must be timed, and must have happened.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        // SAFETY: both handles are live.
        let elapsed = || unsafe { result::event::elapsed(earlier.raw, self.raw) };
        let milliseconds = self.context.call("time its work", elapsed)?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    /// Returns once the work before the event's latest record is done.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the handle is live.
        self.context.call("finish its work", || unsafe { result::event::synchronize(self.raw) })
    }
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let kind = result::stream::StreamKind::NonBlocking;
        let raw = context.call("make a stream", || result::stream::create(kind))?;
        Ok(Self { context: context.clone(), raw })
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        self.context
            .call("record an event", || unsafe { result::event::record(event.raw, self.raw) })
    }

    /// Holds later work back until the event's latest record so far. Recording it again is harmless.
    pub fn after(&self, event: &Event) -> Result<()> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: both handles are live.
        self.context.call("order its streams", || unsafe {
            result::stream::wait_event(self.raw, event.raw, flags)
        })
    }

    /// # Safety
    /// `from` is pinned and stays untouched until the copy is waited for, `to` has room for it, and
    /// nothing else uses that room meanwhile.
    pub unsafe fn upload(&self, from: &[u8], to: Address) -> Result<()> {
        // SAFETY: the caller's.
        self.context.call("upload", || unsafe { result::memcpy_htod_async(to, from, self.raw) })
    }

    /// # Safety
    /// As for [`upload`](Self::upload), the other way round.
    pub unsafe fn download(&self, from: Address, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's.
        self.context.call("download", || unsafe { result::memcpy_dtoh_async(to, from, self.raw) })
    }

    /// # Safety
    /// The addresses in `arguments` lead to what the kernel expects there, and whatever else uses
    /// that memory is ordered against this stream.
    pub unsafe fn launch<L: Launch>(
        &self,
        module: &Module,
        kernel: String,
        (grid, [along, down]): (u32, [u32; 2]),
        mut arguments: L,
    ) -> Result<()> {
        let kernel = CString::new(kernel).expect("names are text");
        // SAFETY: the module is live, a test holds `L` to the kernel's parameter, and the rest is
        // the caller's. The driver copies the arguments before it returns.
        self.context.call("launch a kernel", || unsafe {
            let function = result::module::get_function(module.raw, kernel)?;
            let parameters = &mut [(&raw mut arguments).cast()];
            result::launch_kernel(function, (grid, 1, 1), (along, down, 1), 0, self.raw, parameters)
        })
    }
}
