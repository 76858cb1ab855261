//! Takes a selective product through the panels of its columns.
//!
//! After each panel but the last, a store in scratch holds what is kept of all the columns so far.
//! That does not depend on where earlier panels ended, so a later run takes it up under any budget.

use std::ops::Range;

use spmill_matrix::{Codec, Dtype};
use spmill_storage::{IoContext, Store, StoreWriter, checkpoint::CheckpointScope};

use super::{
    SelectiveProduct,
    filters::{Ranking, after, saving_seldom, with_top_k},
};
use crate::{
    Result,
    compute::spgemm::{EntrySink, StoreSink},
    data::graph::Graph,
};

/// The right operand of a selective product, which is held one panel at a time.
pub(super) trait Panels {
    /// Holds as many of the `wanted` columns as fit, and at least the first. Returns their end.
    fn hold(&mut self, wanted: Range<u64>) -> Result<u64>;

    /// Pushes what the rows keep of the `columns` that are held, from the sink's first row on.
    fn multiply(&mut self, columns: Range<u64>, sink: &mut dyn EntrySink) -> Result<()>;
}

impl SelectiveProduct<'_> {
    pub(super) fn run(&self, operand: &mut dyn Panels, sink: &mut dyn EntrySink) -> Result<()> {
        let (work, io) = (self.work, self.exec.io);
        let mut saved = self.saved_panels()?;
        loop {
            let start = saved.as_ref().map_or(0, |saved| saved.end);
            let end = operand.hold(start..work.width.min(start + self.schedule.panels.widest()))?;
            let mut join = |sink: &mut dyn EntrySink| match &saved {
                None => operand.multiply(start..end, sink),
                Some(saved) => with_top_k(Ranking::of(work), work.rows, sink, |sink| {
                    after(&saved.kept, sink, |sink| operand.multiply(start..end, sink))
                }),
            };
            if end == work.width {
                return join(sink);
            }
            let scope = self.checkpoint.child(format_args!("{end} columns"));
            let store = resumable_store(&scope, [work.rows, work.width], work.real, io, join)?;
            store.remember(&scope, end);
            if let Some(outdated) = saved.replace(Saved { kept: Graph::Stored(store), end, scope })
            {
                outdated.scope.clear();
            }
        }
    }

    /// Finds the most columns that an earlier run completed.
    fn saved_panels(&self) -> Result<Option<Saved>> {
        let mut found = Vec::new();
        for scope in self.checkpoint.children() {
            if let Some((store, end)) = Store::recall::<u64>(&scope, self.exec.io)? {
                found.push(Saved { kept: Graph::Stored(store), end, scope });
            }
        }
        Ok(found.into_iter().max_by_key(|saved| saved.end))
    }
}

/// What is kept of the columns before `end`.
struct Saved {
    kept: Graph<'static>,
    end: u64,
    scope: CheckpointScope,
}

/// Writes the rows that `make` pushes to a store in `scope`, after any that an earlier run left there.
pub fn resumable_store(
    scope: &CheckpointScope,
    shape: [u64; 2],
    weights: Dtype,
    io: IoContext<'_>,
    make: impl FnOnce(&mut dyn EntrySink) -> Result<()>,
) -> Result<Store> {
    let (file, work) = (scope.file(io)?, scope.child("work"));
    let io = IoContext { checkpoint: &work, ..io };
    let (writer, row) = StoreWriter::resume(file, shape, Some(weights), Codec::Raw, io)?;
    let mut sink = StoreSink { writer, first_row: row.unwrap_or(0), io };
    saving_seldom(shape[0], scope, &mut sink, make)?;
    let store = sink.writer.finish()?;
    work.clear();
    Ok(store)
}
