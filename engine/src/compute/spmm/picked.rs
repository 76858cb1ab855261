//! The part of a graph that the last hop needs, when only some rows are wanted.

use spmill_matrix::{Codec, Dtype};
use spmill_storage::{IoContext, StoreWriter, Unit};

use crate::{
    Result,
    compute::select::RowSelection,
    data::{
        graph::Graph,
        row_values::{RowValues, RowWriter},
    },
};

/// The picked rows of a graph, one after another. Each has the same segments, and so the same bits.
pub struct Subgraph {
    pub graph: Graph<'static>,
    /// How much further on each row's entries are in the whole graph, if an arg is wanted.
    pub shifts: Option<RowValues>,
}

impl Subgraph {
    pub fn new(
        whole: &Graph<'_>,
        RowSelection(picks): &RowSelection,
        arg: bool,
        io: IoContext<'_>,
    ) -> Result<Self> {
        let (stats, count) = (whole.stats(), picks.len());
        let end = |at: u64| picks.get::<u32>(at..at + 1).map(|id| u64::from(id[0]));
        let span = end(0)?..end(count - 1)? + 1;
        io.progress.begin("taking the chosen rows", span.end - span.start, Unit::Rows);

        let mut writer = StoreWriter::new(
            io.scratch_file()?,
            [count, stats.columns],
            stats.weights,
            Codec::Raw,
        )?;
        let mut shifts = arg.then(|| RowWriter::new(Dtype::I64, io)).transpose()?;
        let (mut ids, mut row, mut entries) = (picks.iter::<u32>(), 0, 0);
        let mut next = ids.next().transpose()?;
        whole.walk_rows(span, true, io.progress, |segment| {
            if next != Some(segment.at.row as u32) {
                return Ok(());
            }
            if let (Some(shifts), 0) = (&mut shifts, segment.at.within) {
                // An empty row's arg is the whole graph's count of entries already.
                shifts.push(if segment.degree == 0 { 0 } else { segment.at.entry - entries })?;
            }
            segment.entries().try_for_each(|(column, weight)| writer.push(row, column, weight))?;
            entries += segment.columns.len() as u64;
            if segment.is_last() {
                (row, next) = (row + 1, ids.next().transpose()?);
            }
            Ok(())
        })?;
        Ok(Self {
            graph: Graph::Stored(writer.finish()?),
            shifts: shifts.map(RowWriter::finish).transpose()?,
        })
    }
}
