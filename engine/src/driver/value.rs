//! What steps read, and what is known of it beforehand.

use spmill_matrix::{Dtype, LINE, Shape, SparseStats};
use spmill_planner::{job::Operand, schedule::DenseLocation};
use spmill_storage::{Listed, dense::Dense};

use super::input::Encoded;
use crate::data::graph::Graph;

/// An input, or a result that is complete.
#[derive(Clone)]
pub enum Value<'a> {
    Listed(Listed),
    Encoded(Encoded),
    Graph(Graph<'a>),
    /// `nominal` is the type of results made from it. A result that is not written is kept
    /// unrounded, and so may be stored in a wider one.
    Dense {
        matrix: Dense<'a>,
        nominal: Dtype,
    },
}

/// All that planning needs to know of a value, which may not exist yet.
#[derive(Clone)]
pub enum Facts {
    Sparse(SparseFacts),
    Dense(DenseFacts),
}

#[derive(Clone, Copy)]
pub struct SparseFacts {
    pub stats: SparseStats,
    /// An edge list has no shape of its own, and takes that of the features.
    pub shape_known: bool,
    /// Whether `stats` were counted, and not estimated.
    pub exact: bool,
    pub in_memory: bool,
    /// The size of the file, if it has still to be imported.
    pub listed: Option<u64>,
}

#[derive(Clone)]
pub struct DenseFacts {
    pub shape: Shape,
    pub place: DenseLocation,
    pub nominal: Dtype,
    pub row_major: bool,
    pub alignment: usize,
}

/// The types of a dense result, unless its step asks for another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Types {
    /// What it is written as.
    pub nominal: Dtype,
    /// What holds it unrounded.
    pub exact: Dtype,
}

impl Types {
    pub fn of(dtype: Dtype) -> Self {
        Self { nominal: dtype, exact: dtype }
    }

    /// Those of what is computed from such values. Integers give f32.
    pub fn floating(self) -> Self {
        let nominal = if self.nominal.is_float() { self.nominal } else { Dtype::F32 };
        Self { nominal, exact: self.exact.real() }
    }
}

impl<'a> From<Graph<'a>> for Value<'a> {
    fn from(graph: Graph<'a>) -> Self {
        Self::Graph(graph)
    }
}

impl<'a> Value<'a> {
    pub fn dense(matrix: Dense<'a>) -> Self {
        Self::Dense { nominal: matrix.dtype(), matrix }
    }

    pub fn into_graph(self) -> Graph<'a> {
        let Self::Graph(graph) = self else { unreachable!("it was made as a graph") };
        graph
    }

    pub fn facts(&self) -> Facts {
        match self {
            Self::Listed(listed) => Facts::Sparse(SparseFacts {
                shape_known: listed.shape_known(),
                listed: Some(listed.bytes),
                ..SparseFacts::estimated(listed.estimate())
            }),
            Self::Encoded(encoded) => Facts::Dense(encoded.facts()),
            Self::Graph(graph) => Facts::Sparse(SparseFacts::of(graph)),
            Self::Dense { matrix, nominal } => Facts::Dense(DenseFacts {
                shape: matrix.shape().clone(),
                place: DenseLocation { dtype: matrix.dtype(), in_memory: matrix.in_memory() },
                nominal: *nominal,
                row_major: matrix.panels().parts() == 1,
                alignment: matrix.alignment(),
            }),
        }
    }
}

impl SparseFacts {
    pub fn of(graph: &Graph<'_>) -> Self {
        let in_memory = matches!(graph, Graph::Borrowed(_));
        Self { exact: true, in_memory, ..Self::estimated(*graph.stats()) }
    }

    /// Of a store that is yet to be written.
    pub fn estimated(stats: SparseStats) -> Self {
        Self { stats, shape_known: true, exact: false, in_memory: false, listed: None }
    }

    /// Its size as a raw store.
    pub fn bytes(&self) -> u64 {
        let entry = 4 + self.stats.weights.map_or(0, Dtype::size) as u64;
        self.stats.nnz.saturating_mul(entry).saturating_add(8 * self.stats.rows)
    }
}

impl DenseFacts {
    /// Of a matrix that is yet to be written to scratch.
    pub fn in_scratch(shape: Shape, dtype: Dtype) -> Self {
        let (place, row_major) = (DenseLocation { dtype, in_memory: false }, shape.batch() <= 1);
        Self { shape, place, nominal: dtype, row_major, alignment: LINE }
    }

    /// Those of a copy of its values.
    pub fn types(&self) -> Types {
        Types { nominal: self.nominal, exact: self.place.dtype }
    }
}

impl Facts {
    /// As a view shows them, or what is wrong with the view.
    pub fn through(self, view: &Operand) -> Result<Self, &'static str> {
        match self {
            Self::Dense(_) if *view != view.bare() => {
                Err("is dense, and `norm` and `self_loops` are for sparse values")
            }
            Self::Dense(x) if view.transpose && x.shape.axes().len() > 2 => {
                Err("is a batch, which has no transpose")
            }
            Self::Dense(x) if view.transpose => {
                let shape = x.shape.reversed();
                Ok(Self::Dense(DenseFacts {
                    row_major: !x.row_major || shape.columns() <= 1,
                    shape,
                    ..x
                }))
            }
            Self::Sparse(a) if view.transpose && !(a.exact && a.stats.symmetric) => {
                let SparseStats { rows, columns, nnz, weights, .. } = a.stats;
                let stats = SparseStats::estimate(columns, rows, nnz, weights);
                Ok(Self::Sparse(SparseFacts {
                    stats,
                    exact: false,
                    in_memory: false,
                    listed: a.listed.or(Some(a.bytes())),
                    ..a
                }))
            }
            unchanged => Ok(unchanged),
        }
    }

    /// Its size in a file.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Sparse(graph) => graph.bytes(),
            Self::Dense(x) => x.shape.count() * x.place.dtype.size() as u64,
        }
    }
}
