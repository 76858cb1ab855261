//! A job's input files as they were before it opened them, to tell whether they have changed since.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use spmill_planner::job::{Input, Job};
use spmill_storage::{input::Location, record::Stamp};

use crate::{Error, ErrorKind, Result};

pub struct Stamps<'j> {
    /// The inputs that the job reads, node tables included.
    pub inputs: BTreeMap<&'j str, &'j Input>,
    files: BTreeSet<(PathBuf, Stamp)>,
}

impl<'j> Stamps<'j> {
    /// Of the inputs that steps name. One that cannot be found is reported when it is opened.
    pub fn new(job: &'j Job, used: impl Fn(&str) -> bool) -> Self {
        let all = job.inputs.iter().map(|(name, input)| (&**name, input));
        let tables = all.clone().filter(|(name, _)| used(name));
        let tables =
            tables.flat_map(|(_, input)| [&input.fields.source_ids, &input.fields.target_ids]);
        let tables: BTreeSet<&str> = tables.flatten().map(|name| &**name).collect();
        let inputs = all.filter(|(name, _)| used(name) || tables.contains(name)).collect();
        Self { files: files(&inputs), inputs }
    }

    /// Fails if a file has changed, gone or come.
    pub fn check(&self) -> Result<()> {
        let now = files(&self.inputs);
        now.symmetric_difference(&self.files).next().map_or(Ok(()), |(path, _)| Err(changed(path)))
    }
}

fn files(inputs: &BTreeMap<&str, &Input>) -> BTreeSet<(PathBuf, Stamp)> {
    let paths =
        inputs.values().flat_map(|input| Location::of(&input.path).files().unwrap_or_default());
    paths.filter_map(|path| fs::metadata(&path).ok().map(|found| (path, (&found).into()))).collect()
}

fn changed(path: &Path) -> Error {
    let problem =
        "changed while the job was reading it; run the job again once the file is at rest";
    Error::new(ErrorKind::Data, format!("{} {problem}", path.display()))
}
