//! Which job wrote a result. It lets a job that is run again do nothing, and keeps one job from
//! replacing another's work by accident.
//!
//! Each result has a small record. The record is published *before* the result takes its name, and
//! describes the synced file, so at no moment does a job fail to recognise a result of its own.
//! For that, such a result stays even if it is made again: a record vouches for only one file.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{self, Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{Disk, Draft, Error, Result, envelope, fingerprint, folder_of};

const MAGIC: &[u8; 8] = b"spmilljb";
const VERSION: u32 = 1;

/// The folder for scratch and records, beside a result.
const HOME: &str = ".spmill";

/// What shows that a file has not changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    /// Its size in bytes.
    pub size: u64,
    /// When it was last written, in seconds and nanoseconds.
    pub modified: (i64, i64),
}

impl From<&fs::Metadata> for Stamp {
    fn from(metadata: &fs::Metadata) -> Self {
        Self { size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Record {
    job: String,
    result: Stamp,
}

/// What is found at a result's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Nothing.
    Absent,
    /// This job's result, unchanged.
    Ours,
    /// Anything else.
    Foreign,
}

/// One job's view of the records.
#[derive(Debug)]
pub struct JobRecords {
    /// The job's steps and inputs, as text. A job on borrowed memory has none, and is never the
    /// same job twice.
    pub job: Option<String>,
    /// Where records go, if not beside each result.
    pub folder: Option<PathBuf>,
    /// Whether the job replaces even its own results.
    pub afresh: bool,
}

impl JobRecords {
    /// The folder for the scratch and the record of the result at `path`.
    pub fn home(&self, path: &Path) -> PathBuf {
        self.folder.clone().unwrap_or_else(|| folder_of(path).join(HOME))
    }

    /// Whose file is at `path`. A missing or damaged record vouches for nothing.
    pub fn standing(&self, path: &Path) -> Result<Standing> {
        let metadata = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Standing::Absent),
            found => found.map_err(Error::io("write", path))?,
        };
        let mut found = self.records(path);
        let ours = self.record(&metadata).is_some_and(|record| found.any(|found| found == record));
        Ok(if ours { Standing::Ours } else { Standing::Foreign })
    }

    /// The job that wrote the file at `path`, if a record vouches for the file as it is now.
    pub fn author(&self, path: &Path) -> Option<String> {
        let stamp = Stamp::from(&fs::metadata(path).ok()?);
        self.records(path).find(|record| record.result == stamp).map(|record| record.job)
    }

    fn records(&self, path: &Path) -> impl Iterator<Item = Record> {
        let read = |path| envelope::unseal(MAGIC, VERSION, &fs::read(path).ok()?).ok();
        [self.record_of(path), self.beside(path)].into_iter().filter_map(read)
    }

    /// Gives complete results their names, but for those that the job has published before.
    pub fn publish(&self, disk: &Arc<Disk>, results: Vec<Draft>) -> Result<()> {
        let mut new = Vec::new();
        for result in results {
            match self.standing(result.file().path())? {
                Standing::Ours if !self.afresh => result.discard(),
                _ => new.push(result),
            }
        }
        new.into_iter().try_for_each(|result| self.enter(disk, result))
    }

    /// Records a result as this job's, and gives it its name.
    fn enter(&self, disk: &Arc<Disk>, result: Draft) -> Result<()> {
        if let Some(record) = self.record(&result.sync()?) {
            let path = result.file().path();
            let is_shard = disk.tag.get().is_some();
            let place = if is_shard { self.beside(path) } else { self.record_of(path) };
            Draft::begin(disk, &place)?.publish_bytes(&envelope::seal(MAGIC, VERSION, &record))?;
        }
        result.publish().map(drop)
    }

    fn record(&self, result: &fs::Metadata) -> Option<Record> {
        self.job.clone().map(|job| Record { job, result: result.into() })
    }

    /// The folder for the checkpoint of the job whose first result is at `path`.
    pub fn journal_of(&self, path: &Path) -> PathBuf {
        self.record_of(path).with_extension("work")
    }

    /// The folder in which its shards meet. It is beside the result, which they can all reach.
    pub fn depots_of(&self, path: &Path) -> PathBuf {
        self.beside(path).with_extension("shards")
    }

    /// The record's path if no folder is given, which is where shards keep it whatever they are given.
    fn beside(&self, path: &Path) -> PathBuf {
        folder_of(path).join(HOME).join(self.record_of(path).file_name().unwrap_or_default())
    }

    /// Named by the whole path, because results from many folders may share one home.
    fn record_of(&self, path: &Path) -> PathBuf {
        let whole = resolved(folder_of(path)).join(path.file_name().unwrap_or(OsStr::new("")));
        let name = format!("{:016x}.job", fingerprint(whole.as_os_str().as_bytes()));
        self.home(path).join(name)
    }
}

/// The one spelling of a path that need not exist yet.
pub fn resolved(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or_else(|_| path.into());
    let real = path.ancestors().find_map(|known| {
        let rest = path.strip_prefix(known).ok()?;
        Some(known.canonicalize().ok()?.components().chain(rest.components()).collect())
    });
    real.unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_version_1_is_read() {
        let record = Record {
            job: "version = 1".into(),
            result: Stamp { size: 152, modified: (1_798_000_000, 5) },
        };
        let stored = include_bytes!("../tests/fixtures/v1.job");
        assert!(envelope::unseal::<Record>(MAGIC, VERSION, stored).unwrap() == record);
    }
}
