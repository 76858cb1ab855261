//! Any source to a store: orient and mirror its entries, sort them, and merge repeats.
//!
//! ```text
//! source             whatever the source keeps
//! copy               why the entries cannot be copied, or the snapshots of the copy
//! sort, snapshots    the sorter's runs, and how far they are written to the store
//! sums, narrowed     sums in f64, and their import in the type that holds them
//! plain, symmetric   the matrix as its format has it, and the import of that
//! counted            the import of a pattern that was found to have repeats
//! ```

mod copy;
mod listing;
mod merge;
mod origin;
mod output;
mod sort;

use std::path::Path;

use serde::{Deserialize, Serialize};
use spmill_matrix::{Bytes, Codec, Dtype, Duplicates, Reading};

use self::{
    listing::{Plain, Weighted},
    origin::WatchedOrigin,
};
use super::{Outline, Source, Wanted, Weights, fit_f32, recipe::Recipe};
use crate::{
    Error, File, IoContext, Result, Store,
    checkpoint::CheckpointScope,
    entries::{Batches, Entry, Place},
};

/// Entries that are worked on at a time, so that they stay in the first cache.
const PIECE: usize = 512;

/// Writes the transpose of `store` to the empty file `to`. Parallel entries keep their order.
pub fn transpose(store: &Store, to: File, io: IoContext<'_>) -> Result<Store> {
    let reading = Reading { transpose: true, ..Reading::default() };
    import_source(store, to.path(), &reading, to.clone(), Codec::Raw, None, io)
}

/// Reads a source that messages call `name`, as `reading` says, into a store in the empty file `to`.
pub(crate) fn import_source(
    source: &dyn Source,
    name: &Path,
    reading: &Reading,
    to: File,
    codec: Codec,
    dtype: Option<Dtype>,
    io: IoContext<'_>,
) -> Result<Store> {
    let outline = source.outline();
    let mut recipe =
        Recipe::new(&outline, reading).map_err(|problem| Error::invalid(name, problem))?;
    if recipe.rule.is_none() && recipe.weighted && outline.repeats != Duplicates::Keep {
        // The matrix is what the format makes of its repeats, and that is what must be symmetric.
        let checkpoint = io.checkpoint.child("plain");
        let matrix = Store::once(&checkpoint, checkpoint.file(io)?, io, |to, io| {
            import_source(source, name, &Reading::default(), to, Codec::Raw, None, io)
        })?;
        let io = IoContext { checkpoint: &io.checkpoint.child("symmetric"), ..io };
        return import_source(&matrix, name, reading, to, codec, dtype, io);
    }
    if let Some(dtype) = dtype.filter(|_| recipe.weights != Weights::None) {
        recipe.weights = Weights::Typed(dtype);
    }

    let (source_checkpoint, counted) =
        (&io.checkpoint.child("source"), io.checkpoint.child("counted"));
    if counted.state() != Some(true) {
        let import = Import { source, source_checkpoint, name, outline, recipe, io };
        let (store, merged) = match import.copy(&to, codec)? {
            Some(store) => (store, false),
            None if recipe.weighted => import.sort::<Weighted>(to.clone(), codec)?,
            None => import.sort::<Plain>(to.clone(), codec)?,
        };
        if !(merged && recipe.counts_repeats) {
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
    source: &'a dyn Source,
    source_checkpoint: &'a CheckpointScope,
    name: &'a Path,
    outline: Outline,
    recipe: Recipe,
    io: IoContext<'a>,
}

/// What must be known of all the entries before the first is written.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Tally {
    nodes: u64,
    fit_f32: bool,
}

impl Tally {
    const EMPTY: Self = Self { nodes: 0, fit_f32: true };

    fn count(&mut self, batch: &[Entry], weighted: bool) {
        let largest = batch.iter().map(|entry| entry.row.max(entry.column)).max();
        self.nodes = self.nodes.max(largest.map_or(0, |id| u64::from(id) + 1));
        self.fit_f32 &=
            !weighted || batch.iter().fold(true, |fit, entry| fit & fit_f32(entry.weight));
    }
}

impl Import<'_> {
    /// The source's share of the memory. Beyond its floor, only text on many threads has use for it.
    fn reading_memory(&self) -> Bytes {
        let useful = Bytes::mib(3).0.saturating_mul(self.io.threads as u64);
        let memory = Bytes((self.io.memory.0 / 8).min(useful)).max(Bytes::mib(2));
        memory.max(self.source.appetite().min(Bytes(self.io.memory.0 / 2)))
    }

    fn read(&self, from: Place) -> Result<Oriented<'_>> {
        let Recipe { weighted, bounds, .. } = self.recipe;
        let io = IoContext {
            checkpoint: self.source_checkpoint,
            memory: self.reading_memory(),
            ..self.io
        };
        let mut entries = self.source.read(Wanted { weighted, bounds, from }, io)?;
        // A pass that resumes has not seen the earlier ids.
        if !self.outline.shape_known && (from.part, from.at) == (0, 0) {
            entries = Box::new(WatchedOrigin::new(entries, self.name, io.progress));
        }
        Ok(Oriented(entries, &self.recipe))
    }
}

/// A source's entries, the right way round and in their places.
struct Oriented<'a>(Box<dyn Batches + 'a>, &'a Recipe);

impl Batches for Oriented<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let Recipe { transpose, offset: [down, right], .. } = *self.1;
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

    fn place(&self) -> Place {
        self.0.place()
    }
}
