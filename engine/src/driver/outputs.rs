//! Decides whether a job may write its files.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

use spmill_matrix::option;
use spmill_planner::job::Job;
use spmill_storage::{
    Progress,
    input::{Location, extension},
    io::tree::{self, file_id},
    record::{JobRecords, Standing, resolved},
};

use crate::{Error, ErrorKind, Result, data::input, step::bound::BoundStep};

/// Checks that no output is another output, an input, or among an input's parts.
pub fn check_distinct<'p>(outputs: impl Iterator<Item = &'p Path>, job: &Job) -> Result<()> {
    let locations: Vec<_> =
        job.inputs.values().flat_map(input::paths).map(|path| Location::of(&path)).collect();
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
        return Err(Error::job(format!("{} {problem}", path.display())).with_path(path));
    }
    Ok(())
}

/// Fails if anything but this job's own result is at an output's path, unless it may be overwritten, or
/// is an earlier result that is to be updated.
pub fn check_replaceable(outputs: &[PathBuf], records: &JobRecords, overwrite: bool) -> Result<()> {
    for path in outputs {
        if records.standing(path)? == Standing::Foreign && !may_replace(path, records, overwrite) {
            let (overwrite, update) = (option!("overwrite" = true), option!("update" = true));
            let (what, way_out) = match records.is_result(path) {
                true => (
                    "it is another job's result, or it or an input has changed since",
                    format!("{update} or {overwrite}"),
                ),
                false => ("no record says that a job wrote it", overwrite),
            };
            let problem = format!(
                "{} is in the way: {what}. Replace it with {way_out}, or choose another output",
                path.display()
            );
            return Err(Error::new(ErrorKind::Exists, problem).with_path(path));
        }
    }
    Ok(())
}

/// Returns whether the job is allowed to replace a file that is not its own result.
pub fn may_replace(path: &Path, records: &JobRecords, overwrite: bool) -> bool {
    overwrite || (records.updates && records.is_result(path))
}

/// Returns whether this job has published all of some outputs.
pub fn are_complete(outputs: impl IntoIterator<Item: AsRef<Path>>, records: &JobRecords) -> bool {
    outputs.into_iter().all(|path| matches!(records.standing(path.as_ref()), Ok(Standing::Ours)))
}

/// Tells the user what might surprise them about the folders that hops go to: a name that looks like a
/// file's, and other hops there that could pass for this job's.
pub fn note_folders(steps: &[BoundStep<'_>], outputs: &[PathBuf], progress: &dyn Progress) {
    let with_hops =
        steps.iter().filter(|bound| bound.step.op.description().results().hops.is_some());
    for folder in with_hops.filter_map(|bound| bound.folder) {
        if looks_like_file(folder) {
            progress.note(&format!(
                "{} is a folder, with an array in it for each result of the hops; for one file \
                 in another format, pass such an array to `spmill export` or a `convert` step",
                folder.display()
            ));
        }
        let others = tree::entries(folder).filter(|path| !outputs.contains(path));
        let names = others.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
        let mut hops = Vec::from_iter(names.filter(|name| name.starts_with("hop_")));
        if !hops.is_empty() {
            hops.sort();
            let (folder, hops) = (folder.display(), hops.join(", "));
            progress
                .note(&format!("{folder} also holds hops that this job does not write: {hops}"));
        }
    }
}

/// Returns whether a folder is named as a file would be. An ending such as `.v2` or `.5` is no format's.
fn looks_like_file(folder: &Path) -> bool {
    let ending = extension(folder);
    let is_word = ending.starts_with(|first: char| first.is_ascii_alphabetic())
        && ending.chars().all(|letter| letter.is_ascii_alphanumeric());
    let is_version = ending.strip_prefix('v').is_some_and(|rest| rest.parse::<u32>().is_ok());
    is_word && !is_version && !folder.as_os_str().as_encoded_bytes().ends_with(b"/")
}
