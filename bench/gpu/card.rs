//! Just enough of the driver to time copies and launches with device events. The process is short,
//! so nothing is freed but the large buffers.

#![allow(unsafe_code)]

use std::{ffi::CString, slice};

use bytemuck::Pod;
use cudarc::driver::{result, sys};
use spmill_kernels::cuda::Launch;

use crate::Result;

pub struct Card {
    stream: sys::CUstream,
    events: [sys::CUevent; 2],
}

/// Device memory, and pinned memory of the same size.
pub struct Mirrored {
    pub address: u64,
    host: &'static mut [u8],
}

impl Card {
    /// Opens the first card. Its context stays open, as it would in a long-running program.
    pub fn open() -> Result<Self> {
        result::init()?;
        // SAFETY: the device and its context come straight from the driver.
        unsafe { result::ctx::set_current(result::primary_ctx::retain(result::device::get(0)?)?)? };
        let event = || result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT);
        Ok(Self {
            stream: result::stream::create(result::stream::StreamKind::NonBlocking)?,
            events: [event()?, event()?],
        })
    }

    pub fn buffer<T: Pod>(&self, values: &[T]) -> Result<Mirrored> {
        let len = size_of_val(values).max(1);
        // SAFETY: the driver gives `len` bytes of each, and the host's are zeroed before they are seen.
        let buffer = unsafe {
            let host = result::malloc_host(len, 0)?.cast::<u8>();
            host.write_bytes(0, len);
            Mirrored {
                address: result::malloc_sync(len)?,
                host: slice::from_raw_parts_mut(host, len),
            }
        };
        buffer.host[..size_of_val(values)].copy_from_slice(bytemuck::cast_slice(values));
        self.upload(&buffer).map(|_| buffer)
    }

    /// Returns the seconds taken, as do the next two.
    pub fn upload(&self, buffer: &Mirrored) -> Result<f64> {
        self.time(|| {
            // SAFETY: both sides have the same size, and `time` waits for the copy.
            Ok(unsafe { result::memcpy_htod_async(buffer.address, buffer.host, self.stream) }?)
        })
    }

    pub fn download(&self, buffer: &mut Mirrored) -> Result<f64> {
        self.time(|| {
            // SAFETY: as above.
            Ok(unsafe { result::memcpy_dtoh_async(buffer.host, buffer.address, self.stream) }?)
        })
    }

    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        let [start, end] = self.events;
        // SAFETY: the handles are never destroyed.
        unsafe {
            result::event::record(start, self.stream)?;
            work()?;
            result::event::record(end, self.stream)?;
            result::event::synchronize(end)?;
            Ok(f64::from(result::event::elapsed(start, end)?) / 1e3)
        }
    }

    pub fn kernels<const N: usize>(
        &self,
        ptx: &str,
        names: [String; N],
    ) -> Result<Vec<sys::CUfunction>> {
        let ptx = CString::new(ptx)?;
        // SAFETY: the text ends in a NUL, and the module is never unloaded.
        unsafe {
            let module = result::module::load_data(ptx.as_ptr().cast())?;
            names
                .into_iter()
                .map(|name| Ok(result::module::get_function(module, CString::new(name)?)?))
                .collect()
        }
    }

    /// # Safety
    /// `kernel` takes `arguments`, whose addresses are of live buffers of the sizes that it expects.
    pub unsafe fn launch<L: Launch>(
        &self,
        kernel: sys::CUfunction,
        (grid, [along, down]): (u32, [u32; 2]),
        mut arguments: L,
    ) -> Result<()> {
        if grid > 0 {
            let parameters = &mut [(&raw mut arguments).cast()];
            // SAFETY: the caller's.
            unsafe {
                result::launch_kernel(
                    kernel,
                    (grid, 1, 1),
                    (along, down, 1),
                    0,
                    self.stream,
                    parameters,
                )?
            };
        }
        Ok(())
    }
}

impl Mirrored {
    pub fn bytes(&self) -> &[u8] {
        self.host
    }
}

impl Drop for Mirrored {
    fn drop(&mut self) {
        // SAFETY: all work is timed, and so has been waited for.
        unsafe {
            result::free_sync(self.address).and(result::free_host(self.host.as_mut_ptr().cast()))
        }
        .ok();
    }
}
