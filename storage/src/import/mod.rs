//! Writes any source of entries as a store. The entries are oriented and mirrored, sorted, and
//! their repeats merged. An import uses these checkpoint scopes:
//!
//! ```text
//! source             whatever the source saves
//! copy               why the entries cannot be copied, or the snapshots of the copy
//! sort, snapshots    the sorter's runs, and how far they are written to the store
//! sums, narrowed     sums in f64, and their import in the type that holds them
//! plain, symmetric   the matrix as its format defines it, and the undirected import of that
//! counted            the import of a pattern that was found to have repeats
//! ```

mod convert;
mod copy;
mod merge;
mod origin;
mod plan;
mod prepared;
mod record;
pub(crate) mod relabel;
mod renumber;
mod sort;
mod sparse_input;
mod update;
mod writer;

use std::path::Path;

use serde::{Deserialize, Serialize};
use spmill_matrix::{Bytes, Codec, Dtype, Duplicates, Reading};

pub(crate) use self::{
    convert::Densified,
    sparse_input::{Part, Preparation, Several},
};
pub use self::{convert::sparsify, renumber::renumber, sparse_input::Listed};
use self::{
    origin::WatchedOrigin,
    plan::ImportPlan,
    record::{Unweighted, Weighted},
};
use crate::{
    checkpoint::{CheckpointScope, IoContext},
    entries::{
        Entry, EntrySource, EntryStream, Position, ScanRequest, SourceMeta, Weights, fit_f32,
    },
    io::{Error, File, Result},
    store::Store,
};

/// The number of entries that are processed at a time, so that they stay in the L1 cache.
const PIECE: usize = 512;

/// Writes the transpose of `store` to the empty file `to`. Parallel entries keep their order.
pub fn transpose(store: &Store, to: File, io: IoContext<'_>) -> Result<Store> {
    let reading = Reading { transpose: true, ..Reading::default() };
    import_source(store, to.path(), &reading, to.clone(), Codec::Raw, None, io)
}

/// Imports `source`, as `reading` says, into a store in the empty file `to`. Messages call the
/// source `name`.
pub(crate) fn import_source(
    source: &dyn EntrySource,
    name: &Path,
    reading: &Reading,
    to: File,
    codec: Codec,
    dtype: Option<Dtype>,
    io: IoContext<'_>,
) -> Result<Store> {
    let meta = source.meta();
    let mut plan =
        ImportPlan::new(&meta, reading).map_err(|problem| Error::invalid(name, problem))?;
    if plan.rule.is_none() && plan.weighted && meta.repeats != Duplicates::Keep {
        // This format merges repeats itself, and it is the merged matrix that must be symmetric. So
        // the matrix is first imported as it stands.
        let matrix = Store::once_in("plain", io, |to, io| {
            import_source(source, name, &Reading::default(), to, Codec::Raw, None, io)
        })?;
        let io = IoContext { checkpoint: &io.checkpoint.child("symmetric"), ..io };
        return import_source(&matrix, name, reading, to, codec, dtype, io);
    }
    if let Some(dtype) = dtype.filter(|_| plan.weights != Weights::None) {
        plan.weights = Weights::Typed(dtype);
    }

    let source_checkpoint = &io.checkpoint.child("source");
    let counted = io.checkpoint.child("counted");
    if counted.state() != Some(true) {
        let import = Import { source, source_checkpoint, name, meta, plan, io };
        let (store, merged) = match import.copy(&to, codec)? {
            Some(store) => (store, false),
            None if plan.weighted => import.sort::<Weighted>(to.clone(), codec)?,
            None => import.sort::<Unweighted>(to.clone(), codec)?,
        };
        if !(merged && plan.counts_repeats) {
            return Ok(store);
        }
        io.checkpoint.clear();
        counted.set_state(&true);
        to.clear()?;
    }
    let summed = Reading { duplicates: Some(Duplicates::Sum), ..*reading };
    import_source(source, name, &summed, to, codec, dtype, IoContext { checkpoint: &counted, ..io })
}

struct Import<'a> {
    source: &'a dyn EntrySource,
    source_checkpoint: &'a CheckpointScope,
    name: &'a Path,
    meta: SourceMeta,
    plan: ImportPlan,
    io: IoContext<'a>,
}

/// The facts about all the entries that decide the store's shape and weight type.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct EntrySummary {
    nodes: u64,
    fit_f32: bool,
}

impl EntrySummary {
    const EMPTY: Self = Self { nodes: 0, fit_f32: true };

    fn count(&mut self, batch: &[Entry], weighted: bool) {
        let largest = batch.iter().map(|entry| entry.row.max(entry.column)).max();
        self.nodes = self.nodes.max(largest.map_or(0, |id| u64::from(id) + 1));
        self.fit_f32 &=
            !weighted || batch.iter().fold(true, |fit, entry| fit & fit_f32(entry.weight));
    }
}

impl Import<'_> {
    /// The source's share of the memory. Only text that is parsed on many threads gains from more
    /// than the floor.
    fn reading_memory(&self) -> Bytes {
        let useful = Bytes::mib(3).0.saturating_mul(self.io.threads as u64);
        let memory = Bytes((self.io.memory.0 / 8).min(useful)).max(Bytes::mib(2));
        memory.max(self.source.memory_needed().min(Bytes(self.io.memory.0 / 2)))
    }

    fn read(&self, from: Position) -> Result<Oriented<'_>> {
        let ImportPlan { weighted, bounds, .. } = self.plan;
        let io = IoContext {
            checkpoint: self.source_checkpoint,
            memory: self.reading_memory(),
            ..self.io
        };
        let mut entries = self.source.read(ScanRequest { weighted, bounds, from }, io)?;
        // A pass that resumes has not seen the earlier ids.
        if !self.meta.shape_known && !self.plan.has_first_id && (from.part, from.at) == (0, 0) {
            entries = Box::new(WatchedOrigin::new(entries, self.name, io.progress));
        }
        Ok(Oriented(entries, &self.plan))
    }
}

/// A source's entries, transposed and offset as the plan says.
struct Oriented<'a>(Box<dyn EntryStream + 'a>, &'a ImportPlan);

impl EntryStream for Oriented<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let ImportPlan { transpose, offset: [down, right], .. } = *self.1;
        let Some(batch) = self.0.next()? else { return Ok(None) };
        if transpose {
            batch.iter_mut().for_each(|entry| *entry = entry.mirrored());
        }
        if down | right != 0 {
            for entry in batch.iter_mut() {
                (entry.row, entry.column) = (entry.row + down, entry.column + right);
            }
        }
        Ok(Some(batch))
    }

    fn position(&self) -> Position {
        self.0.position()
    }
}
