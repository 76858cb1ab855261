//! The cost of a sparse product's schedule.

use spmill_matrix::{LINE, footprint::Processor};

use super::{
    Busy, Forecast, Grid, Machine, Rates, Resident, Schedule, SpmmProblem, Sweep,
    forecast::{GPU_START, Load, Phase},
};

/// Bytes a second for one core that maps the file cache.
const CACHE_MAP: f64 = 40e9;
/// An operand up to this size stays in the last cache, from which gathers are this much faster.
const LAST_CACHE: f64 = 16e6;
const CACHED_GATHER: f64 = 3.0;
/// Bytes a second of cache lines at random, for a GPU.
const GPU_GATHER: f64 = 600e9;
/// Seconds for a core to sort an entry into its tile, and to pass over a row or a run.
const TILE_ENTRY: f64 = 20e-9;
const CORE_ROW: f64 = 10e-9;

/// Adds time, traffic and scratch to the schedule's forecast of memory.
pub fn forecast(work: &SpmmProblem, machine: &Machine, schedule: &Schedule) -> Forecast {
    let SpmmProblem { graph, x, out, .. } = work;
    let Rates { cache_read, fresh_memory, kernel, narrow_kernel, .. } = machine.rates;
    let [rows, columns, nnz, width, hops, panels, blocks] = [
        graph.rows,
        graph.columns,
        graph.nnz,
        work.width,
        work.hops,
        schedule.panels.parts(),
        schedule.row_chunks,
    ]
    .map(|count| count as f64);
    let [real, operand_size] = [work.real(), work.operand()].map(|dtype| dtype.size() as f64);
    let entry_bytes = 4.0 + graph.weights.map_or(0.0, |dtype| dtype.size() as f64);
    let graph_bytes = 8.0 * rows + entry_bytes * nnz;
    let x_bytes = columns * width * x.dtype.size() as f64;
    let operand = columns * width * operand_size;
    // The last hop may compute only a share of the rows.
    let share = work.picked.map_or(1.0, |picked| picked as f64 / rows);
    let results = share
        * rows
        * width
        * (work.kept as f64 * out.dtype.size() as f64 + 8.0 * f64::from(work.arg));
    let cached = |bytes: f64| bytes <= machine.page_cache as f64;
    let on_file = |in_memory: bool, bytes: f64| if in_memory { 0.0 } else { bytes };
    let gpu = machine.gpu.is_some();
    let mapping = if gpu { cache_read } else { CACHE_MAP };

    let mut forecast = schedule.forecast;
    forecast.spend(Phase::Work, if gpu { GPU_START } else { 0.0 }, &Busy::default());
    // The sweep, and what must be done before each hop can start.
    let (mut sweep, mut before) = (Load::on(machine), Load::on(machine));

    let stagings = u8::from(schedule.stages) + u8::from(schedule.stages_origin);
    for _ in 0..stagings {
        let mut staging = Load::on(machine);
        staging.read(on_file(x.in_memory, x_bytes), cached(x_bytes), cache_read);
        staging.write(operand, cached(operand));
        staging.add_to(&mut forecast, Phase::Staging);
    }

    let panel = operand / panels;
    let relays = if schedule.resident.panels == 2 { 0.0 } else { hops - 1.0 };
    let mut scratch = f64::from(stagings) * operand + relays.min(2.0) * panel;
    let sweeps = hops - 1.0 + share;
    let passes = panels * sweeps;
    let mut gathered = (nnz + rows) * passes * row_span(work, machine, schedule);
    let mut visited = rows * passes;
    match schedule.sweep {
        Sweep::Panel { .. } => {
            if schedule.stages {
                before.read(operand, cached(operand), mapping);
            } else {
                let readings = if work.x_row_major { panels } else { 1.0 };
                before.read(on_file(x.in_memory, x_bytes * readings), cached(x_bytes), mapping);
            }
            before.read(relays * operand, cached(panel), mapping);
            if schedule.resident.panels > 0 {
                before.core_seconds += (1.0 + relays) * operand / cache_read;
                before.uploaded += (1.0 + relays) * operand;
            }
            let graph_cached = cached(graph_bytes + if relays > 0.0 { panel } else { 0.0 });
            sweep.read(
                on_file(work.graph_in_memory, graph_bytes * passes),
                graph_cached,
                cache_read,
            );
            sweep.uploaded += graph_bytes * passes;
            sweep.tasks += blocks * passes;
        }
        Sweep::Inner(Grid { windows, .. }) => {
            // How many of `bins` are hit by `balls` thrown at random.
            let hit = |bins: f64, balls: f64| bins * -(-balls / bins.max(1.0)).exp_m1();
            let windows = windows.parts() as f64;
            let (runs, tiles) =
                (hit(graph.segments as f64 * windows, nnz), hit(blocks * windows, nnz));
            let tile_bytes = entry_bytes * nnz + 8.0 * runs;
            let mut tiling = Load::on(machine);
            tiling.core_seconds = nnz * TILE_ENTRY;
            tiling.read(
                on_file(work.graph_in_memory, graph_bytes),
                cached(graph_bytes),
                cache_read,
            );
            tiling.write(tile_bytes, cached(tile_bytes));
            tiling.add_to(&mut forecast, Phase::Tiles);
            scratch += tile_bytes;

            let last_tiles = hit((blocks * share).ceil() * windows, nnz * share);
            let readings = ((hops - 1.0) * tiles + last_tiles) / windows;
            let streamed = operand * (readings + sweeps * f64::from(work.adds_loops));
            let in_memory = x.in_memory && !schedule.stages && work.hops == 1;
            let panel_cached = cached(panel * hops.min(2.0));
            sweep.read(on_file(in_memory, streamed), panel_cached, mapping);
            sweep.read(
                (tile_bytes + 8.0 * rows) * passes,
                cached(tile_bytes + panel * hops.min(2.0)),
                cache_read,
            );
            sweep.uploaded += streamed + tile_bytes * passes;
            sweep.tasks += tiles * passes;
            gathered += runs * passes * row_span(work, machine, schedule) * real / operand_size;
            visited += runs * passes;
        }
    }
    if work.revisits_x {
        sweep.read(on_file(x.in_memory, sweeps * operand), cached(2.0 * panel), cache_read);
        sweep.uploaded += sweeps * operand;
    }
    if work.sums_hops {
        sweep.read(hops * share * operand, cached(2.0 * panel), cache_read);
        sweep.write((hops - 1.0) * share * operand, cached(2.0 * panel));
        sweep.downloaded += (hops - 1.0) * operand;
    }
    sweep.write(relays * operand, cached(panel * 2.0));
    sweep.write(on_file(out.in_memory, results), schedule.assembles && cached(results));
    sweep.downloaded += relays * operand + results;
    if gpu {
        sweep.gpu_seconds += gathered / GPU_GATHER;
        sweep.core_seconds += (results + graph_bytes * passes) / cache_read;
    } else {
        let Resident { panels, panel_bytes, sums_bytes, .. } = schedule.resident;
        sweep.core_seconds +=
            (panels as f64 * panel_bytes as f64 + sums_bytes as f64) / fresh_memory;
        let lines = row_span(work, machine, schedule) / LINE as f64;
        let rate = kernel.min(narrow_kernel * lines)
            * if operand <= LAST_CACHE { CACHED_GATHER } else { 1.0 };
        sweep.core_seconds += gathered / rate + visited * CORE_ROW;
    }
    before.add_to(&mut forecast, Phase::Work);
    sweep.add_to(&mut forecast, Phase::Work);

    if schedule.assembles {
        let mut assembly = Load::on(machine);
        assembly.read(results, cached(results), cache_read);
        assembly.write(results, false);
        assembly.add_to(&mut forecast, Phase::Assembly);
    }

    let in_panels = f64::from(schedule.assembles) * results;
    // By the time that results are assembled, the rest has gone, and each one's panels go in turn.
    forecast.sure_scratch_bytes = scratch.max(in_panels / (work.kept + 1) as f64) as u64;
    let saved = f64::from(work.saves_hops) * (hops - 1.0).min(2.0) * panel;
    let running = f64::from(work.sums_hops) * share * panel;
    let subgraph = f64::from(work.picked.is_some()) * share * graph_bytes;
    forecast.scratch_bytes = (scratch + in_panels + saved + running + subgraph) as u64;
    forecast
}

/// The bytes of whole cache lines that reading one row of an average panel brings in.
fn row_span(work: &SpmmProblem, machine: &Machine, schedule: &Schedule) -> f64 {
    let width = work.width.div_ceil(schedule.panels.parts()) as usize;
    let (stride, alignment, line) = match machine.processor() {
        Processor::Cpu if schedule.resident.panels > 0 => {
            (Processor::Cpu.panel_stride(width, work.operand()), LINE, LINE)
        }
        Processor::Cpu => (width, if schedule.stages { LINE } else { work.x_alignment }, LINE),
        Processor::Gpu => (Processor::Gpu.padded(width), LINE, LINE / 2),
    };
    // Rows start at every multiple of `step` within a line, or else always at the same odd place.
    let bytes = stride.max(1) * work.operand().size();
    let step = 1 << bytes.trailing_zeros().min(line.ilog2());
    (bytes + line - if alignment < step { 0 } else { step }) as f64
}
