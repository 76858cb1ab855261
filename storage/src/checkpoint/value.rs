//! Values that are too large for a note, which every checkpoint repeats.

use serde::{Serialize, de::DeserializeOwned};

use super::CheckpointScope;
use crate::{IoContext, Result, envelope};

impl CheckpointScope {
    /// Makes `value` the contents of its file.
    pub(crate) fn store(&self, value: &impl Serialize, io: IoContext<'_>) -> Result<()> {
        let file = self.file(io)?;
        file.clear().and_then(|()| file.write_at(0, &envelope::encode(value)))
    }

    /// The value that was stored, if all of it is still there.
    pub(crate) fn fetch<T: DeserializeOwned>(&self, io: IoContext<'_>) -> Result<Option<T>> {
        let file = self.file(io)?;
        Ok(envelope::decode(&file.window(0..file.reach(0))?))
    }
}
