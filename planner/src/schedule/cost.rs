//! What a schedule costs, in bytes and in seconds.
//!
//! A step is a series of phases. Within one, the disk, the cores and the link work at once, so the
//! slowest sets its time. The rates are those of an ordinary server: they rank schedules well, and
//! foretell time only roughly.

use spmill_matrix::{LINE, footprint::Processor};

use super::{Grid, Machine, Resident, Schedule, Sweep, Work};

/// Bytes a second, from and to the disk.
const DISK_READ: f64 = 1e9;
const DISK_WRITE: f64 = 0.7e9;
/// Bytes a second for one core: copying out of the file cache, into it, and mapping it.
pub(super) const CACHE_READ: f64 = 5e9;
const CACHE_WRITE: f64 = 1e9;
const CACHE_MAP: f64 = 40e9;
/// Bytes a second for one core that touches memory for the first time.
const FRESH_MEMORY: f64 = 1e9;
/// An operand up to this size stays in the last cache, from which gathers are this much faster.
const LAST_CACHE: f64 = 16e6;
const CACHED_GATHER: f64 = 3.0;
/// Bytes a second of cache lines at random: for one core, for all of memory, and for a GPU.
const CORE_GATHER: f64 = 8e9;
const MEMORY_GATHER: f64 = 150e9;
const GPU_GATHER: f64 = 600e9;
/// Bytes a second over the link, each way.
const LINK: f64 = 20e9;
/// Seconds for a core to import an entry, to sort one into its tile, and to pass over a row or a run.
const IMPORT_ENTRY: f64 = 80e-9;
const TILE_ENTRY: f64 = 20e-9;
const CORE_ROW: f64 = 10e-9;
/// Seconds for a task to go round the ring, and for a GPU to start.
const TASK: f64 = 50e-6;
pub(super) const GPU_START: f64 = 0.5;
/// Overlap is never perfect: this share of the other resources' time shows too.
const UNHIDDEN: f64 = 0.2;

/// What a step is expected to cost.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Forecast {
    /// Its time.
    pub seconds: f64,
    /// The most resident memory while it multiplies.
    pub host_bytes: u64,
    /// The GPU memory that it allocates.
    pub device_bytes: u64,
    /// Bytes read from files, scratch included.
    pub bytes_read: u64,
    /// Bytes written to files, scratch included.
    pub bytes_written: u64,
    /// Bytes sent to the GPU.
    pub bytes_uploaded: u64,
    /// Bytes fetched from it.
    pub bytes_downloaded: u64,
}

impl Forecast {
    /// Adds a phase that reads and writes files, and sorts some entries on the way.
    pub fn add_transfer(&mut self, machine: &Machine, read: u64, written: u64, sorted: u64) {
        let mut load = Load { core_seconds: sorted as f64 * IMPORT_ENTRY, ..Load::default() };
        load.read(read as f64, read <= machine.page_cache, CACHE_READ);
        load.write(written as f64, false);
        load.add_to(self, machine);
    }
}

/// What one phase asks of each resource.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub read: f64,
    pub written: f64,
    pub disk_seconds: f64,
    pub core_seconds: f64,
    pub gpu_seconds: f64,
    pub uploaded: f64,
    pub downloaded: f64,
    pub tasks: f64,
}

impl Load {
    pub fn read(&mut self, bytes: f64, cached: bool, core_rate: f64) {
        self.read += bytes;
        self.core_seconds += bytes / core_rate;
        self.disk_seconds += if cached { 0.0 } else { bytes / DISK_READ };
    }

    pub fn write(&mut self, bytes: f64, cached: bool) {
        self.written += bytes;
        self.core_seconds += bytes / CACHE_WRITE;
        self.disk_seconds += if cached { 0.0 } else { bytes / DISK_WRITE };
    }

    pub fn add_to(self, forecast: &mut Forecast, machine: &Machine) {
        let cores = (machine.threads as f64).min(MEMORY_GATHER / CORE_GATHER);
        let link =
            if machine.gpu.is_some() { self.uploaded.max(self.downloaded) / LINK } else { 0.0 };
        let busy = [self.disk_seconds, self.core_seconds / cores, self.gpu_seconds, link];
        let slowest = busy.into_iter().fold(0.0, f64::max);
        forecast.seconds +=
            slowest + UNHIDDEN * (busy.iter().sum::<f64>() - slowest) + self.tasks * TASK;
        forecast.bytes_read = forecast.bytes_read.saturating_add(self.read as u64);
        forecast.bytes_written = forecast.bytes_written.saturating_add(self.written as u64);
        if machine.gpu.is_some() {
            forecast.bytes_uploaded = forecast.bytes_uploaded.saturating_add(self.uploaded as u64);
            forecast.bytes_downloaded =
                forecast.bytes_downloaded.saturating_add(self.downloaded as u64);
        }
    }
}

/// Adds time and traffic to the schedule's forecast of memory.
pub fn forecast(work: &Work, machine: &Machine, schedule: &Schedule) -> Forecast {
    let Work { graph, x, out, .. } = work;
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
    let mapping = if gpu { CACHE_READ } else { CACHE_MAP };

    let mut forecast = schedule.forecast;
    forecast.seconds = if gpu { GPU_START } else { 0.0 };
    // The sweep, and what must be done before each hop can start.
    let (mut sweep, mut before) = (Load::default(), Load::default());

    for _ in 0..u8::from(schedule.stages) + u8::from(schedule.stages_origin) {
        let mut staging = Load::default();
        staging.read(on_file(x.in_memory, x_bytes), cached(x_bytes), CACHE_READ);
        staging.write(operand, cached(operand));
        staging.add_to(&mut forecast, machine);
    }

    let panel = operand / panels;
    let relays = if schedule.resident.panels == 2 { 0.0 } else { hops - 1.0 };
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
                before.core_seconds += (1.0 + relays) * operand / CACHE_READ;
                before.uploaded += (1.0 + relays) * operand;
            }
            let graph_cached = cached(graph_bytes + if relays > 0.0 { panel } else { 0.0 });
            sweep.read(
                on_file(work.graph_in_memory, graph_bytes * passes),
                graph_cached,
                CACHE_READ,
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
            let mut tiling = Load { core_seconds: nnz * TILE_ENTRY, ..Load::default() };
            tiling.read(
                on_file(work.graph_in_memory, graph_bytes),
                cached(graph_bytes),
                CACHE_READ,
            );
            tiling.write(tile_bytes, cached(tile_bytes));
            tiling.add_to(&mut forecast, machine);

            let last_tiles = hit((blocks * share).ceil() * windows, nnz * share);
            let readings = ((hops - 1.0) * tiles + last_tiles) / windows;
            let streamed = operand * (readings + sweeps * f64::from(work.adds_loops));
            let in_memory = x.in_memory && !schedule.stages && work.hops == 1;
            let panel_cached = cached(panel * hops.min(2.0));
            sweep.read(on_file(in_memory, streamed), panel_cached, mapping);
            sweep.read(
                (tile_bytes + 8.0 * rows) * passes,
                cached(tile_bytes + panel * hops.min(2.0)),
                CACHE_READ,
            );
            sweep.uploaded += streamed + tile_bytes * passes;
            sweep.tasks += tiles * passes;
            gathered += runs * passes * row_span(work, machine, schedule) * real / operand_size;
            visited += runs * passes;
        }
    }
    if work.revisits_x {
        sweep.read(on_file(x.in_memory, sweeps * operand), cached(2.0 * panel), CACHE_READ);
        sweep.uploaded += sweeps * operand;
    }
    if work.sums_hops {
        sweep.read(hops * share * operand, cached(2.0 * panel), CACHE_READ);
        sweep.write((hops - 1.0) * share * operand, cached(2.0 * panel));
        sweep.downloaded += (hops - 1.0) * operand;
    }
    sweep.write(relays * operand, cached(panel * 2.0));
    sweep.write(on_file(out.in_memory, results), schedule.assembles && cached(results));
    sweep.downloaded += relays * operand + results;
    if gpu {
        sweep.gpu_seconds += gathered / GPU_GATHER;
        sweep.core_seconds += (results + graph_bytes * passes) / CACHE_READ;
    } else {
        let Resident { panels, panel_bytes, sums_bytes, .. } = schedule.resident;
        sweep.core_seconds +=
            (panels as f64 * panel_bytes as f64 + sums_bytes as f64) / FRESH_MEMORY;
        let rate = CORE_GATHER * if operand <= LAST_CACHE { CACHED_GATHER } else { 1.0 };
        sweep.core_seconds += gathered / rate + visited * CORE_ROW;
    }
    before.add_to(&mut forecast, machine);
    sweep.add_to(&mut forecast, machine);

    if schedule.assembles {
        let mut assembly = Load::default();
        assembly.read(results, cached(results), CACHE_READ);
        assembly.write(results, false);
        assembly.add_to(&mut forecast, machine);
    }
    forecast
}

/// The bytes of whole cache lines that reading one row of an average panel brings in.
fn row_span(work: &Work, machine: &Machine, schedule: &Schedule) -> f64 {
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
