//! Checkpoint scopes, the tree of names under which work saves its state.

mod context;
mod joint;
mod sharing;
mod value;

use std::{
    collections::BTreeSet,
    fmt, fs, io,
    path::{self, Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    context::IoContext,
    joint::{Band, JointFile},
    sharing::Turn,
};
use super::{
    journal::{Journal, JournalInner},
    manifest::FileLocation,
};
use crate::io::{Draft, Error, File, Result, envelope, tree};

/// A named node in a journal, which holds one file, one small state value and child scopes. In a
/// job without a journal a scope saves nothing and its file is plain scratch, so the same code
/// serves both cases.
///
/// A later run may find any scope that was ever in use, and any part of each file. A file's bytes
/// must therefore depend only on the job, the scope's name and the scope's own state.
#[derive(Clone, Debug)]
pub struct CheckpointScope {
    journal: Weak<JournalInner>,
    /// The path from the root. Each component is followed by a slash.
    name: String,
}

impl Journal {
    /// The root scope, which contains all others.
    pub fn checkpoint(&self) -> CheckpointScope {
        CheckpointScope { journal: Arc::downgrade(&self.0), name: String::new() }
    }
}

impl CheckpointScope {
    /// A scope that saves nothing.
    pub const NONE: Self = Self { journal: Weak::new(), name: String::new() };

    /// Whether the scope belongs to a journal, and so saves what it is given.
    pub fn is_enabled(&self) -> bool {
        self.journal.strong_count() > 0
    }

    /// Whether a checkpoint follows every write. Work should then save its state at every
    /// opportunity.
    pub fn is_eager(&self) -> bool {
        self.journal.upgrade().is_some_and(|journal| journal.is_eager())
    }

    /// The interval between checkpoints, if the user has fixed it.
    pub fn fixed_wait(&self) -> Option<Duration> {
        self.journal.upgrade()?.wait
    }

    /// The number of checkpoints so far. Work whose state is costly to save does so only when this
    /// changes.
    pub fn rounds(&self) -> u64 {
        self.journal.upgrade().map_or(0, |journal| journal.state().rounds)
    }

    /// The child scope called `name`.
    pub fn child(&self, name: impl fmt::Display) -> Self {
        if !self.is_enabled() {
            return Self::NONE;
        }
        let escaped = name.to_string().replace('%', "%25").replace('/', "%2F");
        Self { journal: self.journal.clone(), name: format!("{}{escaped}/", self.name) }
    }

    /// Returns the child called `name`, and clears all the other children. It is for work that is
    /// valid under only one schedule.
    pub fn only_child(&self, name: impl fmt::Display) -> Self {
        let only = self.child(name);
        self.children().iter().filter(|other| other.name != only.name).for_each(Self::clear);
        only
    }

    /// The child scopes that hold anything.
    pub fn children(&self) -> Vec<Self> {
        let Some(journal) = self.journal.upgrade() else { return Vec::new() };
        let manifest = &journal.state().manifest;
        let child_containing = |name: &str| {
            let (child, _) = name.strip_prefix(&self.name)?.split_once('/')?;
            Some(format!("{}{child}/", self.name))
        };
        let live = manifest.items.keys().filter(|name| manifest.get(name).is_some());
        let names: BTreeSet<_> = live.filter_map(|name| child_containing(name)).collect();
        names.into_iter().map(|name| Self { journal: self.journal.clone(), name }).collect()
    }

    /// Replaces the scope's state. Every checkpoint repeats it, so it should be small.
    pub fn set_state<T: Serialize>(&self, value: &T) {
        if let Some(journal) = self.journal.upgrade() {
            journal.state().manifest.entry(&self.name).state = envelope::encode(value);
        }
    }

    /// The scope's state, if it has one.
    pub fn state<T: DeserializeOwned>(&self) -> Option<T> {
        let journal = self.journal.upgrade()?;
        let state = &mut *journal.state();
        let shared = state.shared.as_mut().and_then(|shared| Some(&*shared.get(&self.name)?.1));
        envelope::decode(&shared.or(state.manifest.get(&self.name))?.state)
    }

    /// Opens the scope's file. The ranges that an earlier run wrote and that pass their checksums
    /// count as written, and the caller writes the rest.
    pub fn file(&self, io: IoContext<'_>) -> Result<File> {
        let Some(journal) = self.journal.upgrade() else { return io.scratch_file() };
        if let Some(shared) = self.shared_file(io)? {
            return Ok(shared);
        }
        let item = journal.ensure_begun()?.manifest.get(&self.name).cloned().unwrap_or_default();
        if let Some(file) = item.file {
            return Ok(file);
        }
        let (file, path) = open_listed_or_new(&journal.folder, item.location)
            .map_err(Error::io("make a scratch file in", &journal.folder))?;
        let location =
            FileLocation::InJournal(path.file_name().unwrap_or_default().to_string_lossy().into());
        let file = journal.disk.adopt(file, &path, false);
        self.track(&journal, &file, location, io)?;
        Ok(file)
    }

    /// As [`file`](Self::file), for a file that will be published as `path`.
    pub fn draft(&self, path: &Path, io: IoContext<'_>) -> Result<Draft> {
        let Some(journal) = self.journal.upgrade() else { return Draft::begin(io.disk, path) };
        drop(journal.ensure_begun()?);
        let draft = Draft::resume(io.disk, path)?;
        let location =
            FileLocation::draft(&path::absolute(draft.partial()).map_err(Error::io("find", path))?);
        self.track(&journal, draft.file(), location, io).map(|()| draft)
    }

    /// Discards everything in the scope and its children. Files that are open can still be read.
    pub fn clear(&self) {
        if let Some(journal) = self.journal.upgrade() {
            let unlisted = journal.state().manifest.release(&self.name);
            unlisted
                .iter()
                .for_each(|(location, file)| location.delete(&journal.folder, file.as_ref()));
        }
    }

    /// Commits a checkpoint now, if the job has run long enough to have had one.
    pub fn commit(&self) -> Result<()> {
        let journal = self.journal.upgrade().filter(|_| self.rounds() > 0);
        journal.map_or(Ok(()), |journal| journal.commit(journal.is_eager()))
    }

    /// Verifies the ranges that the last checkpoint lists for `file`, and tracks its writes from
    /// then on.
    fn track(
        &self,
        journal: &Arc<JournalInner>,
        file: &File,
        location: FileLocation,
        io: IoContext<'_>,
    ) -> Result<()> {
        let mut state = journal.state();
        let item = state.manifest.entry(&self.name);
        item.location = Some(location);
        let claimed = item.claimed.clone();
        drop(state);

        let sound = file.verify(&claimed, io.progress)?;
        file.truncate(sound.extents().last().map_or(0, |(range, _)| range.end))?;
        file.track_writes(sound, Some(self.journal.clone()));
        journal.state().manifest.entry(&self.name).file = Some(file.clone());
        Ok(())
    }
}

/// Opens the file in a journal's `folder` that the manifest lists, or else creates one under a new
/// random name.
fn open_listed_or_new(
    folder: &Path,
    listed: Option<FileLocation>,
) -> io::Result<(fs::File, PathBuf)> {
    if let Some(FileLocation::InJournal(name)) = listed {
        let path = folder.join(name);
        return Ok((tree::open_or_create(&path)?, path));
    }
    Ok(tempfile::Builder::new().prefix("").rand_bytes(12).tempfile_in(folder)?.keep()?)
}
