//! The interface between the formats, which list entries, and the import, which stores them.

use spmill_matrix::{Bytes, Dtype, Duplicates};

use super::{EntryStream, Position};
use crate::{checkpoint::IoContext, io::Result};

/// An input that can stream the entries of a sparse matrix.
pub(crate) trait EntrySource: Send + Sync {
    fn meta(&self) -> SourceMeta;

    /// Begins a pass and its phase of progress. The pass stays within `io.memory`, which is at
    /// least 2 MiB.
    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>>;

    /// The memory that a pass needs, if that is more than usual. An import grants up to half of its
    /// budget.
    fn memory_needed(&self) -> Bytes {
        Bytes(0)
    }

    /// The least size of edges that have no shape, even if their last nodes have no edge.
    fn least_nodes(&self) -> u64 {
        0
    }
}

/// The parameters of a pass over a source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScanRequest {
    /// Whether weights are read. If not, every entry weighs 1.
    pub weighted: bool,
    /// Exclusive upper bounds on the rows and the columns, as the source lists them. They equal the
    /// source's shape, if it has one.
    pub bounds: [u64; 2],
    /// The position at which the pass starts. What precedes it is reported as progress at once.
    pub from: Position,
}

/// What is known of a source before its entries are read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SourceMeta {
    /// Whether the source is a list of edges, which has no order and whose `nnz` is an estimate.
    pub edges: bool,
    /// Whether `shape` is the source's own, as opposed to an estimate.
    pub shape_known: bool,
    pub shape: [u64; 2],
    pub nnz: u64,
    pub weights: Weights,
    /// What the format means by a repeated entry.
    pub repeats: Duplicates,
    /// Whether entries are sure to come by row, then by column.
    pub sorted: bool,
}

impl SourceMeta {
    /// Describes a matrix of this `shape` that has no weights, and whose entries come in any order.
    pub fn matrix(shape: [u64; 2], nnz: u64) -> Self {
        let (weights, repeats) = (Weights::None, Duplicates::Keep);
        Self { edges: false, shape_known: true, shape, nnz, weights, repeats, sorted: false }
    }

    /// Describes a list of edges that have no weights, and whose `shape` is an estimate.
    pub fn edges(shape: [u64; 2], nnz: u64) -> Self {
        Self { edges: true, shape_known: false, ..Self::matrix(shape, nnz) }
    }

    /// Describes the entries of several sources in turn, which are like edges.
    pub fn of_all(sources: impl IntoIterator<Item = Self>) -> Self {
        let none = Self { edges: true, ..Self::matrix([0; 2], 0) };
        sources.into_iter().fold(none, |all, more| Self {
            shape_known: all.shape_known && more.shape_known,
            shape: [0, 1].map(|axis| all.shape[axis].max(more.shape[axis])),
            nnz: all.nnz.saturating_add(more.nnz),
            weights: all.weights.with(more.weights),
            ..all
        })
    }
}

/// The type in which weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Weights {
    None,
    Typed(Dtype),
    /// The weights are f32 if that holds every one of them exactly, and otherwise f64.
    Narrowest {
        likely: Dtype,
    },
}

impl Weights {
    /// The choice for weights that the input stores as `dtype`.
    pub fn of(dtype: Dtype) -> Self {
        match dtype.size() {
            _ if dtype.is_float() => Self::Typed(dtype.real()),
            ..4 => Self::Narrowest { likely: Dtype::F32 },
            _ => Self::Narrowest { likely: Dtype::F64 },
        }
    }

    /// The choice for these weights together with `other`s.
    pub fn with(self, other: Self) -> Self {
        match [self, other] {
            [Self::None, only] | [only, Self::None] => only,
            both if both.contains(&Self::Typed(Dtype::F64)) => Self::Typed(Dtype::F64),
            [Self::Narrowest { .. }, _] => self,
            _ => other,
        }
    }

    pub fn likely(self) -> Option<Dtype> {
        match self {
            Self::None => None,
            Self::Typed(dtype) | Self::Narrowest { likely: dtype } => Some(dtype),
        }
    }

    /// The type, once it is known whether all the weights [`fit_f32`].
    pub fn settle(self, fit: bool) -> Option<Dtype> {
        match self {
            Self::Narrowest { .. } => Some(if fit { Dtype::F32 } else { Dtype::F64 }),
            _ => self.likely(),
        }
    }
}

#[inline]
pub fn fit_f32(weight: f64) -> bool {
    f64::from(weight as f32) == weight || weight.is_nan()
}
