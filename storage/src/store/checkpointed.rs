//! Checkpoints of whole intermediate stores, which a later run need not make again.

use std::fmt;

use serde::{Serialize, de::DeserializeOwned};

use super::Store;
use crate::{
    checkpoint::{CheckpointScope, IoContext},
    io::{Error, File, Result},
};

impl Store {
    /// Returns the store in `file`, which belongs to `checkpoint`. Calls `make` to write it, unless
    /// an earlier run completed it. `make` gets a scope of its own for its work.
    pub fn once<E: From<Error>>(
        checkpoint: &CheckpointScope,
        file: File,
        io: IoContext<'_>,
        make: impl FnOnce(File, IoContext<'_>) -> std::result::Result<Self, E>,
    ) -> std::result::Result<Self, E> {
        let work = checkpoint.child("work");
        let store = match facts_if_whole(checkpoint, &file) {
            Some(()) => Self::open(file)?,
            None => make(file, IoContext { checkpoint: &work, ..io })?,
        };
        store.remember(checkpoint, ());
        work.clear();
        Ok(store)
    }

    /// As [`once`](Self::once), for a store in the file of the child `name` of `io.checkpoint`.
    pub(crate) fn once_in(
        name: impl fmt::Display,
        io: IoContext<'_>,
        make: impl FnOnce(File, IoContext<'_>) -> Result<Self>,
    ) -> Result<Self> {
        let checkpoint = io.checkpoint.child(name);
        Self::once(&checkpoint, checkpoint.file(io)?, io, make)
    }

    /// Records that this store, in the file of `checkpoint`, is complete, along with some `facts`
    /// about it.
    pub fn remember(&self, checkpoint: &CheckpointScope, facts: impl Serialize) {
        checkpoint.set_state(&(self.file().size(), facts));
    }

    /// Opens the store that was remembered in `checkpoint`, with its facts, if all of it is still
    /// there.
    pub fn recall<T: DeserializeOwned>(
        checkpoint: &CheckpointScope,
        io: IoContext<'_>,
    ) -> Result<Option<(Self, T)>> {
        if checkpoint.state::<(u64, T)>().is_none() {
            return Ok(None);
        }
        let file = checkpoint.file(io)?;
        facts_if_whole(checkpoint, &file).map(|facts| Ok((Self::open(file)?, facts))).transpose()
    }
}

/// Returns the facts that were remembered with a store, if its `file` is still whole. Otherwise the
/// record is withdrawn, because a store that is made again can have its final size before its final bytes.
fn facts_if_whole<T: DeserializeOwned>(checkpoint: &CheckpointScope, file: &File) -> Option<T> {
    let (size, facts) = checkpoint.state::<(u64, T)>()?;
    if file.reach(0) != size {
        checkpoint.set_state(&());
        return None;
    }
    Some(facts)
}
