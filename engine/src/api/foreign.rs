//! What spmill's own bindings need beyond its API: operands and results whose types are known only
//! at run time. None of it is stable.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::atomic::Ordering::Relaxed,
};

use spmill_kernels::cpu::Isa;
use spmill_matrix::{Dtype, Real, Shape};
pub use spmill_matrix::{FrontEnd, nearest};
pub use spmill_planner::job::schema;
use spmill_planner::job::{self, Input, Job, Operand, Outputs, ResultName, Role};
use spmill_storage::{
    Disk,
    dense::Dense,
    input::{Location, expand},
    sys,
};
pub use spmill_storage::{
    dense::Strided,
    sys::{frugal::claim_process, prefer_disk, release_shared_pages, report_bus_errors},
};

#[cfg(feature = "parquet")]
pub use super::id_lists::write_id_table;
pub use super::{
    gpu_arrays as gpu,
    id_lists::{IdList, saved_ids},
    inspect::verify_input,
    memory_import::{Given, Imported, import_in_memory},
    prepared::{allowance, prepare_beside, try_multiply},
};
use crate::{
    DenseView, Error, Result, Run, SparseView,
    data::{self, meta::ValueMeta},
    driver,
    exec::host::{GUEST_BYTES, rates},
    step::bound::{Destination, OutputBuffer},
};
pub use crate::{compute::prepared::Signature, driver::ValueInfo, step::bound::Allocator};

/// Returns an error's message, with options named as a front end spells them.
pub fn message(error: &Error, front_end: FrontEnd) -> String {
    front_end.spell(error.marked_message())
}

/// Reads a plan from a parsed TOML table. Its paths are relative to the working folder.
pub fn job(plan: &job::Plan) -> Result<Job> {
    Ok(job::from_table(plan)?)
}

/// Lists the results that the last step keeps: a hop by its number, and the step's own as `None`.
pub fn kept(job: &Job) -> Result<Vec<Option<u32>>> {
    let outputs = job.steps.last().map(|step| step.op.description().outputs()).transpose()?;
    let Some(Outputs::Folder(kept)) = outputs else { return Ok(vec![None]) };
    let hop = |name| if let ResultName::Hop(hop) = name { Some(hop) } else { None };
    Ok(kept.into_iter().map(hop).collect())
}

/// Lists the files that a step writes, without the maps of relabelled ids.
pub fn output_files(step: &job::Step) -> Result<Vec<PathBuf>> {
    driver::output_files(step)
}

/// Lists the files behind an input's path, which may be a pattern, a folder or a member of an archive.
pub fn input_files(path: &Path) -> Result<Vec<PathBuf>> {
    let files = expand(path).into_iter().map(|path| Location::of(&path).files());
    Ok(files.collect::<Result<Vec<_>, _>>()?.concat())
}

/// Completes the one-time initialisation that jobs share. Call it before a `fork`: a child would
/// wait for ever for an initialisation that another thread of its parent had only begun.
pub fn initialise_globals() {
    Isa::available();
    sys::cores();
    rates::calibrated();
}

/// Lists the operands whose first use is where a graph is expected.
pub fn graph_names(job: &Job) -> Result<Vec<String>> {
    let mut roles = BTreeMap::new();
    for step in &job.steps {
        for (operand, role) in step.op.operands()? {
            roles.entry(operand.to_string()).or_insert(role);
        }
    }
    Ok(roles.into_iter().filter_map(|(name, role)| (role == Role::Graph).then_some(name)).collect())
}

/// What the header of a file says that it holds.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// Whether it is a sparse matrix.
    pub is_sparse: bool,
    /// Whether it is an edge list that does not state its count of nodes.
    pub is_unsized: bool,
}

/// Reads a file's header. With `as_graph`, a file that could be either dense or sparse is a graph.
pub fn read_header(input: &Input, as_graph: bool) -> Result<Header> {
    let role = if as_graph { Role::Graph } else { Role::Values };
    Ok(match data::input::open_alone(input, role, &Disk::new(None))?.meta() {
        ValueMeta::Sparse(graph) => Header { is_sparse: true, is_unsized: !graph.shape_known },
        ValueMeta::Dense(_) => Header { is_sparse: false, is_unsized: false },
    })
}

/// Counts the memory that the process holds now against every later budget. This is for an
/// interpreter that was started only to run the program.
pub fn count_interpreter() {
    GUEST_BYTES.store(sys::resident_bytes(), Relaxed);
}

/// An array is used where it lies if it is in C or Fortran order, and is otherwise gathered.
pub fn dense(array: Strided<'_>, dtype: Dtype) -> Result<DenseView<'_>> {
    let shape = Shape::new(&Vec::from_iter(array.axes.iter().map(|&(len, _)| len as u64)))
        .map_err(Error::job)?;
    // This folds over the axes, from the innermost, while each stride is the size of those inside it.
    let packed = |size: usize, &(len, step): &(usize, isize)| {
        (len == 1 || step == size as isize).then_some(size * len)
    };
    let is_aligned = array.bytes.as_ptr().addr().is_multiple_of(dtype.size());
    let can_borrow = is_aligned && array.release.is_none();
    let in_c_order = array.axes.iter().try_rfold(dtype.size(), packed).is_some();
    let in_fortran_order = array.axes.iter().try_fold(dtype.size(), packed).is_some();
    if in_fortran_order && !in_c_order && array.axes.len() == 2 {
        let transpose = Strided { axes: array.axes.iter().rev().copied().collect(), ..array };
        return dense(transpose, dtype).map(|view| DenseView(view.0.transposed()));
    }
    Ok(DenseView(match can_borrow && in_c_order || shape.count() == 0 {
        true => Dense::borrowed(array.bytes, shape, dtype),
        false => Dense::strided(array, shape, dtype),
    }))
}

/// Returns the same pattern with other weights, without checking the pattern again.
pub fn reweighted<'a, T: Real>(view: SparseView<'a>, weights: &'a [T]) -> Result<SparseView<'a>> {
    Ok(SparseView { matrix: view.matrix.reweighted(weights).map_err(Error::job)?, transpose: None })
}

/// Does what [`SparseView::with_transpose`] does, but checks only the shape, because the binding has
/// computed the transpose itself.
pub fn with_transpose<'a>(view: SparseView<'a>, transpose: SparseView<'a>) -> SparseView<'a> {
    let (a, b) = (view.matrix.stats(), transpose.matrix.stats());
    assert_eq!((a.rows, a.columns, a.nnz), (b.columns, b.rows, b.nnz), "it is the transpose");
    SparseView { transpose: Some(transpose.matrix), ..view }
}

/// More ways to join a run to its caller.
pub trait Foreign<'a> {
    /// Makes notes name options as this front end spells them.
    fn front_end(self, front_end: FrontEnd) -> Self;

    /// Puts a dense result in `bytes`. It must have these axes.
    fn bytes_into(self, result: Operand, bytes: &'a mut [u8], dtype: Dtype, axes: Vec<u64>)
    -> Self;

    /// Puts a dense result in the buffer that `allocator` returns.
    fn result_with(self, result: Operand, allocator: &'a mut dyn Allocator) -> Self;

    /// Checks the job, of whose inputs some are only `known` by description, and describes the inputs
    /// and results that have these `names`.
    fn describe(
        self,
        known: BTreeMap<String, ValueInfo>,
        names: &[String],
    ) -> Result<BTreeMap<String, ValueInfo>>;

    /// Has a shard do all but its share of a product: import, join the parts, and take other steps.
    fn preparing(self) -> Self;

    /// Calls `pulse` each time the job checks whether it is cancelled, on any of its threads.
    fn on_pulse(self, pulse: impl Fn() + Send + Sync + 'a) -> Self;
}

impl<'a> Foreign<'a> for Run<'a> {
    fn front_end(mut self, front_end: FrontEnd) -> Self {
        self.monitor.front_end = front_end;
        self
    }

    fn bytes_into(
        self,
        result: Operand,
        bytes: &'a mut [u8],
        dtype: Dtype,
        axes: Vec<u64>,
    ) -> Self {
        self.send(result, Destination::Memory(OutputBuffer { bytes, dtype, axes: Some(axes) }))
    }

    fn result_with(self, result: Operand, allocator: &'a mut dyn Allocator) -> Self {
        self.send(result, Destination::Allocated(allocator))
    }

    fn describe(
        mut self,
        known: BTreeMap<String, ValueInfo>,
        names: &[String],
    ) -> Result<BTreeMap<String, ValueInfo>> {
        self.bindings.described = known;
        driver::describe(&self.job, self.bindings, &self.monitor, names)
    }

    fn preparing(mut self) -> Self {
        self.bindings.prepares = true;
        self
    }

    fn on_pulse(mut self, pulse: impl Fn() + Send + Sync + 'a) -> Self {
        self.monitor.pulse = Some(Box::new(pulse));
        self
    }
}
