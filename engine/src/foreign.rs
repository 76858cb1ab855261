//! What spmill's own bindings need beyond its API: operands and results whose types are known only
//! at run time. None of it is stable.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

pub use spmill_matrix::nearest;
use spmill_matrix::{Dtype, Real, Shape};
use spmill_planner::job::{self, Input, Job, Op, Operand, Role};
pub use spmill_storage::dense::Strided;
use spmill_storage::{Disk, dense::Dense};

use crate::{
    DenseView, Error, Result, Run, SparseView,
    host::GUEST_BYTES,
    session::{self, Destination, Facts, Part, Room},
    system,
};
pub use crate::{
    frugal::claim_process, inspect::verify_input, mappings::report_bus_errors, system::prefer_disk,
};

/// Makes room for a dense result, once its shape is known.
pub trait Allocator: Send + Sync + 'static {
    /// Bytes for these axes and this type, if there are so many.
    fn allocate(&mut self, axes: &[u64], dtype: Dtype) -> Option<&mut [u8]>;
}

/// A plan that is a table already. Its paths are relative to the working folder.
pub fn job(plan: &job::Plan) -> Result<Job> {
    Ok(job::from_table(plan)?)
}

/// What the last step would write if it had an output: `None` for its bare name, or else a hop.
pub fn kept(job: &Job) -> Result<Vec<Option<u32>>> {
    let Some(Op::Propagate(op)) = job.steps.last().map(|step| &step.op) else {
        return Ok(vec![None]);
    };
    let hop = |part| if let Part::Hop(hop) = part { Some(hop) } else { None };
    Ok(session::kept(op)?.into_iter().map(hop).collect())
}

/// The names that are first used where a graph is expected.
pub fn graphs(job: &Job) -> Result<Vec<String>> {
    let mut roles = BTreeMap::new();
    for step in &job.steps {
        for (operand, role) in step.op.operands()? {
            roles.entry(operand.to_string()).or_insert(role);
        }
    }
    Ok(roles.into_iter().filter_map(|(name, role)| (role == Role::Graph).then_some(name)).collect())
}

/// From its header: whether a file is sparse where a graph is expected or not, and whether it is
/// edges that have no size of their own.
pub fn sketch(input: &Input, as_graph: bool) -> Result<[bool; 2]> {
    let keys = session::keys(input, if as_graph { Role::Graph } else { Role::Values })?;
    let opened = spmill_storage::input::open(&input.path, &keys, &Disk::new(None))?;
    Ok(match session::value(opened, input)?.facts() {
        Facts::Sparse(graph) => [true, !graph.shape_known],
        Facts::Dense(_) => [false; 2],
    })
}

/// Makes budgets cover what the process holds now, where it exists only to run the program.
pub fn count_interpreter() {
    GUEST_BYTES.store(system::resident_bytes(), Relaxed);
}

/// An array is used where it lies if it is in C or Fortran order, and is otherwise gathered.
pub fn dense(array: Strided<'_>, dtype: Dtype) -> Result<DenseView<'_>> {
    let shape = Shape::new(&Vec::from_iter(array.axes.iter().map(|&(len, _)| len as u64)))
        .map_err(Error::job)?;
    let fits = |size: usize, &(len, step): &(usize, isize)| {
        (len == 1 || step == size as isize).then_some(size * len)
    };
    let lies = array.release.is_none() && array.bytes.as_ptr().addr().is_multiple_of(dtype.size());
    let in_c_order = array.axes.iter().try_rfold(dtype.size(), fits).is_some();
    if !in_c_order
        && array.axes.len() == 2
        && array.axes.iter().try_fold(dtype.size(), fits).is_some()
    {
        let turned = Strided { axes: array.axes.iter().rev().copied().collect(), ..array };
        return dense(turned, dtype).map(|turned| DenseView(turned.0.transposed()));
    }
    Ok(DenseView(match lies && in_c_order || shape.count() == 0 {
        true => Dense::borrowed(array.bytes, shape, dtype),
        false => Dense::strided(array, shape, dtype),
    }))
}

/// The same pattern with other weights, which needs no new check.
pub fn reweighted<'a, T: Real>(view: SparseView<'a>, weights: &'a [T]) -> Result<SparseView<'a>> {
    Ok(SparseView { matrix: view.matrix.reweighted(weights).map_err(Error::job)?, transpose: None })
}

/// As [`SparseView::with_transpose`], where the binding has made it and so only its shape is checked.
pub fn with_transpose<'a>(view: SparseView<'a>, transpose: SparseView<'a>) -> SparseView<'a> {
    let (a, b) = (view.matrix.stats(), transpose.matrix.stats());
    assert_eq!((a.rows, a.columns, a.nnz), (b.columns, b.rows, b.nnz), "it is the transpose");
    SparseView { transpose: Some(transpose.matrix), ..view }
}

/// More ways to join a run to its caller.
pub trait Foreign<'a> {
    /// Puts a dense result in `bytes`. It must have these axes.
    fn bytes_into(self, result: Operand, bytes: &'a mut [u8], dtype: Dtype, axes: Vec<u64>)
    -> Self;

    /// Puts it in what `allocator` gives.
    fn result_with(self, result: Operand, allocator: &'a mut dyn Allocator) -> Self;

    /// Has a shard do all but its share of a product: import, join the parts, and take other steps.
    fn preparing(self) -> Self;

    /// Calls `pulse` wherever the job looks whether it is cancelled, on any of its threads.
    fn on_pulse(self, pulse: impl Fn() + Send + Sync + 'a) -> Self;
}

impl<'a> Foreign<'a> for Run<'a> {
    fn bytes_into(
        mut self,
        result: Operand,
        bytes: &'a mut [u8],
        dtype: Dtype,
        axes: Vec<u64>,
    ) -> Self {
        self.bindings
            .results
            .push((result, Destination::Memory(Room { bytes, dtype, axes: Some(axes) })));
        self
    }

    fn result_with(mut self, result: Operand, allocator: &'a mut dyn Allocator) -> Self {
        self.bindings.results.push((result, Destination::Allocated(allocator)));
        self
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
