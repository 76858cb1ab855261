//! Shelves that the shards of a job see together. Outside a shard, all of this does nothing.

use std::fs;

use super::CheckpointScope;
use crate::{
    Error, File, IoContext, Result,
    checkpoint::{
        Watch,
        depot::{self, Depot},
        journal::Shared,
        record::{Item, Place, Record},
    },
    fingerprint, folder_of, publish,
};

/// The turn to do some work that any shard could. It only saves effort: where a file system's locks
/// do not reach between machines, two may do the work, to the same end.
#[derive(Debug)]
pub struct Turn(#[expect(dead_code, reason = "closing it ends the turn")] Option<fs::File>);

impl CheckpointScope {
    /// Lets every shard have what this run has put on it, which is complete, unless they have it.
    pub fn share(&self) -> Result<()> {
        let Some((journal, folder)) =
            self.journal.upgrade().zip(self.with_depot(|depot| depot.folder.clone()))
        else {
            return Ok(());
        };
        let mut record = Record { subject: self.name.clone(), ..Record::default() };
        let state = journal.state();
        let own = state.record.items.iter().filter(|(name, item)| {
            name.starts_with(&self.name)
                && state.record.get(name).is_some()
                && item.place.is_some() == item.file.is_some()
        });
        record.items.extend(own.map(|(name, item)| (name.clone(), item.clone())));
        drop(state);
        if record.items.is_empty() || self.is_shared() {
            return Ok(());
        }
        depot::publish(&mut record, &journal.folder, &folder, &journal.disk)?;
        self.refresh();
        Ok(())
    }

    /// Whether it is known to have been shared.
    pub fn is_shared(&self) -> bool {
        self.with_depot(|depot| depot.has(&self.name)) == Some(true)
    }

    /// Looks again for what has been shared on it.
    pub fn refresh(&self) {
        self.with_depot(|depot| depot.refresh(&self.name));
    }

    /// Does without what has been shared on it, so as to make that again.
    pub fn overlook(&self) {
        self.with_depot(|depot| depot.overlook(&self.name));
    }

    /// Clears it, for every shard.
    pub fn withdraw(&self) {
        self.with_depot(|depot| depot.withdraw(&self.name));
        self.clear();
    }

    /// The turn to do its work, unless another shard has it.
    pub fn turn(&self) -> Result<Option<Turn>> {
        let name = || format!("{:016x}.turn", fingerprint(self.name.as_bytes()));
        let Some(path) = self.with_depot(|depot| depot.folder.join(name())) else {
            return Ok(Some(Turn(None)));
        };
        Ok(fs::create_dir_all(folder_of(&path))
            .and_then(|()| publish::lock(&path))
            .map_err(Error::io("lock", &path))?
            .map(|held| Turn(Some(held))))
    }

    /// Its file, if that has been shared and is whole. One that is not is withdrawn.
    pub(super) fn shared_file(&self, journal: &Shared, io: IoContext<'_>) -> Result<Option<File>> {
        let found = self.with_depot(|depot| {
            let folder = depot.folder.clone();
            depot
                .get(&self.name)
                .map(|(checkpoint, item)| (folder, checkpoint.to_owned(), item.clone()))
        });
        let Some((folder, checkpoint, Item { place: Some(Place::Own(name)), claimed, file, .. })) =
            found.flatten()
        else {
            return Ok(None);
        };
        if file.is_some() {
            return Ok(file);
        }
        let file = Some(folder.join(name))
            .filter(|path| path.exists())
            .map(|path| journal.disk.open(&path))
            .transpose()?;
        let sound = file.as_ref().map(|file| file.check(&claimed, io.progress)).transpose()?;
        let file = file.filter(|_| sound.is_some_and(|sound| sound.bytes() == claimed.bytes()));
        file.iter().for_each(|file| file.keep(claimed.clone(), Watch::default()));
        self.with_depot(|depot| match depot.get(&self.name) {
            Some((_, item)) if file.is_some() => item.file = file.clone(),
            _ => depot.withdraw(&checkpoint),
        });
        Ok(file)
    }

    fn with_depot<T>(&self, act: impl FnOnce(&mut Depot) -> T) -> Option<T> {
        self.journal.upgrade()?.state().depot.as_mut().map(act)
    }
}
