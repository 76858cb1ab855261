//! One device, as a value. Each public method is a driver call, checked.
//!
//! A copy's bytes are known when it is enqueued, and are checked for races then. A kernel's are
//! known only by running it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crate::clock::{Clock, Operation};
use crate::handles::{Handle, Table};
use crate::memory::{Access, device, pinned};
use crate::ptx::{self, Kernel, Launch, Shape};
use crate::schedule::{Mark, Schedule, Work};
use crate::{Code, Config, Error, Kind, Result, Wait};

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

struct Event {
    timed: bool,
    /// Its latest record, and when the host made that.
    record: Option<(Mark, Instant)>,
}

/// A device's primary context, and everything that it owns.
pub struct Context {
    config: Config,
    counts: Counts,
    schedule: Schedule,
    device: device::Memory,
    pinned: pinned::Memory,
    streams: Table<usize>,
    events: Table<Event>,
    /// The functions of each module.
    modules: Table<Vec<Handle>>,
    functions: Table<Arc<Kernel>>,
}

impl Context {
    /// An idle device with nothing allocated.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            counts: Counts::default(),
            schedule: Schedule::new(&config),
            device: device::Memory::default(),
            pinned: pinned::Memory::default(),
            streams: Table::new("stream"),
            events: Table::new("event"),
            modules: Table::new("module"),
            functions: Table::new("function"),
        }
    }

    /// The counts since [`Self::new`].
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// Finishes all work and destroys everything, as the last release of a context does.
    pub fn reset(&mut self) -> Result {
        self.synchronize()?;
        self.counts.leaked_allocations += self.device.allocations() + self.pinned.allocations();
        *self = Self { counts: self.counts, ..Self::new(self.config) };
        Ok(())
    }

    /// Waits for every stream.
    pub fn synchronize(&mut self) -> Result {
        self.run_all()?;
        self.wait_for(&self.schedule.done().clone())
    }

    // ---- Memory ----

    /// Bytes of device memory in all.
    pub fn total_memory(&self) -> usize {
        self.config.memory
    }

    /// Bytes of device memory left.
    pub fn free_memory(&self) -> usize {
        self.config.memory - self.device.bytes()
    }

    /// Allocates device memory, filled with poison.
    pub fn allocate(&mut self, bytes: usize) -> Result<u64> {
        let held = self.device.bytes().saturating_add(not_empty(bytes)?);
        if let Some(budget) = self.config.budget.filter(|&budget| held > budget) {
            let details = format!("allocating {bytes} bytes makes {held}, of {budget} allowed");
            return Err(Kind::Budget.because(details));
        }
        if bytes > self.free_memory() {
            return Err(Code::OUT_OF_MEMORY.into());
        }
        self.counts.peak_device_bytes = self.counts.peak_device_bytes.max(held);
        Ok(self.device.allocate(bytes))
    }

    /// Frees device memory. The host must have waited for all the work that uses it.
    pub fn free(&mut self, address: u64) -> Result {
        // Only running the queued kernels shows whether they use it. The host is not told.
        self.run_all()?;
        self.device.free(address, self.schedule.known())
    }

    /// Allocates pinned host memory, filled with poison.
    pub fn allocate_pinned(&mut self, bytes: usize) -> Result<*mut u8> {
        let address = self.pinned.allocate(not_empty(bytes)?)?;
        self.counts.pinned_bytes = self.counts.pinned_bytes.max(self.pinned.bytes());
        Ok(address)
    }

    /// Frees pinned memory. The host must have waited for all the copies that use it.
    pub fn free_pinned(&mut self, address: *mut u8) -> Result {
        self.pinned.free(address.addr())
    }

    /// Enqueues a copy from pinned memory to the device.
    pub fn upload(&mut self, to: u64, from: *const u8, bytes: usize, stream: Handle) -> Result {
        if bytes == 0 {
            return self.stream(stream).map(drop);
        }
        let (from, to) = (self.pinned.span(from.addr(), bytes)?, self.device.span(to, bytes)?);
        let operation = self.enqueue(stream, Work::Upload(from.clone(), to.clone()))?;
        let settled = self.schedule.settled();
        self.pinned.lend(&from, Access::Read, &operation, &settled)?;
        self.device.claim(&to, Access::Write, &operation, &settled)?;
        self.counts.bytes_uploaded += bytes;
        self.run_unasked()
    }

    /// Enqueues a copy from the device to pinned memory.
    pub fn download(&mut self, to: *mut u8, from: u64, bytes: usize, stream: Handle) -> Result {
        if bytes == 0 {
            return self.stream(stream).map(drop);
        }
        let (from, to) = (self.device.span(from, bytes)?, self.pinned.span(to.addr(), bytes)?);
        let operation = self.enqueue(stream, Work::Download(from.clone(), to.clone()))?;
        let settled = self.schedule.settled();
        self.pinned.lend(&to, Access::Write, &operation, &settled)?;
        self.device.claim(&from, Access::Read, &operation, &settled)?;
        self.counts.bytes_downloaded += bytes;
        self.run_unasked()
    }

    // ---- Streams and events ----

    /// Creates a stream.
    pub fn create_stream(&mut self) -> Handle {
        self.streams.insert(self.schedule.add_stream())
    }

    /// Destroys a stream. Its queued work still runs.
    pub fn destroy_stream(&mut self, stream: Handle) -> Result {
        self.streams.remove(stream).map(drop)
    }

    /// Makes the host wait for a stream.
    pub fn synchronize_stream(&mut self, stream: Handle) -> Result {
        self.wait_for(&self.schedule.mark(self.stream(stream)?).clock)
    }

    /// Makes a stream's later work wait for the event's latest record, if it has one.
    pub fn wait_event(&mut self, stream: Handle, event: Handle) -> Result {
        self.schedule.wait(self.stream(stream)?, self.mark(event)?);
        Ok(())
    }

    /// Creates an event. Only `timed` ones serve for [`Self::elapsed_ms`].
    pub fn create_event(&mut self, timed: bool) -> Handle {
        self.events.insert(Event { timed, record: None })
    }

    /// Destroys an event. Waits that were made on it still hold.
    pub fn destroy_event(&mut self, event: Handle) -> Result {
        self.events.remove(event).map(drop)
    }

    /// Points an event at the present end of a stream.
    pub fn record(&mut self, event: Handle, stream: Handle) -> Result {
        let mark = self.schedule.mark(self.stream(stream)?);
        self.events.get_mut(event)?.record = Some((mark, Instant::now()));
        Ok(())
    }

    /// Makes the host wait for an event.
    pub fn synchronize_event(&mut self, event: Handle) -> Result {
        let mark = self.mark(event)?;
        if self.drops_host_waits() { Ok(()) } else { self.wait_for(&mark.clock) }
    }

    /// Counts as a wait if the event is over, and is refused with `NOT_READY` if not.
    pub fn query(&mut self, event: Handle) -> Result {
        let mark = self.mark(event)?;
        if self.schedule.done().covers(&mark.clock) {
            return self.wait_for(&mark.clock);
        }
        // A step for each poll, so that polling ends.
        self.run_next()?;
        Err(Code::NOT_READY.into())
    }

    /// The wall-clock time from when one event's stream reached it to when another's did. Each is
    /// `NOT_READY` until the host has waited for it, since a device may be as slow as it likes.
    pub fn elapsed_ms(&self, start: Handle, end: Handle) -> Result<f32> {
        let record = |event| match self.events.get(event)? {
            Event { timed: true, record: Some(record) } => Ok(record),
            _ => Err(Error::from(Code::INVALID_HANDLE)),
        };
        let reached = |(Mark { clock, .. }, recorded): &(Mark, Instant)| {
            // A refusal here would hide the harm that a dropped wait is meant to show.
            let over = self.schedule.known().covers(clock) || self.drops_host_waits();
            over.then(|| self.schedule.finish_times(clock).fold(*recorded, Instant::max))
        };
        let (start, end) = (record(start)?, record(end)?);
        let (start, end) = reached(start).zip(reached(end)).ok_or(Code::NOT_READY)?;
        // One of the two differences saturates at zero.
        Ok(1e3 * ((end - start).as_secs_f32() - (start - end).as_secs_f32()))
    }

    // ---- Kernels ----

    /// Decodes every kernel of a PTX module.
    pub fn load_module(&mut self, ptx: &str) -> Result<Handle> {
        let kernels = ptx::parse(ptx)?.into_iter();
        let functions = kernels.map(|kernel| self.functions.insert(Arc::new(kernel))).collect();
        Ok(self.modules.insert(functions))
    }

    /// Destroys a module and its functions.
    pub fn unload_module(&mut self, module: Handle) -> Result {
        self.modules
            .remove(module)?
            .into_iter()
            .try_for_each(|f| self.functions.remove(f).map(drop))
    }

    /// Finds a kernel by name.
    pub fn function(&self, module: Handle, name: &str) -> Result<Handle> {
        let is_named = |&f: &Handle| self.functions.get(f).is_ok_and(|kernel| kernel.name == name);
        self.modules.get(module)?.iter().copied().find(is_named).ok_or(Code::NOT_FOUND.into())
    }

    /// Where each parameter of a kernel lies among the bytes of its arguments.
    pub fn parameters(&self, function: Handle) -> Result<&[Range<usize>]> {
        Ok(&self.functions.get(function)?.parameters)
    }

    /// Enqueues a kernel, with `arguments` laid out as [`Self::parameters`] says.
    pub fn launch(
        &mut self,
        function: Handle,
        shape: Shape,
        arguments: Vec<u8>,
        stream: Handle,
    ) -> Result {
        let launch = Launch::new(self.functions.get(function)?.clone(), shape, arguments)?;
        self.enqueue(stream, Work::Launch(launch))?;
        self.counts.launches += 1;
        self.run_unasked()
    }

    // ---- Running the work ----

    fn stream(&self, stream: Handle) -> Result<usize> {
        match stream.0 {
            // Null, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
            0..=2 => Err(Kind::Misuse.because("the default stream is used")),
            _ => self.streams.get(stream).copied(),
        }
    }

    fn mark(&self, event: Handle) -> Result<Mark> {
        Ok(self
            .events
            .get(event)?
            .record
            .as_ref()
            .map(|(mark, _)| mark.clone())
            .unwrap_or_default())
    }

    fn drops_host_waits(&self) -> bool {
        self.config.dropped_wait == Some(Wait::Host)
    }

    fn enqueue(&mut self, stream: Handle, work: Work) -> Result<Arc<Operation>> {
        let stream = self.stream(stream)?;
        self.counts.streams_used += usize::from(self.schedule.is_unused(stream));
        Ok(self.schedule.enqueue(stream, work))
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
            Work::Download(from, to) => self.pinned.write(&to, &self.device.read(&from))?,
            Work::Launch(launch) => self.device.run(&launch, &operation, &settled)?,
        }
        self.schedule.finish(&operation);
        Ok(true)
    }
}

fn not_empty(bytes: usize) -> Result<usize> {
    if bytes == 0 { Err(Kind::Misuse.because("an allocation of no bytes")) } else { Ok(bytes) }
}
