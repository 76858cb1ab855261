//! Saves values in a scope's file, when they are too large for the state that every checkpoint
//! repeats.

use serde::{Serialize, de::DeserializeOwned};

use super::{CheckpointScope, IoContext};
use crate::io::{Result, envelope};

impl CheckpointScope {
    /// Makes `value` the contents of the scope's file.
    pub(crate) fn store(&self, value: &impl Serialize, io: IoContext<'_>) -> Result<()> {
        let file = self.file(io)?;
        file.clear()?;
        file.write_at(0, &envelope::encode(value))
    }

    /// The value that was stored, if all of it is still there.
    pub(crate) fn fetch<T: DeserializeOwned>(&self, io: IoContext<'_>) -> Result<Option<T>> {
        let file = self.file(io)?;
        Ok(envelope::decode(&file.window(0..file.reach(0))?))
    }
}
