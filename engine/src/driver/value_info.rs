//! What a front end is told of a value that does not exist yet, and may tell the engine in its turn.

use serde::{Deserialize, Serialize};
use spmill_matrix::{Dtype, Shape, SparseStats};

use crate::{
    Error, Result,
    data::meta::{DenseMeta, SparseMeta, ValueMeta},
};

/// What is known of a value before it exists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ValueInfo {
    /// Its axes.
    pub shape: Vec<u64>,
    /// The type that it is written in. A sparse matrix without weights has none.
    pub dtype: Option<Dtype>,
    /// The likely number of its entries, if it is sparse.
    pub nnz: Option<u64>,
    /// Whether its shape is sure. That of a table or an edge list may be known only once it is read.
    pub exact: bool,
}

impl ValueInfo {
    pub(super) fn of(meta: &ValueMeta, exact: bool) -> Self {
        match meta {
            ValueMeta::Dense(x) => {
                Self { shape: x.shape.axes().into(), dtype: Some(x.nominal), nnz: None, exact }
            }
            ValueMeta::Sparse(a) => Self {
                shape: a.axes().into(),
                dtype: a.stats.weights,
                nnz: Some(a.stats.nnz),
                exact: exact && a.shape_known,
            },
        }
    }

    pub(super) fn meta(&self) -> Result<ValueMeta> {
        let shape = Shape::new(&self.shape).map_err(Error::job)?;
        let Some(nnz) = self.nnz else {
            return Ok(ValueMeta::Dense(DenseMeta::in_scratch(
                shape,
                self.dtype.unwrap_or(Dtype::F32),
            )));
        };
        let stats = SparseStats::estimate(shape.rows(), shape.columns(), nnz, self.dtype);
        Ok(ValueMeta::Sparse(SparseMeta {
            shape_known: self.exact,
            ..SparseMeta::estimated(stats)
        }))
    }
}
