//! What a file holds, and whether it is sound.

use std::{fmt, path::Path};

use serde::Serialize;
use spmill_matrix::{Bytes, Codec, Dtype};
use spmill_planner::job::{Input, Resources, Role};
use spmill_storage::{
    Disk, IoContext, NoProgress, Store,
    checkpoint::CheckpointScope,
    input::{Keys, Opened},
    sys::{self, frugal},
};

use crate::{
    Result,
    data::{self, meta::ValueMeta, value::Value},
    exec::host::Host,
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
    /// The number of stored entries.
    pub nnz: u64,
    /// Whether they have weights.
    pub weighted: bool,
    /// How many a row has, on average.
    pub mean_degree: f64,
    /// How many the longest row has.
    pub max_degree: u64,
    /// How many are on the diagonal.
    pub self_loops: u64,
    /// Whether the matrix equals its transpose.
    pub symmetric: bool,
}

/// Says what a file holds. An array or a store answers from its header; any other file is read
/// through, within `resources`.
pub fn info(input: impl Into<Input>, resources: &Resources) -> Result<Info> {
    inspect(&input.into(), resources, false)
}

/// Checks all that a file's format lets one check: every checksum of a store or an archive, every
/// line of a table, and the length of an array.
pub fn verify(path: impl AsRef<Path>, resources: &Resources) -> Result<()> {
    verify_input(path.as_ref(), resources)
}

/// As [`verify`], for a file that is read in a way of its own.
pub fn verify_input(input: impl Into<Input>, resources: &Resources) -> Result<()> {
    inspect(&input.into(), resources, true).map(drop)
}

fn inspect(input: &Input, resources: &Resources, thorough: bool) -> Result<Info> {
    let (disk, host) = (Disk::new(resources.page_cache), Host::new(resources)?);
    host.require_floor()?;
    if host.budget() <= frugal::SMALL_BUDGET {
        frugal::economise();
    }
    let (machine, scratch) =
        (host.machine(), resources.scratch.clone().unwrap_or_else(sys::temporary_folder));
    let (memory, threads) = (Bytes(machine.spare()), machine.threads);
    let io = IoContext {
        disk: &disk,
        scratch: &scratch,
        checkpoint: &CheckpointScope::NONE,
        memory,
        threads,
        progress: &NoProgress,
    };

    let keys = Keys { thorough, ..data::input::keys(input, Role::Graph)? };
    let opened = spmill_storage::input::open(&input.path, &keys, &disk)?;
    let format = match &opened {
        Opened::Store(store) if thorough => {
            return Ok(store.verify(&NoProgress).map(|()| Info::of(store, None))?);
        }
        Opened::Store(store) => return Ok(Info::of(store, None)),
        Opened::Listed(listed) => {
            let store = listed.import(None, io.scratch_file()?, Codec::Raw, None, io)?;
            return Ok(Info::of(&store, Some(listed.format)));
        }
        Opened::Dense(_, format) => *format,
        Opened::Encoded(decoder) => decoder.sketch().format,
    };
    let mut value = data::input::value(opened, input)?;
    if let Value::Encoded(encoded) = &value {
        if !encoded.decoder.sketch().exact {
            value = encoded.decode(io)?;
        } else if thorough {
            encoded.decoder.check(io)?;
        }
    }
    let ValueMeta::Dense(x) = value.meta() else { unreachable!("it was opened as dense") };
    let (format, shape) = (format.into(), x.shape.axes().into());
    Ok(Info { kind: "dense", format, shape, dtype: x.nominal, sparse: None })
}

impl Info {
    /// Describes a store, or the file of another `format` that was imported to it.
    fn of(store: &Store, format: Option<&str>) -> Self {
        let stats = store.stats();
        let sparse = SparseInfo {
            nnz: stats.nnz,
            weighted: stats.weights.is_some(),
            mean_degree: stats.nnz as f64 / stats.rows.max(1) as f64,
            max_degree: stats.max_degree,
            self_loops: stats.loops,
            symmetric: stats.symmetric,
        };
        Self {
            kind: "sparse",
            format: format.map_or_else(|| format!("store, {}", store.codec()), Into::into),
            shape: vec![stats.rows, stats.columns],
            dtype: stats.weights.unwrap_or(Dtype::F32),
            sparse: Some(sparse),
        }
    }
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = self.shape.iter().map(u64::to_string).collect::<Vec<_>>().join(" x ");
        write!(
            f,
            "kind        {} ({})\nshape       {shape}\ndtype       {}",
            self.kind, self.format, self.dtype
        )?;
        let Some(SparseInfo { nnz, weighted, mean_degree, max_degree, self_loops, symmetric }) =
            self.sparse
        else {
            return Ok(());
        };
        let (weighted, symmetric) =
            (if weighted { "" } else { " (unweighted)" }, if symmetric { "yes" } else { "no" });
        write!(
            f,
            "{weighted}\nnnz         {nnz}\nmean degree {mean_degree:.2}\nmax degree  {max_degree}\nself loops  {self_loops}\nsymmetric   {symmetric}"
        )
    }
}
