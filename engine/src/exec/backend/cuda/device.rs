//! A GPU with our kernels loaded. It stays open for the process, with the streams and the pinned memory
//! that earlier jobs left, so that only the first job pays for setting it up.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex, OnceLock},
};

use spmill_kernels::{
    Arithmetic,
    cuda::{self, Launch},
};
use spmill_matrix::lock;
use spmill_storage::sys::resident_bytes;

use super::{
    arguments::Launches,
    buffers::BufferPool,
    driver::{Allocation, Context, Module, Pinned, Stream},
    library::{Api, is_forked_child},
    listing::{DeviceProperties, find_gpu, list_gpus},
};
use crate::Result;

/// The open GPUs, by their numbers.
static OPEN: Mutex<BTreeMap<usize, Arc<CudaDevice>>> = Mutex::new(BTreeMap::new());

pub struct CudaDevice {
    module: Module,
    dense: Module,
    select: Module,
    /// This is loaded when it is first needed.
    gradients: OnceLock<Module>,
    pub(super) buffers: Arc<BufferPool>,
    pub(super) context: Arc<Context>,
    /// What opening it added to the process's resident memory.
    pub host_bytes: u64,
    /// Whether it gives the CPU's bytes, once a self-test has said.
    pub is_sound: OnceLock<bool>,
    idle_streams: Mutex<Vec<Stream>>,
    idle_pinned: Mutex<Vec<Pinned>>,
}

/// Lets go of every GPU. Each is closed once the jobs that are using it have ended.
pub fn release_all() {
    if !is_forked_child() {
        let open = mem::take(&mut *lock(&OPEN));
        drop(open);
    }
}

/// Whether an earlier job has left a GPU open.
pub fn is_any_open() -> bool {
    !is_forked_child() && OPEN.try_lock().is_ok_and(|open| !open.is_empty())
}

impl CudaDevice {
    /// Returns a GPU that is open already, or opens it.
    pub fn open(properties: DeviceProperties) -> Result<Arc<Self>> {
        let (mut open, number) = (lock(&OPEN), properties.number);
        open.retain(|_, device| !device.context.is_lost());
        if let Some(device) = open.get(&number) {
            return Ok(device.clone());
        }
        let device = Arc::new(Self::new(properties)?);
        open.insert(number, device.clone());
        Ok(device)
    }

    /// The same, without listing the GPUs if this one is open.
    pub fn open_number(number: usize) -> Result<Arc<Self>> {
        Api::get()?;
        let open = lock(&OPEN).get(&number).filter(|device| !device.context.is_lost()).cloned();
        open.map_or_else(|| Self::open(find_gpu(&list_gpus()?, number)?), Ok)
    }

    fn new(properties: DeviceProperties) -> Result<Self> {
        let before = resident_bytes();
        let context = Context::open(properties)?;
        Ok(Self {
            module: Module::load(&context, cuda::PTX)?,
            dense: Module::load(&context, cuda::DENSE_PTX)?,
            select: Module::load(&context, cuda::SELECT_PTX)?,
            gradients: OnceLock::new(),
            buffers: BufferPool::new(&context),
            context,
            host_bytes: resident_bytes().saturating_sub(before),
            is_sound: OnceLock::new(),
            idle_streams: Mutex::default(),
            idle_pinned: Mutex::default(),
        })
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

    pub(super) fn gradient_module(&self) -> Result<&Module> {
        if let Some(module) = self.gradients.get() {
            return Ok(module);
        }
        let loaded = Module::load(&self.context, cuda::GRADIENT_PTX)?;
        Ok(self.gradients.get_or_init(|| loaded))
    }

    /// Takes an idle stream, or makes one.
    pub(super) fn stream(&self) -> Result<Stream> {
        lock(&self.idle_streams).pop().map_or_else(|| Stream::new(&self.context), Ok)
    }

    /// Waits for some streams, and keeps them for later.
    pub(super) fn retire_streams(&self, streams: impl IntoIterator<Item = Stream>) {
        let idle = Vec::from_iter(streams.into_iter().filter(|stream| stream.wait().is_ok()));
        lock(&self.idle_streams).extend(idle);
    }

    /// Takes idle pinned memory of at least `len` bytes, or pins that much in place of what is too short.
    pub(super) fn pinned(&self, len: usize) -> Result<Pinned> {
        let mut idle = lock(&self.idle_pinned);
        idle.retain(|pinned| pinned.len() >= len);
        idle.pop().map_or_else(|| Pinned::new(&self.context, len), Ok)
    }

    /// Keeps pinned memory that no stream is using for later, until `most_bytes` are idle. What is
    /// beyond that is freed.
    pub(super) fn retire_pinned(&self, more: Vec<Pinned>, most_bytes: u64) {
        let (mut idle, mut bytes) = (lock(&self.idle_pinned), 0);
        idle.extend(more);
        idle.retain(|pinned| {
            bytes += pinned.len() as u64;
            bytes <= most_bytes && !self.context.is_lost()
        });
    }

    /// Frees the idle pinned memory beyond `most_bytes`.
    pub fn trim_pinned(&self, most_bytes: u64) {
        self.retire_pinned(Vec::new(), most_bytes);
    }

    /// Pins so many bytes, and frees them again.
    pub fn try_pinning(&self, len: usize) -> Result<()> {
        Pinned::new(&self.context, len).map(drop)
    }

    /// Returns a function that sends `len` bytes to the GPU and back, by which to time the link.
    pub fn round_trip(&self, len: usize) -> Result<impl FnMut() -> Result<()>> {
        let context = &self.context;
        let (mut host, card) = (Pinned::new(context, len)?, Allocation::new(context, len)?);
        let stream = Stream::new(context)?;
        Ok(move || {
            // SAFETY: both buffers are ours and of this length, one stream orders the copies, and
            // they are waited for below.
            let sent = unsafe {
                let there = stream.upload(&host, card.at(0..len));
                there.and_then(|()| stream.download(card.at(0..len), &mut host))
            };
            stream.wait().and(sent)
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
                Launches::Place(place) => self.launch(stream, arithmetic, place.rows.into(), place),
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
        let geometry = cuda::geometry(rows as usize, arithmetic.width, cuda::BLOCK);
        // SAFETY: the caller's.
        unsafe { stream.launch(&self.module, L::kernel(arithmetic), geometry, arguments) }
    }
}
