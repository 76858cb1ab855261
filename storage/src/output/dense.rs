//! The formats of dense results. Those that hold bare values in C order are filled in place, by
//! position. The others are written in one pass from a matrix that is complete.

use std::path::Path;

use spmill_matrix::{Dtype, Shape};

use super::{buffered, csv, text};
use crate::{
    File, Ids, IoContext, Result, Unit, array::safetensors, dense::Dense, input::extension, npy,
};

/// A format that dense matrices are written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DenseFormat {
    /// NumPy's.
    Npy,
    /// One tensor, named after its step.
    Safetensors,
    /// Values with no header.
    Raw,
    /// Matrix Market's `array` form.
    MatrixMarket,
    /// A line for each row, after its id.
    Csv,
    /// A list for each row, beside its id.
    #[cfg(feature = "parquet")]
    Parquet,
}

impl DenseFormat {
    /// The format that a file's name stands for, or what to name it.
    pub fn of(path: &Path) -> std::result::Result<Self, &'static str> {
        match &*extension(path) {
            "npy" => Ok(Self::Npy),
            "safetensors" => Ok(Self::Safetensors),
            "mtx" => Ok(Self::MatrixMarket),
            "csv" => Ok(Self::Csv),
            #[cfg(feature = "parquet")]
            "parquet" => Ok(Self::Parquet),
            #[cfg(not(feature = "parquet"))]
            "parquet" => Err("this build writes no Parquet; turn on spmill's feature `parquet`"),
            _ => Err(
                "a dense result is written as .npy, .safetensors, .parquet, .csv or .mtx; name \
                      it so, or use --format raw",
            ),
        }
    }

    /// Whether it holds bare values in C order, and so is filled by position.
    pub fn is_filled_in_place(self) -> bool {
        matches!(self, Self::Npy | Self::Safetensors | Self::Raw)
    }

    /// Whether it has a place for the ids of its rows.
    pub fn is_table(self) -> bool {
        !matches!(self, Self::Npy | Self::Safetensors | Self::Raw | Self::MatrixMarket)
    }

    /// Says why a matrix of this shape and type cannot be written, if it cannot.
    pub fn check(self, shape: &Shape, dtype: Dtype) -> std::result::Result<(), &'static str> {
        match self {
            Self::Npy if dtype == Dtype::Bf16 => Err(
                "NumPy has no bf16; name the output .safetensors, or choose another type with --dtype",
            ),
            Self::Npy | Self::Safetensors | Self::Raw => Ok(()),
            _ if shape.axes().len() > 2 => {
                Err("this format has two axes, and the result is a batch; write it as .npy")
            }
            _ => Ok(()),
        }
    }

    /// Begins the matrix called `name` in the file `to`, if this format is filled in place.
    pub fn begin(
        self,
        to: &File,
        name: &str,
        shape: &Shape,
        dtype: Dtype,
    ) -> Result<Option<Dense<'static>>> {
        let header = match self {
            Self::Npy => npy::Header::new(dtype, shape.axes()).to_bytes(),
            Self::Safetensors => safetensors::header(name, shape.axes(), dtype),
            Self::Raw => Vec::new(),
            _ => return Ok(None),
        };
        to.write_at(0, &header)?;
        let (start, panels) = (header.len() as u64, shape.panels());
        Ok(Some(Dense::in_file(to.clone(), start, shape.clone(), dtype, panels)))
    }

    /// Writes a complete matrix to the empty file `to`, unless it was filled in place.
    pub fn finish(
        self,
        matrix: &Dense<'_>,
        name: &str,
        ids: Option<&Ids>,
        to: &File,
        io: IoContext<'_>,
    ) -> Result<()> {
        if self.is_table() {
            io.progress.begin("exporting", matrix.shape().rows(), Unit::Rows);
        }
        match self {
            Self::Npy | Self::Safetensors | Self::Raw => Ok(()),
            Self::MatrixMarket => buffered(to, |out| text::array(matrix, out, io)),
            Self::Csv => buffered(to, |out| csv::rows(matrix, name, ids, out, io)),
            #[cfg(feature = "parquet")]
            Self::Parquet => buffered(to, |out| super::parquet::rows(matrix, name, ids, out, io)),
        }
    }
}
