//! The general path of an import, in which every entry and any mirror image goes through the
//! external sort.

use serde::{Deserialize, Serialize};
use spmill_matrix::{Bytes, Codec, Duplicates, Reading};

use super::{EntrySummary, Import, PIECE, import_source, record::EntryRecord};
use crate::{
    checkpoint::IoContext,
    entries::{EntryStream, Position, Weights},
    io::{File, Result},
    sort::ResumableSorter,
    store::{Store, StoreWriter},
};

/// A resume point in the reading of the source.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct ReadProgress {
    /// The position of the unread entries, or `None` at the end.
    rest: Option<Position>,
    summary: EntrySummary,
}

impl Import<'_> {
    /// Sorts the entries into a store. Also returns whether any repeats were merged.
    pub(super) fn sort<R: EntryRecord>(&self, to: File, codec: Codec) -> Result<(Store, bool)> {
        let Self { plan, io, .. } = *self;
        let [sort, sums, narrowed] =
            ["sort", "sums", "narrowed"].map(|name| io.checkpoint.child(name));
        let (wide, (fit, merged)) = match Store::recall(&sums, io)? {
            Some(found) => found,
            None => {
                let (sorter, summary) = self.fill::<R>(IoContext { checkpoint: &sort, ..io })?;
                let listed = sorter.count();
                let undecided = matches!(plan.weights, Weights::Narrowest { .. });
                let has_merged = |store: &Store| store.stats().nnz < listed;
                let sums_decide_type =
                    plan.rule == Some(Duplicates::Sum) && summary.fit_f32 && undecided;
                if !sums_decide_type {
                    let (store, _) = self.merge(sorter, summary, to, codec)?;
                    return Ok((store.clone(), has_merged(&store)));
                }
                // Whether the sums fit f32 shows only once they are computed, so they go to a
                // temporary f64 store first.
                let summary = EntrySummary { fit_f32: false, ..summary };
                let (wide, fit) = self.merge(sorter, summary, sums.file(io)?, Codec::Raw)?;
                let facts = (fit, has_merged(&wide));
                wide.remember(&sums, facts);
                (wide, facts)
            }
        };
        sort.clear();
        let dtype = plan.weights.settle(fit);
        let io = IoContext { checkpoint: &narrowed, ..io };
        Ok((import_source(&wide, self.name, &Reading::default(), to, codec, dtype, io)?, merged))
    }

    /// Creates or resumes a sorter, and feeds it the rest of the source.
    fn fill<'s, R: EntryRecord>(
        &self,
        io: IoContext<'s>,
    ) -> Result<(ResumableSorter<'s, R, ReadProgress>, EntrySummary)> {
        let Self { plan, meta, .. } = *self;
        let others = self.reading_memory().0 + StoreWriter::FOOTPRINT.0;
        let io = IoContext { memory: Bytes(io.memory.0.saturating_sub(others)), ..io };
        let expected = plan.likely_nnz(&meta);
        let summary = EntrySummary { nodes: self.source.least_nodes(), ..EntrySummary::EMPTY };
        let start = ReadProgress { rest: Some(Position::default()), summary };
        let (mut sorter, ReadProgress { rest, mut summary }) =
            ResumableSorter::resume(io, expected, start)?;
        if let Some(from) = rest {
            let mut batches = self.read(from)?;
            let mut listed = [R::zeroed(); 2 * PIECE];
            while let Some(batch) = batches.next()? {
                for piece in batch.chunks(PIECE) {
                    summary.count(piece, plan.weighted);
                    let mut len = 0;
                    // The mirror image is always written, and is overwritten if it is not wanted.
                    for &entry in piece {
                        listed[len..][..2]
                            .copy_from_slice(&[R::new(entry), R::new(entry.mirrored())]);
                        len += 1 + usize::from(plan.mirror & (entry.row != entry.column));
                    }
                    sorter.extend(&listed[..len])?;
                }
                sorter.reached(ReadProgress { rest: Some(batches.position()), summary });
            }
        }
        sorter.seal(ReadProgress { rest: None, summary })?;
        Ok((sorter, summary))
    }
}
