//! Jobs, their TOML, and the choice of a schedule. Nothing here touches a file or a device.
//!
//! This crate is a part of `spmill`, and only what that crate re-exports is stable.

#![forbid(unsafe_code)]

pub mod cut;
pub mod expression;
pub mod fusion;
pub mod job;
mod operand;
pub mod schedule;
mod setters;
