//! Questions about files and about the machine.

use std::{env, fmt, path::Path};

use serde::Serialize;
use spmill_matrix::{Bytes, Codec, Dtype};
use spmill_planner::job::{Input, Resources, Role};
use spmill_storage::{Disk, Site, Store, Unwatched, dense::Dense};

use crate::{
    Result,
    backend::cuda,
    graph::Graph,
    host::Host,
    session::{self, Value},
    system,
};

/// What a file holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Info {
    /// `sparse` or `dense`.
    pub kind: &'static str,
    /// What the file was taken for.
    pub format: String,
    /// Its axes.
    pub shape: Vec<u64>,
    /// The type of its values. The entries of an unweighted matrix count as f32 ones.
    pub dtype: Dtype,
    /// More about a sparse matrix.
    #[serde(flatten)]
    pub sparse: Option<SparseInfo>,
}

/// The entries of a sparse matrix.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SparseInfo {
    /// How many are stored.
    pub nnz: u64,
    /// Whether they have weights.
    pub weighted: bool,
    /// How many the longest row has.
    pub max_degree: u64,
    /// How many are on the diagonal.
    pub self_loops: u64,
    /// Whether the matrix equals its transpose.
    pub symmetric: bool,
}

/// Says what a file holds. An array or a store answers from its header; any other sparse file is
/// read through, within `resources`.
pub fn info(input: impl Into<Input>, resources: &Resources) -> Result<Info> {
    let (format, store) = match read(&input.into(), resources)? {
        Contents::Sparse(format, store) => (format, store),
        Contents::Dense(matrix) => {
            let (shape, dtype) = (matrix.shape().axes().into(), matrix.dtype());
            return Ok(Info { kind: "dense", format: "array".into(), shape, dtype, sparse: None });
        }
    };
    let stats = store.stats();
    let sparse = SparseInfo {
        nnz: stats.nnz,
        weighted: stats.weights.is_some(),
        max_degree: stats.max_degree,
        self_loops: stats.loops,
        symmetric: stats.symmetric,
    };
    let (shape, dtype) = (vec![stats.rows, stats.columns], stats.weights.unwrap_or(Dtype::F32));
    Ok(Info { kind: "sparse", format, shape, dtype, sparse: Some(sparse) })
}

/// Checks all that a file's format lets one check: every checksum of a store or an archive, every
/// line of an edge list, and the length of an array.
pub fn verify(path: impl AsRef<Path>, resources: &Resources) -> Result<()> {
    match read(&Input::new(path.as_ref()), resources)? {
        Contents::Sparse(_, store) => Ok(store.verify(&Unwatched)?),
        Contents::Dense(_) => Ok(()),
    }
}

enum Contents {
    Sparse(String, Store),
    Dense(Dense<'static>),
}

fn read(input: &Input, resources: &Resources) -> Result<Contents> {
    let (disk, host) = (Disk::new(resources.page_cache), Host::new(resources)?);
    host.require_floor()?;
    Ok(match session::open(input, Role::Graph, &disk)? {
        Value::Dense { matrix, .. } => Contents::Dense(matrix),
        Value::Graph(Graph::Stored(store)) => {
            Contents::Sparse(format!("store, {}", store.codec()), store)
        }
        Value::Graph(Graph::Borrowed(_)) => unreachable!("a file is not borrowed"),
        Value::Listed(listed) => {
            let (machine, scratch) =
                (host.machine(), resources.scratch.clone().unwrap_or_else(env::temp_dir));
            let (memory, threads) = (Bytes(machine.spare()), machine.threads);
            let site =
                Site { disk: &disk, scratch: &scratch, memory, threads, progress: &Unwatched };
            let store = listed.import(None, site.scratch_file()?, Codec::Raw, None, site)?;
            Contents::Sparse(listed.survey.format.to_string(), store)
        }
    })
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = self.shape.iter().map(u64::to_string).collect::<Vec<_>>().join(" x ");
        write!(
            f,
            "kind        {} ({})\nshape       {shape}\ndtype       {}",
            self.kind, self.format, self.dtype
        )?;
        let Some(SparseInfo { nnz, weighted, max_degree, self_loops, symmetric }) = self.sparse
        else {
            return Ok(());
        };
        let (weighted, symmetric) =
            (if weighted { "" } else { " (unweighted)" }, if symmetric { "yes" } else { "no" });
        write!(
            f,
            "{weighted}\nnnz         {nnz}\nmax degree  {max_degree}\nself loops  {self_loops}\nsymmetric   {symmetric}"
        )
    }
}

/// What this machine can compute on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Devices {
    /// The processor.
    pub cpu: CpuInfo,
    /// The GPUs.
    pub cuda: Vec<GpuInfo>,
    /// Why there are none, if the driver would not list them.
    pub cuda_error: Option<String>,
}

/// The processor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CpuInfo {
    /// The threads that a job uses by default.
    pub threads: usize,
    /// The instruction sets that the kernels can use here, best first.
    pub instruction_sets: Vec<&'static str>,
    /// The memory that is free.
    pub free_memory_bytes: u64,
}

/// A GPU.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GpuInfo {
    /// What `--device` calls it.
    pub device: String,
    /// Its model.
    pub name: String,
    /// Its memory.
    pub memory_bytes: u64,
    /// Its compute capability, such as `9.0`.
    pub compute_capability: String,
}

/// Lists the devices. It loads the CUDA driver, if there is one.
pub fn devices() -> Devices {
    let instruction_sets =
        spmill_kernels::cpu::Isa::available().iter().map(|isa| isa.name()).collect();
    let cpu = CpuInfo {
        threads: system::cores(),
        instruction_sets,
        free_memory_bytes: system::free_memory(),
    };
    let (cards, cuda_error) =
        cuda::cards().map_or_else(|error| (vec![], Some(error.to_string())), |cards| (cards, None));
    let cuda = cards.into_iter().map(|card| GpuInfo {
        device: format!("cuda:{}", card.number),
        name: card.name,
        memory_bytes: card.memory,
        compute_capability: format!("{}.{}", card.capability.0, card.capability.1),
    });
    Devices { cpu, cuda: cuda.collect(), cuda_error }
}

impl fmt::Display for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let CpuInfo { threads, instruction_sets, free_memory_bytes } = &self.cpu;
        write!(
            f,
            "cpu     {threads} threads, {}, {} free",
            instruction_sets[0],
            Bytes(*free_memory_bytes)
        )?;
        for GpuInfo { device, name, memory_bytes, compute_capability } in &self.cuda {
            write!(
                f,
                "\n{device:7} {name}, {}, compute capability {compute_capability}",
                Bytes(*memory_bytes)
            )?;
        }
        self.cuda_error.iter().try_for_each(|why| write!(f, "\ncuda    none: {why}"))
    }
}
