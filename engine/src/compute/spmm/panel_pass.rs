//! A hop whose operand is resident: its rows are placed, and then each row chunk is one task.

use std::ops::Range;

use spmill_matrix::{
    Block, SEGMENT,
    footprint::{ALIGN, Processor},
    long_rows, segments_of,
};
use spmill_planner::{cut::Chunk, schedule::Schedule};
use spmill_storage::dense::View;

use super::hop::{Hop, Operand};
use crate::{
    Result,
    data::{graph::GraphReader, row_values::RowValues},
    exec::{
        backend::{Call, Data, PanelRows, Runs, Source, Terms},
        device_group::Share,
        pipeline::Pass,
        slot::{Packer, Slot},
    },
};

/// The most bytes in memory that one task places, so that a cancellation is soon seen.
const LONGEST_VIEW: u64 = 256 << 20;

pub struct PanelPass<'a> {
    hop: &'a Hop<'a>,
    schedule: &'a Schedule,
    chunks: &'a Share<'a, Vec<Chunk>>,
    /// The whole operand, if it is read where it lies.
    in_place: Option<Block<View<'a>>>,
}

pub enum Task {
    Place(Range<u64>),
    Multiply(Chunk),
}

impl<'a> PanelPass<'a> {
    pub fn new(
        hop: &'a Hop<'a>,
        schedule: &'a Schedule,
        chunks: &'a Share<'a, Vec<Chunk>>,
    ) -> Result<Self> {
        let in_place = match &hop.operand {
            Operand::Stored(slice, _) if schedule.resident.panels == 0 => {
                Some(slice.matrix.view(0..hop.graph.stats().columns, slice.columns.clone())?)
            }
            _ => None,
        };
        Ok(Self { hop, schedule, chunks, in_place })
    }

    /// The rows that must be placed, in pieces that fit a slot, and a window if they are mapped.
    fn placements(&self) -> impl Iterator<Item = Range<u64>> + Send {
        let (hop, ring) = (self.hop, self.schedule.ring);
        let (Operand::Stored(slice, scales), None) = (&hop.operand, &self.in_place) else {
            return crate::ranges(0..0, 1);
        };
        let (size, scale) =
            (slice.matrix.dtype().size() as u64, hop.arithmetic.real().size() as u64);
        // The rows and the scales are each padded, and the end of the slot is the back end's.
        let (room, views) = (ring.slot_bytes - 4 * ALIGN as u64, hop.views(slice));
        let copied =
            if views { 0 } else { hop.processor.padded(hop.arithmetic.width) as u64 * size };
        let mut step =
            room.checked_div(copied + scale * u64::from(scales.is_some())).unwrap_or(u64::MAX);
        if views {
            let window = if slice.matrix.in_memory() { LONGEST_VIEW } else { ring.window_bytes };
            step = step.min(window / (slice.matrix.panels().widest() * size)).max(1);
        }
        crate::ranges(0..hop.graph.stats().columns, step)
    }

    /// Rows of the resident operand.
    fn operand(&self, rows: Range<u64>) -> Source<'_> {
        let rows = rows.start as usize..rows.end as usize;
        match (&self.in_place, &self.hop.operand) {
            (Some(whole), _) => Source::Host(whole.view().slice(rows, 0..whole.width())),
            (None, &Operand::Panel(panel)) => Source::Panel(PanelRows { panel, rows }),
            (None, Operand::Stored(..)) => Source::Panel(PanelRows { panel: 0, rows }),
        }
    }

    fn load_entries(
        &self,
        chunk: &Chunk,
        reader: &mut GraphReader<'a>,
        slot: &mut Packer<'_>,
    ) -> Result<[Data<'a>; 2]> {
        let (hop, entries) = (self.hop, chunk.entries());
        let (len, real) = ((entries.end - entries.start) as usize, hop.arithmetic.real());
        let lent = reader.lend(entries.clone(), real).filter(|_| hop.processor == Processor::Cpu);
        if let Some((columns, weights)) = lent {
            return Ok([Data::Host(columns), Data::Host(weights)]);
        }
        let (columns_part, columns) = slot.input_from(len, reader.column_offset(entries.start)?);
        let (weights_part, weights) =
            slot.input(hop.graph.stats().weights.map_or(0, |_| len * real.size()));
        reader.entries(entries.start, columns, weights, real)?;
        Ok([Data::Slot(columns_part), Data::Slot(weights_part)])
    }
}

/// Makes a run of each segment of each long row, so that a hub is shared among all threads. A row
/// that is `resumed` counts as long.
fn long_runs(offsets: &[u32], resumed: bool, slot: &mut Packer<'_>) -> Runs {
    let first = usize::from(resumed);
    let rows: Vec<_> =
        (0..first).chain(long_rows(&offsets[first..]).map(|row| first + row)).collect();
    let segments = rows.iter().flat_map(|&row| segments_of(offsets[row]..offsets[row + 1]));
    let count = segments.clone().count();
    let [(starts, all_starts), (ends, all_ends), (targets, all_targets)] =
        [(); 3].map(|()| slot.input(count));
    for (run, entries) in segments.enumerate() {
        (all_starts[run], all_ends[run], all_targets[run]) =
            (entries.start, entries.end, run as u32);
    }
    Runs { starts, ends, targets, skips: 0..0 }
}

impl<'a> Pass for PanelPass<'a> {
    type Task = Task;
    type Reader = GraphReader<'a>;

    fn tasks(&self) -> impl Iterator<Item = Result<Task>> + Send {
        let chunks = self.chunks.tasks(|chunks| chunks.into_iter().map(Task::Multiply).map(Ok));
        self.placements().map(Task::Place).map(Ok).chain(chunks)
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
        match (task, &hop.operand) {
            (Task::Place(rows), Operand::Stored(slice, scales)) => Ok(Call::Place {
                arithmetic: hop.arithmetic,
                from: hop.fetch(slice, rows.clone(), &mut slot)?,
                scales: RowValues::load(*scales, rows, &mut slot)?.0,
                to: PanelRows { panel: 0, rows: rows.start as usize..rows.end as usize },
            }),
            (Task::Place(_), Operand::Panel(_)) => Ok(Call::Nothing),
            (Task::Multiply(chunk), _) => {
                let (offsets, values) = hop.load_offsets(chunk, reader, &mut slot)?;
                let runs = match hop.graph.stats().max_degree > SEGMENT as u64 {
                    true => long_runs(values, chunk.0.within > 0, &mut slot),
                    false => Default::default(),
                };
                let [columns, weights] = self.load_entries(chunk, reader, &mut slot)?;
                let terms =
                    Terms { columns, weights, x: self.operand(0..hop.graph.stats().columns), runs };
                hop.finish(
                    chunk,
                    (offsets, 0..0),
                    Some(terms),
                    Some(&|rows| self.operand(rows)),
                    slot,
                )
            }
        }
    }

    fn store(&self, task: &Task, call: &Call<'_>, slot: &Slot) -> Result<u64> {
        let Task::Multiply(chunk) = task else { return Ok(0) };
        self.hop.store(chunk, call, slot).map(|()| chunk.1.entry - chunk.0.entry)
    }
}
