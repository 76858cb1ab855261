//! The states that an operand can be in, from a file that is only opened to a matrix that is ready.

use std::sync::Arc;

use spmill_matrix::Dtype;
use spmill_planner::schedule::DenseLocation;
use spmill_storage::{
    IoContext, Listed,
    dense::Dense,
    input::{Decoded, Decoder, Sketch},
};

use super::{
    graph::Graph,
    meta::{DenseMeta, SparseMeta, ValueMeta},
};
use crate::Result;

/// An input, or a result that is complete.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a job has few")]
pub enum Value<'a> {
    /// A sparse input that has still to be imported.
    Listed(Listed),
    /// A dense input that has still to be decoded.
    Encoded(Encoded),
    Graph(Graph<'a>),
    /// `nominal` is the type of results that are made from the matrix. A result that is not written
    /// to a file is kept unrounded, and so may be stored in a wider type than that.
    Dense {
        matrix: Dense<'a>,
        nominal: Dtype,
    },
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

    pub fn meta(&self) -> ValueMeta {
        match self {
            Self::Listed(listed) => ValueMeta::Sparse(SparseMeta {
                shape_known: listed.shape_known(),
                listed: Some(listed.bytes),
                ..SparseMeta::estimated(listed.estimate())
            }),
            Self::Encoded(encoded) => ValueMeta::Dense(encoded.meta()),
            Self::Graph(graph) => ValueMeta::Sparse(SparseMeta::of(graph)),
            Self::Dense { matrix, nominal } => ValueMeta::Dense(DenseMeta {
                shape: matrix.shape().clone(),
                place: DenseLocation { dtype: matrix.dtype(), in_memory: matrix.in_memory() },
                nominal: *nominal,
                row_major: matrix.panels().parts() == 1,
                alignment: matrix.alignment(),
                is_fused: matrix.is_computed(),
            }),
        }
    }
}

/// A dense input, such as a table of text, that is decoded to scratch when it is first used.
#[derive(Clone)]
pub struct Encoded {
    pub decoder: Arc<dyn Decoder>,
    pub transpose: bool,
}

impl Encoded {
    fn meta(&self) -> DenseMeta {
        let Sketch { shape, dtype, nominal, .. } = self.decoder.sketch();
        let shape = if self.transpose { shape.reversed() } else { shape };
        let meta = DenseMeta::in_scratch(shape, dtype);
        DenseMeta { nominal, row_major: meta.row_major && !self.transpose, ..meta }
    }

    pub fn decode(&self, io: IoContext<'_>) -> Result<Value<'static>> {
        let Decoded { matrix, nominal } = self.decoder.decode(io)?;
        let matrix = if self.transpose { matrix.transposed() } else { matrix };
        Ok(Value::Dense { matrix, nominal })
    }
}
