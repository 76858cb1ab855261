//! Any source to a store: orient and mirror its entries, sort them, and merge repeats.

use std::path::Path;

use bytemuck::{Pod, Zeroable};
use spmill_matrix::{Bytes, Codec, Dtype, Duplicates, Reading};

use super::{Outline, Source, Wanted, Weights, fit_f32, recipe::Recipe};
use crate::{
    Error, File, Record, Result, Site, Sorter, Store, StoreWriter, Unit,
    entries::{BATCH, Entry},
};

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
    match import.look_for_order()? {
        Some(tally) => import.copy(tally, to, codec),
        None if recipe.weighted => import.sort::<Weighted>(to, codec),
        None => import.sort::<Plain>(to, codec),
    }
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

    #[inline]
    fn count(&mut self, entry: Entry) {
        self.nodes = self.nodes.max(u64::from(entry.row.max(entry.column)) + 1);
        self.fit_f32 &= fit_f32(entry.weight);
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

    /// Finds out whether the entries can be written as they come. Disorder usually shows at once.
    fn look_for_order(&self) -> Result<Option<Tally>> {
        let Self { outline, recipe, .. } = self;
        if outline.edges || recipe.mirror {
            return Ok(None);
        }
        let undecided = recipe.weighted && matches!(recipe.weights, Weights::Narrowest { .. });
        if outline.sorted && !recipe.transpose && recipe.keeps_repeats() && !undecided {
            return Ok(Some(Tally::EMPTY));
        }
        let (mut tally, mut least) = (Tally::EMPTY, 0);
        let step = u64::from(!recipe.keeps_repeats());
        let ordered = self.each_batch(undecided, |batch| {
            Ok(batch.iter().all(|&entry| {
                tally.count(entry);
                std::mem::replace(&mut least, entry.key() + step) <= entry.key()
            }))
        })?;
        Ok(ordered.then_some(tally))
    }

    fn copy(&self, tally: Tally, to: File, codec: Codec) -> Result<Store> {
        let mut output = self.output(tally, to, codec)?;
        self.each_batch(self.recipe.weighted, |batch| {
            batch.iter().try_for_each(|&entry| output.push(entry)).map(|()| true)
        })?;
        output.finish()
    }

    fn sort<R: Listing>(&self, to: File, codec: Codec) -> Result<Store> {
        let Self { recipe, site, .. } = *self;
        let others = self.reading_site().memory.0 + StoreWriter::FOOTPRINT.0;
        let mut sorter =
            Sorter::new(Site { memory: Bytes(site.memory.0.saturating_sub(others)), ..site })?;
        let mut tally = Tally::EMPTY;
        self.each_batch(recipe.weighted, |batch| {
            for &entry in batch {
                tally.count(entry);
                sorter.push(R::new(entry))?;
                if recipe.mirror && entry.row != entry.column {
                    sorter.push(R::new(entry.mirrored()))?;
                }
            }
            Ok(true)
        })?;

        let sums = recipe.rule == Some(Duplicates::Sum);
        if !(sums && tally.fit_f32 && matches!(recipe.weights, Weights::Narrowest { .. })) {
            return self.merge(sorter, self.output(tally, to, codec)?).map(|(store, _)| store);
        }
        // Whether sums fit f32 shows only once they are made, so they wait in f64.
        let wide =
            self.output(Tally { fit_f32: false, ..tally }, site.scratch_file()?, Codec::Raw)?;
        let (wide, fit) = self.merge(sorter, wide)?;
        let dtype = recipe.weights.settle(fit);
        import_source(&wide, self.name, &Reading::default(), to, codec, dtype, site)
    }

    /// Writes the sorted entries with repeats merged, and says whether the merged weights fit f32.
    fn merge<R: Listing>(
        &self,
        mut sorter: Sorter<'_, R>,
        mut output: Output<'_>,
    ) -> Result<(Store, bool)> {
        self.site.progress.begin("writing the store", sorter.count(), Unit::Entries);
        let merges = !self.recipe.keeps_repeats();
        let (mut last, mut fit) = (None::<Weighted>, true);
        sorter.drain(|sorted| {
            for batch in sorted.chunks(BATCH) {
                // A copy that nothing else can reach stays in registers.
                let mut held = last;
                for Weighted(key, weight) in batch.iter().map(R::weighted) {
                    let weight = match held {
                        Some(held) if merges && held.0 == key => {
                            let merged = self.recipe.merge(held.entry(), weight);
                            merged.map_err(|problem| Error::invalid(self.name, problem))?
                        }
                        Some(held) => {
                            fit &= fit_f32(held.1);
                            output.push(held.entry()).map(|()| weight)?
                        }
                        None => weight,
                    };
                    held = Some(Weighted(key, weight));
                }
                last = held;
                self.site.progress.advance(batch.len() as u64)?;
            }
            Ok(())
        })?;
        last.map_or(Ok(()), |held| output.push(held.entry()))?;
        Ok((output.finish()?, fit && last.is_none_or(|held| fit_f32(held.1))))
    }

    fn output(&self, tally: Tally, to: File, codec: Codec) -> Result<Output<'_>> {
        let shape = self.recipe.shape.unwrap_or([tally.nodes; 2]);
        let writer = StoreWriter::new(to, shape, self.recipe.weights.settle(tally.fit_f32), codec)?;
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
    #[inline(always)]
    fn push(&mut self, entry: Entry) -> Result<()> {
        self.approach(entry.row.into())?;
        self.writer.push(entry.row, entry.column, entry.weight)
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
    fn weighted(&self) -> Weighted;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Plain(u64);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Weighted(u64, f64);

impl Weighted {
    fn entry(self) -> Entry {
        Entry::at(self.0, self.1)
    }
}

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

    fn weighted(&self) -> Weighted {
        Weighted(self.0, 1.0)
    }
}

impl Listing for Weighted {
    fn new(entry: Entry) -> Self {
        Self(entry.key(), entry.weight)
    }

    fn weighted(&self) -> Weighted {
        *self
    }
}
