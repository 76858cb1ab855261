//! A job is data: named inputs, and steps that each name their operands. A plan file, the command
//! line and Rust code all build this one value.

mod keep;
mod parse;
mod resources;
mod step;

use std::{collections::BTreeMap, path::PathBuf};

pub use keep::Keep;
pub use resources::{Chunks, Device, Resources};
use serde::Serialize;
use spmill_matrix::{Dtype, Duplicates, Reading};
pub use step::{Convert, Generate, Matmul, Op, Operand, Propagate, Recipe, Step};

/// The version of the plan format.
const VERSION: u32 = 1;

/// What is wrong with a job, and where.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JobError(String);

/// Declares a method for each optional field, which sets it and returns `self`.
macro_rules! setters {
    ($($(#[$doc:meta])+ $field:ident: $Type:ty,)+) => {$(
        $(#[$doc])+
        #[must_use]
        pub fn $field(mut self, $field: $Type) -> Self {
            self.$field = Some($field.into());
            self
        }
    )+};
}
use setters;

/// Steps to run, in order, and what they may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Job {
    /// The memory, devices and threads.
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Resources,
    /// Chunk counts for every step that does not give its own.
    #[serde(skip_serializing_if = "is_default")]
    pub chunks: Chunks,
    /// The files that steps read, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, Input>,
    /// The steps.
    #[serde(rename = "step")]
    pub steps: Vec<Step>,
}

impl Job {
    /// A job with no steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names a file.
    #[must_use]
    pub fn input(mut self, name: impl Into<String>, input: impl Into<Input>) -> Self {
        self.inputs.insert(name.into(), input.into());
        self
    }

    /// Adds a step, which may use the inputs and the steps before it.
    #[must_use]
    pub fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Sets the resources.
    #[must_use]
    pub fn resources(self, resources: Resources) -> Self {
        Self { resources, ..self }
    }

    /// Sets the chunk counts.
    #[must_use]
    pub fn chunks(self, chunks: Chunks) -> Self {
        Self { chunks, ..self }
    }
}

/// The job as a plan file.
pub fn to_toml(job: &Job) -> Result<String, JobError> {
    let body =
        toml::to_string(job).map_err(|e| JobError(format!("a plan cannot say this: {e}")))?;
    Ok(format!("version = {VERSION}\n\n{body}"))
}

pub use parse::from_toml;

/// A file, and how it is read.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Input {
    /// Where it is.
    pub path: PathBuf,
    #[doc(hidden)]
    #[serde(flatten)]
    pub reading: Reading,
    /// The axes of a raw array.
    pub shape: Option<Vec<u64>>,
    /// The type of a raw array.
    pub dtype: Option<Dtype>,
}

impl Input {
    /// The file at `path`, as it stands.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Makes each listed pair one entry in each direction.
    #[must_use]
    pub fn undirected(mut self, undirected: bool) -> Self {
        self.reading.undirected = undirected;
        self
    }

    /// Makes rows and columns change places. An edge `source target` is otherwise `A[target, source]`.
    #[must_use]
    pub fn transpose(mut self, transpose: bool) -> Self {
        self.reading.transpose = transpose;
        self
    }

    /// Drops the weights, before repeats are compared.
    #[must_use]
    pub fn unweighted(mut self, unweighted: bool) -> Self {
        self.reading.unweighted = unweighted;
        self
    }

    /// Sets the size of a graph. It is otherwise the features' row count, or the largest id plus one.
    #[must_use]
    pub fn nodes(mut self, nodes: u64) -> Self {
        self.reading.nodes = Some(nodes);
        self
    }

    /// Says what becomes of entries that are listed more than once.
    #[must_use]
    pub fn duplicates(mut self, duplicates: Duplicates) -> Self {
        self.reading.duplicates = Some(duplicates);
        self
    }

    /// Reads the file as nothing but values, in C order.
    #[must_use]
    pub fn raw(self, shape: &[u64], dtype: Dtype) -> Self {
        Self { shape: Some(shape.into()), dtype: Some(dtype), ..self }
    }
}

impl<P: Into<PathBuf>> From<P> for Input {
    fn from(path: P) -> Self {
        Self::new(path)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
