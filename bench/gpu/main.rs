//! Times spmill on a GPU: the link, the kernel on resident data under each tuning, and a product
//! that streams through a small device budget. Every result is compared with the CPU's bytes.
//!
//! Usage: `spmill-gpu-bench streaming|kernels GRAPH.spm [TUNING.ptx ...]`. It prints a line of
//! tab-separated fields for each figure: what, the case, a value and its unit.

mod card;

use std::{env, error::Error, fs, path::Path};

use bytemuck::{Zeroable, cast_slice};
use card::Card;
use spmill::{
    Bytes, DenseView, Device, Dtype, Job, Matmul, Reduce, Report, Resources, Run, SparseView, Step,
};
use spmill_kernels::{
    Arithmetic,
    cuda::{self, Accumulate, Finish, Launch, Sums, Terms},
};
use spmill_matrix::{long_rows, segments_of};
use spmill_storage::{Disk, Store};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const WIDTHS: [usize; 6] = [1, 16, 47, 100, 128, 256];
const BLOCKS: [usize; 3] = [64, 128, 256];

/// With weights of 1, since cuSPARSE must read weights too.
struct Graph {
    offsets: Vec<u32>,
    columns: Vec<u32>,
    weights: Vec<f32>,
}

impl Graph {
    fn read(path: &Path) -> Result<Self> {
        let store = Store::open(Disk::new(None).open(path)?)?;
        let (rows, nnz) = (store.stats().rows as usize, store.stats().nnz as usize);
        let (mut offsets, mut columns) = (vec![0; rows + 1], vec![0; nnz]);
        store.reader().offsets(0, &mut offsets)?;
        store.reader().entries(0, &mut columns, &mut [], Dtype::F32)?;
        let offsets =
            offsets.into_iter().map(u32::try_from).collect::<std::result::Result<_, _>>()?;
        Ok(Self { offsets, columns, weights: vec![1.0; nnz] })
    }

    fn nodes(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Features, and their product on the CPU.
    fn problem(&self, width: usize) -> Result<[Vec<f32>; 2]> {
        let [mut x, mut y] = [(); 2].map(|()| vec![0.0; self.nodes() * width]);
        spmill_storage::normal(0, 0, &mut x);
        self.multiply(&x, &mut y, Resources::new().device(Device::Cpu))?;
        Ok([x, y])
    }

    fn multiply(&self, x: &[f32], y: &mut [f32], resources: Resources) -> Result<Report> {
        let a = SparseView::new([self.nodes(); 2], &self.offsets, &self.columns, &self.weights)?;
        let x = DenseView::new(&[self.nodes(), x.len() / self.nodes()], x)?;
        let job = Job::new().resources(resources).step(Step::new("y", Matmul::new("a", "x")));
        Ok(Run::new(job).sparse("a", a).dense("x", x).result_into("y", y).run()?)
    }
}

fn main() -> Result<()> {
    const USAGE: &str = "usage: spmill-gpu-bench streaming|kernels GRAPH.spm [TUNING.ptx ...]";
    let mut paths = env::args().skip(1);
    let part = paths.next().ok_or(USAGE)?;
    let graph = Graph::read(paths.next().ok_or(USAGE)?.as_ref())?;
    let mut tunings = vec![("shipped".to_owned(), cuda::PTX.to_owned())];
    for path in paths {
        tunings.push((
            Path::new(&path).file_stem().unwrap_or_default().to_string_lossy().into(),
            fs::read_to_string(&path)?,
        ));
    }
    let devices = spmill::devices();
    if let Some(why) = devices.cuda_error {
        return Err(why.into());
    }
    let card = Card::open()?;
    match &*part {
        "streaming" => streaming(&graph, link(&card, graph.nodes() * 128)?),
        "kernels" => {
            WIDTHS.into_iter().try_for_each(|width| resident(&card, &graph, width, &tunings))
        }
        _ => Err(USAGE.into()),
    }
}

fn best_of(tries: usize, mut seconds: impl FnMut() -> Result<f64>) -> Result<f64> {
    (0..tries).try_fold(f64::INFINITY, |best, _| Ok(best.min(seconds()?)))
}

/// Bytes a second, up and down.
fn link(card: &Card, bytes: usize) -> Result<[f64; 2]> {
    let mut buffer = card.buffer(&vec![0u8; bytes])?;
    let rates = [best_of(3, || card.upload(&buffer))?, best_of(3, || card.download(&mut buffer))?]
        .map(|seconds| bytes as f64 / seconds);
    println!("link\tup\t{:.2}\tGB/s\nlink\tdown\t{:.2}\tGB/s", rates[0] / 1e9, rates[1] / 1e9);
    Ok(rates)
}

/// The whole graph as one tile.
fn resident(card: &Card, graph: &Graph, width: usize, tunings: &[(String, String)]) -> Result<()> {
    let ([x, want], quads) = (graph.problem(width)?, cuda::quads(width));
    let padded: Vec<f32> = x
        .chunks(width)
        .flat_map(|row| row.iter().copied().chain([0.0; 3]).take(4 * quads))
        .collect();
    let long = long_rows(&graph.offsets)
        .flat_map(|row| segments_of(graph.offsets[row]..graph.offsets[row + 1]));
    let (starts, ends): (Vec<_>, Vec<_>) = long.map(|entries| (entries.start, entries.end)).unzip();
    let (runs, rows) = (starts.len(), graph.nodes());
    let targets: Vec<u32> = (0..runs as u32).collect();
    let words =
        [&graph.offsets, &graph.columns, &starts, &ends, &targets].map(|words| card.buffer(words));
    let [offsets, columns, starts, ends, targets] = words;
    let (offsets, columns, starts, ends, targets) = (offsets?, columns?, starts?, ends?, targets?);
    let (weights, x, partials) = (
        card.buffer(&graph.weights)?,
        card.buffer(&padded)?,
        card.buffer(&vec![0f32; 4 * quads * runs])?,
    );

    let mut order = vec![0; rows];
    cuda::order_rows(&graph.offsets, &mut order);
    let order = card.buffer(&order)?;

    let arithmetic =
        Arithmetic { reduce: Reduce::Sum, arg: false, operand: Dtype::F32, width, nnz: 0 };
    let terms = Terms {
        columns: columns.address,
        weights: weights.address,
        ..Terms::over(x.address, 4 * quads, &arithmetic)
    };
    let sums = Sums { rows: partials.address, tracked: 0 };
    let long_rows = Accumulate {
        terms,
        sums,
        starts: starts.address,
        ends: ends.address,
        targets: targets.address,
        skips: 0,
        runs: runs as u64,
    };
    for (name, ptx) in tunings {
        let kernels =
            card.kernels(ptx, [Accumulate::kernel(&arithmetic), Finish::kernel(&arithmetic)])?;
        let mut y = card.buffer(&vec![0f32; want.len()])?;
        let finish = Finish {
            terms,
            sums,
            offsets: offsets.address,
            order: if cuda::is_narrow(width) { order.address } else { 0 },
            starts: starts.address,
            runs: runs as u64,
            out: y.address,
            rows: rows as u64,
            width: width as u32,
            out_dtype: cuda::code(Dtype::F32),
            ..Finish::zeroed()
        };
        for block in BLOCKS {
            // SAFETY: the buffers above are what these kernels expect, and outlive the wait.
            #[allow(unsafe_code)]
            let launch = || unsafe {
                card.launch(kernels[0], cuda::geometry(runs, width, block), long_rows)?;
                card.launch(kernels[1], cuda::geometry(rows, width, block), finish)
            };
            let tuning = if name == "shipped" && block == cuda::BLOCK {
                String::new()
            } else {
                format!(", {name}, blocks of {block}")
            };
            println!(
                "resident\twidth {width}{tuning}\t{:.4}\tms",
                1e3 * best_of(3, || card.time(launch))?
            );
        }
        card.download(&mut y)?;
        if y.bytes() != cast_slice::<_, u8>(&want) {
            return Err(format!("{name} differs from the CPU at width {width}").into());
        }
    }
    Ok(())
}

/// Memory to memory through the public API, in an eighth of the data's size. The first try sets the GPU up.
fn streaming(graph: &Graph, link: [f64; 2]) -> Result<()> {
    let [x, want] = graph.problem(128)?;
    let data = 2 * size_of_val(&x[..]) + 8 * graph.columns.len();
    let budget = Bytes(data as u64 / 8).max(Bytes::kib(256));
    let (mut y, mut reports) = (vec![0.0; want.len()], Vec::new());
    for streams in [1, 2, 4] {
        let resources =
            Resources::new().device(Device::Cuda).device_memory(budget).streams(streams);
        let seconds = best_of(2, || {
            y.fill(f32::NAN);
            reports.push(graph.multiply(&x, &mut y, resources.clone())?);
            let same = cast_slice::<_, u8>(&y) == cast_slice::<_, u8>(&want);
            if same {
                Ok(reports[reports.len() - 1].seconds)
            } else {
                Err("streaming differs from the CPU".into())
            }
        })?;
        let Report { bytes_uploaded, bytes_downloaded, steps, .. } = &reports[reports.len() - 1];
        let busy = f64::max(*bytes_uploaded as f64 / link[0], *bytes_downloaded as f64 / link[1]);
        let case =
            if streams == 4 { "width 128".into() } else { format!("width 128, {streams} streams") };
        println!("streaming\t{case}\t{:.4}\tms", 1e3 * seconds);
        println!("link in use\t{}\t{:.0}\t%", steps[0], 100.0 * busy / seconds);
    }
    Ok(())
}
