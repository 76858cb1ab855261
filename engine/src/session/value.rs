//! What steps read, and what is known of it beforehand.

use std::{path::Path, sync::Arc};

use spmill_matrix::{Dtype, Reading, Shape, SparseStats};
use spmill_planner::{job::Input, schedule::Place};
use spmill_storage::{Disk, File, SparseFormat, Store, Survey, dense::Dense};

use crate::{Error, Result, graph::Graph};

/// An input, or a result that is complete.
#[derive(Clone)]
pub enum Value<'a> {
    /// A sparse file that must be imported before it is used.
    Listed {
        file: File,
        reading: Reading,
        survey: Survey,
    },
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
    pub place: Place,
    pub nominal: Dtype,
    pub row_major: bool,
    pub alignment: usize,
}

impl<'a> Value<'a> {
    pub fn dense(matrix: Dense<'a>) -> Self {
        Self::Dense { nominal: matrix.dtype(), matrix }
    }

    /// Reads an input's header. A file whose name does not say is taken for what is `wanted_dense`.
    pub fn open(input: &Input, wanted_dense: bool, disk: &Arc<Disk>) -> Result<Self> {
        let (file, reading) = (disk.open(&input.path)?, input.reading);
        let refuse =
            |problem: &str| Err(Error::job(format!("{}: {problem}", input.path.display())));
        let matrix = match (&input.shape, input.dtype, &*extension(&input.path)) {
            (Some(shape), Some(dtype), _) => {
                let shape = Shape::new(shape).map_err(|problem| file.invalid(problem))?;
                Dense::open_raw(file, shape, dtype)?
            }
            (Some(_), None, _) | (None, Some(_), _) => {
                return refuse("a raw array needs both `shape` and `dtype`");
            }
            (_, _, "npy") => Dense::open(file)?,
            (_, _, format) if wanted_dense && !matches!(format, "spm" | "npz" | "smtx") => {
                Dense::open(file)?
            }
            _ => {
                let survey = spmill_storage::survey(&file, &reading)?;
                let as_it_stands = Reading { nodes: None, ..reading } == Reading::default();
                return Ok(match survey.format {
                    SparseFormat::Store if as_it_stands => {
                        Self::Graph(Graph::Stored(Store::open(file)?))
                    }
                    _ => Self::Listed { file, reading, survey },
                });
            }
        };
        match reading == Reading::default() {
            true => Ok(Self::dense(matrix)),
            false => refuse(
                "this is a dense array, and options such as --undirected and --transpose are for sparse inputs",
            ),
        }
    }

    pub fn facts(&self) -> Facts {
        match self {
            Self::Listed { file, survey: Survey { stats, shape_known, .. }, .. } => {
                Facts::Sparse(SparseFacts {
                    shape_known: *shape_known,
                    listed: Some(file.size()),
                    ..SparseFacts::estimated(*stats)
                })
            }
            Self::Graph(graph) => {
                let in_memory = matches!(graph, Graph::Borrowed(_));
                Facts::Sparse(SparseFacts {
                    exact: true,
                    in_memory,
                    ..SparseFacts::estimated(*graph.stats())
                })
            }
            Self::Dense { matrix, nominal } => Facts::Dense(DenseFacts {
                shape: matrix.shape().clone(),
                place: Place { dtype: matrix.dtype(), in_memory: matrix.in_memory() },
                nominal: *nominal,
                row_major: matrix.panels().parts() == 1,
                alignment: matrix.alignment(),
            }),
        }
    }
}

impl SparseFacts {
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

impl Facts {
    /// Its size in a file.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Sparse(graph) => graph.bytes(),
            Self::Dense(x) => x.shape.count() * x.place.dtype.size() as u64,
        }
    }
}

/// A path's extension, in lower case.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
