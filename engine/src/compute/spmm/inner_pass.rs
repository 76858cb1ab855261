//! A hop under inner chunks. For each row chunk, the operand's windows pass in order, each adding
//! its tiles to the resident sums, and then the chunk's rows are finished.

use std::ops::Range;

use spmill_matrix::segments;

use super::{
    hop::Hop,
    tiles::{Task, Tiles},
};
use crate::{
    Result,
    data::graph::GraphReader,
    exec::{
        backend::{Call, Terms},
        device_group::Share,
        pipeline::Pass,
        slot::{Packer, Slot},
    },
};

pub struct InnerPass<'a> {
    pub hop: &'a Hop<'a>,
    pub tiles: &'a Tiles,
    pub row_blocks: &'a Share<'a, Range<u64>>,
}

impl<'a> Pass for InnerPass<'a> {
    type Task = Task;
    type Reader = GraphReader<'a>;

    fn tasks(&self) -> impl Iterator<Item = Result<Task>> + Send {
        self.row_blocks.tasks(|numbers| self.tiles.tasks(numbers))
    }

    fn reader(&self) -> GraphReader<'a> {
        self.hop.graph.reader()
    }

    fn load(
        &self,
        task: &Task,
        reader: &mut GraphReader<'a>,
        mut slot: Packer<'_>,
    ) -> Result<Call<'_>> {
        let hop = self.hop;
        match task {
            Task::Accumulate(tile) => {
                let (runs, [columns, weights]) = self.tiles.load(tile, &mut slot)?;
                let x = hop.fetch(hop.operand.ready(), self.tiles.window(tile), &mut slot)?;
                Ok(Call::Accumulate {
                    arithmetic: hop.arithmetic,
                    terms: Terms { columns, weights, x, runs },
                })
            }
            Task::Finish { chunk, first_sum, .. } => {
                let (offsets, values) = hop.load_offsets(chunk, reader, &mut slot)?;
                let (sums_at, first_sums) = slot.input(values.len() - 1);
                let mut next = *first_sum;
                for (first, &[start, end]) in first_sums.iter_mut().zip(values.array_windows()) {
                    *first = next;
                    next += segments((end - start).into()) as u32;
                }
                let factors = hop.load_factors(chunk, false, &mut slot)?;
                hop.finish(chunk, (offsets, sums_at), factors, None, None, slot).map(Call::Finish)
            }
        }
    }

    fn store(&self, task: &Task, call: &Call<'_>, slot: &Slot) -> Result<u64> {
        match task {
            Task::Accumulate(tile) => Ok(tile.entries),
            Task::Finish { chunk, .. } => self.hop.store(chunk, call, slot).map(|()| 0),
        }
    }
}
