//! What work runs on: the pipeline, its slots, the back ends and the host's budgets.

pub mod backend;
pub mod device_group;
pub mod host;
pub mod overlap;
pub mod pipeline;
pub mod slot;
pub mod threads;
