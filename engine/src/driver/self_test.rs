//! A few small jobs that must have the same bytes on a GPU as on the CPU. Between them they use every
//! kind of kernel, several streams, resident panels, and a row that is carried from tile to tile.

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_matrix::{Csr, Dtype, Reduce, Shape, mix};
use spmill_planner::job::{Chunks, Device, Job, Matmul, Propagate, Recipe, Resources, Step};
use spmill_storage::dense::Dense;

use super::{Bindings, Goal, ReportPaths, drive};
use crate::{
    Error, Result,
    data::{graph::Graph, value::Value},
    observe::events::Monitor,
    step::bound::{Destination, OutputBuffer},
};

const NODES: usize = 96;
const WIDTH: usize = 19;

/// Row 0 has this many entries, which is several segments.
const HUB: usize = 1500;

/// Returns whether the GPU of this number passes.
pub fn passes(gpu: usize) -> Result<bool> {
    Ok(first_difference(gpu)?.is_none())
}

/// Says where the GPU of this number first differs from the CPU, if it does.
pub fn first_difference(gpu: usize) -> Result<Option<String>> {
    let operands = Operands::new();
    let hops = || Propagate::new("a", "x", 2).recipe(Recipe::Appnp);
    let cut = |step: Step| step.chunks(Chunks::new().rows(8).columns(2).inner(1));
    let cases = [
        ("hops", Dtype::F32, cut(Step::new("y", hops()))),
        ("hops in f16", Dtype::F32, cut(Step::new("y", hops().hop_dtype(Dtype::F16)))),
        ("a maximum", Dtype::F32, Step::new("y", Matmul::new("a", "x").reduce(Reduce::Max))),
        ("a mean in f64", Dtype::F64, Step::new("y", Matmul::new("a", "x").reduce(Reduce::Mean))),
        ("a dense product", Dtype::F32, Step::new("y", Matmul::new("x", "w"))),
    ];
    for (name, dtype, step) in cases {
        let want = operands.compute(&step, dtype, Device::Cpu)?;
        let got = operands.compute(&step, dtype, Device::CudaAt(gpu))?;
        let pairs = cast_slice::<_, u32>(&got).iter().zip(cast_slice::<_, u32>(&want));
        if let Some((word, (got, want))) = pairs.enumerate().find(|(_, (got, want))| got != want) {
            let difference = format!("word {word} of {name} is {got:#010x}, and not {want:#010x}");
            return Ok(Some(difference));
        }
    }
    Ok(None)
}

struct Operands {
    offsets: Vec<u32>,
    columns: Vec<u32>,
    weights: Vec<f32>,
    x: Vec<f32>,
    /// Powers of two, whose products are exact, so that a CPU without a fused step agrees too.
    w: Vec<f32>,
}

impl Operands {
    fn new() -> Self {
        let unit = |at: usize| (mix(at as u64) >> 40) as f32 / (1 << 24) as f32;
        let (mut offsets, mut columns) = (vec![0], Vec::new());
        for row in 0..NODES {
            let (start, degree) = (columns.len(), if row == 0 { HUB } else { row % 13 });
            columns
                .extend((start..start + degree).map(|at| (mix(at as u64) % NODES as u64) as u32));
            columns[start..].sort_unstable();
            offsets.push(columns.len() as u32);
        }
        Self {
            weights: (0..columns.len()).map(|at| 0.5 + unit(at)).collect(),
            x: (0..NODES * WIDTH).map(|at| unit(at) - 0.5).collect(),
            w: (0..WIDTH * WIDTH).map(|at| (1 << (at % 5)) as f32).collect(),
            offsets,
            columns,
        }
    }

    /// Returns the bytes of a step's result, in words that align any type.
    fn compute(&self, step: &Step, dtype: Dtype, device: Device) -> Result<Vec<u64>> {
        let mut result = vec![0u64; NODES * WIDTH * dtype.size() / size_of::<u64>()];
        let graph = Csr::new([NODES as u64; 2], &self.offsets, &self.columns, Some(&self.weights));
        let dense = |values, rows: usize| {
            let shape = Shape::new(&[rows as u64, WIDTH as u64]).expect("it is small");
            Value::dense(Dense::borrowed(cast_slice::<f32, u8>(values), shape, Dtype::F32))
        };
        let inputs = [
            ("a".into(), Value::Graph(Graph::Borrowed(graph.map_err(Error::job)?))),
            ("x".into(), dense(&self.x, NODES)),
            ("w".into(), dense(&self.w, WIDTH)),
        ];
        let buffer = OutputBuffer { bytes: cast_slice_mut(&mut result), dtype, axes: None };
        let results = vec![("y".into(), Destination::Memory(buffer))];

        let job =
            Job::new().resources(Resources::new().device(device).threads(1)).step(step.clone());
        let (monitor, goal) = (Monitor::default(), Goal::Run { overwrite: false, update: false });
        let bindings = Bindings { inputs: inputs.into(), results, ..Bindings::default() };
        drive(&job, bindings, &monitor, goal, ReportPaths::default())?;
        Ok(result)
    }
}
