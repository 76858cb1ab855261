//! Each measurement, in bytes a second.

use std::{
    hint::black_box,
    path::Path,
    time::{Duration, Instant},
};

use spmill_matrix::mix;
use spmill_planner::schedule::{Rates, gpus::GpuSetup};
use spmill_storage::{Buffer, io::FileRates, sys};

use crate::{
    DenseView, Device, Job, Matmul, Resources, Result, Run, SparseView, Step,
    exec::{
        backend::cuda::{self, CudaDevice},
        host::rates,
    },
};

/// How long each measurement goes on for.
const MEASURING_TIME: Duration = Duration::from_millis(600);

/// The bytes of one copy to a GPU and back.
const ROUND_TRIP: usize = 16 << 20;

/// The bytes of the kernel's operand, which no cache holds, and its columns: many, or a cache line.
const OPERAND: u64 = 512 << 20;
const WIDTHS: [usize; 2] = [128, 16];

/// The rows of the graph, and the entries in each.
const ROWS: usize = 128 << 10;
const DEGREE: usize = 32;

/// Measures reading and writing the disk, and then reading and writing the file cache.
pub fn disk(folder: &Path) -> Result<[f64; 4]> {
    let disk = FileRates::of_disk(folder, MEASURING_TIME)?;
    let cache = FileRates::of_cache(folder, MEASURING_TIME)?;
    Ok([disk.read, disk.write, cache.read, cache.write])
}

/// Measures, for one core, touching fresh memory and the kernel's gathers of wide and narrow rows.
pub fn memory() -> Result<[f64; 3]> {
    let size = OPERAND.min(sys::free_memory() / 4).max(1).next_multiple_of(1 << 20);
    let (mut operand, began) = (Buffer::new(size as usize)?, Instant::now());
    black_box(&mut operand[..]).fill(0x3c);
    let fresh = size as f64 / began.elapsed().as_secs_f64();
    let [wide, narrow] = WIDTHS.map(|width| kernel(bytemuck::cast_slice(&operand), width));
    Ok([fresh, wide?, narrow?])
}

fn kernel(operand: &[f32], width: usize) -> Result<f64> {
    let nodes = operand.len() / width;
    let offsets = Vec::from_iter((0..=ROWS).map(|row| row * DEGREE));
    let mut columns =
        Vec::from_iter((0..ROWS * DEGREE).map(|entry| (mix(entry as u64) % nodes as u64) as u32));
    columns.chunks_mut(DEGREE).for_each(<[u32]>::sort_unstable);
    let a = SparseView::unweighted([ROWS, nodes], &offsets, &columns)?;
    let x = DenseView::new(&[nodes, width], operand)?;
    let job = Job::new().resources(Resources::new().device(Device::Cpu));
    let (job, mut y) = (job.step(Step::new("y", Matmul::new("a", "x"))), vec![0f32; ROWS * width]);
    let seconds = best(|| {
        let run = Run::new(job.clone()).sparse("a", a).dense("x", x.clone());
        run.result_into("y", &mut y).run().map(drop)
    })?;
    let gathered = size_of::<f32>() * width * (columns.len() + ROWS);
    Ok(gathered as f64 / seconds / Rates::cores(sys::cores()))
}

/// Measures the link of the first GPU that opens, and what it costs to begin using it. If the process
/// has a GPU open already, the start cannot be measured again, and keeps its earlier figures.
pub fn gpu() -> Result<Option<(f64, GpuSetup)>> {
    let (was_open, resident, began) = (cuda::is_any_open(), sys::resident_bytes(), Instant::now());
    let mut listed = cuda::list_gpus().into_iter().flatten();
    let Some(gpu) = listed.find_map(|gpu| CudaDevice::open(gpu).ok()) else { return Ok(None) };
    let mut setup = rates::gpu_setup();
    if !was_open {
        setup.start_seconds = began.elapsed().as_secs_f64();
        setup.context_bytes = sys::resident_bytes().saturating_sub(resident);
    }
    setup.pinning_bytes_per_second = ROUND_TRIP as f64 / time(|| gpu.try_pinning(ROUND_TRIP))?;
    let seconds = best(gpu.round_trip(ROUND_TRIP)?)?;
    Ok(Some(((2 * ROUND_TRIP) as f64 / seconds, setup)))
}

fn time<E>(work: impl FnOnce() -> Result<(), E>) -> Result<f64, E> {
    let began = Instant::now();
    work().map(|()| began.elapsed().as_secs_f64().max(1e-9))
}

/// Repeats `work` for the measuring time, and returns its shortest time.
fn best(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let (began, mut best) = (Instant::now(), time(&mut work)?);
    while began.elapsed() < MEASURING_TIME {
        best = best.min(time(&mut work)?);
    }
    Ok(best)
}
