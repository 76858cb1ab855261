//! The Linux implementation of the calls that differ between systems.

mod cgroup;
mod direct;
pub mod frugal;
mod gpu;
mod mappings;
mod memory;
mod page_cache;
mod process;
mod tmpfs;

pub use self::{
    cgroup::*, direct::*, gpu::*, mappings::*, memory::*, page_cache::*, process::*, tmpfs::*,
};
