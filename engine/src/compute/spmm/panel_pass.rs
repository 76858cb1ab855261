//! A hop whose operand is resident: its rows are placed, and then each row chunk is one task.

use std::{iter, ops::Range};

use spmill_kernels::cuda;
use spmill_matrix::{Block, SEGMENT, footprint::Processor, long_rows, segments_of};
use spmill_planner::{cut::Chunk, schedule::Schedule};
use spmill_storage::dense::View;

use super::{
    gpu_cache::{ChunkInputs, GpuCache},
    hop::{Hop, Operand},
    panel_load::PanelLoad,
};
use crate::{
    Result,
    data::graph::GraphReader,
    exec::{
        backend::{Call, Data, Finish, Kept, PanelRows, Runs, Source, Terms},
        device_group::Share,
        pipeline::Pass,
        slot::{Packer, Slot},
    },
};

pub struct PanelPass<'a> {
    hop: &'a Hop<'a>,
    schedule: &'a Schedule,
    chunks: &'a Share<'a, Vec<Chunk>>,
    cache: Option<&'a GpuCache>,
    /// The whole operand, if it is read where it lies.
    in_place: Option<Block<View<'a>>>,
    /// How it comes to its panel, unless it is there or needs none.
    placement: Option<PanelLoad<'a>>,
    /// The first operand of the next panel, if it is placed while this hop runs.
    upcoming: Option<&'a PanelLoad<'a>>,
}

pub enum Task {
    Place(Range<u64>),
    Multiply(Chunk),
    /// These rows are the next panel's.
    PlaceUpcoming(Range<u64>),
}

impl<'a> PanelPass<'a> {
    pub fn new(
        hop: &'a Hop<'a>,
        upcoming: Option<&'a PanelLoad<'a>>,
        schedule: &'a Schedule,
        chunks: &'a Share<'a, Vec<Chunk>>,
        cache: Option<&'a GpuCache>,
    ) -> Result<Self> {
        let (rows, mut in_place, mut placement) = (hop.graph.stats().columns, None, None);
        match &hop.operand {
            Operand::Stored(slice, _) if schedule.resident.panels == 0 => {
                in_place = Some(slice.matrix.view(0..rows, slice.columns.clone())?);
            }
            &Operand::Stored(ref slice, scales) => {
                placement = Some(PanelLoad { from: slice.clone(), scales, rows, panel: 0 });
            }
            Operand::Panel(_) => {}
        }
        Ok(Self { hop, schedule, chunks, cache, in_place, placement, upcoming })
    }

    fn pieces(
        &self,
        of: Option<&PanelLoad<'_>>,
    ) -> impl Iterator<Item = Range<u64>> + Send + use<> {
        of.map(|placement| placement.pieces(self.hop, self.schedule.ring)).into_iter().flatten()
    }

    fn load_chunk(
        &self,
        chunk: &Chunk,
        reader: &mut GraphReader<'a>,
        slot: &mut Packer<'_>,
    ) -> Result<ChunkInputs<'a>> {
        let hop = self.hop;
        let (offsets, values) = hop.load_offsets(chunk, reader, slot)?;
        let mut order = 0..0;
        if hop.processor == Processor::Gpu
            && cuda::is_narrow(self.schedule.panels.widest() as usize)
        {
            let (part, rows) = slot.input(values.len() - 1);
            cuda::order_rows(values, rows);
            order = part;
        }
        let runs = match hop.graph.stats().max_degree > SEGMENT as u64 {
            true => long_runs(values, chunk.0.within > 0, slot),
            false => Runs::default(),
        };
        let entries = self.load_entries(chunk, reader, slot)?;
        let factors = hop.load_factors(chunk, self.cache.is_some(), slot)?;
        Ok(ChunkInputs { offsets, order, runs, entries, factors })
    }

    fn multiply(
        &self,
        chunk: &Chunk,
        reader: &mut GraphReader<'a>,
        mut slot: Packer<'_>,
    ) -> Result<Call<'_>> {
        let hop = self.hop;
        let mut load = |slot: &mut Packer<'_>| self.load_chunk(chunk, reader, slot);
        let (inputs, kept) = match self.cache {
            Some(cache) => cache.get_or_load((hop.plan, chunk), &mut slot, load)?,
            None => (load(&mut slot)?, Kept::default()),
        };
        let ChunkInputs { offsets, order, runs, entries: [columns, weights], factors } = inputs;
        let terms = Terms { columns, weights, x: self.operand(0..hop.graph.stats().columns), runs };
        let resident = &|rows| self.operand(rows);
        let finish =
            hop.finish(chunk, (offsets, 0..0), factors, Some(terms), Some(resident), slot)?;
        Ok(Call::Finish(Finish { order, kept, ..finish }))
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

/// Takes from each in turn, and then whatever is left of the longer.
fn alternate<T>(
    one: impl Iterator<Item = T>,
    other: impl Iterator<Item = T>,
) -> impl Iterator<Item = T> {
    let (mut one, mut other) = (one.fuse(), other.fuse());
    let pairs = iter::repeat_with(move || [one.next(), other.next()]);
    pairs.take_while(|pair| pair.iter().any(Option::is_some)).flatten().flatten()
}

impl<'a> Pass for PanelPass<'a> {
    type Task = Task;
    type Reader = GraphReader<'a>;

    fn tasks(&self) -> impl Iterator<Item = Result<Task>> + Send {
        let chunks = self.chunks.tasks(|chunks| chunks.into_iter().map(Task::Multiply).map(Ok));
        let upcoming = self.pieces(self.upcoming).map(Task::PlaceUpcoming).map(Ok);
        let own = self.pieces(self.placement.as_ref()).map(Task::Place).map(Ok);
        own.chain(alternate(chunks, upcoming))
    }

    fn reader(&self) -> GraphReader<'a> {
        self.hop.graph.reader()
    }

    fn load(
        &self,
        task: &Task,
        reader: &mut GraphReader<'a>,
        slot: Packer<'_>,
    ) -> Result<Call<'_>> {
        let (placement, rows) = match task {
            Task::Multiply(chunk) => return self.multiply(chunk, reader, slot),
            Task::Place(rows) => (self.placement.as_ref(), rows),
            Task::PlaceUpcoming(rows) => (self.upcoming, rows),
        };
        placement.expect("it made the task").load(self.hop, rows, slot)
    }

    fn store(&self, task: &Task, call: &Call<'_>, slot: &Slot) -> Result<u64> {
        let Task::Multiply(chunk) = task else { return Ok(0) };
        self.hop.store(chunk, call, slot).map(|()| chunk.1.entry - chunk.0.entry)
    }
}
