//! A named place in a journal.

mod shared;

use std::{
    collections::BTreeSet,
    fmt, fs,
    path::{self, Path},
    sync::{Arc, Weak},
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};

pub use self::shared::Turn;
use super::{Watch, journal::Shared, record::Place};
use crate::{Draft, Error, File, IoContext, Result, envelope};

/// A place for one file, one small note, and further shelves. That of a job without a journal keeps
/// nothing, and its files are plain scratch, so work is written once for both.
///
/// A later run may find any of the names that were ever in use, and any part of each file. So a
/// file's bytes must follow from the job, its name and its own note alone.
#[derive(Clone, Debug)]
pub struct CheckpointScope {
    journal: Weak<Shared>,
    /// Each of its parts is followed by a slash.
    name: String,
}

impl CheckpointScope {
    /// One that keeps nothing.
    pub const NONE: Self = Self { journal: Weak::new(), name: String::new() };

    pub(super) fn of(journal: &Arc<Shared>) -> Self {
        Self { journal: Arc::downgrade(journal), name: String::new() }
    }

    /// Whether it keeps anything.
    pub fn is_enabled(&self) -> bool {
        self.journal.strong_count() > 0
    }

    /// Whether a checkpoint follows every write, so that all that can be kept should be.
    pub fn is_eager(&self) -> bool {
        self.journal.upgrade().is_some_and(|journal| journal.is_eager())
    }

    /// The time between checkpoints, where the user has fixed it.
    pub fn fixed_wait(&self) -> Option<Duration> {
        self.journal.upgrade()?.wait
    }

    /// The checkpoints so far. Work whose state is costly to write down does that when this changes.
    pub fn rounds(&self) -> u64 {
        self.journal.upgrade().map_or(0, |journal| journal.state().rounds)
    }

    /// A shelf on this one.
    pub fn child(&self, name: impl fmt::Display) -> Self {
        let name = || {
            format!("{}{}/", self.name, name.to_string().replace('%', "%25").replace('/', "%2F"))
        };
        if self.is_enabled() {
            Self { journal: self.journal.clone(), name: name() }
        } else {
            Self::NONE
        }
    }

    /// A shelf on this one, which is cleared of all others. It is for work that suits one schedule.
    pub fn only_child(&self, name: impl fmt::Display) -> Self {
        let only = self.child(name);
        self.children().iter().filter(|other| other.name != only.name).for_each(Self::clear);
        only
    }

    /// The shelves on this one that hold anything.
    pub fn children(&self) -> Vec<Self> {
        let Some(journal) = self.journal.upgrade() else { return Vec::new() };
        let record = &journal.state().record;
        let held = record.items.keys().filter(|name| record.get(name).is_some());
        let names: BTreeSet<_> = held
            .filter_map(|name| {
                Some(&name[..=self.name.len() + name.strip_prefix(&self.name)?.find('/')?])
            })
            .collect();
        names
            .into_iter()
            .map(|name| Self { journal: self.journal.clone(), name: name.into() })
            .collect()
    }

    /// Replaces its note.
    pub fn set_state<T: Serialize>(&self, value: &T) {
        if let Some(journal) = self.journal.upgrade() {
            journal.state().record.entry(&self.name).note = envelope::encode(value);
        }
    }

    /// Its note, if it has one.
    pub fn state<T: DeserializeOwned>(&self) -> Option<T> {
        let journal = self.journal.upgrade()?;
        let state = &mut *journal.state();
        let shared = state.depot.as_mut().and_then(|depot| Some(&*depot.get(&self.name)?.1));
        envelope::decode(&shared.or(state.record.get(&self.name))?.note)
    }

    /// Its file, with as much of what was written to it as is sound. Any other part is to be written.
    pub fn file(&self, io: IoContext<'_>) -> Result<File> {
        let Some(journal) = self.journal.upgrade() else { return io.scratch_file() };
        if let Some(shared) = self.shared_file(&journal, io)? {
            return Ok(shared);
        }
        let known = journal.begun()?.record.get(&self.name).cloned().unwrap_or_default();
        if let Some(file) = known.file {
            return Ok(file);
        }
        let (file, path) = match known.place {
            Some(Place::Own(name)) => {
                let (path, mut options) = (journal.folder.join(name), fs::File::options());
                options.read(true).write(true).create(true).open(&path).map(|file| (file, path))
            }
            _ => tempfile::Builder::new()
                .prefix("")
                .rand_bytes(12)
                .tempfile_in(&journal.folder)
                .and_then(|file| Ok(file.keep()?)),
        }
        .map_err(Error::io("make a scratch file in", &journal.folder))?;
        let place = Place::Own(path.file_name().unwrap_or_default().to_string_lossy().into());
        let file = journal.disk.adopt(file, &path, false);
        self.hold(&journal, &file, place, io).map(|()| file)
    }

    /// As [`file`](Self::file), for one that will be published as `path`.
    pub fn draft(&self, path: &Path, io: IoContext<'_>) -> Result<Draft> {
        let Some(journal) = self.journal.upgrade() else { return Draft::begin(io.disk, path) };
        drop(journal.begun()?);
        let staged = Draft::resume(io.disk, path)?;
        let place =
            Place::draft(&path::absolute(staged.partial()).map_err(Error::io("find", path))?);
        self.hold(&journal, staged.file(), place, io).map(|()| staged)
    }

    /// Lets go of all that is on it. Files that are open can still be read.
    pub fn clear(&self) {
        if let Some(journal) = self.journal.upgrade() {
            let unlisted = journal.state().record.release(&self.name);
            unlisted.iter().for_each(|(place, file)| place.delete(&journal.folder, file.as_ref()));
        }
    }

    /// Writes a checkpoint now, if the job has run long enough to have one.
    pub fn commit(&self) -> Result<()> {
        let journal = self.journal.upgrade().filter(|_| self.rounds() > 0);
        journal.map_or(Ok(()), |journal| journal.checkpoint(journal.is_eager()))
    }

    /// Checks what the last checkpoint claims of a file, and keeps count of it from there.
    fn hold(
        &self,
        journal: &Arc<Shared>,
        file: &File,
        place: Place,
        io: IoContext<'_>,
    ) -> Result<()> {
        let mut state = journal.state();
        let item = state.record.entry(&self.name);
        item.place = Some(place);
        let claimed = item.claimed.clone();
        drop(state);

        let sound = file.check(&claimed, io.progress)?;
        file.truncate(sound.extents().last().map_or(0, |(range, _)| range.end))?;
        file.keep(sound, Watch(self.journal.clone()));
        journal.state().record.entry(&self.name).file = Some(file.clone());
        Ok(())
    }
}
