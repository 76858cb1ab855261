//! Dense inputs that must be decoded into scratch before they can be read by position.

use spmill_matrix::{Dtype, Shape};

use super::Dense;
use crate::{checkpoint::IoContext, io::Result};

/// A dense input in a form that cannot be read by position.
pub trait Decoder: Send + Sync {
    /// What is known of the matrix before it is read.
    fn sketch(&self) -> Sketch;

    /// Decodes the whole matrix into scratch.
    fn decode(&self, io: IoContext<'_>) -> Result<Decoded>;

    /// Whether decoding is the work of one thread within [`IoContext::FLOOR`], as inflating is. Other
    /// work may then go on beside it.
    fn is_serial(&self) -> bool {
        false
    }

    /// Reads the whole input, only to find any damage.
    fn check(&self, io: IoContext<'_>) -> Result<()> {
        self.decode(io).map(drop)
    }
}

/// The shape and types that decoding will give.
#[derive(Clone, Debug)]
pub struct Sketch {
    /// The name of the input's format.
    pub format: &'static str,
    /// The shape of the matrix.
    pub shape: Shape,
    /// The type in which the values will be stored.
    pub dtype: Dtype,
    /// The default type of results that are computed from the matrix.
    pub nominal: Dtype,
    /// False if the shape or the types are estimates from the start of the file.
    pub exact: bool,
    /// The size in bytes of what will be read.
    pub bytes: u64,
}

impl Sketch {
    /// Describes values whose shape and type are sure, and that are decoded to that type.
    pub(crate) fn exactly(format: &'static str, shape: Shape, dtype: Dtype, bytes: u64) -> Self {
        Self { format, shape, dtype, nominal: dtype, exact: true, bytes }
    }
}

/// A dense input, ready for use.
#[derive(Clone, Debug)]
pub struct Decoded {
    /// The values.
    pub matrix: Dense<'static>,
    /// The default type of results that are computed from the matrix.
    pub nominal: Dtype,
}
