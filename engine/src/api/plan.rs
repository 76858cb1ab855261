//! Jobs as TOML files.

use std::path::Path;

use spmill_planner::job::{self, Job};
use spmill_storage::io::tree;

use crate::Result;

/// Reads a plan. Paths in it are relative to its file.
pub fn read_plan(path: impl AsRef<Path>) -> Result<Job> {
    let path = path.as_ref();
    let text = tree::read_text(path, "read the plan")?;
    Ok(job::from_toml(&text, path)?)
}

/// The text of a plan that describes `job`.
pub fn plan_text(job: &Job) -> Result<String> {
    Ok(job::to_toml(job)?)
}
