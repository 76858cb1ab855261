//! The Linux implementation of the calls that differ between systems.

mod direct;
mod memory;
mod page_cache;

pub use self::{direct::*, memory::*, page_cache::*};
