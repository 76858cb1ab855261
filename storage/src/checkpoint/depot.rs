//! Where the shards of a job leave complete work for each other.
//!
//! Nothing here is written twice or needs a lock. A file has a name that nobody else will use, and is
//! synced before a *manifest* lists it. Two runs that do the same work publish equal manifests, and
//! the later one stays.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::record::{Item, Place, Record};
use crate::{Disk, Draft, Error, Result, fingerprint, publish};

const MANIFEST: &str = "manifest";

/// A folder that all the shards see, as one of them last saw it.
#[derive(Debug, Default)]
pub struct Depot {
    pub folder: PathBuf,
    /// By the name of the shelf that was shared.
    manifests: BTreeMap<String, Record>,
}

impl Depot {
    /// One that cannot be read is as good as not there, and its work is done again.
    pub fn read(folder: PathBuf) -> Self {
        let paths = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let manifests = paths.filter(|path| path.extension().is_some_and(|end| end == MANIFEST));
        let manifests = manifests.filter_map(|path| Record::read(&fs::read(path).ok()?).ok());
        Self {
            manifests: manifests.map(|record| (record.subject.clone(), record)).collect(),
            folder,
        }
    }

    /// Looks again for the shelves whose names start with `prefix`.
    pub fn refresh(&mut self, prefix: &str) {
        self.overlook(prefix);
        let now = Self::read(self.folder.clone()).manifests;
        self.manifests.extend(now.into_iter().filter(|(name, _)| name.starts_with(prefix)));
    }

    /// An item, and the shared shelf that it is on.
    pub fn get(&mut self, name: &str) -> Option<(&str, &mut Item)> {
        let mut before = self.manifests.range_mut(..=name.to_owned());
        let (checkpoint, record) = before.next_back()?;
        Some((checkpoint, record.items.get_mut(name)?))
    }

    pub fn has(&self, checkpoint: &str) -> bool {
        self.manifests.contains_key(checkpoint)
    }

    /// Stops seeing the shelves whose names start with `prefix`, and returns them.
    pub fn overlook(&mut self, prefix: &str) -> Vec<Record> {
        let under = self.manifests.extract_if(.., |name, _| name.starts_with(prefix));
        under.map(|(_, record)| record).collect()
    }

    /// Deletes them, for every shard.
    pub fn withdraw(&mut self, prefix: &str) {
        for record in self.overlook(prefix) {
            fs::remove_file(manifest(&self.folder, &record.subject)).ok();
            let places = record.items.values().filter_map(|item| item.place.as_ref());
            places.for_each(|place| place.delete(&self.folder, None));
        }
    }
}

/// Publishes in `depot` a record whose files are in `own`.
pub fn publish(record: &mut Record, own: &Path, depot: &Path, disk: &Arc<Disk>) -> Result<()> {
    fs::create_dir_all(depot).map_err(Error::io("make", depot))?;
    for item in record.items.values_mut() {
        let (Some(Place::Own(name)), Some(file)) = (&item.place, &item.file) else { continue };
        file.sync()?;
        match fs::hard_link(own.join(name), depot.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                let copy = Draft::begin(disk, &depot.join(name))?;
                file.copy_to(copy.file())?;
                copy.publish()?;
            }
            _ => {}
        }
    }
    publish::sync_folder(depot)?;
    let staged = Draft::begin(disk, &manifest(depot, &record.subject))?;
    staged.publish_bytes(&record.checkpoint(false).0)
}

fn manifest(depot: &Path, checkpoint: &str) -> PathBuf {
    depot.join(format!("{:016x}.{MANIFEST}", fingerprint(checkpoint.as_bytes())))
}
