//! A GPU with our kernels loaded, for a whole job.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use spmill_kernels::{
    Arithmetic,
    cuda::{self, Launch},
};

use super::{
    arguments::Launches,
    driver::{Allocation, Context, DeviceProperties, Event, Module, Pinned, Stream},
};
use crate::Result;

pub struct CudaDevice {
    module: Module,
    dense: Module,
    select: Module,
    pub(super) context: Arc<Context>,
    pub(super) traffic: [AtomicU64; 2],
}

impl CudaDevice {
    pub fn open(properties: DeviceProperties) -> Result<Self> {
        let context = Context::open(properties)?;
        let (module, dense) =
            (Module::load(&context, cuda::PTX)?, Module::load(&context, cuda::DENSE_PTX)?);
        let select = Module::load(&context, cuda::SELECT_PTX)?;
        Ok(Self { module, dense, select, context, traffic: Default::default() })
    }

    pub fn properties(&self) -> &DeviceProperties {
        &self.context.properties
    }

    pub fn free_memory(&self) -> Result<u64> {
        self.context.free_memory()
    }

    /// Allocates so many bytes, and frees them again.
    pub fn try_allocating(&self, bytes: u64) -> Result<()> {
        Allocation::new(&self.context, bytes as usize).map(drop)
    }

    /// The bytes uploaded and downloaded so far.
    pub fn traffic(&self) -> [u64; 2] {
        self.traffic.each_ref().map(|bytes| bytes.load(Relaxed))
    }

    /// Returns a function that sends `len` bytes to the GPU and back, by which to time the link.
    pub fn round_trip(&self, len: usize) -> Result<impl FnMut() -> Result<()>> {
        let context = &self.context;
        let (mut host, card) = (Pinned::new(context, len)?, Allocation::new(context, len)?);
        let (stream, done) = (Stream::new(context)?, Event::new(context)?);
        Ok(move || {
            // SAFETY: both buffers are ours and of this length, one stream orders the copies, and
            // they are waited for below, or else when the buffers are dropped.
            unsafe {
                stream.upload(&host, card.at(0..len))?;
                stream.download(card.at(0..len), &mut host)?;
            }
            stream.record(&done).and_then(|()| done.wait())
        })
    }

    /// # Safety
    /// As for [`Stream::launch`].
    pub(super) unsafe fn launch_all(
        &self,
        stream: &Stream,
        arithmetic: &Arithmetic,
        launches: &Launches,
    ) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            match *launches {
                Launches::Place(place) => self.launch(stream, arithmetic, place.rows, place),
                Launches::Accumulate(runs) => self.launch(stream, arithmetic, runs.runs, runs),
                Launches::Finish { long_rows, finish } => {
                    self.launch(stream, arithmetic, long_rows.runs, long_rows)?;
                    self.launch(stream, arithmetic, finish.rows, finish)
                }
                Launches::Multiply(multiply) => {
                    let kernel = cuda::Multiply::kernel(arithmetic);
                    stream.launch(&self.dense, kernel, multiply.geometry(), multiply)
                }
                Launches::TopK { multiply, top_k } => {
                    self.launch_all(stream, arithmetic, &Launches::Multiply(multiply))?;
                    let (kernel, rows) = (cuda::TopK::kernel(arithmetic), multiply.rows);
                    stream.launch(&self.select, kernel, cuda::TopK::geometry(rows), top_k)
                }
                Launches::Sample(sample) => {
                    let kernel = cuda::Sample::kernel(arithmetic);
                    stream.launch(&self.select, kernel, sample.geometry(), sample)
                }
            }
        }
    }

    /// # Safety
    /// As for [`Stream::launch`].
    unsafe fn launch<L: Launch>(
        &self,
        stream: &Stream,
        arithmetic: &Arithmetic,
        rows: u64,
        arguments: L,
    ) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        let geometry = cuda::geometry(rows as usize, arithmetic.width, cuda::BLOCK);
        // SAFETY: the caller's.
        unsafe { stream.launch(&self.module, L::kernel(arithmetic), geometry, arguments) }
    }
}
