//! What a file holds, and whether it is sound.

use std::{fmt, ops::Not, path::Path};

use serde::Serialize;
use spmill_matrix::{Codec, Dtype};
use spmill_planner::job::{Input, Resources, Role};
use spmill_storage::{
    IoContext, NoProgress, Store,
    input::{Keys, Opened, TensorSketch},
};

use super::standalone::with_io;
use crate::{
    Result,
    data::{self, meta::ValueMeta, value::Value},
};

/// What a file holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Info {
    /// `sparse` or `dense`, or `tensors` for a file of several, which has no axes and the type of the first.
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
    /// The tensors of a file from `torch.save`, if it has several and none was named.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tensors: Vec<TensorInfo>,
}

/// One of a file's tensors.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TensorInfo {
    /// What follows the colon in a path that names it.
    pub name: String,
    /// `sparse` or `dense`.
    pub kind: &'static str,
    /// Its axes.
    pub shape: Vec<u64>,
    /// The type of its values.
    pub dtype: Dtype,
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
    /// Whether its rows have ids.
    #[serde(skip_serializing_if = "Not::not")]
    pub row_ids: bool,
    /// Whether its columns have ids.
    #[serde(skip_serializing_if = "Not::not")]
    pub col_ids: bool,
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
    with_io(resources, |io| {
        if !thorough && input.dtype.is_none() && input.more_paths.is_empty() {
            let tensors = spmill_storage::input::tensors(&input.path, io.disk)?;
            if tensors.len() > 1 {
                return Ok(Info::of_tensors(tensors));
            }
        }
        let keys = Keys { thorough, ..data::input::keys(input, Role::Graph)? };
        let opened = data::input::open_files(input, &keys, io.disk)?;
        let value = data::input::value(opened.clone(), input)?;
        let mut ids = match (data::input::saved_ids(resources, input, &value, io.disk), &opened) {
            (Some(saved), _) => saved.ids_of_axes(io)?,
            (None, Opened::Listed(edges)) => {
                return describe(&opened, value, thorough, edges.axes_with_ids(), io);
            }
            (None, _) => [false; 2],
        };
        ids.rotate_left(input.reading.transpose.into());
        describe(&opened, value, thorough, ids, io)
    })
}

/// Describes an input that is `opened` as `value`. `ids` says whether its rows and columns have any.
fn describe(
    opened: &Opened,
    mut value: Value<'_>,
    thorough: bool,
    ids: [bool; 2],
    io: IoContext<'_>,
) -> Result<Info> {
    let format = match opened {
        Opened::Store(store) if thorough => {
            return Ok(store.verify(&NoProgress).map(|()| Info::of(store, None, ids))?);
        }
        Opened::Store(store) => return Ok(Info::of(store, None, ids)),
        Opened::Listed(listed) => {
            let store = listed.import(None, io.scratch_file()?, Codec::Raw, None, io)?;
            return Ok(Info::of(&store, Some(listed.format), ids));
        }
        Opened::Dense(_, format) => *format,
        Opened::Encoded(decoder) => decoder.sketch().format,
    };
    if let Value::Encoded(encoded) = &value {
        if !encoded.decoder.sketch().exact {
            value = encoded.decode(io)?;
        } else if thorough {
            encoded.decoder.check(io)?;
        }
    }
    let ValueMeta::Dense(x) = value.meta() else { unreachable!("it was opened as dense") };
    let (format, shape) = (format.into(), x.shape.axes().into());
    Ok(Info { kind: "dense", format, shape, dtype: x.nominal, sparse: None, tensors: Vec::new() })
}

impl Info {
    fn of_tensors(tensors: Vec<TensorSketch>) -> Self {
        let describe = |TensorSketch { name, is_sparse, shape, dtype }| TensorInfo {
            name,
            kind: if is_sparse { "sparse" } else { "dense" },
            shape,
            dtype,
        };
        let tensors = Vec::from_iter(tensors.into_iter().map(describe));
        let (format, dtype) = ("torch.save".into(), tensors[0].dtype);
        Self { kind: "tensors", format, shape: Vec::new(), dtype, sparse: None, tensors }
    }

    /// Describes a store, or the file of another `format` that was imported to it.
    fn of(store: &Store, format: Option<&str>, [row_ids, col_ids]: [bool; 2]) -> Self {
        let stats = store.stats();
        let sparse = SparseInfo {
            nnz: stats.nnz,
            weighted: stats.weights.is_some(),
            mean_degree: stats.nnz as f64 / stats.rows.max(1) as f64,
            max_degree: stats.max_degree,
            self_loops: stats.loops,
            symmetric: stats.symmetric,
            row_ids,
            col_ids,
        };
        Self {
            kind: "sparse",
            format: format.map_or_else(|| format!("store, {}", store.codec()), Into::into),
            shape: vec![stats.rows, stats.columns],
            dtype: stats.weights.unwrap_or(Dtype::F32),
            sparse: Some(sparse),
            tensors: Vec::new(),
        }
    }
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = |shape: &[u64]| Vec::from_iter(shape.iter().map(u64::to_string)).join(" x ");
        if !self.tensors.is_empty() {
            write!(f, "kind        {} ({})", self.kind, self.format)?;
            return self.tensors.iter().try_for_each(|TensorInfo { name, kind, shape, dtype }| {
                let shape = if shape.is_empty() { "one value".into() } else { axes(shape) };
                write!(
                    f,
                    "\n{:11} {kind}, {shape} of {dtype}",
                    name.replace(char::is_control, "\u{fffd}")
                )
            });
        }
        let shape = axes(&self.shape);
        write!(
            f,
            "kind        {} ({})\nshape       {shape}\ndtype       {}",
            self.kind, self.format, self.dtype
        )?;
        let Some(SparseInfo {
            nnz,
            weighted,
            mean_degree,
            max_degree,
            self_loops,
            symmetric,
            row_ids,
            col_ids,
        }) = self.sparse
        else {
            return Ok(());
        };
        let (weighted, symmetric) =
            (if weighted { "" } else { " (unweighted)" }, if symmetric { "yes" } else { "no" });
        write!(
            f,
            "{weighted}\nnnz         {nnz}\nmean degree {mean_degree:.2}\nmax degree  {max_degree}\nself loops  {self_loops}\nsymmetric   {symmetric}"
        )?;
        match [row_ids, col_ids] {
            [false, false] => Ok(()),
            [true, true] => f.write_str("\nids         rows and columns"),
            _ => write!(f, "\nids         {}", if row_ids { "rows" } else { "columns" }),
        }
    }
}
