//! What the process has one of: the settings from the environment, the devices and the log.

use std::fmt::Display;
use std::num::ParseIntError;
use std::path::PathBuf;
use std::str::FromStr;
use std::{env, fs, process};

use crate::{Capacity, Code, Config, Counts, Handle, Kind, Machine, Result};

/// What the log counts for the whole process.
#[derive(Clone, Copy)]
pub enum Tally {
    Contexts,
    Modules,
    Streams,
    DeviceAllocations,
    PinnedAllocations,
    HostWaits,
    ContextWaits,
}

/// The log's key for each [`Tally`].
const TALLIES: [&str; 7] = [
    "contexts",
    "modules",
    "streams",
    "device_allocations",
    "pinned_allocations",
    "host_waits",
    "context_waits",
];

pub struct Driver {
    machine: Machine,
    /// How often each device's context is retained.
    retains: Vec<usize>,
    default_streams: Vec<Option<Handle>>,
    busy_device: Option<usize>,
    calls: u64,
    tallies: [u64; TALLIES.len()],
    failing_call: Option<u64>,
    log: Option<PathBuf>,
    /// The process that started the driver. A child that is forked from it leaves the log alone.
    process: u32,
}

impl Driver {
    pub fn from_environment() -> Result<Self> {
        let config = Config {
            seed: setting("FAKE_CUDA_SEED")?.unwrap_or_default(),
            dropped_wait: setting("FAKE_CUDA_DROP_WAIT")?,
            corrupts: setting("FAKE_CUDA_CORRUPT")?.unwrap_or_default(),
        };
        let capacities = capacities()?;
        let driver = Self {
            retains: vec![0; capacities.len()],
            default_streams: vec![None; capacities.len()],
            machine: Machine::new(config, capacities),
            busy_device: setting("FAKE_CUDA_BUSY")?,
            calls: 0,
            tallies: Default::default(),
            process: process::id(),
            failing_call: setting("FAKE_CUDA_FAIL")?,
            log: setting("FAKE_CUDA_LOG")?,
        };
        driver.write_log("")?;
        match setting("FAKE_CUDA_INIT_ERROR")?.map(Code) {
            None | Some(Code::SUCCESS) => Ok(driver),
            Some(code) => Err(code.into()),
        }
    }

    /// Counts a call, and says whether it is the one that must fail.
    pub fn count_call(&mut self) -> bool {
        let fails = self.failing_call == Some(self.calls);
        self.calls += 1;
        fails
    }

    pub fn device_count(&self) -> usize {
        self.retains.len()
    }

    /// The machine, with this device current.
    pub fn device(&mut self, ordinal: usize) -> Result<&mut Machine> {
        self.retains.get(ordinal).ok_or(Code::INVALID_DEVICE)?;
        Ok(self.machine.on(ordinal))
    }

    /// The same, for a device whose context someone must be retaining.
    pub fn retained(&mut self, ordinal: usize) -> Result<&mut Machine> {
        match self.retains.get(ordinal) {
            Some(1..) => self.device(ordinal),
            _ => Err(Kind::Misuse.because("the context is released, or was never retained")),
        }
    }

    pub fn retain(&mut self, ordinal: usize) -> Result {
        if self.busy_device == Some(ordinal) {
            return Err(Code::DEVICE_UNAVAILABLE.into());
        }
        *self.retains.get_mut(ordinal).ok_or(Code::INVALID_DEVICE)? += 1;
        if self.retains[ordinal] == 1 {
            self.tally(Tally::Contexts);
        }
        Ok(())
    }

    pub fn tally(&mut self, what: Tally) {
        self.tallies[what as usize] += 1;
    }

    /// Returns a stream as it is, or the device's default one for null, `CU_STREAM_LEGACY` and
    /// `CU_STREAM_PER_THREAD`. That is ordered with no other, as if all others were non-blocking.
    pub fn stream(&mut self, ordinal: usize, stream: Handle) -> Result<Handle> {
        if !stream.is_default_stream() {
            return Ok(stream);
        }
        self.retained(ordinal)?;
        Ok(*self.default_streams[ordinal].get_or_insert_with(|| self.machine.create_stream()))
    }

    pub fn release(&mut self, ordinal: usize) -> Result {
        self.retained(ordinal)?;
        self.retains[ordinal] -= 1;
        if self.retains[ordinal] > 0 {
            return Ok(());
        }
        self.machine.on(ordinal).reset()?;
        self.default_streams[ordinal] = None;
        self.write_counts()
    }

    pub fn write_counts(&self) -> Result {
        if self.process == process::id() { self.write_log(&self.counts_as_json()) } else { Ok(()) }
    }

    fn counts_as_json(&self) -> String {
        let counts = self.machine.counts();
        let each: Vec<_> = counts.chunks(1).map(|own| format!("{{{}}}", sums(own))).collect();
        let (totals, calls, devices) = (sums(counts), self.calls, each.join(", "));
        let tallies =
            TALLIES.iter().zip(self.tallies).map(|(key, count)| format!("\"{key}\": {count}"));
        let tallies = Vec::from_iter(tallies).join(", ");
        format!("{{{totals}, {tallies}, \"calls\": {calls}, \"devices\": [{devices}]}}\n")
    }

    fn write_log(&self, text: &str) -> Result {
        let Some(path) = &self.log else { return Ok(()) };
        fs::write(path, text)
            .map_err(|error| Kind::Misuse.because(format!("FAKE_CUDA_LOG={path:?}: {error}")))
    }
}

/// The members of a JSON object, each a sum over `devices`.
fn sums(devices: &[Counts]) -> String {
    let field = |name: &str, count: fn(&Counts) -> usize| {
        format!("\"{name}\": {}", devices.iter().map(count).sum::<usize>())
    };
    let fields = [
        field("launches", |counts| counts.launches),
        field("bytes_uploaded", |counts| counts.bytes_uploaded),
        field("bytes_downloaded", |counts| counts.bytes_downloaded),
        field("peak_device_bytes", |counts| counts.peak_device_bytes),
        field("pinned_bytes", |counts| counts.pinned_bytes),
        field("streams_used", |counts| counts.streams_used),
        field("leaked_allocations", |counts| counts.leaked_allocations),
    ];
    fields.join(", ")
}

fn capacities() -> Result<Vec<Capacity>> {
    let Sizes(memories) =
        setting("FAKE_CUDA_MEMORY")?.unwrap_or(Sizes(vec![Capacity::default().memory]));
    let count = memories.len();
    let for_each_device = |name| match setting(name)? {
        None => Ok(vec![None; count]),
        Some(Sizes(sizes)) if sizes.len() == 1 || sizes.len() == count => {
            Ok(sizes.into_iter().map(Some).cycle().take(count).collect())
        }
        Some(_) => Err(Kind::Misuse.because(format!("{name} needs one size, or one a device"))),
    };
    let real = for_each_device("FAKE_CUDA_REAL_MEMORY")?;
    let budgets = for_each_device("FAKE_CUDA_BUDGET")?;
    let capacity = |i| Capacity { memory: memories[i], real_memory: real[i], budget: budgets[i] };
    Ok((0..count).map(capacity).collect())
}

/// Numbers of bytes, between commas.
struct Sizes(Vec<usize>);

impl FromStr for Sizes {
    type Err = ParseIntError;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        text.split(',').map(str::parse).collect::<std::result::Result<_, _>>().map(Self)
    }
}

/// A setting that cannot be read is a violation, lest a test pass by checking nothing.
fn setting<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    let Some(value) = env::var_os(name) else { return Ok(None) };
    let parsed = value.to_string_lossy().parse().map(Some);
    parsed.map_err(|error| Kind::Misuse.because(format!("{name}={value:?}: {error}")))
}
