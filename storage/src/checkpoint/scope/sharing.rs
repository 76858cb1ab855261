//! Sharing of scopes between the shards of a job. In a job without shards, these methods do
//! nothing.

use std::{
    collections::BTreeMap,
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::{CheckpointScope, IoContext};
use crate::{
    checkpoint::{
        manifest::{FileLocation, Manifest, ManifestItem},
        shared::{self, SharedCheckpoints},
    },
    io::{Coverage, Error, File, Result, envelope, file_lock},
};

/// An advisory lock on work that any shard could do. It only saves effort: where a file system's
/// locks do not reach between machines, two shards may do the work, with the same result.
#[derive(Debug)]
pub struct Turn(#[expect(dead_code, reason = "closing it ends the turn")] Option<fs::File>);

impl CheckpointScope {
    /// Publishes what this run has saved in the scope to every shard, unless it is already shared.
    /// The work must be complete.
    pub fn share(&self) -> Result<()> {
        let Some(journal) = self.journal.upgrade() else { return Ok(()) };
        let state = journal.state();
        if state.shared.is_none() {
            return Ok(());
        }
        let own = state.manifest.items.iter().filter(|(name, item)| {
            // A file that this run has not opened has not been verified either.
            let is_verified = item.location.is_some() == item.file.is_some();
            name.starts_with(&self.name) && state.manifest.get(name).is_some() && is_verified
        });
        let items = BTreeMap::from_iter(own.map(|(name, item)| (name.clone(), item.clone())));
        drop(state);
        if items.is_empty() || self.is_shared() {
            return Ok(());
        }
        self.publish(items)?;
        self.refresh();
        Ok(())
    }

    /// Publishes a state for the scope to every shard, and keeps nothing in this run's own journal.
    pub(super) fn share_state<T: Serialize>(&self, value: &T) -> Result<()> {
        let item = ManifestItem { state: envelope::encode(value), ..ManifestItem::default() };
        self.publish(BTreeMap::from([(self.name.clone(), item)]))
    }

    /// Publishes these `items` to every shard, as the contents of the scope.
    fn publish(&self, items: BTreeMap<String, ManifestItem>) -> Result<()> {
        let Some(journal) = self.journal.upgrade() else { return Ok(()) };
        let Some(folder) = self.with_shared(|shared| shared.folder.clone()) else { return Ok(()) };
        let mut manifest = Manifest { subject: self.name.clone(), items, ..Manifest::default() };
        shared::publish(&mut manifest, &journal.folder, &folder, &journal.disk)
    }

    /// Whether the scope had been shared when this shard last looked.
    pub fn is_shared(&self) -> bool {
        self.with_shared(|shared| shared.has(&self.name)) == Some(true)
    }

    /// Looks again for what other shards have shared in this scope.
    pub fn refresh(&self) {
        self.with_shared(|shared| shared.refresh(&self.name));
    }

    /// Ignores what has been shared in this scope, so that this shard computes it again.
    pub fn overlook(&self) {
        self.with_shared(|shared| shared.overlook(&self.name));
    }

    /// Clears the scope for every shard.
    pub fn withdraw(&self) {
        // What cannot be deleted only takes up room, until the job is complete.
        self.try_withdraw().ok();
    }

    /// As [`withdraw`](Self::withdraw), where it matters that no shard finds the scope again.
    pub(super) fn try_withdraw(&self) -> Result<()> {
        self.clear();
        self.with_shared(|shared| shared.withdraw(&self.name)).unwrap_or(Ok(()))
    }

    /// Tries to lock the scope's work. Returns `None` if another shard has the lock.
    pub fn turn(&self) -> Result<Option<Turn>> {
        let Some(path) = self.shared_path("turn") else { return Ok(Some(Turn(None))) };
        let lock = file_lock::lock_in_folder(&path).map_err(Error::io("lock", &path))?;
        Ok(lock.map(|file| Turn(Some(file))))
    }

    /// Whether another shard has locked the scope's work.
    pub fn is_taken(&self) -> bool {
        matches!(self.turn(), Ok(None))
    }

    /// Opens the scope's shared file, to read one `range` of it. Returns `None` unless that is intact.
    pub fn shared_range(&self, range: &Range<u64>, io: IoContext<'_>) -> Result<Option<File>> {
        let found = self.with_shared(|shared| {
            let folder = shared.folder.clone();
            let (_, item) = shared.get(&self.name)?;
            let Some(FileLocation::InJournal(name)) = &item.location else { return None };
            Some((folder.join(name), item.claimed.covering(range)?))
        });
        found.flatten().map_or(Ok(None), |(path, claimed)| open_intact(&path, claimed, io))
    }

    /// Opens the scope's file, if a shard has shared it and it is intact. A damaged one is
    /// withdrawn.
    pub(super) fn shared_file(&self, io: IoContext<'_>) -> Result<Option<File>> {
        let found = self.with_shared(|shared| {
            let folder = shared.folder.clone();
            shared
                .get(&self.name)
                .map(|(checkpoint, item)| (folder, checkpoint.to_owned(), item.clone()))
        });
        let Some((
            folder,
            checkpoint,
            ManifestItem { location: Some(FileLocation::InJournal(name)), claimed, file, .. },
        )) = found.flatten()
        else {
            return Ok(None);
        };
        if file.is_some() {
            return Ok(file);
        }
        let file = open_intact(&folder.join(name), claimed, io)?;
        self.with_shared(|shared| match shared.get(&self.name) {
            Some((_, item)) if file.is_some() => item.file = file.clone(),
            _ => drop(shared.withdraw(&checkpoint)),
        });
        Ok(file)
    }

    /// The path of the scope's file with this `extension` in the shared folder, if there is one.
    pub(super) fn shared_path(&self, extension: &str) -> Option<PathBuf> {
        self.with_shared(|shared| shared::path_for(&shared.folder, &self.name, extension))
    }

    fn with_shared<T>(&self, act: impl FnOnce(&mut SharedCheckpoints) -> T) -> Option<T> {
        self.journal.upgrade()?.state().shared.as_mut().map(act)
    }
}

/// Opens a shared file, if it exists and all the ranges `claimed` for it match their checksums.
pub(super) fn open_intact(
    path: &Path,
    claimed: Coverage,
    io: IoContext<'_>,
) -> Result<Option<File>> {
    let file = match io.disk.open_part(path, claimed.bytes()) {
        // Another shard may withdraw the file at any moment, so only the attempt can tell.
        Err(_) if !path.exists() => return Ok(None),
        opened => opened?,
    };
    if file.verify(&claimed, io.progress)?.bytes() != claimed.bytes() {
        return Ok(None);
    }
    file.track_writes(claimed, None);
    Ok(Some(file))
}
