//! Where a method keeps its vectors, and what it computes with beside them.

use std::{ops::Range, slice};

use spmill_matrix::{Dtype, Number, Shape};
use spmill_storage::{Progress, Unit, checkpoint::CheckpointScope, dense::Dense};

use super::strips::{Kernel, Strip, StripPass};
use crate::{
    Error, Result,
    compute::{
        copy::{copy, copy_rows, in_scratch},
        spgemm::with_real,
    },
    exec::host::ExecContext,
};

pub struct Workspace<'a> {
    /// It has the memory that is not held, and its phases are [`Unreported`].
    pub exec: ExecContext<'a>,
    /// Whether vectors are in memory, and not in scratch.
    pub in_memory: bool,
    /// Their type.
    pub real: Dtype,
    pub strip_rows: u64,
}

impl Workspace<'_> {
    /// Makes a matrix that is yet to be written.
    pub fn vectors(&self, rows: u64, width: u64) -> Result<Dense<'static>> {
        let shape = Shape::new(&[rows, width]).map_err(Error::job)?;
        match self.in_memory {
            true => Ok(Dense::held(shape, self.real)?),
            false => self.exec.scratch(shape, self.real),
        }
    }

    /// Makes another matrix of the same shape.
    pub fn like(&self, other: &Dense<'_>) -> Result<Dense<'static>> {
        self.vectors(other.shape().rows(), other.shape().columns())
    }

    /// Returns a copy of some columns of any matrix.
    pub fn load(&self, from: &Dense<'_>, columns: &Range<u64>) -> Result<Dense<'static>> {
        let rows = from.shape().rows();
        let to = self.vectors(rows, columns.end - columns.start)?;
        copy_rows(&self.exec, "loading", (from, [0, columns.start]), (&to, 0..rows)).map(|()| to)
    }

    /// Copies a matrix to the file of a checkpoint.
    pub fn save(&self, from: &Dense<'_>, checkpoint: &CheckpointScope) -> Result<Dense<'static>> {
        let to = in_scratch(checkpoint, from.shape().clone(), from.dtype(), self.exec.io)?;
        copy(&self.exec, "saving", from, None, &to).map(|()| to)
    }

    /// Returns the matrix that was saved in a checkpoint, if all of it is still there.
    pub fn saved(
        &self,
        checkpoint: &CheckpointScope,
        axes: [u64; 2],
        dtype: Dtype,
    ) -> Result<Option<Dense<'static>>> {
        let shape = Shape::new(&axes).map_err(Error::job)?;
        Ok(Some(in_scratch(checkpoint, shape, dtype, self.exec.io)?).filter(Dense::is_written))
    }

    pub fn run(&self, pass: StripPass<'_>, kernel: Kernel<'_>) -> Result<Vec<f64>> {
        pass.run(self.strip_rows, &self.exec, kernel)
    }

    /// Returns the sum of each column of some vectors.
    pub fn column_sums(&self, x: &Dense<'_>) -> Result<Vec<f64>> {
        self.fold_columns(x, |sum, value| sum + value)
    }

    /// Folds each column of some vectors from 0. `fold` must also join the folds of two stretches.
    pub fn fold_columns(
        &self,
        x: &Dense<'_>,
        fold: impl Fn(f64, f64) -> f64 + Sync,
    ) -> Result<Vec<f64>> {
        let (width, real) = (x.shape().columns() as usize, self.real);
        let pass = StripPass {
            reads: slice::from_ref(x),
            totals: width,
            merge: Some(&fold),
            ..StripPass::default()
        };
        self.run(pass, &|Strip { inputs, totals, .. }| {
            with_real!(real, T => for row in inputs[0].values::<T>().chunks_exact(width) {
                let pairs = totals.iter_mut().zip(row);
                pairs.for_each(|(total, value)| *total = fold(*total, value.widen()));
            });
        })
    }
}

/// The progress of the many short phases inside an iteration, which only looks for a cancellation.
pub struct Unreported<'a>(pub &'a dyn Progress);

impl<'a> Unreported<'a> {
    /// Returns the context in which those phases run.
    pub fn context(&'a self, exec: &ExecContext<'a>) -> ExecContext<'a> {
        let mut exec = exec.with_less_memory(0);
        exec.io.progress = self;
        exec
    }
}

impl Progress for Unreported<'_> {
    fn begin(&self, _: &str, _: u64, _: Unit) {}

    fn advance(&self, _: u64) -> spmill_storage::Result<()> {
        self.0.advance(0)
    }

    fn note(&self, text: &str) {
        self.0.note(text);
    }
}
