//! Stores on the way to another, which a later run need not make again.

use serde::{Serialize, de::DeserializeOwned};

use super::Store;
use crate::{File, Result, Site, checkpoint::Shelf};

impl Store {
    /// The store on `shelf`, which `make` writes unless an earlier run has.
    pub(crate) fn once(
        shelf: &Shelf,
        site: Site<'_>,
        make: impl FnOnce(File, Site<'_>) -> Result<Self>,
    ) -> Result<Self> {
        let work = shelf.on("work");
        let store = match Self::recall(shelf, site)? {
            Some((store, ())) => store,
            None => make(shelf.file(site)?, Site { shelf: &work, ..site })?,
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
