//! Where the panels of one result go.
//!
//! A file takes a panel's rows only if they are its whole rows, so a *mosaic* in scratch stands in
//! for it until all are there. The panel of columns a to b starts a whole columns into that file,
//! whatever the other panels are. So a later run keeps those that are complete, and cuts the rest anew.

use std::{collections::BTreeSet, ops::Range};

use spmill_matrix::{Shape, Split};
use spmill_storage::{File, IoContext, checkpoint::CheckpointScope, dense::Dense};

use super::hop::Strip;
use crate::{Result, compute::copy::assemble, exec::host::ExecContext};

pub struct Target<'a> {
    draft: Dense<'a>,
    checkpoint: CheckpointScope,
    /// The file, and the columns at which its panels meet, from 0 to the last.
    mosaic: Option<(File, Vec<u64>)>,
}

impl<'a> Target<'a> {
    /// With whatever an earlier run left on `checkpoint`.
    pub fn new(draft: Dense<'a>, checkpoint: CheckpointScope, io: IoContext<'_>) -> Result<Self> {
        let seams = checkpoint.state().filter(|_| !draft.in_memory() && !draft.is_written());
        let mosaic =
            seams.map(|seams| checkpoint.file(io).map(|file| (file, seams))).transpose()?;
        Ok(Self { draft, checkpoint, mosaic })
    }

    pub fn draft(&self) -> &Dense<'a> {
        &self.draft
    }

    /// Where some columns go, if they lie in one panel.
    pub fn strip(&self, columns: &Range<u64>) -> Option<Strip<'a>> {
        let Some((file, seams)) = &self.mosaic else {
            return Some(Strip::of(&self.draft, columns));
        };
        let after = seams.partition_point(|&seam| seam <= columns.start);
        let panel = seams[after - 1]..seams[after];
        (columns.end <= panel.end).then(|| Strip {
            matrix: self.panels(file, &panel, 1),
            columns: columns.start - panel.start..columns.end - panel.start,
        })
    }

    /// The rows that these columns still lack.
    pub fn unwritten(&self, columns: &Range<u64>) -> Range<u64> {
        let shape = self.draft.shape();
        let rows = self.draft.unwritten(0..shape.rows(), &(0..shape.columns()));
        match self.mosaic.as_ref().and_then(|_| self.strip(columns)) {
            Some(Strip { matrix, .. }) => matrix.unwritten(rows, &(0..matrix.shape().columns())),
            None => rows,
        }
    }

    /// The edges of the panels that are complete.
    pub fn finished_edges(&self) -> impl Iterator<Item = u64> {
        let panels = self.mosaic.iter().flat_map(|(_, seams)| seams.array_windows().copied());
        panels.filter(|&[start, end]| self.unwritten(&(start..end)).is_empty()).flatten()
    }

    /// Makes a panel of each of these ranges that it lacks. None of them cuts into a complete one.
    pub fn cut<'r>(
        &mut self,
        ranges: impl Iterator<Item = &'r Range<u64>>,
        io: IoContext<'_>,
    ) -> Result<()> {
        let (rows, width) = (self.draft.shape().rows(), self.draft.shape().columns());
        if self.draft.in_memory() {
            return Ok(());
        }
        let lacking: Vec<_> =
            ranges.filter(|columns| !self.unwritten(columns).is_empty()).collect();
        if lacking.is_empty() || self.mosaic.is_none() && *lacking[0] == (0..width) {
            return Ok(());
        }
        let (file, seams) = match self.mosaic.take() {
            Some(mosaic) => mosaic,
            None => self
                .checkpoint
                .file(io)
                .and_then(|file| file.clear().map(|()| (file, vec![0, width])))?,
        };
        let (mut seams, column_bytes) =
            (BTreeSet::from_iter(seams), rows * self.draft.dtype().size() as u64);
        let is_panel = |columns: &Range<u64>| {
            seams.range(columns.start..=columns.end).eq([&columns.start, &columns.end])
        };
        let anew: Vec<_> = lacking.into_iter().filter(|columns| !is_panel(columns)).collect();
        for columns in anew {
            file.forget(columns.start * column_bytes..columns.end * column_bytes)?;
            seams.extract_if(columns.clone(), |_| true).for_each(drop);
            seams.extend([columns.start, columns.end]);
        }
        self.checkpoint.set_state(&self.mosaic.insert((file, seams.into_iter().collect())).1);
        Ok(())
    }

    /// Puts the panels together in the draft.
    pub fn assemble(self, exec: &ExecContext<'_>) -> Result<()> {
        if let Some((file, seams)) = &self.mosaic {
            let alike = seams.array_windows().map(|&[start, end]| start..end).collect::<Vec<_>>();
            let alike = alike.chunk_by(|one, next| one.end - one.start == next.end - next.start);
            let runs = alike.map(|run| {
                let columns = run[0].start..run[run.len() - 1].end;
                ([0, columns.start], self.panels(file, &columns, run.len() as u64))
            });
            assemble(exec, &runs.collect::<Vec<_>>(), &self.draft)?;
        }
        self.checkpoint.clear();
        Ok(())
    }

    /// Some neighbouring panels of one width.
    fn panels(&self, file: &File, columns: &Range<u64>, count: u64) -> Dense<'static> {
        let (rows, width, dtype) =
            (self.draft.shape().rows(), columns.end - columns.start, self.draft.dtype());
        let shape = Shape::new(&[rows, width]).expect("it is a part of the draft");
        Dense::in_file(
            file.clone(),
            columns.start * rows * dtype.size() as u64,
            shape,
            dtype,
            Split::even(width, count),
        )
    }
}
