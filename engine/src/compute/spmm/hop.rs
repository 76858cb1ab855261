//! One hop of one panel: what it reads and writes, and how its rows get into and out of a slot.
//! Both kinds of pass finish their rows here.

use std::ops::Range;

use spmill_kernels::{Arithmetic, Blend, Seam};
use spmill_matrix::{Block, Dtype, footprint::Processor};
use spmill_planner::cut::Chunk;
use spmill_storage::dense::Dense;

use super::{
    Operator,
    outlet::{Outlet, write_args},
};
use crate::{
    Result,
    compute::select::RowSelection,
    data::{
        graph::{Graph, GraphReader},
        row_values::{RowValues, Wanted},
    },
    exec::{
        backend::{Call, Data, Finish, PanelRows, Sink, SlotRows, Source, Terms},
        slot::{Packer, Part, Slot},
    },
};

/// Some columns of a dense matrix.
#[derive(Clone)]
pub struct Strip<'a> {
    pub matrix: Dense<'a>,
    pub columns: Range<u64>,
}

impl<'a> Strip<'a> {
    pub fn of(matrix: &Dense<'a>, columns: &Range<u64>) -> Self {
        Self { matrix: matrix.clone(), columns: columns.clone() }
    }

    pub fn width(&self) -> usize {
        (self.columns.end - self.columns.start) as usize
    }
}

/// Where a hop's operand is.
pub enum Operand<'a> {
    /// In a file or in the caller's memory, perhaps still to be scaled.
    Stored(Strip<'a>, Option<&'a RowValues>),
    /// In one of the back end's panels, where the hop before left it.
    Panel(usize),
}

impl<'a> Operand<'a> {
    /// The rows of one that is not resident, which need nothing done to them.
    pub fn ready(&self) -> &Strip<'a> {
        let Self::Stored(strip, None) = self else {
            unreachable!("the planner stages an operand whose windows are not ready to use")
        };
        strip
    }
}

/// Where a hop leaves the operand of the next.
pub enum Next<'a> {
    Nowhere,
    Stored(Strip<'a>),
    Panel(usize),
}

pub struct Hop<'a> {
    pub graph: &'a Graph<'a>,
    /// Which rows of the whole graph those of `graph` are, if not all.
    pub picks: Option<&'a RowSelection>,
    pub operator: &'a Operator,
    pub arithmetic: Arithmetic,
    pub processor: Processor,
    pub operand: Operand<'a>,
    /// Hop 0, if the hop teleports to it or has fixed rows.
    pub origin: Option<Strip<'a>>,
    pub blend: Blend,
    pub fixed: Option<&'a RowValues>,
    pub outlet: Outlet<'a>,
    pub arg: Option<Strip<'a>>,
    /// What makes each row's args count in the whole graph.
    pub shifts: Option<&'a RowValues>,
    pub next: Next<'a>,
}

impl<'a> Hop<'a> {
    /// Whether `strip`'s rows can be handed to the back end where they lie.
    pub fn views(&self, strip: &Strip<'_>) -> bool {
        self.processor == Processor::Cpu && strip.matrix.is_viewable(&strip.columns)
    }

    /// Some rows of `strip`, mapped or borrowed if they can be, and otherwise copied.
    pub fn fetch(
        &self,
        strip: &Strip<'a>,
        rows: Range<u64>,
        slot: &mut Packer<'_>,
    ) -> Result<Source<'a>> {
        match self.views(strip) {
            true => Ok(Source::View(strip.matrix.view(rows, strip.columns.clone())?)),
            false => self.copy_in(strip, &Wanted::Range(rows), slot),
        }
    }

    /// Some rows of `strip`, copied to the slot.
    pub fn copy_in(
        &self,
        strip: &Strip<'_>,
        rows: &Wanted<'_>,
        slot: &mut Packer<'_>,
    ) -> Result<Source<'a>> {
        let (count, width, dtype) = (rows.len(), strip.width(), strip.matrix.dtype());
        let stride = self.processor.padded(width);
        let (part, bytes) = slot.input(count * stride * dtype.size());
        rows.read(
            &strip.matrix,
            strip.columns.start,
            &mut Block::new(bytes, dtype, [count, width], stride),
        )?;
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
        if let (Graph::Borrowed(csr), Processor::Cpu) = (self.graph, self.processor)
            && let Some(offsets) = csr
                .narrow_offsets()
                .filter(|_| rows == (0..csr.stats().rows) && entries == (0..csr.stats().nnz))
        {
            return Ok((Data::Host(bytemuck::cast_slice(offsets)), offsets));
        }
        let (part, values) = slot.input((rows.end - rows.start) as usize + 1);
        let mut wide = [0; 2048];
        for (first, values) in (rows.start..).step_by(wide.len()).zip(values.chunks_mut(wide.len()))
        {
            reader.offsets(first, &mut wide[..values.len()])?;
            for (value, &offset) in values.iter_mut().zip(&wide) {
                *value = (offset.max(entries.start).min(entries.end) - entries.start) as u32;
            }
        }
        Ok((Data::Slot(part), values))
    }

    /// The call that finishes a chunk. `resident` gives the operand's rows, if the back end has them.
    pub fn finish<'c>(
        &'c self,
        chunk: &Chunk,
        (offsets, sums_at): (Data<'c>, Part),
        terms: Option<Terms<'c>>,
        resident: Option<&dyn Fn(Range<u64>) -> Source<'c>>,
        mut slot: Packer<'_>,
    ) -> Result<Call<'c>> {
        let (Chunk(start, end), rows, operator) = (chunk, chunk.finished_rows(), self.operator);
        let (ids_part, ids) = RowValues::load(self.picks.map(|picks| &picks.0), &rows, &mut slot)?;
        let nodes = if self.picks.is_some() {
            Wanted::Picked(bytemuck::cast_slice(ids))
        } else {
            Wanted::from(&rows)
        };

        let (own, own_at) = match (resident, &self.operand) {
            _ if !operator.adds_loops => (None, 0..0),
            (Some(resident), _) if self.picks.is_some() => {
                (Some(resident(0..self.graph.stats().columns)), ids_part)
            }
            (Some(resident), _) => (Some(resident(rows.clone())), 0..0),
            (None, operand) => (Some(self.copy_in(operand.ready(), &nodes, &mut slot)?), 0..0),
        };
        let origin = self
            .origin
            .as_ref()
            .map(|origin| self.copy_in(origin, &nodes, &mut slot))
            .transpose()?;
        let mut load =
            |values| RowValues::load(values, nodes.clone(), &mut slot).map(|(part, _)| part);
        let (has_loop, scales, fixed) = (
            load(operator.has_loop.as_ref())?,
            load(operator.result_scales.as_ref())?,
            load(self.fixed)?,
        );
        let next_scales = match self.next {
            Next::Nowhere => 0..0,
            // Where both sides of a square graph are scaled, they are scaled alike.
            _ if operator.result_scales.is_some() && operator.operand_scales.is_some() => {
                scales.clone()
            }
            _ => load(operator.operand_scales.as_ref())?,
        };

        // Rows go straight to a strip that is in memory, and otherwise wait in the slot.
        let mut sink = |direct: Option<&Strip<'a>>, dtype: Dtype| {
            let in_place = direct
                .filter(|_| self.processor == Processor::Cpu)
                .and_then(|strip| strip.matrix.claim(rows.clone(), strip.columns.clone()));
            in_place.map(Sink::Host).unwrap_or_else(|| {
                let (rows, dtype) =
                    (nodes.len(), direct.map_or(dtype, |strip| strip.matrix.dtype()));
                Sink::Slot(SlotRows {
                    part: slot.output(rows * self.arithmetic.width * dtype.size()),
                    dtype,
                    rows,
                })
            })
        };
        let real = self.arithmetic.real();
        Ok(Call::Finish(Finish {
            arithmetic: self.arithmetic,
            terms,
            rows: chunk.rows().count(),
            offsets,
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
            out: self.outlet.is_wanted().then(|| sink(self.outlet.direct(), real)),
            arg: self
                .arg
                .as_ref()
                .map(|arg| sink(self.shifts.is_none().then_some(arg), Dtype::I64)),
            next: match &self.next {
                Next::Nowhere => None,
                Next::Stored(strip) => Some(sink(Some(strip), real)),
                &Next::Panel(panel) => Some(Sink::Panel(PanelRows {
                    panel,
                    rows: rows.start as usize..rows.end as usize,
                })),
            },
        }))
    }

    /// Writes whatever a finished chunk left in its slot.
    pub fn store(&self, chunk: &Chunk, call: &Call<'_>, slot: &Slot) -> Result<()> {
        let Call::Finish(Finish { out, arg, next, .. }) = call else { return Ok(()) };
        let left = |sink: &Option<Sink<'_>>| match sink {
            Some(Sink::Slot(SlotRows { part, dtype, rows })) => {
                Some(Block::packed(slot.bytes(part), *dtype, [*rows, self.arithmetic.width]))
            }
            _ => None,
        };
        let write =
            |strip: &Strip<'_>, rows| strip.matrix.write([chunk.0.row, strip.columns.start], rows);
        match (left(out), self.outlet.direct()) {
            (Some(rows), Some(strip)) => write(strip, rows)?,
            (Some(rows), None) => self.outlet.take(chunk.0.row, rows)?,
            (None, _) => {}
        }
        match (left(arg).zip(self.arg.as_ref()), self.shifts) {
            (Some((rows, strip)), Some(shifts)) => {
                write_args(shifts, chunk.finished_rows(), rows, strip)?
            }
            (Some((rows, strip)), None) => write(strip, rows)?,
            (None, _) => {}
        }
        if let (Some(rows), Next::Stored(strip)) = (left(next), &self.next) {
            write(strip, rows)?;
        }
        Ok(())
    }
}
