//! The operations that make a matrix: from a file of another format, or from nothing.

use spmill_matrix::{Codec, Distribution};

use crate::{
    job::{
        JobError,
        description::{Description, OperandList},
        keys::operation,
    },
    operand::Operand,
    setters::setters,
};

operation! {
    /// The same matrix, in the format that the output's name says: an import or an export.
    Convert {
        /// The matrix.
        x: Operand,
        /// The codec of an `.spm` output.
        codec: Option<Codec>,
        /// Whether a dense matrix of one column, or of one row, becomes a vector.
        vector: Option<bool>,
    }
}

impl Convert {
    /// Converts `x`.
    pub fn new(x: impl Into<Operand>) -> Self {
        Self { x: x.into(), codec: None, vector: None }
    }

    setters! {
        /// Sets the codec of an `.spm` output.
        codec: Codec,
        /// Makes a vector of a dense matrix that has one column or one row.
        vector: bool,
    }
}

impl Description for Convert {
    fn operands(&self) -> Result<OperandList, JobError> {
        Ok(OperandList::default().graphs([&self.x]))
    }

    fn is_ranked(&self, is_ranked: &dyn Fn(&Operand) -> bool) -> bool {
        self.x == self.x.bare().transpose(false) && is_ranked(&self.x)
    }

    fn sparse_way(&self) -> &'static str {
        "An output such as .spm or .npz keeps it sparse"
    }
}

operation! {
    /// Random data, which depends on these fields alone.
    Generate {
        /// What it looks like.
        kind: Distribution,
        /// A graph's nodes.
        nodes: Option<u64> { "minimum": 1 },
        /// A graph's entries.
        edges: Option<u64>,
        /// A dense matrix's axes.
        shape: Option<Vec<u64>> { "minItems": 1 },
        /// The seed. The default is 0.
        seed: Option<u64>,
    }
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

impl Description for Generate {
    fn operands(&self) -> Result<OperandList, JobError> {
        Ok(OperandList::default())
    }
}
