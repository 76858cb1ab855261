//! What a pass that gives an input's nodes their numbers hands on to the import.

use std::sync::Arc;

use spmill_matrix::Reading;

use crate::{
    entries::EntrySource,
    ids::{AxesIds, Ids},
};

/// The entries that are left to be imported, with the ids of their nodes.
pub(super) struct Prepared {
    pub source: Arc<dyn EntrySource>,
    /// What is left of the input's reading, if some of it has been applied.
    pub reading: Option<Reading>,
    pub ids: AxesIds,
    /// The lists of ids that were made: one for both ends, or the sources' and then the targets'.
    pub maps: Vec<Ids>,
}

impl Prepared {
    pub fn of(source: Arc<dyn EntrySource>) -> Self {
        Self { source, reading: None, ids: [None, None], maps: Vec::new() }
    }
}
