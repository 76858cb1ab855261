//! Moves lists of ids into a store, and out of one.

use super::{AxesIds, IdWriter, Ids};
use crate::{
    checkpoint::IoContext,
    entries::BATCH,
    io::{Result, Unit},
    store::{IdSectionWriter, Store},
};

impl Store {
    /// Adds ids to a store that has just been written. Without any, it stays in version 1.
    pub fn with_ids(self, ids: &AxesIds, io: IoContext<'_>) -> Result<Self> {
        self.with_lists(ids, true, io)
    }

    /// Adds ids that were numbered apart. They stay two lists even if they happen to be equal, so that
    /// edges that are added later extend each by itself.
    pub fn with_separate_ids(self, ids: &AxesIds, io: IoContext<'_>) -> Result<Self> {
        self.with_lists(ids, false, io)
    }

    fn with_lists(self, ids: &AxesIds, may_share: bool, io: IoContext<'_>) -> Result<Self> {
        let (lists, axes) = match ids {
            [None, None] => return Ok(self),
            [Some(rows), None] => (vec![rows], [1, 0]),
            [None, Some(columns)] => (vec![columns], [0, 1]),
            [Some(rows), Some(columns)] if may_share && rows.equals(columns, io)? => {
                (vec![rows], [1, 1])
            }
            [Some(rows), Some(columns)] => (vec![rows, columns], [1, 2]),
        };
        let mut section = IdSectionWriter::new(self);
        for list in lists {
            list.each("storing ids", io, |_, id| section.push(id))?;
            section.end_list(&list.name, list.integers)?;
        }
        section.finish(axes)
    }

    /// Copies the ids that the store itself holds to scratch.
    pub(super) fn own_ids(&self, io: IoContext<'_>) -> Result<AxesIds> {
        let rows = self.ids_along(0, io)?;
        let columns = if self.shares_ids() { rows.clone() } else { self.ids_along(1, io)? };
        Ok([rows, columns])
    }

    fn ids_along(&self, axis: usize, io: IoContext<'_>) -> Result<Option<Ids>> {
        let Some(list) = self.stored_ids(axis) else { return Ok(None) };
        io.progress.begin("reading ids", list.count, Unit::Rows);
        let (mut ids, mut count) = (IdWriter::new(io)?, 0);
        self.each_id(list, |id| {
            count += 1;
            if count % BATCH == 0 {
                io.progress.advance(BATCH as u64)?;
            }
            ids.push(id)
        })?;
        ids.finish(&list.name, list.integers).map(Some)
    }
}
