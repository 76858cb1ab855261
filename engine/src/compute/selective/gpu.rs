//! The selective product of two dense matrices on a GPU: each row's largest values, or a mask's.
//!
//! A panel of W stays on the device while pieces of X stream past, and only what they keep comes back.

use std::{iter, marker::PhantomData, ops::Range, sync::Mutex};

use bytemuck::{Pod, cast_slice};
use spmill_kernels::{Arithmetic, cpu::selective::Ranked, cuda::NO_COLUMN};
use spmill_matrix::{Slab, footprint::Processor, lock};
use spmill_planner::schedule::Tile;
use spmill_storage::{Buffer, dense::Dense};

use super::{
    SelectiveProduct,
    filters::{Ranking, with_top_k},
    panels::Panels,
    pass::RowRanges,
};
use crate::{
    Result,
    compute::{
        fetch::send,
        gemm::arithmetic,
        spgemm::{EntrySink, SlabReader},
    },
    exec::{
        backend::{Call, PanelRows, Sample, SlotRows, Source, TopK},
        pipeline::{Pass, Pipeline},
        slot::{Packer, Part, Slot},
    },
};

impl SelectiveProduct<'_> {
    pub(super) fn on_gpu<T: Ranked>(
        &self,
        [x, w]: [&Dense<'_>; 2],
        sink: &mut dyn EntrySink,
    ) -> Result<()> {
        let (resident, ring) = (&self.schedule.resident, self.schedule.ring);
        let pipeline =
            self.exec.pipelines(resident, &arithmetic(T::DTYPE, 0), ring)?.swap_remove(0);
        self.run(&mut GpuPanels::<T> { product: *self, x, w, pipeline, real: PhantomData }, sink)
    }
}

struct GpuPanels<'a, 'p, T> {
    product: SelectiveProduct<'a>,
    x: &'a Dense<'a>,
    w: &'a Dense<'a>,
    pipeline: Pipeline<'p>,
    real: PhantomData<T>,
}

impl<T: Ranked> Panels for GpuPanels<'_, '_, T> {
    fn hold(&mut self, wanted: Range<u64>) -> Result<u64> {
        Ok(wanted.end)
    }

    fn multiply(&mut self, columns: Range<u64>, sink: &mut dyn EntrySink) -> Result<()> {
        let Self { product, x, w, ref mut pipeline, .. } = *self;
        let terms = 0..x.shape().columns();
        // A sampled product reads whole columns of W, so its panel has them as rows.
        let panel = match product.filter.mask {
            Some(_) => (w.transposed(), Tile { rows: columns.clone(), columns: terms }),
            None => (w.clone(), Tile { rows: terms, columns: columns.clone() }),
        };
        product.begin(&columns, sink.first_row());
        let pieces = Mutex::new(product.pieces(None, sink.first_row(), &columns)?);
        // The ranking puts a row's winners back in the order of their columns, or ranks a mask's.
        with_top_k(Ranking::of(product.work), product.work.rows, sink, |sink| {
            let (pieces, sink, real) = (&pieces, &Mutex::new(sink), PhantomData::<T>);
            pipeline.run(&GpuPass { product, x, panel, columns, pieces, sink, real })
        })
    }
}

struct GpuPass<'a, 'p, 's, T> {
    product: SelectiveProduct<'a>,
    x: &'a Dense<'a>,
    /// The matrix that the device's panel is taken from, and that part of it.
    panel: (Dense<'a>, Tile),
    columns: Range<u64>,
    pieces: &'a Mutex<RowRanges<'p>>,
    sink: &'a Mutex<&'s mut dyn EntrySink>,
    real: PhantomData<T>,
}

enum GpuTask {
    /// Places some rows of the panel.
    Place(Range<u64>),
    /// Selects from some rows of the product.
    Select(Range<u64>),
}

impl<T: Ranked> GpuPass<'_, '_, '_, T> {
    /// Copies a rectangle into the slot, with its rows padded.
    fn send(&self, from: &Dense<'_>, tile: Tile, slot: &mut Packer<'_>) -> Result<SlotRows> {
        Ok(send(self.product.exec.cpu.isa, from, &tile, (T::DTYPE, Processor::Gpu), slot)?)
    }

    fn send_x(&self, rows: &Range<u64>, slot: &mut Packer<'_>) -> Result<SlotRows> {
        self.send(self.x, Tile { rows: rows.clone(), columns: 0..self.x.shape().columns() }, slot)
    }

    /// Returns the arithmetic on the panel's rows, and all those rows.
    fn whole_panel(&self) -> (Arithmetic, PanelRows) {
        let [rows, width] = self.panel.1.shape();
        (arithmetic(T::DTYPE, width as u64), PanelRows { panel: 0, rows: 0..rows })
    }

    fn top_k(
        &self,
        rows: &Range<u64>,
        excluded: &[Slab<'_, T>],
        slot: &mut Packer<'_>,
    ) -> Result<Call<'static>> {
        let ((arithmetic, w), x) = (self.whole_panel(), self.send_x(rows, slot)?);
        let excluded = Vec::from_iter(excluded.iter().map(|pattern| {
            let offsets =
                pattern.offsets.iter().map(|offset| (offset - pattern.first_entry) as u32);
            let columns = pattern.entries.columns.iter().copied();
            [listed(offsets.len(), offsets, slot), listed(columns.len(), columns, slot)]
        }));
        let top_k = self.product.work.kept_in(self.columns.end - self.columns.start) as usize;
        let (columns, values) =
            (slot.output(x.rows * top_k * 4), slot.output(x.rows * top_k * size_of::<T>()));
        let first_column = self.columns.start as u32;
        Ok(Call::TopK(TopK { arithmetic, x, w, excluded, first_column, top_k, columns, values }))
    }

    fn sample(
        &self,
        rows: &Range<u64>,
        patterns: &[Slab<'_, T>],
        slot: &mut Packer<'_>,
    ) -> Result<Call<'static>> {
        let selection = self.product.selection(&self.columns, patterns);
        let count = selection.sampled().count();
        if count == 0 {
            return Ok(Call::Nothing);
        }
        let ((arithmetic, w), x) = (self.whole_panel(), self.send_x(rows, slot)?);
        let first = selection.columns.start;
        let rows = listed(count, selection.sampled().map(|(row, _)| row as u32), slot);
        let columns = listed(count, selection.sampled().map(|(_, column)| column - first), slot);
        let values = slot.output(count * size_of::<T>());
        Ok(Call::Sample(Sample { arithmetic, x, w, rows, columns, values }))
    }
}

/// Writes so many numbers to the slot.
fn listed(len: usize, numbers: impl Iterator<Item = u32>, slot: &mut Packer<'_>) -> Part {
    let (part, room) = slot.input(len);
    room.iter_mut().zip(numbers).for_each(|(place, number)| *place = number);
    part
}

fn values<'s, V: Pod>(slot: &'s Slot, part: &Part) -> &'s [V] {
    cast_slice(slot.bytes(part))
}

impl<'a, T: Ranked> Pass for GpuPass<'a, '_, '_, T> {
    type Task = GpuTask;
    /// A reader of each pattern, and memory for their pieces, which the device gets in other forms.
    type Reader = (Vec<SlabReader<'a>>, Option<Slot>);

    fn tasks(&self) -> impl Iterator<Item = Result<GpuTask>> + Send {
        let [height, _] = self.panel.1.shape();
        let placing = crate::ranges(0..height as u64, self.product.schedule.placed_rows);
        let pieces = iter::from_fn(|| lock(self.pieces).next());
        placing.map(GpuTask::Place).map(Ok).chain(pieces.map(|own| Ok(GpuTask::Select(own?.rows))))
    }

    fn reader(&self) -> Self::Reader {
        (self.product.patterns().map(SlabReader::of_pattern).collect(), None)
    }

    fn load(
        &self,
        task: &GpuTask,
        (readers, memory): &mut Self::Reader,
        mut slot: Packer<'_>,
    ) -> Result<Call<'_>> {
        let rows = match task {
            GpuTask::Select(rows) => rows,
            GpuTask::Place(own) => {
                let (matrix, Tile { rows, columns }) = &self.panel;
                let rows = rows.start + own.start..rows.start + own.end;
                let from = self.send(matrix, Tile { rows, columns: columns.clone() }, &mut slot)?;
                let to = PanelRows { panel: 0, rows: own.start as usize..own.end as usize };
                let (arithmetic, from) = (self.whole_panel().0, Source::Slot(from));
                return Ok(Call::Place { arithmetic, from, scales: Part::default(), to });
            }
        };
        let mut memory = match memory {
            Some(memory) => memory.pack(),
            none => {
                let bytes = self.product.schedule.piece.bytes as usize;
                none.insert(Slot::new(0, Buffer::new(bytes)?)).pack()
            }
        };
        let patterns = readers.iter_mut().map(|reader| reader.load_rows::<T>(rows, &mut memory));
        let patterns = patterns.collect::<Result<Vec<_>>>()?;
        match self.product.filter.mask {
            Some(_) => self.sample(rows, &patterns, &mut slot),
            None => self.top_k(rows, &patterns, &mut slot),
        }
    }

    fn store(&self, task: &GpuTask, call: &Call<'_>, slot: &Slot) -> Result<u64> {
        let GpuTask::Select(rows) = task else { return Ok(0) };
        let (mut sink, threshold) = (lock(self.sink), self.product.filter.threshold_as::<T>());
        sink.reach(rows.start)?;
        let mut push = |row: u32, column: u32, value: T| match value < threshold {
            true => Ok(()),
            false => sink.push(rows.start as u32 + row, column, value.widen()),
        };
        match call {
            Call::TopK(call) => {
                let winners =
                    values::<u32>(slot, &call.columns).iter().zip(values(slot, &call.values));
                for (place, (&column, &value)) in winners.enumerate() {
                    if column != NO_COLUMN {
                        push((place / call.top_k) as u32, column, value)?;
                    }
                }
            }
            Call::Sample(call) => {
                let places =
                    values::<u32>(slot, &call.rows).iter().zip(values::<u32>(slot, &call.columns));
                for ((&row, &column), &value) in places.zip(values(slot, &call.values)) {
                    push(row, self.columns.start as u32 + column, value)?;
                }
            }
            _ => {}
        }
        Ok(rows.end - rows.start)
    }
}
