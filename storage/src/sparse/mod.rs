//! Sparse files of any format to stores and back, within a budget.
//!
//! A format is a [`Source`]: it says what it knows from its header, and lists its entries as they
//! stand. What a [`Reading`] means is settled once for all formats, in `recipe`, and carried out in
//! `import`.

mod archive;
mod edges;
mod export;
mod format;
mod import;
mod npz;
mod recipe;
mod smtx;

use spmill_matrix::{Dtype, Duplicates, Reading, SparseStats};

pub(crate) use self::import::import_source;
use self::recipe::Recipe;
pub use self::{
    export::export,
    format::SparseFormat,
    import::{import, transpose},
};
use crate::{File, Result, Site, Store, Unit, entries::Batches};

/// What a sparse file holds, as far as its start tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Survey {
    /// What the file was taken for.
    pub format: SparseFormat,
    /// Exact for a store that is read as it stands, and otherwise an estimate.
    pub stats: SparseStats,
    /// False for edges without `nodes`, whose shape is then that of the sampled ids.
    pub shape_known: bool,
}

/// What importing `file` would give, from its header or from a sample of its first lines.
pub fn survey(file: &File, reading: &Reading) -> Result<Survey> {
    let format = SparseFormat::of(file)?;
    let outline = format.open(file, reading)?.outline();
    let recipe = Recipe::new(&outline, reading).map_err(|problem| file.invalid(problem))?;
    let stats = if format == SparseFormat::Store && recipe.changes_nothing(&outline) {
        *Store::open(file.clone())?.stats()
    } else {
        let [rows, columns] = recipe.shape.unwrap_or(outline.shape);
        let nnz = outline.nnz.saturating_mul(1 + u64::from(recipe.mirror));
        SparseStats::estimate(rows, columns, nnz, recipe.weights.likely())
    };
    Ok(Survey { format, stats, shape_known: recipe.shape.is_some() })
}

/// Something that lists the entries of a matrix.
pub(crate) trait Source {
    fn outline(&self) -> Outline;

    /// Begins a pass and its phase of progress, inside `site.memory`, which is at least 2 MiB.
    /// Entries are inside the shape, if that is known, and weigh 1 unless `weighted`.
    fn read<'a>(&'a self, weighted: bool, site: Site<'a>) -> Result<Box<dyn Batches + 'a>>;
}

/// What a source knows before it is read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outline {
    /// Edges have no shape of their own and no order, and their `shape` and `nnz` are guesses.
    pub edges: bool,
    pub shape: [u64; 2],
    pub nnz: u64,
    pub weights: Weights,
    /// What the format means by a repeated entry.
    pub repeats: Duplicates,
    /// Whether entries are sure to come by row, then by column.
    pub sorted: bool,
}

/// The type in which weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Weights {
    None,
    Typed(Dtype),
    /// f32 if that holds every one of them exactly, and else f64.
    Narrowest {
        likely: Dtype,
    },
}

impl Weights {
    fn likely(self) -> Option<Dtype> {
        match self {
            Self::None => None,
            Self::Typed(dtype) | Self::Narrowest { likely: dtype } => Some(dtype),
        }
    }

    /// The type, once it is known whether all the weights [`fit_f32`].
    fn settle(self, fit: bool) -> Option<Dtype> {
        match self {
            Self::Narrowest { .. } => Some(if fit { Dtype::F32 } else { Dtype::F64 }),
            _ => self.likely(),
        }
    }
}

#[inline]
fn fit_f32(weight: f64) -> bool {
    f64::from(weight as f32) == weight || weight.is_nan()
}

impl Source for Store {
    fn outline(&self) -> Outline {
        let &SparseStats { rows, columns, nnz, weights, .. } = self.stats();
        let weights = weights.map_or(Weights::None, Weights::Typed);
        Outline {
            edges: false,
            shape: [rows, columns],
            nnz,
            weights,
            repeats: Duplicates::Keep,
            sorted: true,
        }
    }

    fn read<'a>(&'a self, weighted: bool, site: Site<'a>) -> Result<Box<dyn Batches + 'a>> {
        site.progress.begin("reading the store", self.stats().nnz, Unit::Entries);
        Ok(Box::new(self.scan(weighted, site.progress)))
    }
}
