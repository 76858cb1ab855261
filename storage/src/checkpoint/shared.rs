//! The folder through which the shards of a job share completed checkpoint scopes.
//!
//! No scope is written twice or needs a lock. Each data file has a unique name, and is synced
//! before a manifest lists it. Two shards that do the same work publish equivalent manifests, and
//! the later one replaces the earlier.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::manifest::{FileLocation, Manifest, ManifestItem};
use crate::io::{Disk, Draft, Result, fingerprint, publish, tree};

const MANIFEST: &str = "manifest";

/// This shard's latest view of the shared folder.
#[derive(Debug, Default)]
pub struct SharedCheckpoints {
    pub folder: PathBuf,
    /// The manifest of each shared scope, by the scope's name.
    manifests: BTreeMap<String, Manifest>,
}

impl SharedCheckpoints {
    /// Reads the manifests in `folder`. An unreadable one is ignored, so its work is done again.
    pub fn read(folder: PathBuf) -> Self {
        let paths = tree::entries(&folder);
        let manifests = paths.filter(|path| path.extension().is_some_and(|end| end == MANIFEST));
        let manifests = manifests.filter_map(|path| Manifest::read(&fs::read(path).ok()?).ok());
        Self {
            manifests: manifests.map(|manifest| (manifest.subject.clone(), manifest)).collect(),
            folder,
        }
    }

    /// Rereads the manifests of the scopes whose names start with `prefix`.
    pub fn refresh(&mut self, prefix: &str) {
        self.overlook(prefix);
        let now = Self::read(self.folder.clone()).manifests;
        self.manifests.extend(now.into_iter().filter(|(name, _)| name.starts_with(prefix)));
    }

    /// The item called `name`, and the name of the shared scope that contains it.
    pub fn get(&mut self, name: &str) -> Option<(&str, &mut ManifestItem)> {
        let mut before = self.manifests.range_mut(..=name.to_owned());
        let (checkpoint, manifest) = before.next_back()?;
        Some((checkpoint, manifest.items.get_mut(name)?))
    }

    pub fn has(&self, checkpoint: &str) -> bool {
        self.manifests.contains_key(checkpoint)
    }

    /// Drops the scopes whose names start with `prefix` from this view, and returns their
    /// manifests.
    pub fn overlook(&mut self, prefix: &str) -> Vec<Manifest> {
        let under = self.manifests.extract_if(.., |name, _| name.starts_with(prefix));
        under.map(|(_, manifest)| manifest).collect()
    }

    /// Deletes the scopes whose names start with `prefix`, for every shard.
    pub fn withdraw(&mut self, prefix: &str) -> Result<()> {
        let mut outcome = Ok(());
        for manifest in self.overlook(prefix) {
            let path = path_for(&self.folder, &manifest.subject, MANIFEST);
            outcome = outcome.and(tree::remove_file(&path));
            let locations = manifest.items.values().filter_map(|item| item.location.as_ref());
            locations.for_each(|location| location.delete(&self.folder, None));
        }
        outcome
    }
}

/// Links or copies a manifest's files from the journal's folder `own` into the `shared` folder, and
/// then publishes the manifest there.
pub fn publish(manifest: &mut Manifest, own: &Path, shared: &Path, disk: &Arc<Disk>) -> Result<()> {
    tree::make_folder(shared)?;
    for item in manifest.items.values_mut() {
        let (Some(FileLocation::InJournal(name)), Some(file)) = (&item.location, &item.file) else {
            continue;
        };
        file.sync()?;
        match fs::hard_link(own.join(name), shared.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                let copy = Draft::begin(disk, &shared.join(name))?;
                file.copy_to(copy.file())?;
                copy.publish()?;
            }
            _ => {}
        }
    }
    publish::sync_folder(shared)?;
    let draft = Draft::begin(disk, &path_for(shared, &manifest.subject, MANIFEST))?;
    draft.publish_bytes(&manifest.snapshot(false).0)
}

/// The path in the `shared` folder of the file with this `extension` that belongs to a scope.
pub fn path_for(shared: &Path, scope: &str, extension: &str) -> PathBuf {
    shared.join(format!("{:016x}.{extension}", fingerprint(scope.as_bytes())))
}
