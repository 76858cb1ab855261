//! Chooses how one product, or one series of hops, is cut.
//!
//! [`fit`](fit) turns a few choices into a schedule whose every buffer is sized and inside the
//! budgets, or into nothing. [`cost`](cost) says how long that would take. [`plan`] tries the
//! choices that the given counts leave open, and takes the fastest.

mod cost;
mod dense;
mod fit;
mod ring;
mod slabs;
#[cfg(test)]
mod tests;
mod tiles;
mod turned;

use std::fmt;

pub use cost::Forecast;
pub use dense::{DenseSchedule, DenseWork};
use fit::Residence;
pub use ring::{PROGRAM, READER, Ring, WRITER};
pub use slabs::{Extent, Quota, SlabSchedule, SlabWork};
use spmill_matrix::{Bytes, Dtype, LINE, SparseStats, Split, first_where, footprint::Processor};
pub use tiles::{Demand, Tile, Tiles};
pub use turned::{Turned, TurnedSchedule};

use crate::{cut::Weights, job::Chunks};

/// What is to be computed: `hops` products of one sparse matrix, each with the one before.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// The sparse operand.
    pub graph: SparseStats,
    /// Whether it is the caller's own arrays.
    pub graph_in_memory: bool,
    /// The columns of the dense operand.
    pub width: u64,
    /// The dense operand.
    pub x: Place,
    /// Whether it is stored row by row, and not as a batch or in Fortran order.
    pub x_row_major: bool,
    /// The largest power of two, up to a cache line, that divides the address of its first value.
    pub x_alignment: usize,
    /// The results. Of several types, the widest; in memory only if all are.
    pub out: Place,
    /// The number of products.
    pub hops: u64,
    /// How many of them are results.
    pub kept: u64,
    /// The rows that results have, if not all. The last product computes only these.
    pub picked: Option<u64>,
    /// Whether one result is a weighted sum of the hops.
    pub sums_hops: bool,
    /// Whether an arg is written too.
    pub arg: bool,
    /// Whether rows of the operand are scaled before they are used.
    pub scales_operand: bool,
    /// Whether rows of the result are.
    pub scales_result: bool,
    /// Whether each row gets the operand's own row added.
    pub adds_loops: bool,
    /// Whether each hop reads the rows of hop 0, to teleport to them or to fix them.
    pub revisits_x: bool,
    /// Whether a hop that could stay resident may go to scratch all the same, for a checkpoint.
    pub saves_hops: bool,
}

/// The type and whereabouts of a dense matrix.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// The type of its values.
    pub dtype: Dtype,
    /// Whether it is the caller's memory, and not a file.
    pub in_memory: bool,
}

impl Work {
    /// The type that is computed in.
    pub fn real(&self) -> Dtype {
        if self.out.dtype == Dtype::F64 { Dtype::F64 } else { self.x.dtype.real() }
    }

    /// The type in which kernels read the operand. f16 stays as it is where nothing would round it.
    pub fn operand(&self) -> Dtype {
        let alone = self.hops == 1 && !self.scales_operand && !self.revisits_x && !self.sums_hops;
        let untouched = alone && self.x.dtype.is_element() && self.real() == self.x.dtype.real();
        if untouched { self.x.dtype } else { self.real() }
    }

    /// Whether the first hop can gather from the operand as it is stored.
    fn is_ready(&self) -> bool {
        self.x_row_major && self.x.dtype == self.operand() && !self.scales_operand
    }

    /// Whether writers work on finished rows, which then wait in their slot unrounded.
    fn reworks_rows(&self) -> bool {
        self.picked.is_some()
            || self.sums_hops
            || self.out.dtype.size() < 4 && !self.out.dtype.is_element()
    }
}

/// What a step may use.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// Resident memory, with [`PROGRAM`] in it and without any GPU's context.
    pub memory: u64,
    /// File cache that can be counted on.
    pub page_cache: u64,
    /// Threads that compute.
    pub threads: usize,
    /// The GPU that computes, if one does.
    pub gpu: Option<Gpu>,
}

/// A GPU, as far as planning goes.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    /// Bytes that may be allocated on it.
    pub memory: u64,
    /// Streams that run kernels.
    pub streams: usize,
}

impl Machine {
    /// Who computes.
    pub fn processor(&self) -> Processor {
        if self.gpu.is_some() { Processor::Gpu } else { Processor::Cpu }
    }
}

/// How a step runs.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// The column chunks. A panel runs all its hops before the next starts.
    pub panels: Split,
    /// The row chunks.
    pub row_chunks: u64,
    /// What stays, and what streams past it.
    pub sweep: Sweep,
    /// Whether the operand is first copied to scratch: in panels, converted and scaled.
    pub stages: bool,
    /// Whether hops need a copy of it that is in panels and converted, but not scaled.
    pub stages_origin: bool,
    /// Whether results go to scratch in panels, and are put together at the end.
    pub assembles: bool,
    /// The slots and threads of the pipeline.
    pub ring: Ring,
    /// The back end's own buffers.
    pub resident: Resident,
    /// What it will cost.
    pub forecast: Forecast,
}

/// What stays on the device that computes, and what streams past it.
#[derive(Clone, Copy, Debug)]
pub enum Sweep {
    /// A panel of the operand stays. Row chunks of the graph and of the result stream past.
    Panel {
        /// The work by which rows are cut.
        weights: Weights,
    },
    /// A row chunk of sums stays. Windows of the operand stream past, each with its tiles.
    Inner(Grid),
}

/// How a row chunk is cut under inner chunks.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// The inner chunks.
    pub windows: Split,
    /// The most entries in a tile.
    pub tile_entries: u64,
    /// The most rows that are finished at a time.
    pub finish_rows: u64,
}

/// The buffers that a back end keeps for a whole step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resident {
    /// The panels. With none, the operand is read where it lies; with two, hops go to and fro.
    pub panels: usize,
    /// Bytes in each.
    pub panel_bytes: u64,
    /// Bytes of sums that outlive a task: a row chunk's, under inner chunks.
    pub sums_bytes: u64,
    /// Bytes of sums for the long rows of one task. Each stream has its own.
    pub partial_bytes: u64,
    /// Bytes in which each CPU thread multiplies dense tiles.
    pub worker_bytes: u64,
}

impl Schedule {
    /// The number of inner chunks.
    pub fn inner_chunks(&self) -> u64 {
        match self.sweep {
            Sweep::Panel { .. } => 1,
            Sweep::Inner(grid) => grid.windows.parts(),
        }
    }

    /// Which of the three schedules it is.
    pub fn name(&self) -> &'static str {
        name(self.panels, matches!(self.sweep, Sweep::Inner(_)))
    }
}

fn name(panels: Split, sums_stay: bool) -> &'static str {
    match (panels.parts(), sums_stay) {
        (_, true) => "inner chunks",
        (1, _) => "whole",
        _ => "panels",
    }
}

/// Why nothing fits.
#[derive(Debug, PartialEq, Eq)]
pub enum Misfit {
    /// The given counts are too few, and these would do.
    Counts {
        /// Row, column and inner chunks.
        fitting: [u64; 3],
    },
    /// No counts fit the memory, and this much would do.
    Memory(Bytes),
    /// No counts fit the GPU's memory, and this much would do.
    DeviceMemory(Bytes),
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Counts { fitting: [rows, columns, inner] } => write!(
                f,
                "the given chunk counts do not fit the budget; these do: --row-chunks {rows} \
                 --col-chunks {columns} --inner-chunks {inner}. Or leave them unset, or raise the budget"
            ),
            Self::Memory(least) => {
                write!(f, "the budget is too small; it needs --memory {least:#} or more")
            }
            Self::DeviceMemory(least) => {
                write!(
                    f,
                    "the GPU's budget is too small; it needs --device-memory {least:#} or more"
                )
            }
        }
    }
}

/// A kind of product.
pub trait Problem {
    /// How one runs.
    type Schedule;

    /// The fastest schedule that obeys `given` and fits, if any does.
    fn fastest(&self, machine: &Machine, given: Chunks) -> Option<Self::Schedule>;

    /// What is reported of a schedule.
    fn summary(schedule: &Self::Schedule) -> Summary;
}

/// What is reported of any product's schedule.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// Which of the three schedules it is.
    pub name: &'static str,
    /// Its row, column and inner chunks.
    pub chunks: [u64; 3],
    /// Whether it sorts, which takes all the memory that it can use.
    pub sorts: bool,
    /// What it will cost.
    pub forecast: Forecast,
}

/// The fastest schedule that obeys `given`. A count past the length of its axis is capped.
pub fn plan<P: Problem>(work: &P, machine: &Machine, given: Chunks) -> Result<P::Schedule, Misfit> {
    if let Some(schedule) = work.fastest(machine, given) {
        return Ok(schedule);
    }
    // Keep as many of the given counts as can be kept.
    let Chunks { rows, columns, inner } = given;
    let relaxed =
        [(None, columns, inner), (rows, columns, None), (None, columns, None), (None, None, None)];
    let fitting = relaxed
        .into_iter()
        .find_map(|(rows, columns, inner)| work.fastest(machine, Chunks { rows, columns, inner }));
    if let Some(schedule) = fitting {
        return Err(Misfit::Counts { fitting: P::summary(&schedule).chunks });
    }
    let fits = |machine: Machine| work.fastest(&machine, Chunks::new()).is_some();
    let with_device = |memory| machine.gpu.map(|gpu| Gpu { memory, ..gpu });
    Err(match fits(Machine { gpu: with_device(1 << 60), ..*machine }) {
        true => Misfit::DeviceMemory(least(1 << 10, |size| {
            fits(Machine { gpu: with_device(size), ..*machine })
        })),
        false => Misfit::Memory(least(1 << 20, |memory| {
            fits(Machine { memory, gpu: with_device(1 << 60), ..*machine })
        })),
    })
}

/// The least multiple of `unit` that `fits`.
fn least(unit: u64, fits: impl Fn(u64) -> bool) -> Bytes {
    Bytes(unit * first_where(1..(1 << 60) / unit, |count| fits(count * unit)))
}

impl Problem for Work {
    type Schedule = Schedule;

    fn fastest(&self, machine: &Machine, given: Chunks) -> Option<Schedule> {
        // For one product, cutting an operand that fits can only add work.
        if self.hops == 1 && given.columns.or(given.inner).is_none() {
            let whole = self.fastest(machine, given.columns(1).inner(1));
            if whole.is_some() {
                return whole;
            }
        }
        let residences: &[Residence] = match given.inner.map(|inner| inner.min(self.graph.columns))
        {
            Some(..=1) => &Residence::ALL[..3],
            Some(_) => &[Residence::Sums],
            None => &Residence::ALL,
        };
        let line = (LINE / self.operand().size()) as u64;
        let counts =
            given.columns.map_or_else(|| panel_counts(self.width, line), |count| vec![count]);
        let choices =
            counts.into_iter().flat_map(|count| residences.iter().map(move |&r| (count, r)));
        let candidates = choices.flat_map(|(count, residence)| {
            let panels = Split::grained(self.width, count, line);
            [false, true].map(|stages| fit::fit(self, machine, given, panels, residence, stages))
        });
        candidates.flatten().min_by(|a, b| a.forecast.seconds.total_cmp(&b.forecast.seconds))
    }

    fn summary(schedule: &Schedule) -> Summary {
        Summary {
            name: schedule.name(),
            chunks: [schedule.row_chunks, schedule.panels.parts(), schedule.inner_chunks()],
            sorts: matches!(schedule.sweep, Sweep::Inner(_)),
            forecast: schedule.forecast,
        }
    }
}

/// The counts that are worth trying: panels of whole cache lines, ever narrower, then of less.
fn panel_counts(width: u64, line: u64) -> Vec<u64> {
    let lines = width.div_ceil(line);
    let whole = std::iter::successors(Some(1), |&count: &u64| Some(count + count.div_ceil(8)));
    let narrow = (1..=line).rev().map(|columns| width.div_ceil(columns));
    let mut counts: Vec<u64> = whole.take_while(|&count| count < lines).chain(narrow).collect();
    counts.dedup();
    counts
}
