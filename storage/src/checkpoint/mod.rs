//! What a job keeps, so that a later run can go on from where it stopped.
//!
//! A *kept* file is written once: each byte has one right value, under any schedule. So the whole
//! truth about it is which ranges are written, and their checksums. A checkpoint is that list for
//! every kept file, and work resumes by asking which of its outputs are there already.
//!
//! Every range is checked before it is believed. No order of writes can therefore make a checkpoint
//! wrong, and syncing only decides how much of it outlives a loss of power.

mod coverage;
mod depot;
mod journal;
mod prefix;
mod record;
mod scope;
mod trail;
mod value;

pub(crate) use self::{coverage::Coverage, journal::Watch, prefix::Prefix, trail::Trail};
pub use self::{
    journal::{Found, Journal},
    scope::{CheckpointScope, Turn},
};
