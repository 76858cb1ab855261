//! Any source to a store: orient and mirror its entries, sort them, and merge repeats.

use std::{mem, path::Path};

use bytemuck::{Pod, Zeroable};
use spmill_matrix::{Bytes, Codec, Dtype, Duplicates, Reading};

use super::{Outline, Source, Wanted, Weights, fit_f32, recipe::Recipe};
use crate::{
    Error, File, Record, Result, Site, Sorter, Store, StoreWriter, Unit,
    entries::{BATCH, Entry},
};

/// Entries that are worked on at a time, so that they stay in the first cache.
const PIECE: usize = 512;

/// Writes the transpose of `store` to the empty file `to`. Parallel entries keep their order.
pub fn transpose(store: &Store, to: File, site: Site<'_>) -> Result<Store> {
    let reading = Reading { transpose: true, ..Reading::default() };
    import_source(store, to.path(), &reading, to.clone(), Codec::Raw, None, site)
}

/// Reads a source that messages call `name`, as `reading` says, into a store in the empty file `to`.
pub(crate) fn import_source(
    source: &dyn Source,
    name: &Path,
    reading: &Reading,
    to: File,
    codec: Codec,
    dtype: Option<Dtype>,
    site: Site<'_>,
) -> Result<Store> {
    let outline = source.outline();
    let mut recipe =
        Recipe::new(&outline, reading).map_err(|problem| Error::invalid(name, problem))?;
    if recipe.rule.is_none() && recipe.weighted && outline.repeats != Duplicates::Keep {
        // The matrix is what the format makes of its repeats, and that is what must be symmetric.
        let (plain, scratch) = (Reading::default(), site.scratch_file()?);
        let matrix = import_source(source, name, &plain, scratch, Codec::Raw, None, site)?;
        return import_source(&matrix, name, reading, to, codec, dtype, site);
    }
    if let Some(dtype) = dtype.filter(|_| recipe.weights != Weights::None) {
        recipe.weights = Weights::Typed(dtype);
    }

    let import = Import { source, name, outline, recipe, site };
    if let Some(store) = import.copy(&to, codec)? {
        return Ok(store);
    }
    let (store, listed) = match recipe.weighted {
        true => import.sort::<Weighted>(to.clone(), codec)?,
        false => import.sort::<Plain>(to.clone(), codec)?,
    };
    if recipe.counts_repeats && store.stats().nnz < listed {
        to.clear()?;
        let summed = Reading { duplicates: Some(Duplicates::Sum), ..*reading };
        return import_source(source, name, &summed, to, codec, dtype, site);
    }
    Ok(store)
}

struct Import<'a> {
    source: &'a dyn Source,
    name: &'a Path,
    outline: Outline,
    recipe: Recipe,
    site: Site<'a>,
}

/// What must be known of all the entries before the first is written.
#[derive(Clone, Copy)]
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
    fn reading_site(&self) -> Site<'_> {
        let useful = Bytes::mib(3).0.saturating_mul(self.site.threads as u64);
        let memory = Bytes((self.site.memory.0 / 8).min(useful)).max(Bytes::mib(2));
        let needed = self.source.appetite().min(Bytes(self.site.memory.0 / 2));
        Site { memory: memory.max(needed), ..self.site }
    }

    /// Shows `visit` each batch, the right way round and in its place, for as long as it says to go on. Returns
    /// whether it saw them all.
    fn each_batch(
        &self,
        weighted: bool,
        mut visit: impl FnMut(&[Entry]) -> Result<bool>,
    ) -> Result<bool> {
        let Recipe { transpose, offset: [down, right], bounds, .. } = self.recipe;
        let mut batches = self.source.read(Wanted { weighted, bounds }, self.reading_site())?;
        while let Some(batch) = batches.next()? {
            if transpose {
                batch.iter_mut().for_each(|entry| *entry = entry.mirrored());
            }
            if down | right != 0 {
                for entry in batch.iter_mut() {
                    (entry.row, entry.column) = (entry.row + down, entry.column + right);
                }
            }
            if !visit(batch)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Writes the entries as they come, on the chance that they are in order, and at first in the
    /// narrowest type. If they are not, which usually shows at once, `to` is left empty.
    fn copy(&self, to: &File, codec: Codec) -> Result<Option<Store>> {
        let Self { outline, recipe, .. } = self;
        if outline.edges || recipe.mirror {
            return Ok(None);
        }
        let undecided = recipe.weighted && matches!(recipe.weights, Weights::Narrowest { .. });
        let (mut tally, step) = (Tally::EMPTY, u64::from(!recipe.keeps_repeats()));
        let sure = outline.sorted && !recipe.transpose && recipe.keeps_repeats();
        loop {
            let (mut output, narrow) = (self.output(tally, to.clone(), codec)?, tally.fit_f32);
            let (mut least, mut ordered) = (0, true);
            let copied = self.each_batch(recipe.weighted, |batch| {
                tally.count(batch, undecided);
                ordered = sure
                    || batch
                        .iter()
                        .all(|entry| mem::replace(&mut least, entry.key() + step) <= entry.key());
                match ordered && tally.fit_f32 == narrow {
                    true => output.extend(batch, |entry| entry).map(|()| true),
                    false => Ok(false),
                }
            })?;
            if copied {
                return output.finish().map(Some);
            }
            to.clear()?;
            if !ordered {
                return Ok(None);
            }
        }
    }

    /// The store, and the number of entries before repeats were merged.
    fn sort<R: Listing>(&self, to: File, codec: Codec) -> Result<(Store, u64)> {
        let Self { recipe, site, .. } = *self;
        let others = self.reading_site().memory.0 + StoreWriter::FOOTPRINT.0;
        let mut sorter =
            Sorter::new(Site { memory: Bytes(site.memory.0.saturating_sub(others)), ..site })?;
        let (mut tally, mut listed) = (Tally::EMPTY, [R::zeroed(); 2 * PIECE]);
        self.each_batch(recipe.weighted, |batch| {
            for piece in batch.chunks(PIECE) {
                tally.count(piece, recipe.weighted);
                let mut len = 0;
                for &entry in piece {
                    listed[len..][..2].copy_from_slice(&[R::new(entry), R::new(entry.mirrored())]);
                    len += 1 + usize::from(recipe.mirror & (entry.row != entry.column));
                }
                sorter.extend(&listed[..len])?;
            }
            Ok(true)
        })?;

        let (sums, listed) = (recipe.rule == Some(Duplicates::Sum), sorter.count());
        if !(sums && tally.fit_f32 && matches!(recipe.weights, Weights::Narrowest { .. })) {
            return self
                .merge(sorter, self.output(tally, to, codec)?)
                .map(|(store, _)| (store, listed));
        }
        // Whether sums fit f32 shows only once they are made, so they wait in f64.
        let wide =
            self.output(Tally { fit_f32: false, ..tally }, site.scratch_file()?, Codec::Raw)?;
        let (wide, fit) = self.merge(sorter, wide)?;
        let dtype = recipe.weights.settle(fit);
        Ok((import_source(&wide, self.name, &Reading::default(), to, codec, dtype, site)?, listed))
    }

    /// Writes the sorted entries with repeats merged, and says whether the merged weights fit f32.
    fn merge<R: Listing>(
        &self,
        mut sorter: Sorter<'_, R>,
        mut output: Output<'_>,
    ) -> Result<(Store, bool)> {
        self.site.progress.begin("writing the store", sorter.count(), Unit::Entries);
        // Repeats with no weights are all alike, unless they are counted or refused.
        let alike = !self.recipe.weighted
            && matches!(self.recipe.rule, None | Some(Duplicates::First | Duplicates::Max));
        let (mut last, mut fit, mut distinct) = (None::<Weighted>, true, [R::zeroed(); PIECE]);
        let mut previous = None;
        sorter.drain(|sorted| {
            for batch in sorted.chunks(BATCH) {
                if self.recipe.keeps_repeats() {
                    output.extend(batch, R::entry)?;
                } else if alike {
                    for piece in batch.chunks(PIECE) {
                        let (mut len, mut before) = (0, previous.unwrap_or(!piece[0].key()));
                        for &listed in piece {
                            distinct[len % PIECE] = listed;
                            len += usize::from(
                                mem::replace(&mut before, listed.key()) != listed.key(),
                            );
                        }
                        previous = Some(before);
                        output.extend(&distinct[..len], R::entry)?;
                    }
                } else {
                    self.combine(batch, &mut last, |merged| {
                        fit &= merged.iter().fold(true, |fit, each| fit & fit_f32(each.1));
                        output.extend(merged, Weighted::entry)
                    })?;
                }
                self.site.progress.advance(batch.len() as u64)?;
            }
            Ok(())
        })?;
        output.extend(last.as_slice(), Weighted::entry)?;
        Ok((output.finish()?, fit && last.is_none_or(|held| fit_f32(held.1))))
    }

    /// Merges repeats by the recipe's rule. The `last` entry is held back, for more may follow it.
    fn combine<R: Listing>(
        &self,
        sorted: &[R],
        last: &mut Option<Weighted>,
        mut write: impl FnMut(&[Weighted]) -> Result<()>,
    ) -> Result<()> {
        let mut merged = [Weighted::zeroed(); PIECE + 1];
        for piece in sorted.chunks(PIECE) {
            let mut len = last.as_slice().len();
            merged[..len].copy_from_slice(last.as_slice());
            for listed in piece.iter().map(|&listed| Weighted::new(listed.entry())) {
                match merged[..len].last_mut() {
                    Some(held) if held.0 == listed.0 => {
                        let weight = self.recipe.merge(held.entry(), listed.1);
                        held.1 = weight.map_err(|problem| Error::invalid(self.name, problem))?;
                    }
                    _ => (merged[len], len) = (listed, len + 1),
                }
            }
            write(&merged[..len - 1])?;
            *last = Some(merged[len - 1]);
        }
        Ok(())
    }

    fn output(&self, tally: Tally, to: File, codec: Codec) -> Result<Output<'_>> {
        let shape = self.recipe.shape.unwrap_or([tally.nodes; 2]);
        let mut writer =
            StoreWriter::new(to, shape, self.recipe.weights.settle(tally.fit_f32), codec)?;
        writer.mirrored = self.recipe.mirror;
        Ok(Output { writer, site: self.site, rows: shape[0], horizon: 0 })
    }
}

/// A writer that can be cancelled among empty rows, of which one stray id makes billions.
struct Output<'a> {
    writer: StoreWriter,
    site: Site<'a>,
    rows: u64,
    /// Rows up to this one can be reached without looking up.
    horizon: u64,
}

impl Output<'_> {
    fn extend<T: Copy>(
        &mut self,
        mut entries: &[T],
        entry: impl Fn(T) -> Entry + Copy,
    ) -> Result<()> {
        while let Some(&first) = entries.first() {
            self.approach(entry(first).row.into())?;
            let near = entries.partition_point(|&each| u64::from(entry(each).row) <= self.horizon);
            self.writer.extend(entries.split_off(..near).expect("they are there"), entry)?;
        }
        Ok(())
    }

    #[inline]
    fn approach(&mut self, row: u64) -> Result<()> {
        while row > self.horizon {
            self.writer.end_rows(self.horizon)?;
            self.site.progress.advance(0)?;
            self.horizon += 1 << 20;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Store> {
        self.approach(self.rows)?;
        self.writer.finish()
    }
}

/// An entry on its way through the sort.
trait Listing: Record {
    fn new(entry: Entry) -> Self;
    fn entry(self) -> Entry;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Plain(u64);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Weighted(u64, f64);

impl Record for Plain {
    fn key(&self) -> u64 {
        self.0
    }
}

impl Record for Weighted {
    fn key(&self) -> u64 {
        self.0
    }
}

impl Listing for Plain {
    fn new(entry: Entry) -> Self {
        Self(entry.key())
    }

    fn entry(self) -> Entry {
        Entry::at(self.0, 1.0)
    }
}

impl Listing for Weighted {
    fn new(entry: Entry) -> Self {
        Self(entry.key(), entry.weight)
    }

    fn entry(self) -> Entry {
        Entry::at(self.0, self.1)
    }
}
