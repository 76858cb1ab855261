//! What an [`Operation`] is given: a [`PlanContext`] to plan its step in, and a [`StepContext`] to
//! execute it in. Nothing here knows a particular operation, or the order of a job's steps.

mod alignment;
pub mod bound;
pub mod checkpoints;
mod context;
mod densifying;
mod divide;
mod drafting;
mod drafts;
mod fallback;
mod fetching;
pub mod formats;
mod guesses;
pub mod ids;
mod indices;
mod job_context;
pub mod join;
mod linking;
mod matching;
mod operation;
mod plan;
mod plan_context;
mod results;
pub mod row_step;
mod scheduling;
pub mod shard;
mod shard_columns;
mod shard_progress;
pub mod shared_axes;

pub use context::StepContext;
pub use drafts::Drafts;
pub use guesses::SizeGuesses;
pub use job_context::JobContext;
pub use linking::StepChain;
pub use operation::Operation;
pub use plan::{Execution, StepPlan};
pub use plan_context::{PlanContext, PlanMode};
pub use scheduling::SweepSummary;
pub use shard_progress::ShardProgress;
