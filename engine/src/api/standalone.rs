//! The budget and the scratch of work on files that is no part of a job.

use spmill_matrix::Bytes;
use spmill_planner::job::Resources;
use spmill_storage::{
    Disk, IoContext, NoProgress,
    checkpoint::CheckpointScope,
    sys::{self, frugal},
};

use crate::{Result, exec::host::Host};

/// Gives some `work` the whole of `resources`.
pub fn with_io<T>(
    resources: &Resources,
    work: impl FnOnce(IoContext<'_>) -> Result<T>,
) -> Result<T> {
    let (disk, host) = (Disk::new(resources.page_cache), Host::new(resources)?);
    host.require_floor()?;
    if frugal::is_tight(host.budget()) {
        frugal::economise();
    }
    let (machine, scratch) =
        (host.machine(), resources.scratch.clone().unwrap_or_else(sys::temporary_folder));
    let (memory, threads) = (Bytes(machine.spare()), machine.threads);
    work(IoContext {
        disk: &disk,
        scratch: &scratch,
        checkpoint: &CheckpointScope::NONE,
        memory,
        threads,
        progress: &NoProgress,
    })
}
