//! Whether a job may write its files.

use std::{
    collections::BTreeSet,
    fmt::Write,
    fs,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use spmill_planner::job::{self, Chunks, Job, Op};
use spmill_storage::{
    input::Location,
    record::{JobRecords, Stamp, Standing, resolved},
};

use super::stamps::Stamps;
use crate::{Error, ErrorKind, Result};

/// What makes two jobs the same: their steps, and their inputs' paths, sizes and times of change.
/// Resources and chunks change no bit of a result, and are left out.
pub fn identity(job: &Job, used: &Stamps<'_>) -> Result<String> {
    let (mut essence, mut stamps) = (Job::new(), String::new());
    for (&name, &input) in &used.inputs {
        let mut input = input.clone();
        input.nnz = None;
        let mut location = Location::of(&input.path);
        location.path =
            location.path.canonicalize().map_err(spmill_storage::Error::io("open", &input.path))?;
        for file in location.files()? {
            let Stamp { size, modified: (seconds, nanoseconds) } =
                (&fs::metadata(&file).map_err(spmill_storage::Error::io("open", &file))?).into();
            let part = as_text(file.strip_prefix(&location.path).unwrap_or(&file));
            let part = part.to_string_lossy() + if file == location.path { "" } else { ": " };
            writeln!(stamps, "# {part}{size} bytes at {seconds}.{nanoseconds:09}").ok();
        }
        let mut path = location.path.into_os_string();
        location.member.iter().for_each(|member| path.push(format!(":{member}")));
        input.path = as_text(path.as_ref());
        essence.inputs.insert(name.into(), input);
    }
    for mut step in job.steps.iter().cloned().map(|step| step.chunks(Chunks::new())) {
        let arg_output =
            if let Op::Matmul(op) = &mut step.op { op.arg_output.as_mut() } else { None };
        step.output.iter_mut().chain(arg_output).for_each(|path| *path = as_text(&resolved(path)));
        essence.steps.push(step);
    }
    Ok(job::to_toml(&essence)? + &stamps)
}

/// Whether two identities differ in no more than their inputs' stamps.
pub fn same_steps(one: &str, other: &str) -> bool {
    let plain = |line: &&str| !line.starts_with('#');
    one.lines().filter(plain).eq(other.lines().filter(plain))
}

/// Checks that no output is another output, an input, or among an input's parts.
pub fn distinct<'p>(outputs: impl Iterator<Item = &'p Path>, job: &Job) -> Result<()> {
    let file_id =
        |path: &Path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let locations: Vec<_> = job.inputs.values().map(|input| Location::of(&input.path)).collect();
    let files = locations.iter().flat_map(|location| location.files().unwrap_or_default());
    let inputs: BTreeSet<_> = files.filter_map(|file| file_id(&file)).collect();
    let folders: Vec<_> =
        locations.iter().filter_map(|input| Some(resolved(&input.folder()?))).collect();
    let mut seen = BTreeSet::new();
    for path in outputs {
        let problem = if resolved(path).components().any(|part| part == Component::ParentDir) {
            "goes back out of a folder that does not exist; write the path without `..`"
        } else if !seen.insert(resolved(path)) {
            "is written twice; give each result a file of its own"
        } else if file_id(path).is_some_and(|id| inputs.contains(&id)) {
            "is an input of this job; write the result elsewhere"
        } else if folders.iter().any(|folder| resolved(path).starts_with(folder)) {
            "is in a folder that this job reads, and would become a part of it; write it elsewhere"
        } else {
            continue;
        };
        return Err(Error::job(format!("{} {problem}", path.display())));
    }
    Ok(())
}

/// Fails if anything but this job's own result is in the way of an output.
pub fn free(outputs: &[PathBuf], records: &JobRecords, overwrite: bool) -> Result<()> {
    outputs.iter().try_for_each(|path| match records.standing(path)? {
        Standing::Foreign if !overwrite => Err(Error::new(ErrorKind::Exists, format!(
            "{} is in the way: it is another job's result, or it or an input has changed since. \
             Replace it with --overwrite, or choose another output",
            path.display()
        ))),
        _ => Ok(()),
    })
}

/// Whether every output is this job's own.
pub fn done(outputs: &[PathBuf], records: &JobRecords) -> bool {
    outputs
        .iter()
        .all(|path| records.standing(path).is_ok_and(|standing| standing == Standing::Ours))
}

/// The hops in `folder` that are not among `outputs`, and so would pass for this job's.
pub fn other_hops(folder: &Path, outputs: &[PathBuf]) -> Vec<String> {
    let names = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| !outputs.contains(&entry.path()));
    let names = names.filter_map(|entry| entry.file_name().into_string().ok());
    let mut hops: Vec<_> = names.filter(|name| name.starts_with("hop_")).collect();
    hops.sort();
    hops
}

/// TOML holds only text, and a path may hold any bytes.
fn as_text(path: &Path) -> PathBuf {
    path.as_os_str().as_encoded_bytes().escape_ascii().to_string().into()
}
