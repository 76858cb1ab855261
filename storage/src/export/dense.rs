//! The formats of dense results. Those that hold bare values in C order are filled in place, by
//! position. The others are written in one pass from a complete matrix.

use std::path::Path;

use spmill_matrix::{Dtype, Shape};

use super::{buffered, csv, text};
use crate::{
    checkpoint::IoContext,
    dense::Dense,
    formats::{array::safetensors, npy},
    ids::Ids,
    io::{File, Result, Unit, extension},
};

/// A format that dense matrices are written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DenseFormat {
    /// NumPy's `.npy`.
    Npy,
    /// One tensor, named after its step.
    Safetensors,
    /// Values with no header.
    Raw,
    /// Matrix Market's `array` form.
    MatrixMarket,
    /// CSV with a line for each row, which starts with the row's id if it has one.
    Csv,
    /// Parquet with a list for each row, beside the row's id if it has one.
    #[cfg(feature = "parquet")]
    Parquet,
}

impl DenseFormat {
    /// The format that a file's extension stands for, or advice on what to name the file.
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
                      it so, or use \0--format=raw\0",
            ),
        }
    }

    /// Whether the format holds bare values in C order, and so is filled by position.
    pub fn is_filled_in_place(self) -> bool {
        matches!(self, Self::Npy | Self::Safetensors | Self::Raw)
    }

    /// Whether the format has a column for the ids of the rows.
    pub fn is_table(self) -> bool {
        !matches!(self, Self::Npy | Self::Safetensors | Self::Raw | Self::MatrixMarket)
    }

    /// Says why a matrix of this shape and type cannot be written, if it cannot.
    pub fn check(self, shape: &Shape, dtype: Dtype) -> std::result::Result<(), &'static str> {
        match self {
            Self::Npy if dtype == Dtype::Bf16 => Err(
                "NumPy has no bf16; name the output .safetensors, or choose another type with \0--dtype\0",
            ),
            Self::Npy | Self::Safetensors | Self::Raw => Ok(()),
            _ if shape.axes().len() > 2 => {
                Err("this format has two axes, and the result is a batch; write it as .npy")
            }
            _ => Ok(()),
        }
    }

    /// If this format is filled in place, writes the header of the matrix called `name` to `to`,
    /// and returns the matrix to fill.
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
            Self::Parquet => {
                buffered(to, |out| super::parquet::rows::write(matrix, name, ids, out, io))
            }
        }
    }
}
