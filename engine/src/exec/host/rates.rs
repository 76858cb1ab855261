//! The file in the user's cache that holds this machine's measured rates.

use std::{env, path::PathBuf, sync::OnceLock};

use serde::{Deserialize, Serialize};
use spmill_planner::schedule::{Rates, gpus::GpuSetup};
use spmill_storage::io::tree;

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
        Some(cache_folder()?.join("rates.json"))
    }
}

/// Returns our folder by the XDG base directory specification, which ignores a relative path.
pub fn cache_folder() -> Option<PathBuf> {
    let given = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(given.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("spmill"))
}

/// Returns what the file held when the process first asked, unless it is missing, damaged or of another
/// version.
fn kept() -> Option<&'static RatesFile> {
    static FILE: OnceLock<Option<RatesFile>> = OnceLock::new();
    let read = || {
        let text = tree::read_text(&RatesFile::path()?, "read").ok()?;
        let file: RatesFile = serde_json::from_str(&text).ok()?;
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
