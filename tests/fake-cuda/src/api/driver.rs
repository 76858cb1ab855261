//! What the process has one of: the settings from the environment, the devices and the log.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::{env, fs};

use crate::{Code, Config, Context, Counts, Kind, Result};

pub struct Device {
    pub context: Context,
    retains: usize,
}

pub struct Driver {
    devices: Vec<Device>,
    calls: u64,
    failing_call: Option<u64>,
    log: Option<PathBuf>,
}

impl Driver {
    pub fn from_environment() -> Result<Self> {
        let defaults = Config::default();
        let config = Config {
            seed: setting("FAKE_CUDA_SEED")?.unwrap_or(defaults.seed),
            memory: setting("FAKE_CUDA_MEMORY")?.unwrap_or(defaults.memory),
            budget: setting("FAKE_CUDA_BUDGET")?,
            dropped_wait: setting("FAKE_CUDA_DROP_WAIT")?,
        };
        let driver = Self {
            devices: vec![Device { context: Context::new(config), retains: 0 }],
            calls: 0,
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
        self.devices.len()
    }

    pub fn device(&mut self, ordinal: usize) -> Result<&mut Device> {
        self.devices.get_mut(ordinal).ok_or(Code::INVALID_DEVICE.into())
    }

    /// The context of a device, which someone must be retaining.
    pub fn retained(&mut self, ordinal: usize) -> Result<&mut Context> {
        match self.devices.get_mut(ordinal) {
            Some(Device { context, retains: 1.. }) => Ok(context),
            _ => Err(Kind::Misuse.because("the context is released, or was never retained")),
        }
    }

    pub fn retain(&mut self, ordinal: usize) -> Result {
        self.device(ordinal)?.retains += 1;
        Ok(())
    }

    pub fn release(&mut self, ordinal: usize) -> Result {
        self.retained(ordinal)?;
        let device = &mut self.devices[ordinal];
        device.retains -= 1;
        if device.retains > 0 {
            return Ok(());
        }
        device.context.reset()?;
        self.write_log(&self.counts_as_json())
    }

    /// Each count is a sum over the devices.
    fn counts_as_json(&self) -> String {
        let field = |name: &str, count: fn(Counts) -> usize| {
            let sum: usize = self.devices.iter().map(|device| count(device.context.counts())).sum();
            format!("\"{name}\": {sum}")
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
        format!("{{{}, \"calls\": {}}}\n", fields.join(", "), self.calls)
    }

    fn write_log(&self, text: &str) -> Result {
        let Some(path) = &self.log else { return Ok(()) };
        fs::write(path, text)
            .map_err(|error| Kind::Misuse.because(format!("FAKE_CUDA_LOG={path:?}: {error}")))
    }
}

/// A setting that cannot be read is a violation, lest a test pass by checking nothing.
fn setting<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    let Some(value) = env::var_os(name) else { return Ok(None) };
    let parsed = value.to_string_lossy().parse().map(Some);
    parsed.map_err(|error| Kind::Misuse.because(format!("{name}={value:?}: {error}")))
}
