//! Chooses how a dense product, Y = X W, is cut.
//!
//! For each panel of W's columns, row chunks of X stream past. The panel stays on the device if it
//! fits. If not, a row chunk of sums stays, and each inner chunk of X comes with its tile of W.

use spmill_matrix::{
    Dtype, LINE, SEGMENT, Split,
    footprint::{self, DENSE_BLOCK, Processor},
};

use super::{
    DenseLocation, Forecast, Machine, Problem, Resident, Ring, Summary,
    forecast::{Load, Phase},
    growing_counts, name, quickest,
    ring::PADDING,
};
use crate::job::Chunks;

/// f32 multiply-adds a second, for a core and for a GPU. f64 runs at half that, or on most cards
/// far less.
pub(super) const CORE_TERMS: f64 = 40e9;
pub(super) const GPU_TERMS: f64 = 5e12;

/// Seconds for a core to read or write a part of one row of a file.
const PART_ROW: f64 = 2e-6;

/// The most multiply-adds of a thread in one task, so that a cancellation is soon seen.
const LONGEST_TASK: u64 = 2 << 30;

/// The rows that hide the cost of sending a tile of W along with them.
const AMORTISING: u64 = 2048;

/// A panel whose rows are shorter than this is not written straight into a file.
const LEAST_WRITE: u64 = 16 << 10;

/// What is to be computed: `matrices` products of `rows` x `depth` by `depth` x `width`.
#[derive(Clone, Copy, Debug)]
pub struct DenseWork {
    /// The products in the batch.
    pub matrices: u64,
    /// The rows of X.
    pub rows: u64,
    /// The shared dimension.
    pub depth: u64,
    /// The columns of W.
    pub width: u64,
    /// X. It counts as in memory only if it lies there row by row, and so does W.
    pub x: DenseLocation,
    /// W.
    pub w: DenseLocation,
    /// The result.
    pub out: DenseLocation,
}

/// How a dense product runs.
#[derive(Clone, Debug)]
pub struct DenseSchedule {
    /// The row chunks of each matrix.
    pub rows: Split,
    /// The column chunks.
    pub panels: Split,
    /// The inner chunks. They end where segments do, unless there are more of them than segments.
    pub inner: Split,
    /// The types in which X, W and the result pass through slots. One with none is used where it lies.
    pub sent: [Option<Dtype>; 3],
    /// The rows of W that one task places in the resident panel, if there is one.
    pub placed_rows: Option<u64>,
    /// Whether the result goes to scratch in panels, and is put together at the end.
    pub assembles: bool,
    /// The slots and threads of the pipeline.
    pub ring: Ring,
    /// The back end's own buffers.
    pub resident: Resident,
    /// What it will cost.
    pub forecast: Forecast,
}

impl Problem for DenseWork {
    type Schedule = DenseSchedule;

    fn fastest(&self, machine: &Machine, given: Chunks) -> Option<DenseSchedule> {
        quickest(self.candidates(machine, given), |schedule| &schedule.forecast)
    }

    fn candidates(&self, machine: &Machine, given: Chunks) -> impl Iterator<Item = DenseSchedule> {
        let splits = |len: u64, given: Option<u64>, grain: u64| {
            let most = given.unwrap_or(len.div_ceil(grain));
            growing_counts(given.unwrap_or(1), most)
                .map(move |count| Split::grained(len, count, grain))
        };
        let rings = Ring::staffed(machine).or_lean();
        let cuts = splits(self.width, given.columns, (LINE / self.real().size()) as u64).flat_map(
            move |panels| {
                splits(self.depth, given.inner, SEGMENT as u64).map(move |inner| [panels, inner])
            },
        );
        let candidates = cuts.flat_map(move |cut| {
            [true, false].map(|stays| {
                rings.into_iter().find_map(|ring| self.fit(machine, given.rows, cut, stays, ring))
            })
        });
        candidates.flatten()
    }

    fn summary(schedule: &DenseSchedule) -> Summary {
        let chunks = [schedule.rows, schedule.panels, schedule.inner].map(|split| split.parts());
        let name = name(schedule.panels, chunks[2] > 1);
        Summary { name, chunks, sorts: false, forecast: schedule.forecast }
    }
}

impl DenseWork {
    /// The type that is computed in.
    pub fn real(&self) -> Dtype {
        Self::real_of([self.x, self.w, self.out])
    }

    /// The type in which a product with these operands and this result is computed.
    pub fn real_of(places: [DenseLocation; 3]) -> Dtype {
        let double = places.iter().any(|place| place.dtype == Dtype::F64);
        if double { Dtype::F64 } else { Dtype::F32 }
    }

    /// A CPU converts X and the result itself. A GPU reads f16, and writes any type but bf16.
    fn sent(&self, processor: Processor) -> [Option<Dtype>; 3] {
        let (Self { x, w, out, .. }, real) = (self, self.real());
        match processor {
            Processor::Cpu => [
                (!x.in_memory).then_some(x.dtype),
                (!w.in_memory || w.dtype != real).then_some(real),
                (!out.in_memory).then_some(out.dtype),
            ],
            Processor::Gpu => [
                Some(if x.dtype == Dtype::F16 { x.dtype } else { real }),
                Some(real),
                Some(if out.dtype.is_element() { out.dtype } else { real }),
            ],
        }
    }

    /// A candidate in which a panel of W `stays` or does not, unless it is pointless or too large.
    fn fit(
        &self,
        machine: &Machine,
        row_chunks: Option<u64>,
        [panels, inner]: [Split; 2],
        stays: bool,
        ring: Ring,
    ) -> Option<DenseSchedule> {
        let (processor, real) = (machine.processor(), self.real());
        let (sent, threads) = (self.sent(processor), machine.threads as u64);
        if stays && (inner.parts() > 1 || sent[1].is_none()) {
            return None;
        }
        let [width, depth] = [panels, inner].map(|split| split.widest() as usize);
        let bytes =
            |count: usize, dtype: Option<Dtype>| (count * dtype.map_or(0, Dtype::size)) as u64;
        let w_row = bytes(processor.padded(width), sent[1]);
        // What each row of a chunk takes in a slot and in the sums, and what is taken anyway.
        let row = bytes(processor.padded(depth), sent[0]) + bytes(width, sent[2]);
        let sums_row = bytes(processor.padded(width), Some(real).filter(|_| inner.parts() > 1));
        let tile = if stays { 0 } else { w_row.checked_mul(depth as u64)? };
        let stride = bytes(processor.panel_stride(width, real), Some(real));
        let panel_bytes = if stays { stride.checked_mul(depth as u64)? } else { 0 };

        let worker_bytes =
            footprint::dense_scratch(depth, width, real).iter().sum::<usize>() as u64;
        let host = machine.spare().checked_sub(ring.footprint())?;
        // On a GPU, the back end's empty buffers take a few bytes too.
        let (held, room) = match machine.gpu {
            None => (threads * worker_bytes, host),
            Some(gpu) => (PADDING, gpu.memory),
        };
        let slots = ring.slots as u64;
        let room = room.checked_sub(held.checked_add(panel_bytes)?)?;
        let least = tile.checked_add(PADDING + w_row)?.checked_mul(slots)?;
        let most = (room.checked_sub(least)? / (slots * row + sums_row).max(1))
            .min(host.checked_sub(least)? / (slots * row).max(1));
        let rows = match row_chunks {
            Some(count) => Split::even(self.rows, count),
            None => {
                let task = machine.ideal_task_bytes();
                let brief = threads * LONGEST_TASK / (depth as u64 * width as u64);
                let busy = if tile > 0 { AMORTISING } else { threads * DENSE_BLOCK[0] as u64 };
                let height = (task / row.max(1)).min(brief).max(busy).min(most);
                Split::even(self.rows, self.rows.div_ceil(height.max(1)).max(machine.cards()))
            }
        };
        if rows.widest() > most {
            return None;
        }

        let slot_bytes = (tile + rows.widest() * row).max(w_row) + PADDING;
        let placed_rows = stays.then(|| (slot_bytes - PADDING) / w_row);
        let tasks = [self.matrices, rows.parts() + u64::from(stays), inner.parts()];
        let tasks = tasks.into_iter().fold(1, u64::saturating_mul);
        let ring = Ring { slots: slots.min(tasks) as usize, slot_bytes, ..ring };
        let sums_bytes = rows.widest() * sums_row;
        let resident = Resident {
            graph_bytes: 0,
            panels: stays.into(),
            panel_bytes,
            sums_bytes,
            worker_bytes,
            partial_bytes: 0,
        };
        let held = held + panel_bytes + sums_bytes;
        let (on_host, device_bytes) = match machine.gpu {
            None => (held, 0),
            Some(_) => (0, held + ring.slots as u64 * slot_bytes),
        };
        let host_bytes = machine.overhead() + ring.footprint() + on_host;
        let forecast = Forecast { host_bytes, device_bytes, ..Forecast::default() };
        let narrow = panels.parts() > 1 && bytes(width, Some(self.out.dtype)) < LEAST_WRITE;
        let assembles =
            narrow && !self.out.in_memory || sent[2].is_some_and(|sent| sent != self.out.dtype);
        let mut schedule = DenseSchedule {
            rows,
            panels,
            inner,
            sent,
            placed_rows,
            assembles,
            ring,
            resident,
            forecast,
        };
        schedule.forecast = self.forecast(machine, &schedule);
        Some(schedule)
    }

    fn forecast(&self, machine: &Machine, schedule: &DenseSchedule) -> Forecast {
        let DenseSchedule { rows, panels, inner, sent, .. } = schedule;
        let [matrices, height, depth, width] =
            [self.matrices, self.rows, self.depth, self.width].map(|count| count as f64);
        let [chunks, passes, tiles] = [rows, panels, inner].map(|split| split.parts() as f64);
        let cached = |bytes: f64| bytes <= machine.page_cache as f64;
        let size = |dtype: Option<Dtype>| dtype.map_or(0, Dtype::size) as f64;

        let mut sweep = Load::on(machine);
        sweep.tasks = matrices * chunks * passes * tiles;
        let w_readings = if schedule.placed_rows.is_some() { 1.0 } else { chunks };
        for (place, sent, rows, columns, parts, readings) in [
            (self.x, sent[0], matrices * height, depth, tiles, passes),
            (self.w, sent[1], matrices * depth, width, passes, w_readings),
        ] {
            let bytes = rows * columns * size(Some(place.dtype));
            if place.in_memory {
                sweep.core_seconds += readings * bytes / machine.rates.cache_read;
            } else {
                sweep.read(readings * bytes, cached(bytes), machine.rates.cache_read);
                sweep.core_seconds += readings * rows * (parts - 1.0) * PART_ROW;
            }
            sweep.uploaded += readings * rows * columns * size(sent);
        }
        let result = matrices * height * width * size(sent[2]);
        sweep.downloaded = result;
        if schedule.assembles || !self.out.in_memory {
            sweep.write(result, schedule.assembles && cached(result));
        }

        // Edge tiles cost as much as whole ones.
        let padded = |split: &Split, grain: u64| (split.widest().next_multiple_of(grain)) as f64;
        let [down, along] = if machine.gpu.is_some() { [128, 64] } else { [6, 16] };
        let terms = matrices * chunks * padded(rows, down) * passes * padded(panels, along) * depth;
        let terms = terms * size(Some(self.real())) / 4.0;
        let mut forecast = schedule.forecast;
        forecast.add_gpu_setup(machine, &schedule.ring);
        if machine.gpu.is_some() {
            sweep.gpu_seconds = terms / GPU_TERMS;
        } else {
            sweep.core_seconds += terms / CORE_TERMS;
        }
        sweep.add_to(&mut forecast, Phase::Work);
        if schedule.assembles {
            forecast.add_transfer(machine, result as u64, result as u64, 0);
            (forecast.scratch_bytes, forecast.sure_scratch_bytes) = (result as u64, result as u64);
        }
        forecast
    }
}
