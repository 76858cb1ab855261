//! A job is data: named inputs, and steps that each name their operands. A plan file, the command
//! line and Rust code all build this one value.

mod description;
mod indices;
mod input;
mod keep;
mod keys;
mod ops;
mod origin;
mod parse;
mod resources;
mod schema;
mod step;
mod table;

use std::collections::BTreeMap;

pub use description::{Description, OperandList, Outputs, ResultName, Results};
pub use indices::{Indices, Stretch};
pub use input::Input;
pub use keep::Keep;
pub use ops::*;
use origin::Origin;
pub use origin::Subject;
pub use parse::{from_table, from_toml};
pub use resources::{Chunks, Device, Resources};
pub use schema::schema;
use serde::Serialize;
use spmill_matrix::Dtype;
pub use spmill_matrix::Role;
pub use step::{Format, Step};
pub use toml::Table as Plan;

pub use crate::operand::Operand;

/// The version of the plan format.
const VERSION: u32 = 1;

/// What is wrong with a job, and where.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JobError(String);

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
    #[serde(skip)]
    origin: Origin,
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

    /// Returns the job with a front end's settings in place of its own, each step's chunk counts
    /// included. A type or a format applies only to the steps that have an output.
    #[doc(hidden)]
    #[must_use]
    pub fn under(
        mut self,
        resources: Resources,
        chunks: Chunks,
        dtype: Option<Dtype>,
        format: Option<Format>,
    ) -> Self {
        (self.resources, self.chunks) = (resources.or(self.resources), chunks.or(self.chunks));
        for step in &mut self.steps {
            if step.chunks != Chunks::new() {
                step.chunks = chunks.or(step.chunks);
            }
            step.dtype = dtype.filter(|_| step.output.is_some()).or(step.dtype);
            step.format = format.filter(|_| step.output.is_some()).or(step.format);
        }
        self
    }

    /// Returns the job with `with_ids` on each step that has an output, as a front end asks.
    #[doc(hidden)]
    #[must_use]
    pub fn with_ids_in_outputs(mut self) -> Self {
        for step in self.steps.iter_mut().filter(|step| step.output.is_some()) {
            step.with_ids = Some(true);
        }
        self
    }
}

/// Returns the text of a plan file that describes the job.
pub fn to_toml(job: &Job) -> Result<String, JobError> {
    let body =
        toml::to_string(job).map_err(|e| JobError(format!("a plan cannot say this: {e}")))?;
    Ok(format!("version = {VERSION}\n\n{body}"))
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
