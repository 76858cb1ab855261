//! The Linux implementation of the calls that differ between systems.

mod memory;
mod page_cache;

pub use self::{memory::*, page_cache::*};
