//! The time, traffic and scratch of a sparse product's schedule.

use spmill_matrix::{LINE, footprint::Processor};

use super::{
    Grid, Schedule, SpmmProblem, Traversal, gpu_cache,
    pruning::{self, Coverage},
};
use crate::schedule::{
    Forecast, Machine, Rates, Resident,
    forecast::{Load, Phase},
};

/// Bytes a second for one core that maps the page cache, and that fills it from the disk first.
const CACHE_MAP: f64 = 40e9;
const CACHE_FILL: f64 = 2e9;
/// Bytes a second for one core that checks a store's blocks where a direct read left them.
const CHECKSUM: f64 = 8e9;
/// An operand up to this size stays in the last cache, from which gathers are this much faster.
const LAST_CACHE: f64 = 16e6;
const CACHED_GATHER: f64 = 3.0;
/// Bytes a second of cache lines at random, for a GPU.
const GPU_GATHER: f64 = 600e9;
/// Seconds for a core to sort an entry into its tile, and to pass over a row or a run.
const TILE_ENTRY: f64 = 20e-9;
const CORE_ROW: f64 = 10e-9;
/// Seconds for a core to copy an entry into a subgraph.
const SUBGRAPH_ENTRY: f64 = 6e-9;

/// Adds time, traffic and scratch to the schedule's forecast of memory.
pub fn forecast(problem: &SpmmProblem, machine: &Machine, schedule: &Schedule) -> Forecast {
    let model = CostModel::new(problem, machine, schedule);
    let pruned = pruning::expected_shares(problem, |share| model.pruning_pays(share));

    let mut forecast = schedule.forecast;
    forecast.add_gpu_setup(machine, &schedule.ring);
    model.graph_preparation(&pruned).add_to(&mut forecast, Phase::Tiles);
    model.layout().add_to(&mut forecast, Phase::Staging);
    let (mut placement, mut hops) = (model.placement(&pruned), model.hops(&pruned));
    placement.hand_over(model.share_placed_ahead(), &mut hops);
    placement.add_to(&mut forecast, Phase::Work);
    hops.add_to(&mut forecast, Phase::Work);
    if schedule.assembles {
        model.assembly().add_to(&mut forecast, Phase::Assembly);
    }
    (forecast.sure_scratch_bytes, forecast.scratch_bytes) = model.scratch(&pruned);
    forecast
}

/// Whether a hop before the last should compute only these `rows`, which have these `entries`.
pub fn pruning_pays(
    problem: &SpmmProblem,
    machine: &Machine,
    schedule: &Schedule,
    rows: u64,
    entries: u64,
) -> bool {
    let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
    let share = Coverage {
        rows: share(rows, problem.graph.rows),
        entries: share(entries, problem.graph.nnz),
    };
    CostModel::new(problem, machine, schedule).pruning_pays(share)
}

/// The sizes of one schedule's data, and the load that each of its phases puts on the machine. A list of
/// `pruned` shares has one for each hop that computes only some rows, from the last hop backwards.
struct CostModel<'a> {
    problem: &'a SpmmProblem,
    machine: &'a Machine,
    schedule: &'a Schedule,
    rows: f64,
    nnz: f64,
    hops: f64,
    panels: f64,
    graph_bytes: f64,
    /// The values of the dense operand.
    values: f64,
    /// The dense operand as it is stored, and as kernels read it.
    x_bytes: f64,
    operand_bytes: f64,
    /// A hop in the type that is computed in.
    real_bytes: f64,
    result_bytes: f64,
}

impl<'a> CostModel<'a> {
    fn new(problem: &'a SpmmProblem, machine: &'a Machine, schedule: &'a Schedule) -> Self {
        let values = problem.graph.columns as f64 * problem.width as f64;
        Self {
            problem,
            machine,
            schedule,
            rows: problem.graph.rows as f64,
            nnz: problem.graph.nnz as f64,
            hops: problem.hops as f64,
            panels: schedule.panels.parts() as f64,
            graph_bytes: problem.graph_bytes(),
            values,
            x_bytes: values * problem.x.dtype.size() as f64,
            operand_bytes: values * problem.operand().size() as f64,
            real_bytes: values * problem.real().size() as f64,
            result_bytes: problem.result_bytes() as f64,
        }
    }

    /// Whether making the subgraph of this share takes less time than it saves one hop.
    fn pruning_pays(&self, share: Coverage) -> bool {
        let hop_seconds = |share| {
            let mut load = Load::on(self.machine);
            self.add_hop(&mut load, share, 1.0, 1.0);
            load.seconds()
        };
        let mut making = Load::on(self.machine);
        self.add_subgraph(&mut making, share);
        self.add_tiling(&mut making, share);
        making.seconds() < hop_seconds(Coverage::ALL) - hop_seconds(share)
    }

    /// Degrees, subgraphs and tiles, and reading the graph into the host's cache.
    fn graph_preparation(&self, pruned: &[Coverage]) -> Load<'a> {
        let (problem, mut load) = (self.problem, Load::on(self.machine));
        // The last hop's subgraph is taken in the pass that sums the degrees.
        if pruned.is_empty() && (problem.scales_operand || problem.scales_result) {
            let reads_entries = problem.graph.weights.is_some() || problem.graph.loops > 0;
            self.read_graph(
                &mut load,
                if reads_entries { self.graph_bytes } else { 8.0 * self.rows },
            );
            load.core_seconds += self.rows * CORE_ROW;
        }
        pruned.iter().for_each(|&share| self.add_subgraph(&mut load, share));
        for (share, _) in self.distinct_hops(pruned) {
            self.add_tiling(&mut load, share);
            if self.schedule.cache.graph_bytes > 0 {
                self.read_graph(&mut load, self.bytes_of(share));
                load.core_seconds += self.bytes_of(share) / self.machine.rates.fresh_memory;
            }
        }
        load
    }

    fn add_subgraph(&self, load: &mut Load<'_>, share: Coverage) {
        // The last hop of a shard has a range of rows. Other rows are scattered over all blocks.
        let is_scattered = self.problem.hops > 1 || share.rows < 0.05;
        self.read_graph(load, if is_scattered { self.graph_bytes } else { self.bytes_of(share) });
        load.write(self.bytes_of(share), self.is_cached(self.bytes_of(share)));
        // One thread does this, while the others wait.
        let seconds = self.rows * CORE_ROW + share.entries * self.nnz * SUBGRAPH_ENTRY;
        load.core_seconds += seconds * Rates::cores(self.machine.threads);
    }

    fn add_tiling(&self, load: &mut Load<'_>, share: Coverage) {
        let Traversal::Inner(grid) = self.schedule.traversal else { return };
        let tile_bytes = self.tiles(grid, share).bytes;
        self.read_graph(load, self.bytes_of(share));
        load.write(tile_bytes, self.is_cached(tile_bytes));
        load.core_seconds += share.entries * self.nnz * TILE_ENTRY;
    }

    /// One pass over the dense operand, which makes its staged copies.
    fn layout(&self) -> Load<'a> {
        let (rates, mut load) = (self.machine.rates, Load::on(self.machine));
        if self.schedule.staging.is_none() && !self.schedule.stages_origin {
            return load;
        }
        if !self.problem.x.in_memory && !self.problem.fused.x {
            load.read(self.x_bytes, self.is_cached(self.x_bytes), rates.cache_read);
        }
        let spilled = self.spilled_operand_bytes() + self.origin_bytes();
        load.write(spilled, self.is_cached(spilled));
        load.core_seconds += self.x_bytes / rates.cache_read;
        load.core_seconds += self.schedule.cache.panel_bytes as f64 / rates.fresh_memory;
        load
    }

    /// Filling the resident panel, which a hop must wait for.
    fn placement(&self, pruned: &[Coverage]) -> Load<'a> {
        let (problem, schedule, mut load) = (self.problem, self.schedule, Load::on(self.machine));
        if matches!(schedule.traversal, Traversal::Inner(_)) {
            return load;
        }
        if schedule.staging.is_some() {
            if !self.reads_panels_ahead() {
                self.read_staged(&mut load);
            }
        } else if !problem.x.in_memory && !problem.fused.x {
            let readings = if problem.x_row_major { self.panels } else { 1.0 };
            let is_cached = self.is_cached(self.x_bytes);
            load.read(readings * self.x_bytes, is_cached, self.window_rate());
            if schedule.resident.panels == 0 && !is_cached {
                load.core_seconds += self.x_bytes / CACHE_FILL;
            }
        }
        let relayed = self.relayed_bytes(pruned);
        load.read(relayed, self.is_cached(self.panel_bytes()), self.window_rate());
        if schedule.resident.panels > 0 {
            load.core_seconds += (self.operand_bytes + relayed) / self.machine.rates.cache_read;
            load.uploaded += self.operand_bytes + relayed;
        }
        load
    }

    /// On a GPU that holds two panels, each but the first is placed during the hops of the one before.
    fn share_placed_ahead(&self) -> f64 {
        let places_ahead = self.machine.gpu.is_some() && self.schedule.resident.panels == 2;
        if places_ahead { (1.0 - self.machine.cards() as f64 / self.panels).max(0.0) } else { 0.0 }
    }

    fn read_staged(&self, load: &mut Load<'_>) {
        let spilled = self.spilled_operand_bytes();
        load.read(spilled, self.is_cached(spilled), self.window_rate());
    }

    fn reads_panels_ahead(&self) -> bool {
        self.schedule.cache.panels >= 2
            && matches!(self.schedule.traversal, Traversal::Panel { .. })
    }

    /// All the hops of all the panels, with what they write.
    fn hops(&self, pruned: &[Coverage]) -> Load<'a> {
        let (problem, schedule, mut load) = (self.problem, self.schedule, Load::on(self.machine));
        let Rates { cache_read, fresh_memory, .. } = self.machine.rates;
        let mut operand_share = 1.0;
        for (share, times) in self.distinct_hops(pruned) {
            self.add_hop(&mut load, share, operand_share, times);
            operand_share = share.rows;
        }
        if self.reads_panels_ahead() {
            self.read_staged(&mut load);
        }

        let two_panels_are_cached = self.is_cached(2.0 * self.panel_bytes());
        if problem.sums_hops {
            let sum_bytes = result_share(pruned) * self.real_bytes;
            load.read(self.hops * sum_bytes, two_panels_are_cached, cache_read);
            load.write((self.hops - 1.0) * sum_bytes, two_panels_are_cached);
            load.downloaded += (self.hops - 1.0) * self.real_bytes;
        }
        let relayed = self.relayed_bytes(pruned);
        load.write(relayed, two_panels_are_cached);
        let is_handed_over = problem.fused.out && !schedule.assembles;
        if !problem.out.in_memory && !is_handed_over && schedule.cache.result_bytes == 0 {
            load.write(self.result_bytes, schedule.assembles && self.is_cached(self.result_bytes));
        }
        load.downloaded += relayed + self.result_bytes;

        let Resident { panels, panel_bytes, sums_bytes, .. } = schedule.resident;
        load.core_seconds += schedule.cache.result_bytes as f64 / fresh_memory;
        load.core_seconds += match self.machine.gpu {
            Some(_) => self.result_bytes / cache_read,
            None => (panels as f64 * panel_bytes as f64 + sums_bytes as f64) / fresh_memory,
        };
        load
    }

    /// Adds a hop of every panel, so many `times`. Its operand has `operand_share` of the rows.
    fn add_hop(&self, load: &mut Load<'_>, share: Coverage, operand_share: f64, times: f64) {
        let (problem, schedule) = (self.problem, self.schedule);
        let Rates { cache_read, kernel, narrow_kernel, .. } = self.machine.rates;
        let (passes, row_span) = (times * self.panels, row_span(problem, self.machine, schedule));
        let (rows, entries) = (share.rows * self.rows, share.entries * self.nnz);
        let (mut gathered, mut visited) = ((entries + rows) * row_span, rows);

        let kept = gpu_cache::kept_share(problem, schedule);
        let streamed = (kept + (1.0 - kept) * passes) * self.bytes_of(share);
        match schedule.traversal {
            Traversal::Panel { .. } => {
                if schedule.cache.graph_bytes == 0 {
                    self.read_graph(load, streamed);
                }
                load.uploaded += streamed;
                load.tasks += passes * (share.entries * schedule.row_chunks as f64).ceil();
            }
            Traversal::Inner(grid) => {
                let tiles = self.tiles(grid, share);
                let readings = operand_share * tiles.count / grid.windows.parts() as f64;
                let own_rows = share.rows * f64::from(problem.adds_loops);
                let windows = times * self.operand_bytes * (readings + own_rows);
                let panels_in_use = self.panel_bytes() * self.hops.min(2.0);
                if !(problem.x.in_memory && schedule.staging.is_none() && problem.hops == 1) {
                    load.read(windows, self.is_cached(panels_in_use), self.window_rate());
                }
                let tiles_are_cached = self.is_cached(tiles.bytes + panels_in_use);
                load.read(passes * (tiles.bytes + 8.0 * rows), tiles_are_cached, cache_read);
                load.uploaded += windows + passes * tiles.bytes;
                load.tasks += passes * tiles.count;
                let widening = problem.real().size() as f64 / problem.operand().size() as f64;
                gathered += tiles.runs * row_span * widening;
                visited += tiles.runs;
            }
        }
        if problem.revisits_x {
            let origin = times * share.rows * self.real_bytes;
            if !problem.x.in_memory {
                load.read(origin, self.is_cached(2.0 * self.panel_bytes()), cache_read);
            }
            load.uploaded += origin;
        }
        if self.machine.gpu.is_some() {
            load.gpu_seconds += passes * gathered / GPU_GATHER;
            load.core_seconds += streamed / cache_read;
        } else {
            let speedup = if self.operand_bytes <= LAST_CACHE { CACHED_GATHER } else { 1.0 };
            let rate = kernel.min(narrow_kernel * row_span / LINE as f64) * speedup;
            load.core_seconds += passes * (gathered / rate + visited * CORE_ROW);
        }
    }

    /// Rewriting the results from panels into rows.
    fn assembly(&self) -> Load<'a> {
        let (bytes, mut load) = (self.result_bytes, Load::on(self.machine));
        if self.schedule.cache.result_bytes == 0 {
            load.read(bytes, self.is_cached(bytes), self.machine.rates.cache_read);
        }
        if !self.problem.fused.out {
            load.write(bytes, false);
        }
        load
    }

    /// The scratch that is all but sure to be held while the results take their whole room, and the most.
    fn scratch(&self, pruned: &[Coverage]) -> (u64, u64) {
        let (problem, schedule, panel) = (self.problem, self.schedule, self.panel_bytes());
        let relays = if schedule.resident.panels == 2 { 0.0 } else { (self.hops - 1.0).min(2.0) };
        let tiles = match schedule.traversal {
            Traversal::Inner(grid) => {
                self.distinct_hops(pruned).map(|(share, _)| self.tiles(grid, share).bytes).sum()
            }
            Traversal::Panel { .. } => 0.0,
        };
        let operands = self.spilled_operand_bytes() + self.origin_bytes() + relays * panel + tiles;
        let spills_results = schedule.assembles && schedule.cache.result_bytes == 0;
        let result_panels = f64::from(spills_results) * self.result_bytes;

        let saved_hops = f64::from(problem.saves_hops) * (self.hops - 1.0).min(2.0) * panel;
        let running_sum =
            f64::from(problem.sums_hops) * result_share(pruned) * self.real_bytes / self.panels;
        let subgraphs: f64 = pruned.iter().map(|&share| self.bytes_of(share)).sum();

        // By the time that results are assembled, the rest has gone, and each one's panels go in turn.
        let sure = operands.max(result_panels / (problem.kept + 1) as f64);
        (sure as u64, (operands + result_panels + saved_hops + running_sum + subgraphs) as u64)
    }

    /// Each share of the graph that hops compute, in their order, with the number of those hops.
    fn distinct_hops(&self, pruned: &[Coverage]) -> impl Iterator<Item = (Coverage, f64)> {
        let whole_hops = self.hops - pruned.len() as f64;
        let whole = (whole_hops > 0.0).then_some((Coverage::ALL, whole_hops));
        whole.into_iter().chain(pruned.iter().rev().map(|&share| (share, 1.0)))
    }

    /// The bytes of the hops that go to scratch and come back.
    fn relayed_bytes(&self, pruned: &[Coverage]) -> f64 {
        if self.schedule.resident.panels == 2 {
            return 0.0;
        }
        let all: f64 = self.distinct_hops(pruned).map(|(share, times)| share.rows * times).sum();
        (all - result_share(pruned)) * self.operand_bytes
    }

    /// The bytes of the staged operand that do not stay in memory.
    fn spilled_operand_bytes(&self) -> f64 {
        let Some(staging) = self.schedule.staging else { return 0.0 };
        let spilled_share = 1.0 - self.schedule.cache.panels as f64 / self.panels;
        spilled_share * self.values * staging.dtype.size() as f64
    }

    fn origin_bytes(&self) -> f64 {
        f64::from(self.schedule.stages_origin) * self.real_bytes
    }

    fn panel_bytes(&self) -> f64 {
        self.operand_bytes / self.panels
    }

    fn bytes_of(&self, share: Coverage) -> f64 {
        8.0 * share.rows * self.rows + self.problem.entry_bytes() * share.entries * self.nnz
    }

    fn read_graph(&self, load: &mut Load<'_>, bytes: f64) {
        if self.problem.graph_in_memory {
            return;
        }
        let relays = self.schedule.resident.panels < 2 && self.problem.hops > 1;
        let is_cached = self.is_cached(self.graph_bytes + f64::from(relays) * self.panel_bytes());
        load.read(bytes, is_cached, self.machine.rates.cache_read);
        load.core_seconds += if is_cached { 0.0 } else { bytes / CHECKSUM };
    }

    /// What a share of the graph comes to as tiles, if its entries fall at random.
    fn tiles(&self, grid: Grid, share: Coverage) -> TileCounts {
        let (entries, windows) = (share.entries * self.nnz, grid.windows.parts() as f64);
        let occupied = |bins: f64| bins * -(-entries / bins.max(1.0)).exp_m1();
        let runs = occupied(share.rows * self.problem.graph.segments as f64 * windows);
        let count = occupied((share.rows * self.schedule.row_chunks as f64).ceil() * windows);
        TileCounts { count, runs, bytes: self.problem.entry_bytes() * entries + 8.0 * runs }
    }

    /// The rate at which a core gets at dense rows in the page cache.
    fn window_rate(&self) -> f64 {
        if self.schedule.ring.window_bytes > 0
            || self.schedule.resident.panels == 0 && self.machine.gpu.is_none()
        {
            CACHE_MAP
        } else {
            self.machine.rates.cache_read
        }
    }

    fn is_cached(&self, bytes: f64) -> bool {
        bytes <= self.machine.page_cache as f64
    }
}

struct TileCounts {
    count: f64,
    runs: f64,
    bytes: f64,
}

/// The share of the rows that the last hop computes.
fn result_share(pruned: &[Coverage]) -> f64 {
    pruned.first().map_or(1.0, |last| last.rows)
}

/// The bytes of whole cache lines that reading one row of an average panel brings in.
fn row_span(problem: &SpmmProblem, machine: &Machine, schedule: &Schedule) -> f64 {
    let width = problem.width.div_ceil(schedule.panels.parts()) as usize;
    let (stride, alignment, line) = match machine.processor() {
        Processor::Cpu if schedule.resident.panels > 0 => {
            (Processor::Cpu.panel_stride(width, problem.operand()), LINE, LINE)
        }
        Processor::Cpu => {
            (width, if schedule.staging.is_some() { LINE } else { problem.x_alignment }, LINE)
        }
        Processor::Gpu => (Processor::Gpu.padded(width), LINE, LINE / 2),
    };
    // Rows start at every multiple of `step` within a line, or else always at the same odd place.
    let bytes = stride.max(1) * problem.operand().size();
    let step = 1 << bytes.trailing_zeros().min(line.ilog2());
    (bytes + line - if alignment < step { 0 } else { step }) as f64
}
