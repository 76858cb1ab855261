//! A host and its devices, as a value. Each public method is a driver call, checked.
//!
//! The devices share one schedule, so that an event orders work across them, and a race on pinned
//! memory shows whichever of them take part. Everything else belongs to the device whose context
//! was current when it was made.

mod kernels;
mod memory;
mod streams;

use std::sync::Arc;

use self::streams::Event;
use crate::clock::{Clock, Operation};
use crate::handles::{Handle, Table};
use crate::memory::{device, pinned};
use crate::ptx::Kernel;
use crate::schedule::{Schedule, Work};
use crate::{Capacity, Config, Kind, Result};

/// What a program has done with a device.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// Kernels enqueued.
    pub launches: usize,
    /// Bytes enqueued for the device.
    pub bytes_uploaded: usize,
    /// Bytes enqueued for the host.
    pub bytes_downloaded: usize,
    /// The most device memory held at once.
    pub peak_device_bytes: usize,
    /// The most pinned memory held at once.
    pub pinned_bytes: usize,
    /// Streams that were given a copy or a kernel.
    pub streams_used: usize,
    /// Device and pinned allocations that a reset found still live.
    pub leaked_allocations: usize,
}

/// Devices, the primary context of each, and everything that those own.
pub struct Machine {
    config: Config,
    capacities: Vec<Capacity>,
    counts: Vec<Counts>,
    current: usize,
    schedule: Schedule,
    device: device::Memory,
    pinned: pinned::Memory,
    streams: Table<usize>,
    events: Table<Event>,
    /// The functions of each module.
    modules: Table<Vec<Handle>>,
    functions: Table<Arc<Kernel>>,
}

impl Machine {
    /// Idle devices with nothing allocated. The first is current.
    pub fn new(config: Config, capacities: Vec<Capacity>) -> Self {
        Self {
            config,
            counts: vec![Counts::default(); capacities.len()],
            capacities,
            current: 0,
            schedule: Schedule::new(&config),
            device: device::Memory::default(),
            pinned: pinned::Memory::default(),
            streams: Table::new("stream"),
            events: Table::new("event"),
            modules: Table::new("module"),
            functions: Table::new("function"),
        }
    }

    /// Makes a device's context the current one.
    pub fn on(&mut self, device: usize) -> &mut Self {
        assert!(device < self.capacities.len(), "there is no device {device}");
        self.current = device;
        self
    }

    /// Each device's counts since [`Self::new`].
    pub fn counts(&self) -> &[Counts] {
        &self.counts
    }

    /// Finishes the current context's work and destroys all that it owns, as its last release
    /// does. That includes portable pinned memory.
    pub fn reset(&mut self) -> Result {
        self.synchronize()?;
        let owner = self.current;
        self.counts[owner].leaked_allocations +=
            self.device.free_all(owner) + self.pinned.free_all(owner)?;
        self.streams.remove_all(owner);
        self.events.remove_all(owner);
        self.modules.remove_all(owner);
        self.functions.remove_all(owner);

        // Clocks widen with every stream ever made, so they start again once nothing holds one.
        let no_memory = self.device.is_empty() && self.pinned.is_empty();
        if no_memory && self.streams.is_empty() && self.events.is_empty() {
            self.schedule = Schedule::new(&self.config);
            (self.device, self.pinned) = Default::default();
        }
        Ok(())
    }

    /// Waits for every stream of the current context.
    pub fn synchronize(&mut self) -> Result {
        self.wait_for(&self.schedule.end_of(self.current))
    }

    /// The number of a stream, and its device.
    fn stream(&self, stream: Handle) -> Result<(usize, usize)> {
        if stream.is_default_stream() {
            return Err(Kind::Misuse.because("the default stream is used"));
        }
        Ok((*self.streams.get(stream)?, self.streams.owner(stream)?))
    }

    fn enqueue(&mut self, stream: usize, work: Work) -> Arc<Operation> {
        let unused = self.schedule.is_unused(stream);
        let operation = self.schedule.enqueue(stream, work);
        self.counts[operation.device].streams_used += usize::from(unused);
        operation
    }

    fn wait_for(&mut self, clock: &Clock) -> Result {
        // Everything runs, so that a race is reported before the host can act on its wrong bytes.
        // The host still learns only of what it waited for.
        self.run_all()?;
        self.schedule.reveal(clock);
        self.pinned.give_back(self.schedule.known())
    }

    fn run_all(&mut self) -> Result {
        while self.run_next()? {}
        Ok(())
    }

    fn run_unasked(&mut self) -> Result {
        while self.schedule.is_eager() && self.run_next()? {}
        Ok(())
    }

    /// Runs one operation, and says whether there was any.
    fn run_next(&mut self) -> Result<bool> {
        let settled = self.schedule.settled();
        let Some((operation, work)) = self.schedule.next() else { return Ok(false) };
        match work {
            Work::Upload(from, to) => self.device.write(&to, self.pinned.read(&from)?),
            Work::Download(from, to) => {
                let mut bytes = self.device.read(&from);
                bytes[0] ^= u8::from(self.config.corrupts && bytes.len() > size_of::<u32>());
                self.pinned.write(&to, &bytes)?
            }
            Work::Launch(launch) => self.device.run(&launch, &operation, &settled)?,
        }
        self.schedule.finish(&operation);
        Ok(true)
    }
}
