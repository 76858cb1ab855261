//! The manifest of a checkpoint, which lists each scope's state and file.

use std::{collections::BTreeMap, ffi::OsStr, fs, mem, os::unix::ffi::OsStrExt, path::Path};

use serde::{Deserialize, Serialize};

use crate::io::{Coverage, File, envelope, publish};

const MAGIC: &[u8; 8] = b"spmillck";

/// Raise this whenever the name of a scope comes to stand for other bytes. Older checkpoints are
/// then ignored, and their work is done again.
const VERSION: u32 = 2;

/// Where a checkpointed file lies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileLocation {
    /// The file is in the journal's folder, under this name, which is never used again.
    InJournal(String),
    /// The file is at this path, beside the result that it will become.
    Draft(Vec<u8>),
}

impl FileLocation {
    pub fn draft(path: &Path) -> Self {
        Self::Draft(path.as_os_str().as_bytes().into())
    }

    /// Deletes the file. `folder` is the journal's, and `open` is this run's handle to the file, if
    /// it has one.
    pub fn delete(&self, folder: &Path, open: Option<&File>) {
        match self {
            Self::InJournal(name) => drop(fs::remove_file(folder.join(name))),
            Self::Draft(path) => publish::discard(OsStr::from_bytes(path).as_ref(), open),
        }
    }
}

/// Which failures an item would survive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Durability {
    #[default]
    Unlisted,
    /// The item is in a checkpoint, so it survives the end of the process.
    Listed,
    /// The item was synced for a checkpoint, so it survives a power failure.
    Synced,
    /// The item is no longer needed, but stays listed until what replaces it has been synced too.
    Retired,
}

/// The contents of one scope.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ManifestItem {
    pub state: Vec<u8>,
    pub location: Option<FileLocation>,
    /// The file's written ranges at the last checkpoint. They are verified when the file is next
    /// opened.
    pub claimed: Coverage,
    #[serde(skip)]
    pub file: Option<File>,
    pub standing: Durability,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The job's steps and inputs as text or, in the manifest of a shared scope, that scope's name.
    pub subject: String,
    pub items: BTreeMap<String, ManifestItem>,
    /// Files to delete once a checkpoint no longer lists them.
    #[serde(skip)]
    pub to_delete: Vec<FileLocation>,
}

impl Manifest {
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        let mut manifest: Self = envelope::unseal(MAGIC, VERSION, bytes)?;
        // The items that replaced the retired ones may have been lost, so the retired ones count
        // again.
        let retired =
            manifest.items.values_mut().filter(|item| item.standing == Durability::Retired);
        retired.for_each(|item| item.standing = Durability::Synced);
        Ok(manifest)
    }

    /// Serialises the current state as a checkpoint. If it is to be `synced`, also returns the
    /// files that must be synced before it is written.
    pub fn snapshot(&mut self, synced: bool) -> (Vec<u8>, Vec<File>) {
        let replaced =
            self.items.extract_if(.., |_, item| synced && item.standing == Durability::Retired);
        self.to_delete.extend(replaced.filter_map(|(_, item)| item.location));
        for item in self.items.values_mut() {
            if let Some(file) = &item.file {
                item.claimed = file.coverage();
            }
            match item.standing {
                _ if synced => item.standing = Durability::Synced,
                Durability::Unlisted => item.standing = Durability::Listed,
                _ => {}
            }
        }
        let files = self.items.values().filter_map(|item| item.file.clone()).filter(|_| synced);
        (envelope::seal(MAGIC, VERSION, self), files.collect())
    }

    /// The item called `name`, unless it is retired.
    pub fn get(&self, name: &str) -> Option<&ManifestItem> {
        self.items.get(name).filter(|item| item.standing != Durability::Retired)
    }

    /// The item called `name`, which is made empty if it is new or retired.
    pub fn entry(&mut self, name: &str) -> &mut ManifestItem {
        let item = self.items.entry(name.into()).or_default();
        if item.standing == Durability::Retired {
            self.to_delete.extend(mem::take(item).location);
        }
        item
    }

    /// Removes or retires the items whose names start with `prefix`. Returns the files that can be
    /// deleted at once.
    pub fn release(&mut self, prefix: &str) -> Vec<(FileLocation, Option<File>)> {
        let mut unlisted = Vec::new();
        self.items.retain(|name, item| {
            if !name.starts_with(prefix) {
                return true;
            }
            let file = item.file.take();
            match (item.standing, &item.location) {
                (Durability::Unlisted, _) | (_, Some(FileLocation::Draft(_))) => {
                    unlisted.extend(item.location.take().map(|location| (location, file)));
                }
                (Durability::Listed, _) => self.to_delete.extend(item.location.take()),
                (Durability::Synced | Durability::Retired, _) => {
                    item.standing = Durability::Retired
                }
            }
            item.standing == Durability::Retired
        });
        unlisted
    }
}
