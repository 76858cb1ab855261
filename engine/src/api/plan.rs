//! Jobs as TOML files.

use std::{fs, io::Read, path::Path};

use encoding_rs_io::DecodeReaderBytes;

use spmill_planner::job::{self, Job};

use crate::Result;

/// Reads a plan. Paths in it are relative to its file.
pub fn read_plan(path: impl AsRef<Path>) -> Result<Job> {
    let path = path.as_ref();
    let mut text = String::new();
    let read = fs::File::open(path)
        .and_then(|file| DecodeReaderBytes::new(file).read_to_string(&mut text));
    read.map_err(spmill_storage::Error::io("read the plan", path))?;
    Ok(job::from_toml(&text, path)?)
}

/// The text of a plan that describes `job`.
pub fn plan_text(job: &Job) -> Result<String> {
    Ok(job::to_toml(job)?)
}
