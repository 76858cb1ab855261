//! Sparse files of any format to stores and back, within a budget.
//!
//! A format is a [`Source`]: it says what it knows from its header, and lists its entries as they
//! stand. What a [`Reading`] means is settled once for all formats, in `recipe`, and carried out in
//! `import`.

pub(crate) mod edges;
mod import;
mod listed;
mod market;
mod npz;
pub(crate) mod ogb;
mod pairs;
mod recipe;
mod smtx;
mod zeros;

use spmill_matrix::{Bytes, Dtype, Duplicates, SparseStats};

pub(crate) use self::{
    import::import_source,
    market::{Market, MarketArray},
    npz::Npz,
    ogb::Ogb,
    pairs::Pairs,
    smtx::Smtx,
    zeros::{Filled, NonZeros},
};
pub use self::{import::transpose, listed::Listed, zeros::sparsify};
use crate::{
    IoContext, Result, Store, Unit,
    entries::{Batches, Place},
};

/// Something that lists the entries of a matrix.
pub(crate) trait Source: Send + Sync {
    fn outline(&self) -> Outline;

    /// Begins a pass and its phase of progress, inside `io.memory`, which is at least 2 MiB.
    fn read<'a>(&'a self, wanted: Wanted, io: IoContext<'a>) -> Result<Box<dyn Batches + 'a>>;

    /// The memory that a pass needs, if that is more than usual. It gets up to half of the budget.
    fn appetite(&self) -> Bytes {
        Bytes(0)
    }

    /// The least size of edges that have no shape, even if their last nodes have no edge.
    fn least_nodes(&self) -> u64 {
        0
    }
}

/// What a pass over a source must give.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted {
    /// Entries weigh 1 unless this is true.
    pub weighted: bool,
    /// Each row and each column, as the source lists them, is below these. They are the source's
    /// shape, if it has one.
    pub bounds: [u64; 2],
    /// Where it starts. What precedes that counts as progress at once.
    pub from: Place,
}

/// What a source knows before it is read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outline {
    /// Edges have no order, and their `nnz` is a guess.
    pub edges: bool,
    /// Whether `shape` is the source's own, and not a guess.
    pub shape_known: bool,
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
    /// For weights that are saved as `dtype`.
    fn of(dtype: Dtype) -> Self {
        match dtype.size() {
            _ if dtype.is_float() => Self::Typed(dtype.real()),
            ..4 => Self::Narrowest { likely: Dtype::F32 },
            _ => Self::Narrowest { likely: Dtype::F64 },
        }
    }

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
            shape_known: true,
            shape: [rows, columns],
            nnz,
            weights,
            repeats: Duplicates::Keep,
            sorted: true,
        }
    }

    fn read<'a>(&'a self, wanted: Wanted, io: IoContext<'a>) -> Result<Box<dyn Batches + 'a>> {
        io.progress.begin("reading the store", self.stats().nnz, Unit::Entries);
        io.progress.advance(wanted.from.at)?;
        Ok(Box::new(self.scan_from(wanted.from.at, wanted.weighted, io.progress)))
    }
}
