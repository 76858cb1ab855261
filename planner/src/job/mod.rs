//! A job is data: named inputs, and steps that each name their operands. A plan file, the command
//! line and Rust code all build this one value.

mod arrange;
mod gradient;
mod indices;
mod input;
mod keep;
mod make;
mod map;
mod operand;
mod origin;
mod parse;
mod product;
mod resources;
mod step;

use std::collections::BTreeMap;

pub use arrange::{Axis, Concat, Scatter, Select};
pub use gradient::{Forward, Gradient, Side};
pub use indices::{Indices, Stretch};
pub use input::Input;
pub use keep::Keep;
pub use make::{Convert, Generate};
pub use map::{Add, Map, Mul};
pub use operand::Operand;
use origin::Origin;
pub use origin::Subject;
pub use parse::{from_table, from_toml};
pub use product::{HopWeights, Matmul, Propagate, Recipe, Rule};
pub use resources::{Chunks, Device, Resources};
use serde::Serialize;
use spmill_matrix::Dtype;
pub use step::{Format, Op, Role, Step};
pub use toml::Table as Plan;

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

    /// Under a caller's own settings, which override it down to each step's counts. A type or a
    /// format is that of the steps that write.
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
}

/// The job as a plan file.
pub fn to_toml(job: &Job) -> Result<String, JobError> {
    let body =
        toml::to_string(job).map_err(|e| JobError(format!("a plan cannot say this: {e}")))?;
    Ok(format!("version = {VERSION}\n\n{body}"))
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
