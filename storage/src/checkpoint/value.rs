//! Values that are too large for a note, which every checkpoint repeats.

use serde::{Serialize, de::DeserializeOwned};

use super::Shelf;
use crate::{Result, Site, envelope};

impl Shelf {
    /// Makes `value` the contents of its file.
    pub(crate) fn store(&self, value: &impl Serialize, site: Site<'_>) -> Result<()> {
        let file = self.file(site)?;
        file.clear().and_then(|()| file.write_at(0, &envelope::encode(value)))
    }

    /// The value that was stored, if all of it is still there.
    pub(crate) fn fetch<T: DeserializeOwned>(&self, site: Site<'_>) -> Result<Option<T>> {
        let file = self.file(site)?;
        Ok(envelope::decode(&file.window(0..file.reach(0))?))
    }
}
