//! Stores on the way to another, which a later run need not make again.

use serde::{Serialize, de::DeserializeOwned};

use super::Store;
use crate::{Error, File, Result, Site, checkpoint::Shelf};

impl Store {
    /// The store in the `file` of `shelf`, which `make` writes unless an earlier run has. It may keep
    /// its own work on the shelf that it is given.
    pub fn once<E: From<Error>>(
        shelf: &Shelf,
        file: File,
        site: Site<'_>,
        make: impl FnOnce(File, Site<'_>) -> std::result::Result<Self, E>,
    ) -> std::result::Result<Self, E> {
        let work = shelf.on("work");
        let store = match shelf.noted() == Some((file.reach(0), ())) {
            true => Self::open(file)?,
            false => make(file, Site { shelf: &work, ..site })?,
        };
        store.remember(shelf, ());
        work.clear();
        Ok(store)
    }

    /// Writes down that it is complete in the file of `shelf`, and some `facts` about it.
    pub(crate) fn remember(&self, shelf: &Shelf, facts: impl Serialize) {
        shelf.note(&(self.file().size(), facts));
    }

    /// The one that was remembered on `shelf`, if all of it is still there.
    pub(crate) fn recall<T: DeserializeOwned>(
        shelf: &Shelf,
        site: Site<'_>,
    ) -> Result<Option<(Self, T)>> {
        let Some((size, facts)) = shelf.noted::<(u64, T)>() else { return Ok(None) };
        let file = shelf.file(site)?;
        (file.reach(0) == size).then(|| Ok((Self::open(file)?, facts))).transpose()
    }
}
