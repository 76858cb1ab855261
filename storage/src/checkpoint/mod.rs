//! Checkpoints, from which a later run resumes a job, and the records of finished jobs.
//!
//! A checkpointed file is written once: each byte has one right value, under any schedule. Its
//! whole state is therefore the list of its written ranges and their checksums. A checkpoint is a
//! manifest with that list for every file, and work resumes by asking which of its outputs are
//! already there.
//!
//! Every range is verified against its checksum before it is used. No order of writes can therefore
//! make a checkpoint wrong, and syncing only decides how much of it survives a power failure.

pub mod job_record;
mod journal;
mod manifest;
mod prefix;
mod resume_log;
mod scope;
mod shared;

pub use self::{
    journal::{Found, Journal},
    scope::{Band, CheckpointScope, IoContext, JointFile, Turn},
};
pub(crate) use self::{prefix::FilePrefix, resume_log::ResumeLog};
