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

pub(super) use self::mappings::path_mapped_at;
pub use self::{cgroup::*, direct::*, gpu::*, memory::*, page_cache::*, process::*, tmpfs::*};
