//! Sizes every buffer of one candidate schedule, and checks the sum against the budgets.

use spmill_matrix::{
    Dtype, LINE, SEGMENT, Split, first_where,
    footprint::{self, Processor},
};

use super::{Grid, HostCache, Schedule, SpmmProblem, Staging, Traversal, gpu_cache, host_cache};
use crate::{
    cut::Weights,
    job::Chunks,
    schedule::{Forecast, Machine, Resident, Ring, ring::PADDING},
};

/// What the device that computes holds on to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// Nothing: the CPU reads the operand where it lies.
    InPlace,
    /// One panel. Each hop but the last goes to scratch, and comes back.
    OnePanel,
    /// Two panels, so that hops never leave.
    TwoPanels,
    /// A row chunk of sums.
    Sums,
}

impl Residence {
    pub const ALL: [Self; 4] = [Self::InPlace, Self::OnePanel, Self::TwoPanels, Self::Sums];
}

/// Positions within a task are 32-bit, and so are sums' numbers, with a bit to spare.
const MOST_IN_TASK: u64 = 1 << 31;

/// The least work that is worth a task of its own, when the planner is free to choose.
const LEAST_TASK: u64 = 16 << 10;

/// The most bytes that a thread gathers in a task, when nothing else bounds it: about 50 ms.
const LONGEST_TASK: u64 = 512 << 20;

/// The size of a row chunk that is read straight from the disk, where the budget allows.
const DIRECT_TASK: u64 = 16 << 20;

/// A candidate, or nothing if it is pointless, impossible or too large.
pub fn fit(
    problem: &SpmmProblem,
    machine: &Machine,
    given: Chunks,
    panels: Split,
    residence: Residence,
    stages: bool,
) -> Option<Schedule> {
    if !is_sensible(problem, machine, panels, residence, stages) {
        return None;
    }
    let several = panels.parts() > 1;
    let staging = stages.then(|| staging(problem, residence));
    let x_is_origin = problem.x_row_major
        && !problem.fused.x
        && problem.x.dtype == problem.real()
        && (problem.x.in_memory || !several);
    let has_origin = x_is_origin || staging.is_some_and(|staging| !staging.scaled);
    let stages_origin = problem.needs_origin() && !has_origin;
    let assembles = several && !problem.out.in_memory;

    // Laying out and assembling hold whole rows, before and after their conversion.
    let widest =
        problem.real().size().max(problem.x.dtype.size()).max(8 * usize::from(problem.arg));
    let forms = 2 + u64::from(stages && stages_origin);
    let row_bytes = problem.width * forms * widest as u64 + 8;
    let copies = stages || stages_origin || assembles;
    let copy_bytes = match copies {
        true => Ring::for_copy(machine, row_bytes, 0).ok()?.footprint(),
        false => 0,
    };

    let sharers =
        if problem.hops > 1 && panels.parts() >= machine.cards() { 1 } else { machine.cards() };
    let sizer =
        Sizer { sharers, problem, machine, given, width: panels.widest() as usize, residence };
    let rings = Ring::staffed(machine).or_lean();
    let (row_chunks, traversal, ring, resident) =
        rings.into_iter().find_map(|ring| match residence {
            Residence::Sums => sizer.inner(ring),
            _ => sizer.panel(ring),
        })?;
    let (host, device) = sizer.needs(&ring, &resident);
    let forecast = Forecast {
        host_bytes: machine.overhead() + host,
        device_bytes: device,
        ..Forecast::default()
    };
    let schedule = Schedule {
        panels,
        row_chunks,
        traversal,
        staging,
        stages_origin,
        assembles,
        ring,
        resident,
        cache: HostCache::default(),
        forecast,
    };
    let schedule = gpu_cache::spend(problem, machine, schedule);
    Some(host_cache::spend(problem, machine, schedule, copy_bytes))
}

/// Whether these choices can work together, and could beat the same without staging.
fn is_sensible(
    problem: &SpmmProblem,
    machine: &Machine,
    panels: Split,
    residence: Residence,
    stages: bool,
) -> bool {
    let is_sliced_from_file = panels.parts() > 1 && !problem.x.in_memory;
    let is_usable_as_it_lies = problem.is_ready() && !is_sliced_from_file;
    let would_compute_twice = problem.fused.x && (panels.parts() > 1 || problem.needs_origin());
    let must_stage = !problem.x.dtype.is_element() || would_compute_twice;
    match residence {
        Residence::InPlace => {
            is_usable_as_it_lies && !stages && problem.hops == 1 && machine.gpu.is_none()
        }
        Residence::TwoPanels if problem.hops == 1 => false,
        Residence::OnePanel | Residence::TwoPanels if must_stage => stages,
        Residence::OnePanel | Residence::TwoPanels => !stages || is_sliced_from_file,
        Residence::Sums => stages != is_usable_as_it_lies && problem.graph.columns > 1,
    }
}

/// Windows are gathered from as they are, so they are laid out ready. A resident panel is converted
/// and scaled as it is placed, at no cost, so its rows are left as they are, unless rounding
/// them makes them smaller.
fn staging(problem: &SpmmProblem, residence: Residence) -> Staging {
    match residence {
        _ if problem.hop_dtype.is_some() => Staging { dtype: problem.operand(), scaled: true },
        Residence::Sums => Staging { dtype: problem.operand(), scaled: problem.scales_operand },
        _ if problem.x.dtype.is_element() && !problem.needs_origin() => {
            Staging { dtype: problem.x.dtype, scaled: false }
        }
        _ => Staging { dtype: problem.real(), scaled: false },
    }
}

struct Sizer<'a> {
    problem: &'a SpmmProblem,
    machine: &'a Machine,
    given: Chunks,
    /// Of the widest panel.
    width: usize,
    residence: Residence,
    /// The cards that share the rows of a hop.
    sharers: u64,
}

/// The number of row chunks, and what goes with it.
type Cutting = (u64, Traversal, Ring, Resident);

impl Sizer<'_> {
    /// A panel stays, and each row chunk is one task.
    fn panel(&self, ring: Ring) -> Option<Cutting> {
        let (problem, processor) = (self.problem, self.machine.processor());
        let (graph, operand) = (&problem.graph, problem.operand());
        let lends_entries = self.lends(problem.graph_in_memory)
            && graph.weights.is_none_or(|w| w == problem.real());
        let entry_bytes = if lends_entries { 0 } else { 4 + problem.weight_bytes() };
        // The extra byte more than pays for an entry's share of a run, if its row is long.
        let weights = Weights { row: self.finish_row_bytes(), entry: entry_bytes + 1 };
        let total = u64::try_from(weights.total(graph)).ok()?;

        let stride = processor.panel_stride(self.width, operand) as u64;
        let (panels, panel_bytes) = match self.residence {
            Residence::InPlace => (0, 0),
            Residence::OnePanel => (1, bytes(graph.columns * stride, operand)),
            _ => (2, bytes(graph.columns * stride, operand)),
        };
        // Rows on their way to a panel pass through the ring, however small the chunks are.
        let passes_rows = panels > 0
            && (self.relays() || !self.lends(problem.x.in_memory && problem.x_row_major));
        let placed_size = problem.real().size().max(problem.x.dtype.size());
        let placed_row = (processor.padded(self.width) * placed_size) as u64 + 8;
        let placed =
            if passes_rows { self.task_bytes().min(panel_bytes / 4) } else { 0 }.max(placed_row);
        let window_bytes = if passes_rows && self.maps_operand() { placed } else { 0 };

        let sized = |count: u64| {
            let most = total.div_ceil(count) + weights.excess();
            let entries = (most / weights.entry).min(graph.nnz);
            let long_segments =
                (2 * entries / SEGMENT as u64 + 2).min(2 * (graph.segments - graph.rows));
            let everything = graph.rows * weights.row + entries * entry_bytes + 12 * long_segments;
            let slot_bytes = most.min(everything).max(placed) + PADDING;
            let slots = ring.slots.min(count.max(1 + u64::from(passes_rows)) as usize);
            let ring = Ring { slots, slot_bytes, window_bytes, ..ring };
            let partial_bytes = long_segments.saturating_mul(self.sum_bytes());
            let resident = Resident { panels, panel_bytes, partial_bytes, ..Resident::default() };
            let fits = entries < MOST_IN_TASK && self.fits(&ring, &resident);
            fits.then_some((count, Traversal::Panel { weights }, ring, resident))
        };
        // Several chunks let the stages overlap even when one would fit. With nothing to copy, they
        // only let a cancellation be seen.
        let preferred = match lends_entries
            && self.lends(problem.out.in_memory)
            && !problem.revisits_x
            && !self.relays()
        {
            true => {
                graph.nnz.saturating_mul(self.sum_bytes().max(LINE as u64))
                    / (self.machine.threads as u64 * LONGEST_TASK)
            }
            false => (total >> 20).min(8).max(total.div_ceil(self.row_chunk_bytes())),
        };
        // Cards that share the rows take a chunk at a time.
        let preferred = preferred.max(4 * self.sharers - 3);
        self.row_chunks(preferred..=total.div_ceil(LEAST_TASK).max(preferred), sized)
    }

    /// Whether something that is `in_memory` is used where it lies, and takes no room in a slot.
    fn lends(&self, in_memory: bool) -> bool {
        in_memory && self.machine.gpu.is_none()
    }

    /// Whether the operand's rows are mapped from the page cache, and not read into slots.
    fn maps_operand(&self) -> bool {
        let problem = self.problem;
        let operand = bytes(problem.graph.columns.saturating_mul(problem.width), problem.operand());
        self.machine.processor() == Processor::Cpu && operand <= self.machine.page_cache
    }

    /// A row chunk of sums stays, and each task is a window of the operand with one tile.
    fn inner(&self, ring: Ring) -> Option<Cutting> {
        let (graph, processor) = (&self.problem.graph, self.machine.processor());
        let row_bytes = bytes(processor.padded(self.width) as u64, self.problem.operand());
        let free = (graph.columns * row_bytes).div_ceil(self.task_bytes()).max(2);
        let windows = Split::even(graph.columns, self.given.inner.unwrap_or(free));
        let window_bytes = windows.widest() * row_bytes;

        // At worst each entry is a run of its own: a column, a start, a target and a skip.
        let entry_bytes = 13 + self.problem.weight_bytes();
        let tile_entries = (self.task_bytes() / 2 / entry_bytes).min(graph.nnz).max(SEGMENT as u64);
        let own_bytes = if self.problem.adds_loops { row_bytes } else { 0 };
        let finish_row = self.finish_row_bytes() + own_bytes;
        let lent = self.problem.is_ready() && self.problem.x.in_memory && self.problem.hops == 1;
        let (sent, mapped) = match self.lends(lent) {
            true => (0, 0),
            false if self.maps_operand() => (0, window_bytes),
            false => (window_bytes, 0),
        };
        let room = (tile_entries * entry_bytes + sent).max(finish_row);
        let ring = Ring { slot_bytes: room + PADDING, window_bytes: mapped, ..ring };
        let traversal =
            Traversal::Inner(Grid { windows, tile_entries, finish_rows: room / finish_row });

        let sized = |count: u64| {
            let segments = graph.segments.div_ceil(count);
            let resident = Resident {
                sums_bytes: segments.saturating_mul(self.sum_bytes()),
                ..Resident::default()
            };
            (segments < MOST_IN_TASK && self.fits(&ring, &resident))
                .then_some((count, traversal, ring, resident))
        };
        let most = graph.segments.saturating_mul(self.sum_bytes()).div_ceil(LEAST_TASK);
        let least = self.sharers.min(graph.segments.max(1));
        self.row_chunks(least..=most.clamp(least, graph.segments.max(1)), sized)
    }

    /// The given count, or else the least in `free` that fits.
    fn row_chunks(
        &self,
        free: std::ops::RangeInclusive<u64>,
        sized: impl Fn(u64) -> Option<Cutting>,
    ) -> Option<Cutting> {
        let rows = self.problem.graph.rows.max(1);
        let (low, high) = match self.given.rows {
            Some(count) if count <= rows => (count, count),
            // The count is capped at the rows, unless long rows have to be cut too.
            Some(count) => (rows, count.min(*free.end()).max(rows)),
            None => free.into_inner(),
        };
        sized(low).or_else(|| {
            sized(high)?;
            sized(first_where(low..high, |count| sized(count).is_some()))
        })
    }

    /// A good size for a task: long enough to hide its overhead, and a small part of the budget.
    fn task_bytes(&self) -> u64 {
        self.affordable(self.machine.ideal_task_bytes())
    }

    /// The same for a row chunk. Its offsets, entries and scales are separate requests, and from the
    /// disk each should be long.
    fn row_chunk_bytes(&self) -> u64 {
        let is_cached = self.problem.graph_in_memory
            || self.problem.graph_bytes() <= self.machine.page_cache as f64;
        self.task_bytes().max(if is_cached { 0 } else { self.affordable(DIRECT_TASK) })
    }

    /// As much of an `ideal` task as leaves the ring a small part of the budget.
    fn affordable(&self, ideal: u64) -> u64 {
        let spare = self.machine.spare();
        let budget = self.machine.gpu.map_or(spare, |gpu| gpu.memory.min(spare));
        ideal.min(budget / (6 * Ring::staffed(self.machine).slots as u64)).max(1 << 10)
    }

    /// Whether hops may go to scratch and come back.
    fn relays(&self) -> bool {
        self.problem.hops > 1 && (self.residence != Residence::TwoPanels || self.problem.saves_hops)
    }

    /// What a row that is finished takes in a slot: its offset and, where they are needed, its first
    /// sum, its node, its places in the operand and in a GPU's order, two flags, two scales, its origin and its results.
    fn finish_row_bytes(&self) -> u64 {
        let (problem, width) = (self.problem, self.width as u64);
        let arg = if problem.arg { bytes(width, Dtype::I64) } else { 0 };
        let results = match self.lends(problem.out.in_memory && problem.x_row_major) {
            _ if problem.reworks_rows() => bytes(width, problem.real()) + arg,
            true => 0,
            false => bytes(width, problem.out.dtype) + arg,
        };
        let next = if self.relays() { bytes(width, problem.operand()) } else { 0 };
        let padded = self.machine.processor().padded(self.width) as u64;
        let scales = u64::from(problem.scales_result) + u64::from(problem.scales_operand);
        let words = 1
            + u64::from(self.residence == Residence::Sums)
            + 2 * u64::from(problem.picked.is_some());
        let flags = u64::from(problem.adds_loops) + u64::from(problem.revisits_x);
        let order = if self.machine.gpu.is_some() { 2 } else { 0 };
        let numbers = 4 * words + order + flags + bytes(scales, problem.real());
        let origin = if problem.revisits_x { bytes(padded, problem.real()) } else { 0 };
        numbers + origin + results + next
    }

    fn sum_bytes(&self) -> u64 {
        let padded = self.machine.processor().padded(self.width);
        bytes(footprint::sum_len(padded, self.problem.arg) as u64, self.problem.real())
    }

    /// The bytes needed on the host and on the GPU.
    fn needs(&self, ring: &Ring, resident: &Resident) -> (u64, u64) {
        let (problem, machine) = (self.problem, self.machine);
        let streams = machine.gpu.map_or(1, |gpu| gpu.streams) as u64;
        let sum = |parts: &[u64]| parts.iter().fold(0u64, |sum, &part| sum.saturating_add(part));
        let held = sum(&[
            resident.panel_bytes.saturating_mul(resident.panels as u64),
            resident.partial_bytes.saturating_mul(streams),
            resident.sums_bytes,
            2 * footprint::carry(self.width) as u64,
        ]);
        let reworked =
            if problem.reworks_rows() { bytes(3 * self.width as u64, Dtype::F64) } else { 0 };
        let stages = sum(&[ring.footprint(), ring.writers as u64 * reworked]);
        if machine.gpu.is_some() {
            return (stages, sum(&[held, ring.slot_bytes.saturating_mul(ring.slots as u64)]));
        }
        let scratch =
            machine.threads * footprint::worker_scratch(self.width, problem.arg, problem.real());
        let mapped = self.residence == Residence::InPlace && !problem.x.in_memory;
        let whole =
            if mapped { bytes(problem.graph.columns * problem.width, problem.x.dtype) } else { 0 };
        (sum(&[stages, held, scratch as u64, whole]), 0)
    }

    fn fits(&self, ring: &Ring, resident: &Resident) -> bool {
        let (host, device) = self.needs(ring, resident);
        host <= self.machine.spare() && device <= self.machine.gpu.map_or(0, |gpu| gpu.memory)
    }
}

fn bytes(count: u64, dtype: Dtype) -> u64 {
    count.saturating_mul(dtype.size() as u64)
}
