//! The file in the user's cache that holds this machine's measured rates.

use std::{env, path::PathBuf, sync::OnceLock};

use serde::{Deserialize, Serialize};
use spmill_planner::schedule::Rates;
use spmill_storage::io::tree;

const VERSION: u32 = 1;

/// The contents of the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RatesFile {
    version: u32,
    /// Whether there was a GPU. Without one, the link's rate is the default.
    pub link_measured: bool,
    pub bytes_per_second: Rates,
}

impl RatesFile {
    pub fn new(bytes_per_second: Rates, link_measured: bool) -> Self {
        Self { version: VERSION, link_measured, bytes_per_second }
    }

    /// Returns the file's path by the XDG base directory specification, which ignores a relative path.
    pub fn path() -> Option<PathBuf> {
        let given =
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Some(given.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("spmill/rates.json"))
    }
}

/// Returns the rates that the file held when the process first asked, unless it is missing, damaged or
/// of another version.
pub fn calibrated() -> Option<&'static Rates> {
    static RATES: OnceLock<Option<Rates>> = OnceLock::new();
    let read = || {
        let text = tree::read_text(&RatesFile::path()?, "read").ok()?;
        let file: RatesFile = serde_json::from_str(&text).ok()?;
        Some(file.bytes_per_second).filter(|rates| file.version == VERSION && rates.are_sound())
    };
    RATES.get_or_init(read).as_ref()
}
