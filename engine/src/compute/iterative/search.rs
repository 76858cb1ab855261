//! Finds the value that a method cannot take, so that an error can name its place.

use std::fmt;

use spmill_matrix::{Block, Dtype};
use spmill_storage::Unit;

use super::operator::Matrix;
use crate::{Result, compute::fetch::fetch, exec::host::ExecContext};

/// The values of a dense matrix that are looked at together.
const BATCH: u64 = 16 << 10;

/// A value, and its place.
pub struct Found {
    pub row: u64,
    pub column: u64,
    pub value: f64,
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in row {}, column {}", self.value, self.row, self.column)
    }
}

/// Returns the first value of a matrix that `is_wrong`.
pub fn first_value(
    matrix: &Matrix<'_>,
    is_wrong: impl Fn(f64) -> bool,
    exec: &ExecContext<'_>,
) -> Result<Option<Found>> {
    let progress = exec.io.progress;
    let x = match matrix {
        Matrix::Dense(x) => x,
        Matrix::Sparse(graph) if graph.stats().weights.is_none() => return Ok(None),
        Matrix::Sparse(graph) => {
            let mut first = None;
            progress.begin("checking the weights", graph.stats().rows, Unit::Rows);
            graph.walk(true, progress, |segment| {
                if let Some((column, value)) = segment.entries().find(|entry| is_wrong(entry.1)) {
                    first.get_or_insert(Found {
                        row: segment.at.row,
                        column: column.into(),
                        value,
                    });
                }
                Ok(())
            })?;
            return Ok(first);
        }
    };
    let (height, width) = (x.shape().rows(), x.shape().columns());
    progress.begin("checking the values", height, Unit::Rows);
    for rows in crate::ranges(0..height, (BATCH / width).max(1)) {
        for columns in crate::ranges(0..width, BATCH) {
            let shape = [&rows, &columns].map(|range| (range.end - range.start) as usize);
            let mut values = vec![0.0; shape[0] * shape[1]];
            let block = Block::packed(bytemuck::cast_slice_mut(&mut values), Dtype::F64, shape);
            fetch(exec.cpu.isa, x, [rows.start, columns.start], block)?;
            if let Some(at) = values.iter().position(|&value| is_wrong(value)) {
                let [row, column] = [at / shape[1], at % shape[1]].map(|index| index as u64);
                let (row, column) = (rows.start + row, columns.start + column);
                return Ok(Some(Found { row, column, value: values[at] }));
            }
        }
        progress.advance(rows.end - rows.start)?;
    }
    Ok(None)
}
