//! Multiplies sparse matrices that fit neither GPU memory nor RAM, within a stated budget. A sparse
//! product has the same bits on every device.
//!
//! A [`Job`] is data: named inputs, and [`Step`]s. It can be built in code or [read from a
//! plan](read_plan). A [`Run`] executes it, blocking or [on tokio](Run::spawn), on files or on the
//! caller's own slices.
//!
//! ```
//! use spmill::{DenseView, Job, Matmul, Reduce, Run, SparseView, Step};
//!
//! let a = SparseView::new([2, 3], &[0u32, 2, 3], &[0, 2, 1], &[2.0f32, 3.0, -1.0])?;
//! let x = DenseView::new(&[3], &[3.0f32, -3.0, 2.0])?;
//! let mut y = [0.0f32; 2];
//!
//! let job = Job::new().step(Step::new("y", Matmul::new("a", "x").reduce(Reduce::Mean)));
//! Run::new(job).sparse("a", a).dense("x", x).result_into("y", &mut y).run()?;
//! assert_eq!(y, [6.0, 3.0]);
//! # Ok::<(), spmill::Error>(())
//! ```

mod api;
mod compute;
mod data;
mod driver;
mod error;
mod exec;
mod observe;
mod ops;
mod step;

use std::ops::Range;

pub use api::borrowed::{DenseView, SparseView};
pub use api::calibrate::{Calibration, calibrate};
pub use api::devices::{CpuInfo, Devices, GpuInfo, GpuTest, devices, release_gpus, test_devices};
#[doc(hidden)]
pub use api::foreign;
pub use api::inspect::{Info, SparseInfo, TensorInfo, info, verify};
pub use api::owned::SparseMatrix;
pub use api::padded::{
    PaddedIndex, padded_index, padded_index_select, padded_index_select_gradient,
};
pub use api::plan::{plan_text, read_plan};
pub use api::prepared::PreparedProduct;
pub use api::run::Run;
#[cfg(feature = "tokio")]
pub use api::running::Running;
pub use error::{Error, ErrorKind, Result};
pub use observe::events::{Canceller, Event, Progress};
pub use observe::report::{Bottleneck, Report, StepForecast, StepReport};

pub use spmill_matrix::{
    Bytes, Codec, Column, Distribution, Dtype, Duplicates, Element, Kind, Norm, Offset, Real,
    Reduce, SelfLoops, UnknownIds, f16,
};
pub use spmill_planner::job::{
    Add, Axis, Chunks, Concat, Convert, Device, Diagonal, Format, Forward, Generate, Gradient,
    HopWeights, Indices, Input, Job, JobError, Keep, Map, MapEntries, Matmul, Mul, Op, Operand,
    Pagerank, Propagate, Recipe, Resources, Scatter, Select, Side, Step, Svd,
};
pub use spmill_planner::schedule::Busy;
pub use spmill_storage::Unit;
pub use step::shard::Shard;

/// Cuts `whole` into pieces of `step` and a last one of what is left.
fn ranges(whole: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> + Send {
    let end = whole.end;
    whole.step_by(step as usize).map(move |start| start..end.min(start + step))
}
