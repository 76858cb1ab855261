//! Records of which job wrote each result. They let a repeated job do nothing, and keep one job
//! from overwriting another's result by accident.
//!
//! A record describes the synced file and is published *before* the result is renamed, so a job
//! always recognises its own results. A record vouches for only one file, so a result that the job
//! has already published is kept even if the job computes it again.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::io::{Disk, Draft, Error, Result, envelope, fingerprint, folder_of};

pub use crate::io::resolved;

const MAGIC: &[u8; 8] = b"spmilljb";
const VERSION: u32 = 1;

/// The folder for scratch and records, beside a result.
const HOME: &str = ".spmill";

/// A file's size and modification time, which show whether it has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    /// The size in bytes.
    pub size: u64,
    /// The modification time, in seconds and nanoseconds.
    pub modified: (i64, i64),
}

impl Stamp {
    /// Stamps the file at `path`.
    pub fn of(path: &Path) -> Result<Self> {
        Ok((&fs::metadata(path).map_err(Error::io("open", path))?).into())
    }
}

impl From<&fs::Metadata> for Stamp {
    fn from(metadata: &fs::Metadata) -> Self {
        Self { size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct JobRecord {
    job: String,
    result: Stamp,
}

/// What is found at a result's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// There is no file.
    Absent,
    /// The file is this job's result, unchanged.
    Ours,
    /// The file is anything else.
    Foreign,
}

/// One job's view of the records.
#[derive(Debug)]
pub struct JobRecords {
    /// The job's steps and inputs, as text. A job on borrowed memory has no text, and never counts
    /// as a repeat.
    pub job: Option<String>,
    /// The folder for records. By default it is beside each result.
    pub folder: Option<PathBuf>,
    /// Whether the job replaces even its own results.
    pub afresh: bool,
    /// Whether the job replaces the results of other jobs, though not other files.
    pub updates: bool,
}

impl JobRecords {
    /// The records in `folder`, as a job sees them that has no text yet and replaces nothing.
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { job: None, folder, afresh: false, updates: false }
    }

    /// Whether any job has published a result at `path`, or was about to. The file that is there may
    /// be older than the record, if that job was interrupted.
    pub fn is_result(&self, path: &Path) -> bool {
        self.records(path).next().is_some()
    }

    /// The folder for the scratch and the record of the result at `path`.
    pub fn home(&self, path: &Path) -> PathBuf {
        self.folder.clone().unwrap_or_else(|| folder_of(path).join(HOME))
    }

    /// Finds out whether the file at `path` is this job's result. A missing or damaged record
    /// vouches for nothing.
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

    fn records(&self, path: &Path) -> impl Iterator<Item = JobRecord> {
        let read = |path| envelope::unseal(MAGIC, VERSION, &fs::read(path).ok()?).ok();
        [self.record_path(path), self.default_record_path(path)].into_iter().filter_map(read)
    }

    /// Publishes complete results, except those that the job has published before.
    pub fn publish(&self, disk: &Arc<Disk>, results: Vec<Draft>) -> Result<()> {
        let mut new = Vec::new();
        for result in results {
            match self.standing(result.file().path())? {
                Standing::Ours if !self.afresh => result.discard(),
                _ => new.push(result),
            }
        }
        new.into_iter().try_for_each(|result| self.record_and_publish(disk, result))
    }

    /// Records a result as this job's, and then publishes it.
    fn record_and_publish(&self, disk: &Arc<Disk>, result: Draft) -> Result<()> {
        if let Some(record) = self.record(&result.sync()?) {
            let path = result.file().path();
            let is_shard = disk.tag.get().is_some();
            let place =
                if is_shard { self.default_record_path(path) } else { self.record_path(path) };
            Draft::begin(disk, &place)?.publish_bytes(&envelope::seal(MAGIC, VERSION, &record))?;
        }
        result.publish().map(drop)
    }

    fn record(&self, result: &fs::Metadata) -> Option<JobRecord> {
        self.job.clone().map(|job| JobRecord { job, result: result.into() })
    }

    /// The folder for the checkpoint of the job whose first result is at `path`.
    pub fn journal_of(&self, path: &Path) -> PathBuf {
        self.record_path(path).with_extension("work")
    }

    /// The folder in which the job's shards share checkpoints. It is beside the result, which they
    /// can all reach.
    pub fn depots_of(&self, path: &Path) -> PathBuf {
        self.default_record_path(path).with_extension("shards")
    }

    /// The default path of a result's record. Shards use it even if they are given another folder.
    fn default_record_path(&self, path: &Path) -> PathBuf {
        folder_of(path).join(HOME).join(self.record_path(path).file_name().unwrap_or_default())
    }

    /// The path of a result's record. Its name is a hash of the result's whole path, because
    /// results from many folders may share one folder of records.
    fn record_path(&self, path: &Path) -> PathBuf {
        let whole = resolved(folder_of(path)).join(path.file_name().unwrap_or(OsStr::new("")));
        let name = format!("{:016x}.job", fingerprint(whole.as_os_str().as_bytes()));
        self.home(path).join(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_version_1_is_read() {
        let record = JobRecord {
            job: "version = 1".into(),
            result: Stamp { size: 152, modified: (1_798_000_000, 5) },
        };
        let stored = include_bytes!("../../tests/fixtures/v1.job");
        assert!(envelope::unseal::<JobRecord>(MAGIC, VERSION, stored).unwrap() == record);
    }
}
