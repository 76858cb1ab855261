//! What the bindings need for arrays that are on a GPU. None of it is stable.

use std::path::Path;

use spmill_matrix::Dtype;
use spmill_planner::job::Resources;
use spmill_storage::{Disk, Store};

use crate::{
    Result, SparseView,
    data::graph::Graph,
    driver::self_test,
    exec::host::{self, verdicts},
};
pub use crate::{
    compute::gpu_matrix::{GpuMatrix, GpuOperands},
    exec::backend::cuda::{GpuBuffer, Mark, Queue, gpu_at},
};

/// Where a sparse matrix is on the host.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a, 'p> {
    /// In the caller's arrays.
    Arrays(&'p SparseView<'a>),
    /// In a store.
    Store(&'p Path),
}

/// Returns whether a queue's GPU passes the self-test, or has passed it before.
pub fn is_sound(queue: &Queue) -> Result<bool> {
    verdicts::is_sound(&queue.device, self_test::passes)
}

/// Uploads a matrix, for dense operands of `dtype`. It takes at most the `device_memory` of the
/// `resources`, or else half of what the GPU has free.
pub fn upload<'a>(
    source: Source<'a, '_>,
    dtype: Dtype,
    queue: &Queue,
    resources: &Resources,
) -> Result<GpuMatrix<'a>> {
    let graph = match source {
        Source::Arrays(view) => Graph::Borrowed(view.matrix),
        Source::Store(path) => {
            Graph::Stored(Store::open(Disk::new(resources.page_cache).open(path)?)?)
        }
    };
    let free = queue.device.free_memory()?;
    let gpu_bytes = resources.device_memory.map_or(free / 2, |budget| budget.0.min(free));
    GpuMatrix::new(graph, dtype.real(), queue, [host::budget(resources), gpu_bytes])
}
