//! Stores on the way to another, which a later run need not make again.

use serde::{Serialize, de::DeserializeOwned};

use super::Store;
use crate::{Error, File, IoContext, Result, checkpoint::CheckpointScope};

impl Store {
    /// The store in the `file` of `checkpoint`, which `make` writes unless an earlier run has. It may keep
    /// its own work on the shelf that it is given.
    pub fn once<E: From<Error>>(
        checkpoint: &CheckpointScope,
        file: File,
        io: IoContext<'_>,
        make: impl FnOnce(File, IoContext<'_>) -> std::result::Result<Self, E>,
    ) -> std::result::Result<Self, E> {
        let work = checkpoint.child("work");
        let store = match checkpoint.state() == Some((file.reach(0), ())) {
            true => Self::open(file)?,
            false => make(file, IoContext { checkpoint: &work, ..io })?,
        };
        store.remember(checkpoint, ());
        work.clear();
        Ok(store)
    }

    /// Writes down that it is complete in the file of `checkpoint`, and some `facts` about it.
    pub(crate) fn remember(&self, checkpoint: &CheckpointScope, facts: impl Serialize) {
        checkpoint.set_state(&(self.file().size(), facts));
    }

    /// The one that was remembered on `checkpoint`, if all of it is still there.
    pub(crate) fn recall<T: DeserializeOwned>(
        checkpoint: &CheckpointScope,
        io: IoContext<'_>,
    ) -> Result<Option<(Self, T)>> {
        let Some((size, facts)) = checkpoint.state::<(u64, T)>() else { return Ok(None) };
        let file = checkpoint.file(io)?;
        (file.reach(0) == size).then(|| Ok((Self::open(file)?, facts))).transpose()
    }
}
