//! A pass over some of a file's columns.

use std::sync::Arc;

use super::{
    BATCH, Footer,
    column::{BadRows, ColumnScan},
    groups::RowGroup,
    pages::Pages,
    sizes::page_limit,
};
use crate::{
    checkpoint::IoContext,
    entries::Position,
    io::{Error, Result},
    table::{Heading, PartScan, RowParser},
    text::Batch,
};

impl Footer {
    /// Begins a pass over one of the table's `headings`, or over several that are not lists, after
    /// the first `skipped` of its rows.
    pub fn scan<'a, R: RowParser + 'a>(
        &self,
        headings: &[Heading],
        chosen: &[usize],
        rows: Arc<R>,
        skipped: u64,
        io: IoContext<'a>,
    ) -> Result<Box<dyn PartScan<R::Batch> + 'a>> {
        let limit = page_limit(self, chosen.len(), io.memory)?;
        // A part without rows need not have the table's columns.
        let chosen = chosen.iter().filter(|_| self.rows() > 0);
        let columns: Option<_> =
            chosen.map(|&at| ColumnScan::new(self, at, &headings[at])).collect();
        let mut reading = ParquetScan {
            groups: self.groups(),
            pages: Arc::new(Pages::new(self.file.clone(), limit)),
            columns: columns.ok_or_else(|| self.file.invalid("it changed while it was read"))?,
            rows,
            io,
            batch: R::Batch::default(),
            start: self.rows.start,
            next: self.rows.start,
            group_end: self.rows.start,
        };
        reading.pass(self.rows.start + skipped.min(self.rows()))?;
        Ok(Box::new(reading))
    }
}

struct ParquetScan<'a, R: RowParser> {
    groups: Box<dyn Iterator<Item = Result<Arc<RowGroup>>>>,
    pages: Arc<Pages>,
    columns: Vec<ColumnScan>,
    rows: Arc<R>,
    io: IoContext<'a>,
    batch: R::Batch,
    /// Rows of the file: the first of the pass, the next to be decoded, and the end of its group.
    start: u64,
    next: u64,
    group_end: u64,
}

impl<R: RowParser> ParquetScan<'_, R> {
    fn at_row(&self, row: u64, problem: &str) -> Error {
        let found = self.pages.failure();
        found.unwrap_or_else(|| self.pages.file.invalid(format!("row {row} (from 0): {problem}")))
    }

    /// Skips to `row`. Only the earlier rows of its own row group are decoded.
    fn pass(&mut self, row: u64) -> Result<()> {
        self.enter_group_of(row)?;
        while self.next < row
            && let count @ 1.. = self.decode(row - self.next)?
        {
            self.next += count as u64;
            self.io.progress.advance(0)?;
        }
        self.io.progress.advance(self.next - self.start)
    }

    /// Moves on to the start of the group that holds `row`, or else to the end of the last.
    fn enter_group_of(&mut self, row: u64) -> Result<()> {
        while let Some(group) = self.groups.next().transpose()? {
            self.group_end = group.rows.end;
            if group.rows.end > row {
                self.next = group.rows.start;
                let begun = self.columns.iter_mut().try_for_each(|x| x.begin(&group, &self.pages));
                return begun.map_err(|problem| self.at_row(self.next, &problem));
            }
        }
        self.next = self.group_end;
        Ok(())
    }

    /// Decodes the next rows of each column, and returns their number.
    fn decode(&mut self, most: u64) -> Result<usize> {
        if self.next == self.group_end {
            self.enter_group_of(self.next)?;
        }
        let width: u64 = self.columns.iter().map(ColumnScan::width).sum();
        let count =
            (BATCH / width.max(1)).max(1).min(self.group_end - self.next).min(most) as usize;
        if count > 0 {
            let read = self.columns.iter_mut().try_for_each(|column| column.read(count));
            read.map_err(|(row, problem): BadRows| self.at_row(self.next + row, &problem))?;
        }
        Ok(count)
    }

    /// Adds the `count` rows that were last decoded to the batch.
    fn fill(&mut self, count: usize) -> Result<()> {
        let columns: Vec<_> = self.columns.iter().map(ColumnScan::cells).collect();
        let width = self.columns.first().map_or(1, ColumnScan::width) as usize;
        let mut row = Vec::new();
        for at in 0..count {
            let cells = if let [only] = &columns[..] {
                &only[at * width..][..width]
            } else {
                row.clear();
                row.extend(columns.iter().map(|cells| cells[at]));
                &row[..]
            };
            if let Err(problem) = self.rows.row(cells, &mut self.batch) {
                return Err(self.at_row(self.next + at as u64, &problem));
            }
        }
        Ok(())
    }
}

impl<R: RowParser> PartScan<R::Batch> for ParquetScan<'_, R> {
    fn advance(&mut self) -> Result<bool> {
        let count = self.decode(u64::MAX)?;
        self.batch.clear();
        match self.columns.iter().find_map(ColumnScan::unevenness) {
            Some(problem) if count == 0 => return Err(self.at_row(self.start, &problem)),
            // The rows are decoded but not used, until the one of another length is found and
            // reported.
            Some(_) => {}
            None => self.fill(count)?,
        }
        self.next += count as u64;
        self.io.progress.advance(count as u64).map(|()| count > 0)
    }

    fn batch(&mut self) -> &mut R::Batch {
        &mut self.batch
    }

    fn position(&self) -> Position {
        Position::at(self.next - self.start)
    }
}
