//! Adds entries to a store. Only the new entries are sorted, and the store's own stream past them.

use std::{path::PathBuf, sync::Arc};

use spmill_matrix::{Bytes, Codec, Dtype, Duplicates, Reading};

use super::{import_source, plan::ImportPlan};
use crate::{
    checkpoint::IoContext,
    entries::{BATCH, Entry, EntrySource, EntryStream, Position, ScanRequest, SourceMeta, Weights},
    io::{Error, NoProgress, Progress, Result, Unit},
    store::{Store, StoreReader},
};

/// The entries of a store and those that are added to it, in order and with their repeats merged.
pub(super) struct Updated {
    name: PathBuf,
    old: Store,
    new: Store,
    /// Whether the store's own weights are used.
    keeps_weights: bool,
    /// The plan of the new entries, whose rule merges all repeats.
    plan: ImportPlan,
    meta: SourceMeta,
}

impl Updated {
    /// Sorts the `added` entries as `reading` says.
    pub fn new(
        old: &Store,
        added: &dyn EntrySource,
        name: PathBuf,
        reading: &Reading,
        io: IoContext<'_>,
    ) -> Result<Arc<Self>> {
        let invalid = |problem: String| Error::invalid(&name, problem);
        let (own, listed) = (old.meta(), added.meta());
        // Repeats stay apart and unrounded until they meet the store's, so that sums are added up in
        // the order in which one import of everything would add them.
        let apart = Reading { duplicates: Some(Duplicates::Keep), ..*reading };
        let new = Store::once_in("added", io, |to, io| {
            import_source(added, &name, &apart, to, Codec::Raw, Some(Dtype::F64), io)
        })?;
        let plan = ImportPlan::new(&listed, reading).map_err(invalid)?;

        // Without weights `sum` counts, and so what the store holds are counts too.
        let keeps_weights = !reading.unweighted || plan.rule == Some(Duplicates::Sum);
        let weights = match plan.weights {
            added if !keeps_weights => added,
            // Counts give way to the weights that they are added to.
            Weights::Narrowest { .. } if own.weights == Weights::Typed(Dtype::F64) => own.weights,
            added => own.weights.with(added),
        };
        let shape = shape(old, &new, reading, listed.shape_known, io)?.map_err(invalid)?;
        let nnz = own.nnz + new.stats().nnz;
        let meta = SourceMeta { shape, nnz, weights, ..own };
        Ok(Arc::new(Self { name, old: old.clone(), new, keeps_weights, plan, meta }))
    }
}

/// Returns the shape of the `old` store with the `new` entries, or says why they cannot have the one
/// that is asked for.
fn shape(
    old: &Store,
    new: &Store,
    reading: &Reading,
    is_new_shape_known: bool,
    io: IoContext<'_>,
) -> Result<std::result::Result<[u64; 2], String>> {
    let [own @ [rows, columns], mut added] = [old, new].map(|store| store.meta().shape);
    if reading.nodes.is_some() || reading.shape.is_some() {
        return Ok((rows <= added[0] && columns <= added[1]).then_some(added).ok_or_else(|| {
            format!(
                "its store is {rows} x {columns}, which is past {} x {}; correct \0--nodes\0 or \0--shape\0",
                added[0], added[1]
            )
        }));
    }
    // Edges with no size of their own are square, but each axis of a rectangle grows by itself.
    if rows != columns && !is_new_shape_known {
        added = [0; 2];
        io.progress.begin("measuring the new edges", new.stats().nnz, Unit::Entries);
        let mut batches = new.scan(false, io.progress);
        while let Some(batch) = batches.next()? {
            for entry in batch {
                added = [u64::from(entry.row) + 1, added[1].max(u64::from(entry.column) + 1)];
            }
        }
    }
    Ok(Ok([0, 1].map(|axis| own[axis].max(added[axis]))))
}

impl EntrySource for Updated {
    fn meta(&self) -> SourceMeta {
        self.meta
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        let Position { at, count, .. } = wanted.from;
        io.progress.begin("adding to the store", self.old.stats().nnz, Unit::Entries);
        io.progress.advance(at)?;
        Ok(Box::new(UpdatedScan {
            updated: self,
            old: Side::new(&self.old, at, self.keeps_weights, io.progress),
            new: Side::new(&self.new, count, true, &NoProgress),
            batch: Vec::new(),
        }))
    }

    fn memory_needed(&self) -> Bytes {
        Bytes(2 * StoreReader::FOOTPRINT.0 + (2 << 20))
    }
}

/// One of the two stores, with the entries of its current batch.
struct Side<'a> {
    scan: Box<dyn EntryStream + 'a>,
    batch: Vec<Entry>,
    /// The number of entries that have been taken from the batch, and from the whole store.
    used: usize,
    taken: u64,
}

impl<'a> Side<'a> {
    fn new(store: &'a Store, taken: u64, weighted: bool, progress: &'a dyn Progress) -> Self {
        let scan = Box::new(store.scan_from(taken, weighted, progress));
        Self { scan, batch: Vec::new(), used: 0, taken }
    }

    /// Returns the key of the next entry, if there is one.
    #[inline]
    fn next_key(&mut self) -> Result<Option<u64>> {
        if self.used == self.batch.len() {
            self.batch.clear();
            self.batch.extend_from_slice(self.scan.next()?.unwrap_or_default());
            self.used = 0;
        }
        Ok(self.batch.get(self.used).map(|entry| entry.key()))
    }

    /// Takes the batch's entries for as long as their keys are `most` or less.
    fn take_up_to(&mut self, most: u64) -> &[Entry] {
        let rest = &self.batch[self.used..];
        let len = rest.iter().take_while(|entry| entry.key() <= most).count();
        (self.used, self.taken) = (self.used + len, self.taken + len as u64);
        &rest[..len]
    }
}

struct UpdatedScan<'a> {
    updated: &'a Updated,
    old: Side<'a>,
    new: Side<'a>,
    batch: Vec<Entry>,
}

impl EntryStream for UpdatedScan<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let Self { updated: Updated { plan, name, .. }, old, new, batch } = self;
        batch.clear();
        loop {
            // Of equal keys, the store's come first.
            let (side, next, most) = match (old.next_key()?, new.next_key()?) {
                (None, None) => break,
                (Some(ours), Some(added)) if added < ours => (&mut *new, added, ours - 1),
                (Some(ours), added) => (&mut *old, ours, added.unwrap_or(u64::MAX)),
                (None, Some(added)) => (&mut *new, added, u64::MAX),
            };
            // A batch is a place to resume from, so it does not end among repeats that are merged.
            let is_repeat =
                !plan.keeps_repeats() && batch.last().map(|last| last.key()) == Some(next);
            let run = match batch.len() >= BATCH {
                true if !is_repeat => break,
                true => side.take_up_to(next),
                false => side.take_up_to(most),
            };
            let has_repeats = || run.array_windows().any(|[one, next]| one.key() == next.key());
            if plan.keeps_repeats() || !(is_repeat || has_repeats()) {
                batch.extend_from_slice(run);
                continue;
            }
            for &entry in run {
                match batch.last_mut().filter(|held| held.key() == entry.key()) {
                    Some(held) => {
                        let weight = plan.merge(*held, entry.weight);
                        held.weight = weight.map_err(|problem| Error::invalid(name, problem))?;
                    }
                    None => batch.push(entry),
                }
            }
        }
        Ok((!batch.is_empty()).then_some(&mut batch[..]))
    }

    fn position(&self) -> Position {
        Position { count: self.new.taken, ..Position::at(self.old.taken) }
    }
}
