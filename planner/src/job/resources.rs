//! How a job may run. None of this changes a bit of its results.

use std::{collections::BTreeSet, fmt, path::PathBuf, str::FromStr};

use serde::{Deserialize, Serialize};
use spmill_matrix::Bytes;

use crate::setters::setters;

/// The memory, devices and threads that a job may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Resources {
    /// The most resident memory that the job adds to the process, mapped pages and pinned buffers
    /// included. The default is half of what the machine, or its container, has free.
    pub memory: Option<Bytes>,
    /// How much of the system's file cache the job may count on and fill. The default is what is
    /// free beyond `memory`.
    pub page_cache: Option<Bytes>,
    /// Where products are computed.
    pub device: Option<Device>,
    /// The most GPU memory that the job allocates. The default is what is free, less a reserve.
    pub device_memory: Option<Bytes>,
    /// The bytes a second that a GPU's link carries each way. With `device_memory`, it describes a
    /// GPU for a forecast, which then looks for no real one.
    pub link_rate: Option<Bytes>,
    /// The CUDA streams that run kernels, beside one for each direction of the link.
    pub streams: Option<usize>,
    /// The threads that compute. The default is one for each core.
    pub threads: Option<usize>,
    /// The folder for scratch and the job's record. The default is `.spmill` beside each output.
    pub scratch: Option<PathBuf>,
}

impl Resources {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Sets the budget for resident memory.
        memory: Bytes,
        /// Sets the share of the file cache.
        page_cache: Bytes,
        /// Sets the device.
        device: Device,
        /// Sets the budget for GPU memory.
        device_memory: Bytes,
        /// Sets the bytes a second of a GPU's link.
        link_rate: Bytes,
        /// Sets the number of CUDA streams that run kernels.
        streams: usize,
        /// Sets the number of threads that compute.
        threads: usize,
        /// Sets the folder for scratch.
        scratch: impl Into<PathBuf>,
    }

    /// These, with `other`'s for what they leave unset.
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            memory: self.memory.or(other.memory),
            page_cache: self.page_cache.or(other.page_cache),
            device: self.device.or(other.device),
            device_memory: self.device_memory.or(other.device_memory),
            link_rate: self.link_rate.or(other.link_rate),
            streams: self.streams.or(other.streams),
            threads: self.threads.or(other.threads),
            scratch: self.scratch.or(other.scratch),
        }
    }
}

/// Bytes a second, as a plan writes them: a number, or a size with or without `/s`.
#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct Rate(pub Bytes);

impl TryFrom<toml::Value> for Rate {
    type Error = &'static str;

    fn try_from(written: toml::Value) -> Result<Self, Self::Error> {
        let rate = match written {
            toml::Value::Integer(count) => u64::try_from(count).ok().map(Bytes),
            toml::Value::Float(count) => count.is_finite().then_some(Bytes(count as u64)),
            toml::Value::String(text) => text.trim_end_matches("/s").parse().ok(),
            _ => None,
        };
        rate.filter(|rate| rate.0 > 0).map(Self).ok_or("expected a rate such as \"25GB/s\"")
    }
}

/// How finely a product is cut. The planner obeys the counts that are set, and chooses the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Chunks {
    /// Row blocks of the left operand and of the result.
    pub rows: Option<u64>,
    /// Panels of the right operand's columns.
    pub columns: Option<u64>,
    /// Blocks of the shared dimension.
    pub inner: Option<u64>,
}

impl Chunks {
    /// Leaves every count to the planner.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Sets the number of row blocks.
        rows: u64,
        /// Sets the number of panels.
        columns: u64,
        /// Sets the number of blocks of the shared dimension.
        inner: u64,
    }

    /// These counts, and those of `other` where these are not set.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            rows: self.rows.or(other.rows),
            columns: self.columns.or(other.columns),
            inner: self.inner.or(other.inner),
        }
    }
}

/// Where products are computed. It parses from `auto`, `cpu`, `cuda`, `cuda:N` or `cuda:N,M`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum Device {
    /// A GPU where its context fits the memory budget and the job is large enough to gain.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// Every GPU.
    Cuda,
    /// The GPU with this number.
    CudaAt(usize),
    /// The GPUs with these numbers.
    CudaList(Vec<usize>),
}

impl Device {
    /// The numbers of the GPUs that it would use, of so many. There is at least one, and none twice.
    #[doc(hidden)]
    pub fn numbers(&self, listed: usize) -> BTreeSet<usize> {
        match self {
            Self::Cuda => (0..listed.max(1)).collect(),
            Self::CudaAt(number) => [*number].into(),
            Self::CudaList(numbers) if !numbers.is_empty() => numbers.iter().copied().collect(),
            _ => [0].into(),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda => f.write_str("cuda"),
            Self::CudaAt(number) => write!(f, "cuda:{number}"),
            Self::CudaList(numbers) => {
                write!(f, "cuda:{}", Vec::from_iter(numbers.iter().map(usize::to_string)).join(","))
            }
        }
    }
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.strip_prefix("cuda:")) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            ("cuda", _) => Ok(Self::Cuda),
            (_, Some(list)) => match list.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()
            {
                Ok(numbers) if numbers.len() == 1 => Ok(Self::CudaAt(numbers[0])),
                Ok(numbers) if BTreeSet::from_iter(&numbers).len() == numbers.len() => {
                    Ok(Self::CudaList(numbers))
                }
                _ => Err(format!(
                    "`{text}` does not name GPUs; give each one's number once, as in `cuda:0,1`"
                )),
            },
            _ => Err(format!("unknown device `{text}`; use auto, cpu, cuda, cuda:N or cuda:N,M")),
        }
    }
}

impl TryFrom<String> for Device {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Device> for String {
    fn from(device: Device) -> Self {
        device.to_string()
    }
}
