//! The JSON files that are kept in the user's cache.

use std::{
    env,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};
use spmill_storage::{Disk, Draft, io::tree};

use crate::Result;

/// Returns a file's path by the XDG base directory specification, which ignores a relative folder.
pub fn path(name: &str) -> Option<PathBuf> {
    let given = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(given.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("spmill").join(name))
}

/// Returns what a file holds, unless it is missing or damaged.
pub fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_str(&tree::read_text(path, "read").ok()?).ok()
}

/// Replaces what a file holds.
pub fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value).expect("it is plain data") + "\n";
    Ok(Draft::begin(&Disk::new(None), path)?.publish_bytes(text.as_bytes())?)
}
