//! A chain in a pass of its own. Readers compute a tile of every result, and writers store them.

use std::ops::Range;

use spmill_matrix::Block;
use spmill_planner::schedule::Tiles;
use spmill_storage::{Unit, dense::Dense};

use super::program::RowProgram;
use crate::{
    Result,
    data::row_values::Wanted,
    exec::{
        backend::Call,
        host::ExecContext,
        pipeline::Pass,
        slot::{Packer, Slot},
    },
};

impl RowProgram<'_> {
    /// Fills whatever the `drafts` of its results lack, in at least so many `row_chunks`. Returns the
    /// number of those.
    pub fn fill(
        &self,
        drafts: &[Dense<'_>],
        row_chunks: u64,
        exec: &ExecContext<'_>,
    ) -> Result<u64> {
        let (rows, progress) = (drafts[0].shape().rows(), exec.io.progress);
        let mut demand = self.size.demand(rows, self.row_bytes(drafts), &exec.machine);
        demand.row_chunks = row_chunks;
        let tiles = demand.cut(&exec.machine)?;
        let lacking = unwritten(drafts, 0..rows);
        progress.begin("computing fused steps", lacking.end - lacking.start, Unit::Rows);
        let pass = ChainPass { program: self, tiles, drafts };
        exec.run_pass(tiles.ring, &pass)?;
        Ok(tiles.counts()[0])
    }
}

/// Returns the part of `rows` from the first that any of the `drafts` lacks.
pub(super) fn unwritten(drafts: &[Dense<'_>], rows: Range<u64>) -> Range<u64> {
    let lacking = |draft: &Dense<'_>| draft.unwritten(rows.clone(), &(0..draft.shape().columns()));
    drafts.iter().map(|draft| lacking(draft).start).min().unwrap_or(rows.end)..rows.end
}

/// Computes some `rows` of a program's results in a slot, where [`write_tile`] finds them.
pub(super) fn compute_tile(
    program: &RowProgram<'_>,
    drafts: &[Dense<'_>],
    rows: &Range<u64>,
    handed_over: Option<Block<&[u8]>>,
    mut slot: Packer<'_>,
) -> spmill_storage::Result<()> {
    let outputs = Vec::from_iter(drafts.iter().map(|draft| {
        slot.hand_on(draft.dtype(), tile_shape(draft, rows), draft.file_offset([rows.start, 0]))
    }));
    program.compute(&Wanted::from(rows), handed_over, (0, outputs), slot)
}

pub(super) fn write_tile(
    drafts: &[Dense<'_>],
    rows: &Range<u64>,
    slot: &Slot,
) -> spmill_storage::Result<()> {
    drafts.iter().enumerate().try_for_each(|(index, draft)| {
        draft.write([rows.start, 0], slot.handed_on(index, draft.dtype(), tile_shape(draft, rows)))
    })
}

fn tile_shape(draft: &Dense<'_>, rows: &Range<u64>) -> [usize; 2] {
    [(rows.end - rows.start) as usize, draft.shape().columns() as usize]
}

struct ChainPass<'p> {
    program: &'p RowProgram<'p>,
    tiles: Tiles,
    drafts: &'p [Dense<'p>],
}

impl Pass for ChainPass<'_> {
    type Task = Range<u64>;
    type Reader = ();

    fn tasks(&self) -> impl Iterator<Item = Result<Range<u64>>> + Send {
        let lacking = self.tiles.iter().map(|tile| unwritten(self.drafts, tile.rows));
        lacking.filter(|rows| !rows.is_empty()).map(Ok)
    }

    fn reader(&self) {}

    fn load(&self, rows: &Range<u64>, (): &mut (), slot: Packer<'_>) -> Result<Call<'_>> {
        compute_tile(self.program, self.drafts, rows, None, slot)?;
        Ok(Call::Nothing)
    }

    fn store(&self, rows: &Range<u64>, _: &Call<'_>, slot: &Slot) -> Result<u64> {
        write_tile(self.drafts, rows, slot)?;
        Ok(rows.end - rows.start)
    }
}
