//! The list of what a job keeps: as it runs, and as it is written down.

use std::{collections::BTreeMap, ffi::OsStr, fs, mem, os::unix::ffi::OsStrExt, path::Path};

use serde::{Deserialize, Serialize};

use super::Coverage;
use crate::{File, envelope, publish};

const MAGIC: &[u8; 8] = b"spmillck";

/// Raise it whenever a name on a shelf comes to mean other bytes. Older work is then done again.
const VERSION: u32 = 2;

/// Where a kept file lies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// In the job's folder, under a name that is never used again.
    Own(String),
    /// At this path, beside the result that it will become.
    Draft(Vec<u8>),
}

impl Place {
    pub fn draft(path: &Path) -> Self {
        Self::Draft(path.as_os_str().as_bytes().into())
    }

    /// Deletes the file, of which `open` is any handle that this run has.
    pub fn delete(&self, folder: &Path, open: Option<&File>) {
        match self {
            Self::Own(name) => drop(fs::remove_file(folder.join(name))),
            Self::Draft(path) => publish::discard(OsStr::from_bytes(path).as_ref(), open),
        }
    }
}

/// How far news of an item has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    #[default]
    Unlisted,
    /// It is in a checkpoint, which outlives the process.
    Listed,
    /// It was synced for a checkpoint, which outlives the machine.
    Synced,
    /// It is no longer wanted, but it was synced and what replaces it is not yet.
    Retired,
}

/// What one name holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Item {
    pub note: Vec<u8>,
    pub place: Option<Place>,
    /// What is known of a file that is not open. It has yet to be checked.
    pub claimed: Coverage,
    #[serde(skip)]
    pub file: Option<File>,
    pub standing: Standing,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// The job's steps and inputs as text or, in a depot, the name of a shelf.
    pub subject: String,
    pub items: BTreeMap<String, Item>,
    /// Files to delete once a checkpoint no longer lists them.
    #[serde(skip)]
    pub doomed: Vec<Place>,
}

impl Record {
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        let mut record: Self = envelope::unseal(MAGIC, VERSION, bytes)?;
        // What replaced it may have been lost.
        let retired = record.items.values_mut().filter(|item| item.standing == Standing::Retired);
        retired.for_each(|item| item.standing = Standing::Synced);
        Ok(record)
    }

    /// The checkpoint of this moment, and the files that are to be `synced` before it is written.
    pub fn checkpoint(&mut self, synced: bool) -> (Vec<u8>, Vec<File>) {
        let replaced =
            self.items.extract_if(.., |_, item| synced && item.standing == Standing::Retired);
        self.doomed.extend(replaced.filter_map(|(_, item)| item.place));
        for item in self.items.values_mut() {
            item.file.iter().for_each(|file| item.claimed = file.coverage());
            match item.standing {
                _ if synced => item.standing = Standing::Synced,
                Standing::Unlisted => item.standing = Standing::Listed,
                _ => {}
            }
        }
        let files = self.items.values().filter_map(|item| item.file.clone()).filter(|_| synced);
        (envelope::seal(MAGIC, VERSION, self), files.collect())
    }

    pub fn get(&self, name: &str) -> Option<&Item> {
        self.items.get(name).filter(|item| item.standing != Standing::Retired)
    }

    pub fn entry(&mut self, name: &str) -> &mut Item {
        let item = self.items.entry(name.into()).or_default();
        if item.standing == Standing::Retired {
            self.doomed.extend(mem::take(item).place);
        }
        item
    }

    /// Lets go of the items whose names start with `prefix`. Returns the files that can go at once.
    pub fn release(&mut self, prefix: &str) -> Vec<(Place, Option<File>)> {
        let mut unlisted = Vec::new();
        self.items.retain(|name, item| {
            if !name.starts_with(prefix) {
                return true;
            }
            let file = item.file.take();
            match (item.standing, &item.place) {
                (Standing::Unlisted, _) | (_, Some(Place::Draft(_))) => {
                    unlisted.extend(item.place.take().map(|place| (place, file)));
                }
                (Standing::Listed, _) => self.doomed.extend(item.place.take()),
                (Standing::Synced | Standing::Retired, _) => item.standing = Standing::Retired,
            }
            item.standing == Standing::Retired
        });
        unlisted
    }
}
