//! What a test may choose about a machine.

use std::str::FromStr;

/// The settings that all devices share.
#[derive(Clone, Copy, Debug, Default)]
pub struct Config {
    /// Chooses among the legal orders of work.
    pub seed: u64,
    /// The waits to ignore, as if the program had left them out.
    pub dropped_wait: Option<Wait>,
    /// Whether a bit of each download is flipped, as by a faulty card. Lone words are spared.
    pub corrupts: bool,
}

/// The memory of one device, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// What it says that it has.
    pub memory: usize,
    /// What it will give, if that is less, as when another process has taken the rest since.
    pub real_memory: Option<usize>,
    /// What the program promised to stay within.
    pub budget: Option<usize>,
}

impl Default for Capacity {
    fn default() -> Self {
        Self { memory: 1 << 30, real_memory: None, budget: None }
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
