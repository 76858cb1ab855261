//! Reads X once, and makes of it all that the hops need: its panels, an unscaled copy, and hop 0.

use std::{collections::BTreeMap, ops::Range};

use spmill_kernels::cpu::{Isa, make_operand};
use spmill_matrix::Dtype;
use spmill_planner::schedule::{
    Demand, DenseLocation, Schedule, SpmmProblem, Staging, Tile, Tiles,
};
use spmill_storage::{IoContext, Unit, checkpoint::CheckpointScope, dense::Dense};

use super::{
    column_slice::ColumnSlice,
    epilogue::Epilogue,
    staged::{DenseOperand, StagedPanels},
};
use crate::{
    Result,
    compute::{copy::copy, fetch::fetch, select::RowSelection},
    data::row_values::RowValues,
    exec::{
        backend::Call,
        host::ExecContext,
        pipeline::Pass,
        slot::{Packer, Slot},
    },
};

/// Hop 0 is taken from the same pass only if a writer's allowance holds a few of its rows.
const LONGEST_CARRIED_ROW: u64 = 64 << 10;

pub struct Layout<'l, 'a> {
    pub x: &'l Dense<'a>,
    /// The scales that the schedule's staging applies, if it applies any.
    pub scales: Option<&'l RowValues>,
    /// The rows that hop 0 has, if not all, and its draft, if it is a result.
    pub picks: Option<&'l RowSelection>,
    pub hop_0: Option<&'l Dense<'a>>,
    /// The panels that are still to be multiplied.
    pub lacking: &'l [Range<u64>],
    pub problem: &'l SpmmProblem,
    pub schedule: &'l Schedule,
    pub checkpoint: CheckpointScope,
}

/// One form of X, and where its columns go.
struct Copy<'l> {
    dtype: Dtype,
    scales: Option<&'l RowValues>,
    /// Each slice follows the first column of X that it takes.
    slices: Vec<(u64, ColumnSlice<'static>)>,
}

impl<'l, 'a> Layout<'l, 'a> {
    /// Whether there is a pass to make, and so much `memory` is plenty for it.
    pub fn can_overlap(&self, memory: u64) -> bool {
        let has_pass = self.schedule.staging.is_some() || self.schedule.stages_origin;
        has_pass && self.row_bytes() <= LONGEST_CARRIED_ROW.min(memory / 256)
    }

    pub fn run(&self, exec: &ExecContext<'_>) -> Result<DenseOperand<'a>> {
        let (staging, mut copies) = (self.schedule.staging, Vec::new());
        let staged =
            staging.map(|staging| self.stage(staging, &mut copies, exec.io)).transpose()?;
        let origin = if self.schedule.stages_origin {
            let origin = self.open("origin", self.problem.real(), exec.io)?;
            let slices = vec![(0, ColumnSlice::of(&origin, &(0..self.problem.width)))];
            copies.push(Copy { dtype: origin.dtype(), scales: None, slices });
            Some(origin)
        } else {
            scales_rows(self.schedule).then(|| self.x.clone())
        };

        let slices = copies.iter().flat_map(|copy| &copy.slices);
        let first_row = slices.map(|(_, slice)| slice.unwritten().start).min();
        let rows = first_row.unwrap_or(self.x.shape().rows())..self.x.shape().rows();
        let carries_hop_0 = rows.start == 0 && self.row_bytes() <= LONGEST_CARRIED_ROW;
        if !rows.is_empty() {
            self.copy(rows, &copies, self.hop_0.filter(|_| carries_hop_0), exec)?;
        }
        if let Some(hop_0) = self.hop_0.filter(|_| !carries_hop_0) {
            copy_hop_0(exec, self.x, self.picks, hop_0)?;
        }
        Ok(DenseOperand { x: self.x.clone(), staged, scales: None, origin })
    }

    /// Makes room for the panels, in memory for the first few, and adds the copy that fills it.
    fn stage(
        &self,
        staging: Staging,
        copies: &mut Vec<Copy<'l>>,
        io: IoContext<'_>,
    ) -> Result<StagedPanels> {
        let form = if staging.scaled { "scaled" } else { "unscaled" };
        let file = self.open(&format!("{form} {}", staging.dtype), staging.dtype, io)?;
        let number = |columns: &Range<u64>| self.schedule.panels.locate(columns.start).0;

        // Where an earlier run left all the panels, X need not be read again.
        let is_there = |columns| ColumnSlice::of(&file, columns).unwritten().is_empty();
        let room = if self.lacking.iter().all(is_there) { 0 } else { self.schedule.cache.panels };
        let (in_memory, spilled) = self.lacking.split_at(self.lacking.len().min(room as usize));

        let (mut held, mut slices) = (BTreeMap::new(), Vec::new());
        for columns in in_memory {
            let panel = StagedPanels::allocate(self.x.shape().rows(), columns, staging.dtype)?;
            slices
                .push((columns.start, ColumnSlice::of(&panel, &(0..columns.end - columns.start))));
            held.insert(number(columns), panel);
        }
        for neighbours in spilled.chunk_by(|one, next| one.end == next.start) {
            let columns = neighbours[0].start..neighbours[neighbours.len() - 1].end;
            slices.push((columns.start, ColumnSlice::of(&file, &columns)));
        }
        copies.push(Copy { dtype: staging.dtype, scales: self.scales, slices });
        Ok(StagedPanels::new(file, held, spilled.iter().map(number)))
    }

    /// A copy of X in the schedule's panels, with whatever an earlier run wrote of it.
    fn open(&self, name: &str, dtype: Dtype, io: IoContext<'_>) -> Result<Dense<'static>> {
        let panels = self.schedule.panels;
        let checkpoint = self.checkpoint.only_child(format_args!("{} panels", panels.parts()));
        let file = checkpoint.child(name).file(io)?;
        Ok(Dense::scratch(file, self.x.shape().clone(), dtype, panels))
    }

    fn copy(
        &self,
        rows: Range<u64>,
        copies: &[Copy<'_>],
        hop_0: Option<&Dense<'a>>,
        exec: &ExecContext<'_>,
    ) -> Result<()> {
        let (x, width, isa) = (self.x, self.problem.width, exec.cpu.isa);
        let converted = copies.iter().filter(|copy| copy.converts(x));
        let value_bytes = converted.map(|copy| copy.dtype.size() as u64).sum();
        let read = DenseLocation { dtype: x.dtype(), in_memory: false };
        let demand = Demand {
            whole_rows: true,
            operand_bytes: [value_bytes, size_of::<f64>() as u64],
            ..Demand::new([rows.end - rows.start, width], read)
        };
        let tiles = demand.cut(&exec.machine)?.below(rows.start);
        let hop_0 = hop_0.map(|draft| Epilogue {
            isa,
            out: Some(ColumnSlice::of(draft, &(0..width))),
            term: None,
            picks: self.picks,
            sieve: self.picks,
        });

        let (progress, bytes) = (exec.io.progress, (rows.end - rows.start) * self.row_bytes());
        progress.begin("laying out the features", bytes, Unit::Bytes);
        let pass = LayoutPass { isa, x, tiles, copies, hop_0 };
        exec.run_pass(tiles.ring, &pass)
    }

    fn row_bytes(&self) -> u64 {
        self.problem.width * self.x.dtype().size() as u64
    }
}

/// Returns whether a schedule scales the rows of X as it lays them out.
pub fn scales_rows(schedule: &Schedule) -> bool {
    schedule.staging.is_some_and(|staging| staging.scaled)
}

/// Fills hop 0 in a pass of its own.
pub fn copy_hop_0(
    exec: &ExecContext<'_>,
    x: &Dense<'_>,
    picks: Option<&RowSelection>,
    draft: &Dense<'_>,
) -> Result<()> {
    match picks {
        Some(picks) => picks.listed().gather(exec, x, draft),
        None => copy(exec, "copying hop 0", x, None, draft),
    }
}

impl Copy<'_> {
    fn converts(&self, x: &Dense<'_>) -> bool {
        self.dtype != x.dtype() || self.scales.is_some()
    }
}

/// A task's slot holds its rows of X, and then each copy of them that is converted.
struct LayoutPass<'l> {
    isa: Isa,
    x: &'l Dense<'l>,
    tiles: Tiles,
    copies: &'l [Copy<'l>],
    hop_0: Option<Epilogue<'l>>,
}

impl Pass for LayoutPass<'_> {
    type Task = Tile;
    type Reader = ();

    fn tasks(&self) -> impl Iterator<Item = Result<Tile>> + Send {
        self.tiles.iter().map(Ok)
    }

    fn reader(&self) {}

    fn load(&self, tile: &Tile, (): &mut (), mut slot: Packer<'_>) -> Result<Call<'_>> {
        let mut rows =
            slot.hand_on(self.x.dtype(), tile.shape(), self.x.file_offset(tile.corner()));
        fetch(self.isa, self.x, tile.corner(), rows.view_mut())?;
        for copy in self.copies.iter().filter(|copy| copy.converts(self.x)) {
            let (_, scales) = RowValues::load(copy.scales, &tile.rows, &mut slot)?;
            make_operand(
                self.isa,
                rows.view(),
                scales,
                slot.hand_on(copy.dtype, tile.shape(), None),
            )?;
        }
        Ok(Call::Nothing)
    }

    fn store(&self, tile: &Tile, _: &Call<'_>, slot: &Slot) -> Result<u64> {
        let (read, mut converted) = (slot.handed_on(0, self.x.dtype(), tile.shape()), 0);
        for copy in self.copies {
            let mut rows = read;
            if copy.converts(self.x) {
                converted += 1;
                rows = slot.handed_on(converted, copy.dtype, tile.shape());
            }
            for &(start, ref slice) in &copy.slices {
                let columns = start as usize..start as usize + slice.width();
                slice.write(tile.rows.start, rows.slice(0..rows.rows(), columns))?;
            }
        }
        if let Some(hop_0) = &self.hop_0 {
            hop_0.take(tile.rows.start, read)?;
        }
        Ok(read.bytes().len() as u64)
    }
}
