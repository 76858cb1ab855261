//! Owned handles to the CUDA driver.
//!
//! Nothing is ordered implicitly. (cudarc's safe layer tracks one read event for each buffer, which lets
//! two streams that read a panel race with its next writer.) Nor does anything here wait for a whole
//! context, in which the caller may have work of its own: whoever gives memory to a stream waits for that
//! stream before dropping the memory. Each call pushes our context and pops it, so the calling thread
//! keeps the one that it had.

#![allow(unsafe_code)]

use std::{
    collections::HashMap,
    ffi::{CString, c_uint, c_void},
    marker::PhantomData,
    mem::ManuallyDrop,
    ops::{Deref, DerefMut, Range},
    ptr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use super::sys::{self, CUevent_flags, CUjit_option, CUstream_flags};
use spmill_kernels::cuda::{Address, Launch};
use spmill_matrix::lock;

use super::{
    library::{Api, Status},
    listing::DeviceProperties,
};
use crate::{Error, ErrorKind, Result};

/// The oldest GPU that runs our PTX.
const LEAST_CAPABILITY: (i32, i32) = (7, 0);

/// A GPU's primary context, which we share with any other library in the process.
pub struct Context {
    pub properties: DeviceProperties,
    raw: sys::CUcontext,
    /// Whether a wait for a stream has failed. Work may then be in flight for good, so nothing is freed.
    is_lost: AtomicBool,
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
        let (api, mut raw) = (Api::get()?, ptr::null_mut());
        // SAFETY: the device came from the driver's list, and the pointer is to a live handle.
        let status = unsafe { (api.cuDevicePrimaryCtxRetain)(&mut raw, properties.device) };
        api.check(status, "open the GPU")?;
        Ok(Arc::new(Self { properties, raw, is_lost: false.into() }))
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(SeqCst)
    }

    pub fn free_memory(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to live integers.
        self.call("measure free memory", |api| unsafe {
            (api.cuMemGetInfo_v2)(&mut free, &mut total)
        })?;
        Ok(free as u64)
    }

    /// Makes a driver call with this context on top of the calling thread's stack.
    fn call(&self, action: &str, call: impl FnOnce(&Api) -> Status) -> Result<()> {
        let api = Api::get()?;
        // SAFETY: the context is retained for as long as `self` lives.
        api.check(unsafe { (api.cuCtxPushCurrent_v2)(self.raw) }, action)?;
        let status = call(api);
        // SAFETY: this pops what was pushed above.
        let popped = unsafe { (api.cuCtxPopCurrent_v2)(&mut ptr::null_mut()) };
        api.check(status, action).and(api.check(popped, action))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Ok(api) = Api::get() {
            // SAFETY: every handle holds an `Arc` of the context, so none is left.
            let _ = unsafe { (api.cuDevicePrimaryCtxRelease_v2)(self.properties.device) };
        }
    }
}

/// Declares a handle that the entry point `$release` frees.
macro_rules! handle {
    ($(#[$doc:meta])* $Name:ident($Raw:ty $(, $field:ident: $Type:ty)?), $release:ident) => {
        $(#[$doc])*
        pub struct $Name {
            context: Arc<Context>,
            raw: $Raw,
            $($field: $Type,)?
        }

        impl Drop for $Name {
            fn drop(&mut self) {
                if !self.context.is_lost() {
                    // SAFETY: the handle is ours, and whoever used it on a stream has waited.
                    self.context.call("release", |api| unsafe { (api.$release)(self.raw) }).ok();
                }
            }
        }
    };
}
handle!(Module(sys::CUmodule, functions: Mutex<HashMap<String, sys::CUfunction>>), cuModuleUnload);
handle!(Stream(sys::CUstream), cuStreamDestroy_v2);
handle!(Event(sys::CUevent), cuEventDestroy_v2);
handle!(
    /// Memory on the GPU.
    Allocation(Address, len: usize),
    cuMemFree_v2
);
handle!(
    /// Page-locked host memory. It is cacheable, since the CPU reads results from it.
    Pinned(*mut c_void, len: usize),
    cuMemFreeHost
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
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the text ends in a NUL, and the options describe `log`, which outlives the call.
        let loaded = context.call("load the kernels", |api| unsafe {
            (api.cuModuleLoadDataEx)(&mut raw, ptx.as_ptr(), 2, options, values)
        });
        loaded.map_err(|error| {
            match String::from_utf8_lossy(&log).trim_end_matches('\0').trim() {
                "" => error,
                log => error.advising(&format!("its compiler says: {log}")),
            }
        })?;
        Ok(Self { context: context.clone(), raw, functions: Mutex::default() })
    }

    fn function(&self, name: String) -> Result<sys::CUfunction> {
        let mut functions = lock(&self.functions);
        if let Some(&function) = functions.get(&name) {
            return Ok(function);
        }
        let (text, mut function) = (CString::new(&*name).expect("names are text"), ptr::null_mut());
        // SAFETY: the module is live, and the name ends in a NUL.
        self.context.call("find a kernel", |api| unsafe {
            (api.cuModuleGetFunction)(&mut function, self.raw, text.as_ptr())
        })?;
        functions.insert(name, function);
        Ok(function)
    }
}

impl Allocation {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let mut raw = 0;
        // SAFETY: the memory is uninitialised, and the host never reads it. Unlike the stream-ordered
        // allocator's, it is ready for every stream at once.
        context.call("allocate device memory", |api| unsafe {
            (api.cuMemAlloc_v2)(&mut raw, len.max(1))
        })?;
        Ok(Self { context: context.clone(), raw, len })
    }

    /// Returns the device address of a range of the allocation's bytes.
    pub fn at(&self, range: Range<usize>) -> Address {
        assert!(range.start <= range.end && range.end <= self.len, "outside the allocation");
        self.raw + range.start as u64
    }
}

impl Pinned {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let (flags, mut raw) = (sys::CU_MEMHOSTALLOC_PORTABLE, ptr::null_mut());
        // SAFETY: the memory is initialised below, before anything can see it.
        let pin = |api: &Api| unsafe { (api.cuMemHostAlloc)(&mut raw, len, flags) };
        context.call("pin host memory", pin)?;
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
        let flags = CUevent_flags::CU_EVENT_BLOCKING_SYNC as c_uint | timing as c_uint;
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a live handle.
        context.call("make an event", |api| unsafe { (api.cuEventCreate)(&mut raw, flags) })?;
        Ok(Self { context: context.clone(), raw })
    }

    /// Returns the time since an earlier event. Both must be timed, and must have happened.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: both handles are live.
        self.context.call("time its work", |api| unsafe {
            (api.cuEventElapsedTime)(&mut milliseconds, earlier.raw, self.raw)
        })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    /// Whether the work before the event's latest record is done.
    pub fn is_done(&self) -> Result<bool> {
        let mut is_done = false;
        self.context.call("finish its work", |api| {
            let status;
            // SAFETY: the handle is live.
            (is_done, status) = unsafe { (api.cuEventQuery)(self.raw) }.readiness();
            status
        })?;
        Ok(is_done)
    }

    /// Returns once the work before the event's latest record is done.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the handle is live.
        self.context.call("finish its work", |api| unsafe { (api.cuEventSynchronize)(self.raw) })
    }
}

/// A stream that someone else owns.
pub struct BorrowedStream<'c>(ManuallyDrop<Stream>, PhantomData<&'c Arc<Context>>);

impl Deref for BorrowedStream<'_> {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.0
    }
}

impl Stream {
    /// # Safety
    /// `handle` is a stream of this context, or a default one, for as long as the result lives.
    pub unsafe fn borrow(context: &Arc<Context>, handle: usize) -> BorrowedStream<'_> {
        // SAFETY: this copy of the `Arc` is never dropped, and does not outlive the original.
        let context = unsafe { ptr::read(context) };
        let raw = ptr::with_exposed_provenance_mut(handle);
        BorrowedStream(ManuallyDrop::new(Self { context, raw }), PhantomData)
    }

    pub fn handle(&self) -> usize {
        self.raw.addr()
    }

    /// Whether it is `CU_STREAM_PER_THREAD`, which is another stream on each thread.
    pub fn is_per_thread(&self) -> bool {
        self.handle() == 2
    }

    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let (flags, mut raw) = (CUstream_flags::CU_STREAM_NON_BLOCKING as c_uint, ptr::null_mut());
        // SAFETY: the pointer is to a live handle.
        context.call("make a stream", |api| unsafe { (api.cuStreamCreate)(&mut raw, flags) })?;
        Ok(Self { context: context.clone(), raw })
    }

    /// Returns once all its work is done. After a failure, the context counts as lost.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the handle is live.
        let wait = |api: &Api| unsafe { (api.cuStreamSynchronize)(self.raw) };
        let outcome = self.context.call("finish its work", wait);
        outcome.inspect_err(|_| self.context.is_lost.store(true, SeqCst))
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        self.context
            .call("record an event", |api| unsafe { (api.cuEventRecord)(event.raw, self.raw) })
    }

    /// Holds later work back until the event's latest record so far. Recording it again is harmless.
    pub fn after(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        self.context.call("order its streams", |api| unsafe {
            (api.cuStreamWaitEvent)(self.raw, event.raw, 0)
        })
    }

    /// # Safety
    /// `from` is pinned and stays untouched until the copy is waited for, `to` has room for it until
    /// then, and nothing else uses that room meanwhile.
    pub unsafe fn upload(&self, from: &[u8], to: Address) -> Result<()> {
        // SAFETY: the caller's.
        self.context.call("upload", |api| unsafe {
            (api.cuMemcpyHtoDAsync_v2)(to, from.as_ptr(), from.len(), self.raw)
        })
    }

    /// # Safety
    /// As for [`upload`](Self::upload), the other way round.
    pub unsafe fn download(&self, from: Address, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's.
        self.context.call("download", |api| unsafe {
            (api.cuMemcpyDtoHAsync_v2)(to.as_mut_ptr(), from, to.len(), self.raw)
        })
    }

    /// Launches a kernel, unless its grid is empty.
    ///
    /// # Safety
    /// The addresses in `arguments` lead to what the kernel expects there until it is waited for, and
    /// whatever else uses that memory is ordered against this stream.
    pub unsafe fn launch<L: Launch>(
        &self,
        module: &Module,
        kernel: String,
        (grid, [along, down]): (u32, [u32; 2]),
        mut arguments: L,
    ) -> Result<()> {
        if grid == 0 {
            return Ok(());
        }
        let (function, mut parameters) = (module.function(kernel)?, [(&raw mut arguments).cast()]);
        let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the module is live, a test holds `L` to the kernel's parameter, and the rest is
        // the caller's. The driver copies the arguments before it returns.
        self.context.call("launch a kernel", |api| unsafe {
            (api.cuLaunchKernel)(
                function, grid, 1, 1, along, down, 1, 0, self.raw, parameters, extra,
            )
        })
    }
}
