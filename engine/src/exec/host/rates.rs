//! The file in the user's cache that holds this machine's measured rates.

use std::{path::PathBuf, sync::OnceLock};

use serde::{Deserialize, Serialize};
use spmill_planner::schedule::{Rates, gpus::GpuSetup};

use super::user_cache;

const VERSION: u32 = 1;

/// The contents of the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RatesFile {
    version: u32,
    /// Whether there was a GPU. Without one, the link's rate is the default.
    pub link_measured: bool,
    pub bytes_per_second: Rates,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_setup: Option<GpuSetup>,
}

impl RatesFile {
    pub fn new(bytes_per_second: Rates, gpu_setup: Option<GpuSetup>) -> Self {
        Self { version: VERSION, link_measured: gpu_setup.is_some(), bytes_per_second, gpu_setup }
    }

    pub fn path() -> Option<PathBuf> {
        user_cache::path("rates.json")
    }
}

/// Returns what the file held when the process first asked, unless it is missing, damaged or of another
/// version.
fn kept() -> Option<&'static RatesFile> {
    static FILE: OnceLock<Option<RatesFile>> = OnceLock::new();
    let read = || {
        let file: RatesFile = user_cache::read(&RatesFile::path()?)?;
        (file.version == VERSION && file.bytes_per_second.are_sound()).then_some(file)
    };
    FILE.get_or_init(read).as_ref()
}

/// The rates that were measured, if any were.
pub fn calibrated() -> Option<&'static Rates> {
    kept().map(|file| &file.bytes_per_second)
}

/// What it costs to begin using a GPU, as it was measured or else as is usual.
pub fn gpu_setup() -> GpuSetup {
    kept().and_then(|file| file.gpu_setup).filter(GpuSetup::is_sound).unwrap_or(GpuSetup::DEFAULT)
}
