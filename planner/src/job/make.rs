//! The operations that make a matrix: from a file of another format, or from nothing.

use serde::Serialize;
use spmill_matrix::{Codec, Distribution};

use super::{Operand, setters};

/// The same matrix, in the format that the output's name says: an import or an export.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Convert {
    /// The matrix.
    pub x: Operand,
    /// The codec of an `.spm` output.
    pub codec: Option<Codec>,
}

impl Convert {
    /// Converts `x`.
    pub fn new(x: impl Into<Operand>) -> Self {
        Self { x: x.into(), codec: None }
    }

    setters! {
        /// Sets the codec of an `.spm` output.
        codec: Codec,
    }
}

/// Random data, which depends on these fields alone.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Generate {
    /// What it looks like.
    pub kind: Distribution,
    /// A graph's nodes.
    pub nodes: Option<u64>,
    /// A graph's entries.
    pub edges: Option<u64>,
    /// A dense matrix's axes.
    pub shape: Option<Vec<u64>>,
    /// The seed. The default is 0.
    pub seed: Option<u64>,
}

impl Generate {
    /// A graph needs `nodes` and `edges`, and a dense matrix its `shape`.
    pub fn new(kind: Distribution) -> Self {
        Self { kind, nodes: None, edges: None, shape: None, seed: None }
    }

    setters! {
        /// Sets a graph's nodes.
        nodes: u64,
        /// Sets a graph's entries.
        edges: u64,
        /// Sets a dense matrix's axes.
        shape: impl Into<Vec<u64>>,
        /// Sets the seed.
        seed: u64,
    }
}
