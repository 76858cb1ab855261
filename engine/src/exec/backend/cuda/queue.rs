//! Work on a stream of the caller's, for operands that are on the GPU already.

#![allow(unsafe_code)]

use std::{collections::VecDeque, sync::Arc};

use spmill_kernels::{
    Arithmetic,
    cuda::{self, Address, Launch},
};

use super::{
    arguments::Launches,
    buffers::GpuBuffer,
    device::CudaDevice,
    driver::{BorrowedStream, Event, Pinned, Stream},
};
use crate::Result;

/// Arrays cross the link in pieces of this size.
const PIECE: usize = 8 << 20;

/// The pinned memory that may stay idle after a copy. A job with a smaller budget frees it.
const MOST_IDLE_PINNED: u64 = 512 << 20;

/// A GPU, and one of the caller's streams on it.
#[derive(Clone)]
pub struct Queue {
    pub(crate) device: Arc<CudaDevice>,
    stream: usize,
}

/// A point in a stream.
pub struct Mark(Event);

impl Mark {
    /// Whether the stream has passed it. After a failure nothing more will run, so that counts too.
    pub fn is_reached(&self) -> bool {
        self.0.is_done().unwrap_or(true)
    }

    /// Returns once the stream has passed it.
    pub fn wait(&self) -> Result<()> {
        self.0.wait()
    }
}

impl Queue {
    /// Opens the GPU of this number, unless it is open.
    ///
    /// # Safety
    /// `stream` is a `CUstream` of that GPU's primary context, or a default one. It outlives the queue.
    pub unsafe fn new(gpu: usize, stream: usize) -> Result<Self> {
        Ok(Self { device: CudaDevice::open_number(gpu)?, stream })
    }

    fn stream(&self) -> BorrowedStream<'_> {
        // SAFETY: whoever made the queue vouched for the handle.
        unsafe { Stream::borrow(&self.device.context, self.stream) }
    }

    /// Marks the end of its work so far.
    pub fn mark(&self) -> Result<Mark> {
        let event = Event::new(&self.device.context)?;
        self.stream().record(&event).map(|()| Mark(event))
    }

    /// Holds its later work back until another queue has done its work so far.
    pub fn after(&self, other: &Self) -> Result<()> {
        self.stream().after(&other.mark()?.0)
    }

    /// Returns `len` bytes on the GPU, for use on this stream.
    pub fn buffer(&self, len: usize) -> Result<GpuBuffer> {
        self.device.buffers.take(len, &self.stream())
    }

    /// Has `enqueue` use a buffer on this stream, after its earlier uses on any.
    pub fn using(&self, buffer: &GpuBuffer, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        buffer.use_on(&self.stream(), enqueue)
    }

    /// Copies bytes to the GPU after the stream's work so far, and returns when they are there.
    ///
    /// # Safety
    /// `to` has room for them on this GPU, which no other stream uses meanwhile.
    pub unsafe fn upload(&self, from: &[u8], to: Address) -> Result<()> {
        let mut link = Link::after(self)?;
        (to..).step_by(PIECE).zip(from.chunks(PIECE)).try_for_each(|(to, piece)| {
            let fill = |room: &mut [u8]| {
                room.copy_from_slice(piece);
                Ok(())
            };
            // SAFETY: the caller's.
            unsafe { link.send(piece.len(), to, None, fill) }
        })?;
        link.stream().wait()
    }

    /// Copies bytes from the GPU, after the stream's work so far.
    ///
    /// # Safety
    /// `from` has so many on this GPU, which no other stream writes meanwhile.
    pub unsafe fn download(&self, from: Address, to: &mut [u8]) -> Result<()> {
        let mut link = Link::after(self)?;
        (from..).step_by(PIECE).zip(to.chunks_mut(PIECE)).try_for_each(|(from, piece)| {
            // SAFETY: the caller's.
            unsafe { link.receive(from, piece) }
        })
    }

    /// Launches the kernels of a product.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    pub(crate) unsafe fn multiply(
        &self,
        arithmetic: &Arithmetic,
        long_rows: cuda::Accumulate,
        finish: cuda::Finish,
    ) -> Result<()> {
        let launches = Launches::Finish { long_rows, finish };
        // SAFETY: the caller's.
        unsafe { self.device.launch_all(&self.stream(), arithmetic, &launches) }
    }

    /// Launches one of the kernels of gradients.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    pub(crate) unsafe fn differentiate<L: Launch>(
        &self,
        arithmetic: &Arithmetic,
        geometry: (u32, [u32; 2]),
        arguments: L,
    ) -> Result<()> {
        let module = self.device.gradient_module()?;
        // SAFETY: the caller's.
        unsafe { self.stream().launch(module, L::kernel(arithmetic), geometry, arguments) }
    }
}

/// Copies on a stream of our own, through two pinned buffers in turn, so that one is filled while the
/// other crosses the link.
pub struct Link<'q> {
    device: &'q CudaDevice,
    /// This is there until the link is dropped.
    stream: Option<Stream>,
    /// The pinned buffers, each with the end of its latest copy. The last is the latest.
    staging: VecDeque<(Pinned, Event)>,
}

impl<'q> Link<'q> {
    pub fn new(queue: &'q Queue) -> Result<Self> {
        let device = &*queue.device;
        Ok(Self { device, stream: Some(device.stream()?), staging: VecDeque::new() })
    }

    /// A link whose copies come after a queue's work so far.
    fn after(queue: &'q Queue) -> Result<Self> {
        let link = Self::new(queue)?;
        link.stream().after(&queue.mark()?.0)?;
        Ok(link)
    }

    fn stream(&self) -> &Stream {
        self.stream.as_ref().expect("it is there until the link is dropped")
    }

    /// Makes the last of the staging buffers one that is idle, and has `len` bytes.
    fn rotate(&mut self, len: usize) -> Result<()> {
        if self.staging.len() == 2 {
            self.staging[0].1.wait()?;
            self.staging.rotate_left(1);
            if self.staging[1].0.len() >= len {
                return Ok(());
            }
            self.staging.pop_back();
        }
        let done = Event::new(&self.device.context)?;
        self.staging.push_back((self.device.pinned(len)?, done));
        Ok(())
    }

    /// Starts to upload the `len` bytes that `fill` writes into a buffer, after its earlier uses.
    pub fn fill(
        &mut self,
        to: &GpuBuffer,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        assert!(len <= to.size(), "the buffer is too short");
        // SAFETY: there is room, and the buffer orders its uses.
        unsafe { self.send(len, to.address(), Some(to), fill) }
    }

    /// # Safety
    /// As for [`Stream::upload`], where `to` is concerned. If it is `within` a buffer, that orders its uses.
    unsafe fn send(
        &mut self,
        len: usize,
        to: Address,
        within: Option<&GpuBuffer>,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        self.rotate(len)?;
        let last = self.staging.len() - 1;
        fill(&mut self.staging[last].0[..len])?;
        let (stream, (pinned, done)) = (self.stream(), &self.staging[last]);
        // SAFETY: the pinned bytes are left alone until `done`, or until the link's own wait.
        let upload = || unsafe { stream.upload(&pinned[..len], to) };
        within.map_or_else(upload, |buffer| buffer.use_on(stream, upload))?;
        stream.record(done)
    }

    /// # Safety
    /// As for [`Stream::download`], where `from` is concerned.
    unsafe fn receive(&mut self, from: Address, to: &mut [u8]) -> Result<()> {
        self.rotate(to.len())?;
        let (Some(stream), Some((pinned, _))) = (&self.stream, self.staging.back_mut()) else {
            unreachable!("the link has both")
        };
        // SAFETY: the pinned bytes are left alone until the wait, here or when the link is dropped.
        unsafe { stream.download(from, &mut pinned[..to.len()]) }?;
        stream.wait().map(|()| to.copy_from_slice(&pinned[..to.len()]))
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        self.device.retire_streams(self.stream.take());
        let pinned = Vec::from_iter(self.staging.drain(..).map(|(pinned, _)| pinned));
        self.device.retire_pinned(pinned, MOST_IDLE_PINNED);
    }
}
