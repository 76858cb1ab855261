//! A job's input files as they were before it opened them, to tell whether they have changed since.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use spmill_planner::job::{Input, Job};
use spmill_storage::{self as storage, input::Location, record::Stamp};

use super::input;
use crate::{Error, ErrorKind, Result};

/// The size and the time of change of each file that a job reads.
pub struct InputStamps<'j> {
    /// The inputs that the job reads, node tables included.
    pub inputs: BTreeMap<&'j str, &'j Input>,
    files: BTreeSet<(PathBuf, Stamp)>,
}

impl<'j> InputStamps<'j> {
    /// Stamps the `used` inputs and their node tables. A missing file is reported when it is opened.
    pub fn new(job: &'j Job, used: impl Fn(&str) -> bool) -> Result<Self> {
        let all = job.inputs.iter().map(|(name, input)| (&**name, input));
        let tables = all.clone().filter(|(name, _)| used(name));
        let tables =
            tables.flat_map(|(_, input)| [&input.fields.source_ids, &input.fields.target_ids]);
        let tables: BTreeSet<&str> = tables.flatten().map(|name| &**name).collect();
        let inputs = all.filter(|(name, _)| used(name) || tables.contains(name)).collect();
        Ok(Self { files: files(&inputs)?, inputs })
    }

    /// Fails if a file has changed, disappeared or appeared since it was stamped, or if the system
    /// will not say.
    pub fn check(&self) -> Result<()> {
        let now = files(&self.inputs)?;
        now.symmetric_difference(&self.files).next().map_or(Ok(()), |(path, _)| Err(changed(path)))
    }
}

fn files(inputs: &BTreeMap<&str, &Input>) -> Result<BTreeSet<(PathBuf, Stamp)>> {
    let mut files = BTreeSet::new();
    for path in inputs.values().flat_map(|input| input::paths(input)) {
        for path in unless_absent(Location::of(&path).files())?.unwrap_or_default() {
            files.extend(unless_absent(Stamp::of(&path))?.map(|stamp| (path, stamp)));
        }
    }
    Ok(files)
}

/// Turns the error for something that is not there into `None`. Any other error stays one.
fn unless_absent<T>(outcome: storage::Result<T>) -> storage::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match outcome {
        Err(storage::Error::Io { source, .. })
            if matches!(source.kind(), NotFound | NotADirectory) =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

fn changed(path: &Path) -> Error {
    let problem =
        "changed while the job was reading it; run the job again once the file is at rest";
    Error::new(ErrorKind::Data, format!("{} {problem}", path.display())).with_path(path)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_error_in_listing_is_not_taken_for_a_change() {
        let (folder, mut job) = (tempfile::tempdir().unwrap(), Job::new());
        let part = folder.path().join("part-0.csv");
        fs::write(&part, "0,1\n").unwrap();
        job.inputs.insert("edges".into(), folder.path().into());
        let stamps = InputStamps::new(&job, |_| true).unwrap();
        let problem = || stamps.check().unwrap_err().to_string();

        fs::remove_file(&part).unwrap();
        assert!(problem().contains("changed while"));
        // A link to itself is an error even for root, unlike a missing permission.
        std::os::unix::fs::symlink(&part, &part).unwrap();
        assert!(problem().contains("cannot open") && !problem().contains("changed"));
    }
}
