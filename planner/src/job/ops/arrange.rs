//! The operations that move values, and compute none.

use spmill_matrix::named;

use crate::{
    job::{
        JobError,
        description::{Description, OperandList},
        indices::Indices,
        keys::{key_values, operation},
    },
    operand::Operand,
    setters::setters,
};

operation! {
    /// Some rows and columns of a matrix. Integers stay integers.
    Select {
        /// The matrix.
        x: Operand,
        /// The rows. The default is all.
        rows: Option<Indices>,
        /// The columns. The default is all.
        columns: Option<Indices>,
        /// Whether a sparse `x` gives a sparse result. The default is to write its zeros out.
        sparse: Option<bool>,
    }
}

impl Select {
    /// All of `x`.
    pub fn new(x: impl Into<Operand>) -> Self {
        Self { x: x.into(), rows: None, columns: None, sparse: None }
    }

    setters! {
        /// Takes only these rows.
        rows: impl Into<Indices>,
        /// Takes only these columns.
        columns: impl Into<Indices>,
        /// Keeps a sparse operand sparse.
        sparse: bool,
    }
}

impl Description for Select {
    fn operands(&self) -> Result<OperandList, JobError> {
        let x = match self.sparse {
            Some(true) => OperandList::default().graphs([&self.x]),
            _ => OperandList::default().values([&self.x]),
        };
        Ok(x.indices(&self.rows).indices(&self.columns))
    }

    fn sparse_way(&self) -> &'static str {
        "With `sparse = true`, `select` keeps it sparse"
    }
}

operation! {
    /// Rows of zeros, with the rows of `x` among them.
    Scatter {
        /// The rows or, with `classes`, their labels.
        x: Operand,
        /// Where each goes. The default is where it is.
        rows: Option<Indices>,
        /// The rows of the result. The default is a mask's length or, without `rows`, that of `x`.
        size: Option<u64>,
        /// The number of classes, for labels that are to be one-hot encoded.
        classes: Option<u64>,
    }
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

impl Description for Scatter {
    fn operands(&self) -> Result<OperandList, JobError> {
        let (list, x) = (OperandList::default(), [&self.x]);
        Ok(if self.classes.is_some() { list.labels(x) } else { list.values(x) }.indices(&self.rows))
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

key_values!(Axis);

operation! {
    /// Dense matrices, joined.
    Concat {
        /// The matrices.
        parts: Vec<Operand>,
        /// How they are joined.
        axis: Axis,
    }
}

impl Concat {
    /// Joins `parts` along `axis`.
    pub fn new(parts: impl IntoIterator<Item: Into<Operand>>, axis: Axis) -> Self {
        Self { parts: parts.into_iter().map(Into::into).collect(), axis }
    }
}

impl Description for Concat {
    fn operands(&self) -> Result<OperandList, JobError> {
        Ok(OperandList::default().values(&self.parts))
    }
}
