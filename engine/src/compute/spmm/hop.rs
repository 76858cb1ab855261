//! One hop of one panel: what it reads and writes, and how its rows get into and out of a slot.
//! Both kinds of pass finish their rows here.

use std::ops::Range;

use spmill_kernels::{Arithmetic, Blend, Seam};
use spmill_matrix::{Block, Dtype, footprint::Processor};
use spmill_planner::cut::Chunk;

use super::{
    column_slice::ColumnSlice,
    epilogue::{Epilogue, write_args},
    hop_plan::HopPlan,
};
use crate::{
    Result,
    data::{
        graph::{Graph, GraphReader},
        row_values::{RowValues, Wanted},
    },
    exec::{
        backend::{Call, Data, Finish, Kept, PanelRows, Sink, SlotRows, Source, Terms},
        slot::{Packer, Part, Slot},
    },
};

/// Where a hop's operand is.
#[derive(Clone)]
pub enum Operand<'a> {
    /// It is in a file or in the host's memory, and still lacks any scales that come with it.
    Stored(ColumnSlice<'a>, Option<&'a RowValues>),
    /// It is in one of the back end's panels, where the hop before left it.
    Panel(usize),
}

impl<'a> Operand<'a> {
    /// Of two panels, the one that it is not in, and is not placed in.
    pub fn other_panel(&self) -> usize {
        if matches!(self, Self::Panel(1)) { 0 } else { 1 }
    }

    /// The rows of an operand that streams past in windows.
    pub fn ready(&self) -> &ColumnSlice<'a> {
        let Self::Stored(slice, None) = self else {
            unreachable!("the planner stages an operand whose windows are not ready to use")
        };
        slice
    }
}

/// Where a hop leaves the operand of the next.
pub enum Next<'a> {
    Nowhere,
    Stored(ColumnSlice<'a>),
    Panel(usize),
}

pub struct Hop<'a> {
    pub graph: Graph<'a>,
    pub plan: &'a HopPlan<'a>,
    pub arithmetic: Arithmetic,
    pub processor: Processor,
    /// Whether the schedule has room to map a file's rows, rather than read them into a slot.
    pub maps_windows: bool,
    pub operand: Operand<'a>,
    pub adds_loops: bool,
    /// Hop 0, if the hop teleports to it or has fixed rows.
    pub origin: Option<ColumnSlice<'a>>,
    pub blend: Blend,
    pub epilogue: Epilogue<'a>,
    pub arg: Option<ColumnSlice<'a>>,
    pub next: Next<'a>,
}

/// Where a slot has the factors of a chunk's rows.
#[derive(Clone)]
pub struct FactorParts {
    has_loop: Part,
    scales: Part,
    fixed: Part,
    next_scales: Part,
}

/// Gives some rows of an operand that the back end holds.
pub type ResidentRows<'r, 'c> = &'r dyn Fn(Range<u64>) -> Source<'c>;

impl<'a> Hop<'a> {
    /// Whether the rows of `slice` are handed to the back end where they lie.
    pub fn views(&self, slice: &ColumnSlice<'_>) -> bool {
        self.processor == Processor::Cpu
            && (self.maps_windows || slice.matrix.in_memory())
            && slice.matrix.is_viewable(&slice.columns)
    }

    /// Some rows of `slice`, mapped or borrowed if they can be, and otherwise copied.
    pub fn fetch(
        &self,
        slice: &ColumnSlice<'a>,
        rows: Range<u64>,
        slot: &mut Packer<'_>,
    ) -> Result<Source<'a>> {
        match self.views(slice) {
            true => Ok(Source::View(slice.matrix.view(rows, slice.columns.clone())?)),
            // Padding would be much of a row this narrow.
            false if slice.width() < 4 => {
                self.copy_as(slice, &Wanted::Range(rows), slice.width(), slot)
            }
            false => self.copy_in(slice, &Wanted::Range(rows), slot),
        }
    }

    /// Some rows of `slice`, copied to the slot.
    fn copy_in(
        &self,
        slice: &ColumnSlice<'_>,
        rows: &Wanted<'_>,
        slot: &mut Packer<'_>,
    ) -> Result<Source<'a>> {
        self.copy_as(slice, rows, self.processor.padded(slice.width()), slot)
    }

    fn copy_as(
        &self,
        slice: &ColumnSlice<'_>,
        rows: &Wanted<'_>,
        stride: usize,
        slot: &mut Packer<'_>,
    ) -> Result<Source<'a>> {
        let (count, width, dtype) = (rows.len(), slice.width(), slice.matrix.dtype());
        let offset =
            if let Wanted::Range(rows) = rows { slice.file_offset(rows.start) } else { None };
        let (part, bytes) = slot.input_from(count * stride * dtype.size(), offset);
        let mut into = Block::new(bytes, dtype, [count, width], stride);
        rows.read(&slice.matrix, slice.columns.start, &mut into)?;
        Ok(Source::Slot(SlotRows { part, dtype, rows: count }))
    }

    /// Where each row's entries start within the chunk, and where the last row's end.
    pub fn load_offsets<'s: 'v, 'v>(
        &self,
        chunk: &Chunk,
        reader: &mut GraphReader<'_>,
        slot: &mut Packer<'s>,
    ) -> Result<(Data<'a>, &'v [u32])>
    where
        'a: 'v,
    {
        let (rows, entries) = (chunk.rows(), chunk.entries());
        if let (Graph::Borrowed(csr), Processor::Cpu) = (&self.graph, self.processor)
            && let Some(offsets) = csr.narrow_offsets()
            && rows == (0..csr.stats().rows)
            && entries == (0..csr.stats().nnz)
        {
            return Ok((Data::Host(bytemuck::cast_slice(offsets)), offsets));
        }
        let (part, values) = slot.input((rows.end - rows.start) as usize + 1);
        let mut wide = [0; 2048];
        let batches = (rows.start..).step_by(wide.len()).zip(values.chunks_mut(wide.len()));
        for (first, values) in batches {
            reader.offsets(first, &mut wide[..values.len()])?;
            for (value, &offset) in values.iter_mut().zip(&wide) {
                *value = (offset.max(entries.start).min(entries.end) - entries.start) as u32;
            }
        }
        Ok((Data::Slot(part), values))
    }

    /// Loads the factors of a chunk's rows. Those that a next hop needs are left out if there is none,
    /// unless the chunk is loaded `for_any_hop`.
    pub fn load_factors(
        &self,
        chunk: &Chunk,
        for_any_hop: bool,
        slot: &mut Packer<'_>,
    ) -> Result<FactorParts> {
        let (rows, factors) = (chunk.finished_rows(), &self.plan.factors);
        let mut load = |values: &Option<RowValues>| {
            RowValues::load(values.as_ref(), &rows, slot).map(|(part, _)| part)
        };
        let (has_loop, scales) = (load(&factors.has_loop)?, load(&factors.result_scales)?);
        let next_scales = match self.next {
            Next::Nowhere if !for_any_hop => 0..0,
            _ if factors.scales_sides_alike() => scales.clone(),
            _ => load(&factors.operand_scales)?,
        };
        Ok(FactorParts { has_loop, scales, fixed: load(&factors.fixed)?, next_scales })
    }

    /// The call that finishes a chunk.
    pub fn finish<'c>(
        &'c self,
        chunk: &Chunk,
        (offsets, sums_at): (Data<'c>, Part),
        FactorParts { has_loop, scales, fixed, next_scales }: FactorParts,
        terms: Option<Terms<'c>>,
        resident: Option<ResidentRows<'_, 'c>>,
        mut slot: Packer<'_>,
    ) -> Result<Finish<'c>> {
        let (Chunk(start, end), rows) = (chunk, chunk.finished_rows());
        let (own, own_at) = self.load_own_rows(&rows, resident, &mut slot)?;
        let origin = self.load_origin(&rows, &mut slot)?;

        // The back end finds its outputs in the slot in this order.
        let out = self
            .epilogue
            .is_wanted()
            .then(|| self.sink(self.epilogue.direct(), self.arithmetic.real(), &rows, &mut slot));
        let arg = self.arg.as_ref().map(|arg| {
            self.sink(self.plan.shifts.is_none().then_some(arg), Dtype::I64, &rows, &mut slot)
        });
        let next = match &self.next {
            Next::Nowhere => None,
            Next::Stored(slice) => {
                Some(self.sink(Some(slice), self.arithmetic.operand, &rows, &mut slot))
            }
            &Next::Panel(panel) => {
                Some(Sink::Panel(PanelRows { panel, rows: rows.start as usize..rows.end as usize }))
            }
        };
        Ok(Finish {
            arithmetic: self.arithmetic,
            terms,
            rows: chunk.rows().count(),
            offsets,
            order: 0..0,
            kept: Kept::default(),
            sums_at,
            seam: Seam {
                first_entry: start.entry,
                resumed: start.within,
                suspends: end.within > 0,
            },
            own,
            own_at,
            has_loop,
            scales,
            origin,
            blend: self.blend,
            fixed,
            next_scales,
            out,
            arg,
            next,
        })
    }

    /// The operand's rows that are added as unit loops and, unless they are in the order of `rows`,
    /// which of them belongs to each.
    fn load_own_rows<'c>(
        &'c self,
        rows: &Range<u64>,
        resident: Option<ResidentRows<'_, 'c>>,
        slot: &mut Packer<'_>,
    ) -> Result<(Option<Source<'c>>, Part)> {
        if !self.adds_loops {
            return Ok((None, 0..0));
        }
        let (part, places) = load_places(self.plan.own_at.as_ref(), rows, slot)?;
        Ok(match (resident, places) {
            (Some(resident), Wanted::Range(rows)) => (Some(resident(rows)), 0..0),
            (Some(resident), Wanted::Picked(_)) => {
                (Some(resident(0..self.graph.stats().columns)), part)
            }
            (None, places) => (Some(self.copy_in(self.operand.ready(), &places, slot)?), 0..0),
        })
    }

    fn load_origin(&self, rows: &Range<u64>, slot: &mut Packer<'_>) -> Result<Option<Source<'a>>> {
        let Some(origin) = &self.origin else { return Ok(None) };
        let (_, nodes) = load_places(self.plan.nodes.as_ref().map(|nodes| &nodes.0), rows, slot)?;
        self.copy_in(origin, &nodes, slot).map(Some)
    }

    /// Rows that need no more work go straight to their slice if that is in memory, and otherwise wait
    /// in the slot in its type. Without a slice, they wait there as `dtype`.
    fn sink(
        &self,
        to: Option<&ColumnSlice<'a>>,
        dtype: Dtype,
        rows: &Range<u64>,
        slot: &mut Packer<'_>,
    ) -> Sink<'a> {
        if let (Some(to), Processor::Cpu) = (to, self.processor)
            && let Some(in_place) = to.matrix.claim(rows.clone(), to.columns.clone())
        {
            return Sink::Host(in_place);
        }
        let (count, dtype) =
            ((rows.end - rows.start) as usize, to.map_or(dtype, |to| to.matrix.dtype()));
        let offset = to.and_then(|to| to.file_offset(rows.start));
        let part = slot.output_to(count * self.arithmetic.width * dtype.size(), offset);
        Sink::Slot(SlotRows { part, dtype, rows: count })
    }

    /// Writes whatever a finished chunk left in its slot.
    pub fn store(&self, chunk: &Chunk, call: &Call<'_>, slot: &Slot) -> Result<()> {
        let Call::Finish(Finish { out, arg, next, .. }) = call else { return Ok(()) };
        let waiting = |sink: &Option<Sink<'_>>| match sink {
            Some(Sink::Slot(SlotRows { part, dtype, rows })) => {
                Some(Block::packed(slot.bytes(part), *dtype, [*rows, self.arithmetic.width]))
            }
            _ => None,
        };
        let first = chunk.0.row;
        if let Some(rows) = waiting(out) {
            match self.epilogue.direct() {
                Some(slice) => slice.write(first, rows)?,
                None => self.epilogue.take(first, rows)?,
            }
        }
        if let (Some(rows), Some(slice)) = (waiting(arg), &self.arg) {
            match &self.plan.shifts {
                Some(shifts) => write_args(shifts, chunk.finished_rows(), rows, slice)?,
                None => slice.write(first, rows)?,
            }
        }
        if let (Some(rows), Next::Stored(slice)) = (waiting(next), &self.next) {
            slice.write(first, rows)?;
        }
        Ok(())
    }
}

/// Where some of a hop's `rows` are in another matrix: where `places` says, or else in the same place.
fn load_places<'s>(
    places: Option<&RowValues>,
    rows: &Range<u64>,
    slot: &mut Packer<'s>,
) -> Result<(Part, Wanted<'s>)> {
    let (part, bytes) = RowValues::load(places, rows, slot)?;
    let wanted =
        if places.is_some() { Wanted::Picked(bytemuck::cast_slice(bytes)) } else { rows.into() };
    Ok((part, wanted))
}
