//! What a step costs, in bytes and in seconds.
//!
//! A step is a series of phases. Within one, the disk, the cores and the link work at once, so the
//! slowest sets its time.

use serde::Serialize;

use super::{Machine, Rates};

/// Seconds for a core to import an entry.
const IMPORT_ENTRY: f64 = 80e-9;
/// Bytes a second for a core that reads or writes past the page cache. It only starts the transfers,
/// and checksums what it writes.
const DIRECT_READ: f64 = 30e9;
const DIRECT_WRITE: f64 = 6e9;
/// Seconds for a task to go round the ring.
const TASK: f64 = 50e-6;
/// Overlap is never perfect: this share of the other resources' time shows too.
const UNHIDDEN: f64 = 0.2;

/// The seconds for which each stage is busy, as a mean over its threads. Stages overlap, so their sum
/// may be more than the whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Busy {
    /// Importing, decoding and exporting files that cannot be used as they lie.
    pub parse: f64,
    /// Reading tiles.
    pub read: f64,
    /// Computing or, with a GPU, waiting for it.
    pub compute: f64,
    /// The bytes that cross a GPU's link in its busier direction, over the link's rate.
    pub link: f64,
    /// Writing tiles, and syncing results.
    pub write: f64,
}

impl Busy {
    /// Adds `other`, so many `times`.
    #[doc(hidden)]
    pub fn add(&mut self, other: &Self, times: f64) {
        self.parse += times * other.parse;
        self.read += times * other.read;
        self.compute += times * other.compute;
        self.link += times * other.link;
        self.write += times * other.write;
    }
}

/// The phases of a step, in order.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Import,
    Tiles,
    Staging,
    Work,
    Assembly,
}

/// What a step is expected to cost.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Forecast {
    /// Its time.
    pub seconds: f64,
    /// The time of each of its [`PHASES`](Self::PHASES), and what is busy then.
    pub phases: [(f64, Busy); 5],
    /// The most resident memory while it multiplies.
    pub host_bytes: u64,
    /// The GPU memory that it allocates.
    pub device_bytes: u64,
    /// The most scratch that it holds, short of its operands and results.
    pub scratch_bytes: u64,
    /// How much of that it is all but sure to hold while its results take their whole room too.
    pub sure_scratch_bytes: u64,
    /// Bytes read from files, scratch included.
    pub bytes_read: u64,
    /// Bytes written to files, scratch included.
    pub bytes_written: u64,
    /// Bytes sent to the GPU.
    pub bytes_uploaded: u64,
    /// Bytes fetched from it.
    pub bytes_downloaded: u64,
    /// In a shard's forecast, the size of any operand that all the shards lay out together.
    pub jointly_laid_out: u64,
}

impl Forecast {
    /// What the phases do.
    pub const PHASES: [&str; 5] =
        ["importing", "cutting tiles", "laying out", "computing", "assembling"];

    /// Adds work that reads and writes files, and sorts some entries on the way.
    pub fn add_transfer(&mut self, machine: &Machine, read: u64, written: u64, sorted: u64) {
        Load::transfer(machine, read, written, sorted).add_to(self, Phase::Work);
    }

    /// The same, for an operand that must be made ready first.
    pub fn add_import(&mut self, machine: &Machine, read: u64, written: u64, entries: u64) {
        Load::transfer(machine, read, written, entries).add_to(self, Phase::Import);
    }

    /// Adds work that keeps one core busy for so many seconds, and that all can share.
    pub fn add_arithmetic(&mut self, machine: &Machine, core_seconds: f64) {
        let compute = core_seconds / machine.threads as f64;
        self.spend(Phase::Work, compute, &Busy { compute, ..Busy::default() });
    }

    /// That of doing the step so many times, one after another.
    pub(super) fn repeated(&self, times: u64) -> Self {
        let phase = |(seconds, once): (f64, Busy)| {
            let mut busy = Busy::default();
            busy.add(&once, times as f64);
            (seconds * times as f64, busy)
        };
        Self {
            seconds: self.seconds * times as f64,
            phases: self.phases.map(phase),
            bytes_read: self.bytes_read.saturating_mul(times),
            bytes_written: self.bytes_written.saturating_mul(times),
            bytes_uploaded: self.bytes_uploaded.saturating_mul(times),
            bytes_downloaded: self.bytes_downloaded.saturating_mul(times),
            ..*self
        }
    }

    /// Adds work that runs after this, in the same memory, and that keeps its own scratch meanwhile.
    pub(super) fn add_later(&mut self, later: &Self) {
        self.seconds += later.seconds;
        for ((seconds, busy), more) in self.phases.iter_mut().zip(later.phases) {
            *seconds += more.0;
            busy.add(&more.1, 1.0);
        }
        self.host_bytes = self.host_bytes.max(later.host_bytes);
        self.device_bytes = self.device_bytes.max(later.device_bytes);
        for (total, more) in [
            (&mut self.scratch_bytes, later.scratch_bytes),
            (&mut self.bytes_read, later.bytes_read),
            (&mut self.bytes_written, later.bytes_written),
            (&mut self.bytes_uploaded, later.bytes_uploaded),
            (&mut self.bytes_downloaded, later.bytes_downloaded),
        ] {
            *total = total.saturating_add(more);
        }
    }

    pub(super) fn spend(&mut self, phase: Phase, seconds: f64, busy: &Busy) {
        let phase = &mut self.phases[phase as usize];
        self.seconds += seconds;
        phase.0 += seconds;
        phase.1.add(busy, 1.0);
    }
}

/// What one phase asks of each resource.
pub(super) struct Load<'m> {
    machine: &'m Machine,
    read: Flow,
    written: Flow,
    /// For one core, beyond its reading and writing.
    pub core_seconds: f64,
    pub gpu_seconds: f64,
    pub uploaded: f64,
    pub downloaded: f64,
    pub tasks: f64,
}

/// The traffic with files in one direction.
#[derive(Default)]
struct Flow {
    bytes: f64,
    core_seconds: f64,
    disk_seconds: f64,
}

impl Flow {
    fn add(&mut self, bytes: f64, cached: bool, [core_rate, disk_rate]: [f64; 2]) {
        self.bytes += bytes;
        self.core_seconds += bytes / core_rate;
        self.disk_seconds += if cached { 0.0 } else { bytes / disk_rate };
    }
}

impl<'m> Load<'m> {
    pub fn on(machine: &'m Machine) -> Self {
        let (read, written, core_seconds, gpu_seconds, uploaded, downloaded, tasks) =
            Default::default();
        Self { machine, read, written, core_seconds, gpu_seconds, uploaded, downloaded, tasks }
    }

    /// Returns the load of reading and writing files, and of sorting some `entries` on the way.
    pub fn transfer(machine: &'m Machine, read: u64, written: u64, entries: u64) -> Self {
        let mut load = Self { core_seconds: entries as f64 * IMPORT_ENTRY, ..Self::on(machine) };
        load.read(read as f64, read <= machine.page_cache, machine.rates.cache_read);
        load.write(written as f64, false);
        load
    }

    /// Adds reads. A core takes `cached` bytes out of the page cache at `cache_rate`.
    pub fn read(&mut self, bytes: f64, cached: bool, cache_rate: f64) {
        let core_rate = if cached { cache_rate } else { DIRECT_READ };
        self.read.add(bytes, cached, [core_rate, self.machine.rates.disk_read]);
    }

    pub fn write(&mut self, bytes: f64, cached: bool) {
        let Rates { cache_write, disk_write, .. } = self.machine.rates;
        self.written.add(
            bytes,
            cached,
            [if cached { cache_write } else { DIRECT_WRITE }, disk_write],
        );
    }

    /// Moves a `share` of everything to another phase.
    pub fn hand_over(&mut self, share: f64, to: &mut Self) {
        for (ours, theirs) in self.amounts().into_iter().zip(to.amounts()) {
            *theirs += share * *ours;
            *ours *= 1.0 - share;
        }
    }

    fn amounts(&mut self) -> [&mut f64; 11] {
        let Self {
            machine: _,
            read,
            written,
            core_seconds,
            gpu_seconds,
            uploaded,
            downloaded,
            tasks,
        } = self;
        [
            &mut read.bytes,
            &mut read.core_seconds,
            &mut read.disk_seconds,
            &mut written.bytes,
            &mut written.core_seconds,
            &mut written.disk_seconds,
            core_seconds,
            gpu_seconds,
            uploaded,
            downloaded,
            tasks,
        ]
    }

    /// The time that it takes.
    pub fn seconds(self) -> f64 {
        let mut forecast = Forecast::default();
        self.add_to(&mut forecast, Phase::Work);
        forecast.seconds
    }

    pub fn add_to(self, forecast: &mut Forecast, phase: Phase) {
        let Self { machine, read, written, gpu_seconds, .. } = self;
        let cores = Rates::cores(machine.threads);
        let [up, down] =
            if machine.gpu.is_some() { [self.uploaded, self.downloaded] } else { [0.0; 2] };
        let link = up.max(down) / machine.rates.link;
        let on_cores = (self.core_seconds + read.core_seconds + written.core_seconds) / cores;
        let resources = [read.disk_seconds + written.disk_seconds, on_cores, gpu_seconds, link];
        let slowest = resources.into_iter().fold(0.0, f64::max);
        let unhidden = UNHIDDEN * (resources.iter().sum::<f64>() - slowest);

        let stage = |flow: &Flow| flow.disk_seconds.max(flow.core_seconds / cores);
        let mut busy = Busy { read: stage(&read), link, write: stage(&written), ..Busy::default() };
        match phase {
            Phase::Import => busy.parse = on_cores,
            _ => busy.compute = gpu_seconds.max(self.core_seconds / cores),
        }
        forecast.spend(phase, slowest + unhidden + self.tasks * TASK, &busy);
        for (total, more) in [
            (&mut forecast.bytes_read, read.bytes),
            (&mut forecast.bytes_written, written.bytes),
            (&mut forecast.bytes_uploaded, up),
            (&mut forecast.bytes_downloaded, down),
        ] {
            *total = total.saturating_add(more as u64);
        }
    }
}
