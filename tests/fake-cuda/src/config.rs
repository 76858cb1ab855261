//! What a test may choose about a device.

use std::str::FromStr;

/// The settings of one device.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Chooses among the legal orders of work.
    pub seed: u64,
    /// Bytes of device memory.
    pub memory: usize,
    /// Bytes of device memory that the program promised to stay within.
    pub budget: Option<usize>,
    /// The waits to ignore, as if the program had left them out.
    pub dropped_wait: Option<Wait>,
}

impl Default for Config {
    fn default() -> Self {
        Self { seed: 0, memory: 1 << 30, budget: None, dropped_wait: None }
    }
}

/// The waits of an upload, compute and download pipeline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// A stream waits for an event that was recorded after an upload.
    Upload,
    /// A kernel waits for an event that was recorded after a kernel.
    Kernel,
    /// A download waits for an event that was recorded after a kernel.
    Download,
    /// The host waits for an event.
    Host,
}

impl FromStr for Wait {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "upload" => Ok(Self::Upload),
            "kernel" => Ok(Self::Kernel),
            "download" => Ok(Self::Download),
            "host" => Ok(Self::Host),
            _ => Err("expected upload, kernel, download or host"),
        }
    }
}
