//! A job's identity: the text in its records and its journal by which a later run recognises it.
//!
//! The text is a stored format. If it changed, every finished job would look like another job's, so a
//! golden test pins it. A key that is not set is not written, and so a new key changes no identity.

use std::{
    fmt::Write,
    path::{Path, PathBuf},
};

use spmill_planner::job::{self, Chunks, Input, Job};
use spmill_storage::{
    input::Location,
    record::{Stamp, resolved},
};

use crate::{
    Result,
    data::{input, stamps::InputStamps},
};

/// Returns the job as a plan with absolute paths, followed by a comment with the size and the time of
/// change of each input file. Resources and chunks change no bit of a result, and are left out.
pub fn identity(job: &Job, used: &InputStamps<'_>) -> Result<String> {
    let (mut canonical, mut stamps) = (Job::new(), String::new());
    for (&name, &input) in &used.inputs {
        canonical.inputs.insert(name.into(), canonical_input(input, &mut stamps)?);
    }
    for step in &job.steps {
        let mut step = step.clone().chunks(Chunks::new());
        for path in step.output.iter_mut().chain(step.op.paths_mut()) {
            *path = as_text(&resolved(path));
        }
        canonical.steps.push(step);
    }
    Ok(job::to_toml(&canonical)? + &stamps)
}

/// Returns an input with its absolute paths, and appends a line to `stamps` for each of its files.
fn canonical_input(input: &Input, stamps: &mut String) -> Result<Input> {
    let paths = input::paths(input).into_iter().map(|path| canonical_path(&path, stamps));
    let mut canonical = input.clone();
    canonical.more_paths = paths.collect::<Result<_>>()?;
    canonical.path = canonical.more_paths.remove(0);
    // Only a forecast reads `nnz`.
    canonical.nnz = None;
    Ok(canonical)
}

fn canonical_path(path: &Path, stamps: &mut String) -> Result<PathBuf> {
    let mut location = Location::of(path);
    location.path =
        location.path.canonicalize().map_err(spmill_storage::Error::io("open", path))?;
    for file in location.files()? {
        let Stamp { size, modified: (seconds, nanoseconds) } = Stamp::of(&file)?;
        let part = as_text(file.strip_prefix(&location.path).unwrap_or(&file));
        let label = part.to_string_lossy() + if file == location.path { "" } else { ": " };
        writeln!(stamps, "# {label}{size} bytes at {seconds}.{nanoseconds:09}").ok();
    }
    let mut path = location.path.into_os_string();
    if let Some(member) = &location.member {
        path.push(format!(":{member}"));
    }
    Ok(as_text(path.as_ref()))
}

/// Returns whether two identities differ in no more than their inputs' stamps.
pub fn same_steps(one: &str, other: &str) -> bool {
    let is_plan = |line: &&str| !line.starts_with('#');
    one.lines().filter(is_plan).eq(other.lines().filter(is_plan))
}

/// Escapes a path, because TOML holds only text and a path may hold any bytes.
fn as_text(path: &Path) -> PathBuf {
    path.as_os_str().as_encoded_bytes().escape_ascii().to_string().into()
}
