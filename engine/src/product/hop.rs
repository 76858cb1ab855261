//! One hop of one panel: what it reads and writes, and how its rows get into and out of a slot.
//! Both kinds of pass finish their rows here.

use std::ops::Range;

use spmill_kernels::{Arithmetic, Seam};
use spmill_matrix::{Block, footprint::Processor};
use spmill_planner::cut::Chunk;
use spmill_storage::dense::Dense;

use super::{Operator, RowValues};
use crate::{
    Result,
    backend::{Call, Data, Finish, PanelRows, Sink, SlotRows, Source, Terms},
    graph::{Graph, GraphReader},
    slot::{Packer, Part, Slot},
};

/// Some columns of a dense matrix.
pub struct Strip<'a> {
    pub matrix: Dense<'a>,
    pub columns: Range<u64>,
}

impl<'a> Strip<'a> {
    pub fn of(matrix: &Dense<'a>, columns: &Range<u64>) -> Self {
        Self { matrix: matrix.clone(), columns: columns.clone() }
    }

    fn width(&self) -> usize {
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

/// Where a hop leaves the operand of the next.
pub enum Next<'a> {
    Nowhere,
    Stored(Strip<'a>),
    Panel(usize),
}

pub struct Hop<'a> {
    pub graph: &'a Graph<'a>,
    pub operator: &'a Operator,
    pub arithmetic: Arithmetic,
    pub processor: Processor,
    pub operand: Operand<'a>,
    pub out: Option<Strip<'a>>,
    pub arg: Option<Strip<'a>>,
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
            false => self.copy_in(strip, rows, slot),
        }
    }

    /// Some rows of `strip`, copied to the slot.
    pub fn copy_in(
        &self,
        strip: &Strip<'_>,
        rows: Range<u64>,
        slot: &mut Packer<'_>,
    ) -> Result<Source<'a>> {
        let (count, width, dtype) =
            ((rows.end - rows.start) as usize, strip.width(), strip.matrix.dtype());
        let stride = self.processor.padded(width);
        let (part, bytes) = slot.input(count * stride * dtype.size());
        strip.matrix.read(
            [rows.start, strip.columns.start],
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

    /// The call that finishes a chunk. `own` gives the operand's rows, if loops are added.
    pub fn finish<'c>(
        &'c self,
        chunk: &Chunk,
        (offsets, sums_at): (Data<'c>, Part),
        terms: Option<Terms<'c>>,
        own: impl FnOnce(Range<u64>, &mut Packer<'_>) -> Result<Source<'c>>,
        mut slot: Packer<'_>,
    ) -> Result<Call<'c>> {
        let (Chunk(start, end), rows, operator) = (chunk, chunk.finished_rows(), self.operator);
        let own = operator.adds_loops.then(|| own(rows.clone(), &mut slot)).transpose()?;
        let mut load = |values| RowValues::load(values, &rows, &mut slot).map(|(part, _)| part);
        let (has_loop, scales) =
            (load(operator.has_loop.as_ref())?, load(operator.result_scales.as_ref())?);
        let next_scales = match self.next {
            Next::Nowhere => 0..0,
            // Where both sides are scaled, they are scaled alike.
            _ if operator.result_scales.is_some() && operator.operand_scales.is_some() => {
                scales.clone()
            }
            _ => load(operator.operand_scales.as_ref())?,
        };

        let mut sink = |strip: &Strip<'a>| {
            let in_place = (self.processor == Processor::Cpu)
                .then(|| strip.matrix.claim(rows.clone(), strip.columns.clone()));
            in_place.flatten().map(Sink::Host).unwrap_or_else(|| {
                let (rows, dtype) = ((rows.end - rows.start) as usize, strip.matrix.dtype());
                Sink::Slot(SlotRows {
                    part: slot.output(rows * strip.width() * dtype.size()),
                    dtype,
                    rows,
                })
            })
        };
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
            has_loop,
            scales,
            next_scales,
            out: self.out.as_ref().map(&mut sink),
            arg: self.arg.as_ref().map(&mut sink),
            next: match &self.next {
                Next::Nowhere => None,
                Next::Stored(strip) => Some(sink(strip)),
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
        let relay = if let Next::Stored(strip) = &self.next { Some(strip) } else { None };
        for pair in [(out, self.out.as_ref()), (arg, self.arg.as_ref()), (next, relay)] {
            if let (Some(Sink::Slot(SlotRows { part, dtype, rows })), Some(strip)) = pair {
                let block = Block::packed(slot.bytes(part), *dtype, [*rows, strip.width()]);
                strip.matrix.write([chunk.0.row, strip.columns.start], block)?;
            }
        }
        Ok(())
    }
}
