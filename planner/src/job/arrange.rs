//! The operations that move values, and compute none.

use serde::Serialize;
use spmill_matrix::named;

use super::{Indices, Operand, setters};

/// Some rows and columns of a dense matrix. Integers stay integers.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Select {
    /// The matrix.
    pub x: Operand,
    /// The rows. The default is all.
    pub rows: Option<Indices>,
    /// The columns. The default is all.
    pub columns: Option<Indices>,
}

impl Select {
    /// All of `x`.
    pub fn new(x: impl Into<Operand>) -> Self {
        Self { x: x.into(), rows: None, columns: None }
    }

    setters! {
        /// Takes only these rows.
        rows: impl Into<Indices>,
        /// Takes only these columns.
        columns: impl Into<Indices>,
    }
}

/// Rows of zeros, with the rows of `x` among them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Scatter {
    /// The rows or, with `classes`, their labels.
    pub x: Operand,
    /// Where each goes. The default is where it is.
    pub rows: Option<Indices>,
    /// The rows of the result. The default is a mask's length or, without `rows`, that of `x`.
    pub size: Option<u64>,
    /// The number of classes, for labels that are to be one-hot encoded.
    pub classes: Option<u64>,
}

impl Scatter {
    /// Scatters `x`.
    pub fn new(x: impl Into<Operand>) -> Self {
        Self { x: x.into(), rows: None, size: None, classes: None }
    }

    setters! {
        /// Says where each row goes.
        rows: impl Into<Indices>,
        /// Sets the rows of the result.
        size: u64,
        /// Takes `x` for labels below this number, and encodes them one-hot.
        classes: u64,
    }
}

named! {
    /// The way in which matrices are joined.
    Axis as "axis" {
        /// One below the other.
        Rows = "rows",
        /// Side by side.
        Columns = "columns",
    }
}

/// Dense matrices, joined.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Concat {
    /// The matrices.
    pub parts: Vec<Operand>,
    /// How they are joined.
    pub axis: Axis,
}

impl Concat {
    /// Joins `parts` along `axis`.
    pub fn new(parts: impl IntoIterator<Item: Into<Operand>>, axis: Axis) -> Self {
        Self { parts: parts.into_iter().map(Into::into).collect(), axis }
    }
}
