//! Memory on a GPU that is used on the caller's streams, with no wait on the host.
//!
//! Each block has one event, which every use waits for and then records. A block that is dropped stays
//! with its GPU for a later buffer on the same stream, so a repeated product allocates nothing.

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, Mutex, Weak},
};

use spmill_kernels::cuda::Address;
use spmill_matrix::lock;

use super::driver::{Allocation, Context, Event, Stream};
use crate::{ErrorKind, Result};

/// The idle blocks of a GPU are no more than this many, and take no more than this part of its memory.
const MOST_IDLE_BLOCKS: usize = 16;
const IDLE_FRACTION: u64 = 8;

struct Block {
    /// This is there until the block is dropped.
    memory: Option<Allocation>,
    len: usize,
    /// The latest use, and the handle of its stream.
    used: Event,
    stream: usize,
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.used.wait().is_err() {
            // A kernel may still be using it.
            mem::forget(self.memory.take());
        }
    }
}

/// The idle blocks of one GPU, the oldest first.
pub struct BufferPool {
    context: Arc<Context>,
    idle: Mutex<VecDeque<Block>>,
}

/// Memory on a GPU.
pub struct GpuBuffer {
    address: Address,
    size: usize,
    block: Mutex<Option<Block>>,
    pool: Weak<BufferPool>,
}

impl BufferPool {
    pub fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), idle: Mutex::default() })
    }

    /// Returns at least `len` bytes, which are free once the `stream`'s work so far is done.
    pub fn take(self: &Arc<Self>, len: usize, stream: &Stream) -> Result<GpuBuffer> {
        let suits =
            |block: &Block| block.stream == stream.handle() && (len..=2 * len).contains(&block.len);
        let mut idle = lock(&self.idle);
        let reused = idle.iter().rposition(suits).and_then(|index| idle.remove(index));
        drop(idle);
        let block = reused.map_or_else(|| self.allocate(len, stream), Ok)?;
        let address = block.memory.as_ref().map_or(0, |memory| memory.at(0..len));
        let buffer =
            GpuBuffer { address, size: len, block: Some(block).into(), pool: Arc::downgrade(self) };
        // Whoever had the block may have queued work of their own on it.
        buffer.use_on(stream, || Ok(()))?;
        Ok(buffer)
    }

    fn allocate(&self, len: usize, stream: &Stream) -> Result<Block> {
        let memory = match Allocation::new(&self.context, len) {
            Err(error) if error.kind() == ErrorKind::Memory => {
                lock(&self.idle).clear();
                Allocation::new(&self.context, len)?
            }
            outcome => outcome?,
        };
        let used = Event::new(&self.context)?;
        Ok(Block { memory: Some(memory), len, used, stream: stream.handle() })
    }

    fn keep(&self, block: Block) {
        let (mut idle, most_bytes) =
            (lock(&self.idle), self.context.properties.memory / IDLE_FRACTION);
        idle.push_back(block);
        let bytes = |idle: &VecDeque<Block>| idle.iter().map(|block| block.len as u64).sum::<u64>();
        while idle.len() > MOST_IDLE_BLOCKS || bytes(&idle) > most_bytes {
            idle.pop_front();
        }
    }
}

impl GpuBuffer {
    /// Where it starts.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Its bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Has `enqueue` put work on a `stream`, after every earlier use of the buffer and before every later.
    pub(super) fn use_on(
        &self,
        stream: &Stream,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut block = lock(&self.block);
        let block = block.as_mut().expect("it is there until the buffer is dropped");
        if block.stream != stream.handle() || stream.is_per_thread() {
            stream.after(&block.used)?;
        }
        block.stream = stream.handle();
        let outcome = enqueue();
        let recorded = stream.record(&block.used);
        if recorded.is_err() {
            // Nothing can tell when the work ends, so the memory must never be freed or used again.
            mem::forget(block.memory.take());
        }
        outcome.and(recorded)
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        // A forked child must not touch the pool, whose lock its parent may have held.
        let block = lock(&self.block).take().filter(|block| block.memory.is_some());
        if let Some((pool, block)) = self.pool.upgrade().zip(block)
            && !super::library::is_forked_child()
        {
            pool.keep(block);
        }
    }
}
