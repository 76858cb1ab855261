//! Reductions along a whole axis: of a dense matrix's columns, and of a sparse matrix's rows or columns.
//!
//! Each is computed in f64 and in the order of the rows, so no bit depends on how they are cut.

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_matrix::{Block, BlockMut, Dtype};
use spmill_planner::{expression::Fold, schedule::Tile};
use spmill_storage::{Buffer, NoProgress, Progress, Unit, dense::Dense};

use super::copy::{fill, write_rows};
use crate::{
    Result,
    data::graph::{Graph, WALK_BYTES},
    exec::host::ExecContext,
};

/// The running fold of each column of a dense matrix.
pub struct ColumnFolds {
    fold: Fold,
    /// Each column's sum, extreme or mean, and then each one's sum of squared deviations.
    memory: Buffer,
}

impl ColumnFolds {
    /// The memory that each column takes.
    pub const COLUMN_BYTES: u64 = 16;

    pub fn new(fold: Fold, columns: u64) -> Result<Self> {
        let mut folds =
            Self { fold, memory: Buffer::new((columns * Self::COLUMN_BYTES) as usize)? };
        match fold {
            Fold::Min => folds.state()[0].fill(f64::INFINITY),
            Fold::Max => folds.state()[0].fill(f64::NEG_INFINITY),
            _ => {}
        }
        Ok(folds)
    }

    fn state(&mut self) -> [&mut [f64]; 2] {
        let both: &mut [f64] = cast_slice_mut(&mut self.memory);
        both.split_at_mut(both.len() / 2).into()
    }

    /// Takes the `values` of a tile, row by row. Each column's rows must come in order.
    pub fn add<T: Copy + Into<f64>>(&mut self, tile: &Tile, values: &[T]) {
        let (fold, columns) = (self.fold, tile.columns.start as usize..tile.columns.end as usize);
        let [totals, squares] = self.state().map(|all| &mut all[columns.clone()]);
        for (index, row) in tile.rows.clone().zip(values.chunks_exact(columns.len())) {
            let pairs = totals.iter_mut().zip(row.iter().map(|&value| value.into()));
            let pick = |is_better: bool, value: f64, old| {
                if is_better | value.is_nan() { value } else { old }
            };
            match fold {
                Fold::Sum | Fold::Mean => pairs.for_each(|(sum, value)| *sum += value),
                Fold::Min => pairs.for_each(|(old, value)| *old = pick(value < *old, value, *old)),
                Fold::Max => pairs.for_each(|(old, value)| *old = pick(value > *old, value, *old)),
                // Welford's update, which does not cancel when the mean is large.
                Fold::Std => {
                    let share = 1.0 / (index + 1) as f64;
                    for ((mean, value), squares) in pairs.zip(&mut *squares) {
                        let deviation = value - *mean;
                        *mean += deviation * share;
                        *squares += deviation * (value - *mean);
                    }
                }
            }
        }
    }

    /// Writes the folds of so many `rows` to the vector `to`.
    pub fn finish(mut self, rows: u64, to: &Dense<'_>, exec: &ExecContext<'_>) -> Result<()> {
        let (fold, [totals, squares]) = (self.fold, self.state());
        for (total, squares) in totals.iter_mut().zip(squares) {
            match fold {
                Fold::Mean => *total /= rows as f64,
                Fold::Std => *total = (*squares / rows as f64).sqrt(),
                _ => {}
            }
        }
        write_vector(exec, totals, to, 0)
    }
}

/// Writes the sum of each row of a sparse matrix, over `divisor`, to the vector `to`.
pub fn row_sums(
    exec: &ExecContext<'_>,
    graph: &Graph<'_>,
    divisor: f64,
    to: &Dense<'_>,
) -> Result<()> {
    let source = |first: u64, mut rows: BlockMut<'_>| {
        let (range, sums) = (first..first + rows.rows() as u64, rows.values_mut::<f64>());
        sums.fill(0.0);
        graph.walk_rows(range, true, &NoProgress, |segment| {
            let sum = &mut sums[(segment.at.row - first) as usize];
            segment.weights.iter().for_each(|weight| *sum += weight);
            Ok(())
        })?;
        sums.iter_mut().for_each(|sum| *sum /= divisor);
        Ok(())
    };
    fill(exec, "summing rows", Dtype::F64, source, None, to)
}

/// As [`row_sums`], for each column. Each walk over the matrix sums as many columns as fit.
pub fn column_sums(
    exec: &ExecContext<'_>,
    graph: &Graph<'_>,
    divisor: f64,
    to: &Dense<'_>,
) -> Result<()> {
    let (stats, io) = (graph.stats(), exec.io);
    let at_once = (io.memory.0 - 2 * WALK_BYTES) / 8;
    io.progress.begin("summing columns", stats.rows * stats.columns.div_ceil(at_once), Unit::Rows);
    for columns in crate::ranges(0..stats.columns, at_once) {
        let mut memory = Buffer::new(8 * (columns.end - columns.start) as usize)?;
        let sums: &mut [f64] = cast_slice_mut(&mut memory);
        add_columns(graph, columns.start, sums, io.progress, |_| {})?;
        sums.iter_mut().for_each(|sum| *sum /= divisor);
        write_vector(exec, sums, to, columns.start)?;
    }
    Ok(())
}

/// Walks a sparse matrix once, and adds the weights of the columns from `first` on to their `sums`.
/// `on_loop` is given the index of each sum that a loop adds to.
pub fn add_columns(
    graph: &Graph<'_>,
    first: u64,
    sums: &mut [f64],
    progress: &dyn Progress,
    mut on_loop: impl FnMut(usize),
) -> Result<()> {
    graph.walk(true, progress, |segment| {
        for (column, weight) in segment.entries() {
            let index = u64::from(column).wrapping_sub(first) as usize;
            if let Some(sum) = sums.get_mut(index) {
                *sum += weight;
                if u64::from(column) == segment.at.row {
                    on_loop(index);
                }
            }
        }
        Ok(())
    })
}

fn write_vector(exec: &ExecContext<'_>, values: &[f64], to: &Dense<'_>, first: u64) -> Result<()> {
    if values.is_empty() {
        return Ok(());
    }
    let values = Block::packed(cast_slice(values), Dtype::F64, [values.len(), 1]);
    write_rows(exec.cpu.isa, values, to, [first, 0])
}
