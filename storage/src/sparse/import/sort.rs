//! The long way: every entry, and any mirror image, goes through the sort.

use serde::{Deserialize, Serialize};
use spmill_matrix::{Bytes, Codec, Duplicates, Reading};

use super::{Import, PIECE, Tally, import_source, listing::Listing};
use crate::{
    File, IoContext, Result, Store, StoreWriter,
    entries::{Batches, Place},
    sort::KeptSorter,
    sparse::Weights,
};

/// How far the source is read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Read {
    /// Where the rest starts, if there is any.
    rest: Option<Place>,
    tally: Tally,
}

impl Import<'_> {
    /// The store, and whether any repeats were merged.
    pub(super) fn sort<R: Listing>(&self, to: File, codec: Codec) -> Result<(Store, bool)> {
        let Self { recipe, io, .. } = *self;
        let [sort, sums, narrowed] =
            ["sort", "sums", "narrowed"].map(|name| io.checkpoint.child(name));
        let (wide, (fit, merged)) = match Store::recall(&sums, io)? {
            Some(found) => found,
            None => {
                let (sorter, tally) = self.fill::<R>(IoContext { checkpoint: &sort, ..io })?;
                let (listed, undecided) =
                    (sorter.count(), matches!(recipe.weights, Weights::Narrowest { .. }));
                let has_merged = |store: &Store| store.stats().nnz < listed;
                if !(recipe.rule == Some(Duplicates::Sum) && tally.fit_f32 && undecided) {
                    let (store, _) = self.merge(sorter, tally, to, codec)?;
                    return Ok((store.clone(), has_merged(&store)));
                }
                // Whether sums fit f32 shows only once they are made, so they wait in f64.
                let tally = Tally { fit_f32: false, ..tally };
                let (wide, fit) = self.merge(sorter, tally, sums.file(io)?, Codec::Raw)?;
                let facts = (fit, has_merged(&wide));
                wide.remember(&sums, facts);
                (wide, facts)
            }
        };
        sort.clear();
        let (dtype, io) = (recipe.weights.settle(fit), IoContext { checkpoint: &narrowed, ..io });
        Ok((import_source(&wide, self.name, &Reading::default(), to, codec, dtype, io)?, merged))
    }

    /// Gives a sorter what it lacks of the source.
    fn fill<'s, R: Listing>(&self, io: IoContext<'s>) -> Result<(KeptSorter<'s, R, Read>, Tally)> {
        let Self { recipe, outline, .. } = *self;
        let others = self.reading_memory().0 + StoreWriter::FOOTPRINT.0;
        let io = IoContext { memory: Bytes(io.memory.0.saturating_sub(others)), ..io };
        let expected = outline.nnz.saturating_mul(1 + u64::from(recipe.mirror));
        let tally = Tally { nodes: self.source.least_nodes(), ..Tally::EMPTY };
        let start = Read { rest: Some(Place::default()), tally };
        let (mut sorter, Read { rest, mut tally }) = KeptSorter::resume(io, expected, start)?;
        if let Some(from) = rest {
            let (mut batches, mut listed) = (self.read(from)?, [R::zeroed(); 2 * PIECE]);
            while let Some(batch) = batches.next()? {
                for piece in batch.chunks(PIECE) {
                    tally.count(piece, recipe.weighted);
                    let mut len = 0;
                    for &entry in piece {
                        listed[len..][..2]
                            .copy_from_slice(&[R::new(entry), R::new(entry.mirrored())]);
                        len += 1 + usize::from(recipe.mirror & (entry.row != entry.column));
                    }
                    sorter.extend(&listed[..len])?;
                }
                sorter.reached(Read { rest: Some(batches.place()), tally });
            }
        }
        sorter.seal(Read { rest: None, tally })?;
        Ok((sorter, tally))
    }
}
