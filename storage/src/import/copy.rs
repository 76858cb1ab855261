//! The fast path of an import, which copies entries that are already sorted.

use std::mem;

use serde::{Deserialize, Serialize};
use spmill_matrix::Codec;

use super::{EntrySummary, Import, writer::ImportWriter};
use crate::{
    checkpoint::IoContext,
    entries::{EntryStream, Position, Weights},
    io::{File, Result},
    store::Store,
};

/// What the entries read so far have shown. It is checkpointed, so that a later run does not retry
/// an attempt that failed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum CopyState {
    /// The entries are sorted, and their weights fit f32.
    Narrow,
    /// The entries are sorted, but a weight needs f64.
    Wide,
    /// The entries are not sorted.
    Unsorted,
}

impl Import<'_> {
    /// Optimistically writes the entries as they come, at first with f32 weights if the type is
    /// open. Returns `None` if they turn out to be unsorted, which usually shows at once.
    pub(super) fn copy(&self, to: &File, codec: Codec) -> Result<Option<Store>> {
        if self.meta.edges || self.plan.mirror {
            return Ok(None);
        }
        let checkpoint = self.io.checkpoint.child("copy");
        let import = Import { io: IoContext { checkpoint: &checkpoint, ..self.io }, ..*self };
        let mut seen = checkpoint.state().unwrap_or(CopyState::Narrow);
        while seen != CopyState::Unsorted {
            match import.attempt(seen == CopyState::Narrow, to, codec)? {
                Ok(store) => return Ok(Some(store)),
                Err(more) => seen = more,
            }
            to.clear()?;
            checkpoint.clear();
            checkpoint.set_state(&seen);
        }
        Ok(None)
    }

    /// Copies the entries once. The inner error is what they showed that ended the attempt.
    fn attempt(
        &self,
        narrow: bool,
        to: &File,
        codec: Codec,
    ) -> Result<std::result::Result<Store, CopyState>> {
        let Self { meta, plan, io, .. } = *self;
        let undecided = plan.weighted && matches!(plan.weights, Weights::Narrowest { .. });
        let known_sorted = meta.sorted && !plan.transpose && plan.keeps_repeats();
        let mut summary = EntrySummary { fit_f32: narrow, ..EntrySummary::EMPTY };
        // Keys must rise strictly unless repeats are kept, since a copy cannot merge them.
        let step = u64::from(!plan.keeps_repeats());
        let (mut output, position) = ImportWriter::resume(self, summary, to.clone(), codec)?;
        let (from, mut least): (Position, u64) = position.unwrap_or_default();
        let mut batches = self.read(from)?;
        while let Some(batch) = batches.next()? {
            summary.count(batch, undecided);
            let is_in_order = known_sorted
                || batch.iter().all(|entry| {
                    let least_allowed = mem::replace(&mut least, entry.key() + step);
                    entry.key() >= least_allowed
                });
            if !is_in_order {
                return Ok(Err(CopyState::Unsorted));
            } else if summary.fit_f32 != narrow {
                return Ok(Err(CopyState::Wide));
            }
            output.extend(batch, |entry| entry)?;
            output.writer.save(&(batches.position(), least), io)?;
        }
        output.finish().map(Ok)
    }
}
