//! A sparse matrix in memory that is multiplied again and again.

use std::{fmt, sync::Mutex};

use spmill_matrix::{Element, Reduce, Shape, SparseStats};
use spmill_planner::job::{Job, Matmul, Resources, Step};
use spmill_storage::dense::Dense;

use crate::{
    DenseView, Error, Result, Run, SparseView,
    compute::prepared::{Prepared, Signature},
    exec::host::Host,
};

/// The product of one sparse matrix with any number of dense ones, as in training or in an
/// iterative solver. It gives the bits that a [`Run`] gives, with far less cost for each call.
///
/// It checks and plans each kind of product once. As calls recur it tries other layouts of the
/// matrix, and keeps those that are faster. All that it holds stays within half of `memory`.
///
/// ```
/// use spmill::{PreparedProduct, Reduce, Resources, SparseView};
///
/// let a = SparseView::new([2, 2], &[0u32, 1, 3], &[1, 0, 1], &[1.0f32; 3])?;
/// let product = PreparedProduct::new(a, Resources::new())?;
/// let (mut x, mut y) = ([0.0f32, 1.0], [0.0; 2]);
/// for _ in 0..10 {
///     product.multiply(Reduce::Sum, 1, &x, &mut y)?;
///     x = y;
/// }
/// assert_eq!(y, [55.0, 89.0]);
/// # Ok::<(), spmill::Error>(())
/// ```
pub struct PreparedProduct<'a> {
    matrix: SparseView<'a>,
    resources: Resources,
    /// No call waits for this. In a forked child, it may be held for good.
    prepared: Mutex<Prepared<'a>>,
}

impl<'a> PreparedProduct<'a> {
    /// Prepares to multiply by `matrix` within `resources`. This does not read the matrix.
    pub fn new(matrix: SparseView<'a>, resources: Resources) -> Result<Self> {
        prepare_beside(0, matrix, resources)
    }

    /// Sets `y` to the product with `x`. Both have `width` columns, in C order.
    ///
    /// Any thread may call this. A call runs as an ordinary job if another is under way, if a GPU
    /// should take it, or if it is too large to gain.
    pub fn multiply<T: Element>(
        &self,
        reduce: Reduce,
        width: usize,
        x: &[T],
        y: &mut [T],
    ) -> Result<()> {
        let signature = Signature { dtype: T::DTYPE, width, reduce };
        if try_multiply(self, signature, bytemuck::cast_slice(x), bytemuck::cast_slice_mut(y)) {
            return Ok(());
        }
        // A job may use all of a stated budget.
        if let (Some(_), Ok(mut prepared)) = (self.resources.memory, self.prepared.try_lock()) {
            prepared.release();
        }
        let x = DenseView::new(&[self.stats().columns as usize, width], x)?;
        self.job(reduce, x).result_into("y", y).run().map(drop)
    }

    /// Whether a job would compute this product on the CPU. It fails where the job would.
    fn is_for_cpu(&self, signature: Signature, x: &[u8], y: &mut [u8]) -> Result<bool> {
        let Signature { dtype, width, reduce } = signature;
        let shape = Shape::new(&[self.stats().columns, width as u64]).map_err(Error::job)?;
        let job = self.job(reduce, DenseView(Dense::borrowed(x, shape, dtype)));
        let forecast = job.send_to_slice("y".into(), y, dtype).explain()?;
        Ok(forecast.steps.iter().all(|step| step.device == "cpu"))
    }

    fn job<'r>(&'r self, reduce: Reduce, x: DenseView<'r>) -> Run<'r> {
        let step = Step::new("y", Matmul::new("a", "x").reduce(reduce));
        let job = Job::new().resources(self.resources.clone()).step(step);
        Run::new(job).sparse("a", self.matrix).dense("x", x)
    }

    fn stats(&self) -> &SparseStats {
        self.matrix.matrix.stats()
    }
}

/// As [`PreparedProduct::new`], where `held` bytes of the [`allowance`] are taken already.
pub fn prepare_beside(
    held: u64,
    matrix: SparseView<'_>,
    resources: Resources,
) -> Result<PreparedProduct<'_>> {
    let host = Host::new(&resources)?;
    let memory = allowance_on(&host).saturating_sub(held);
    let prepared = Prepared::new(matrix.matrix, &host.cpu, memory).into();
    Ok(PreparedProduct { matrix, resources, prepared })
}

/// The memory that may be held between calls.
pub fn allowance(resources: &Resources) -> Result<u64> {
    Ok(allowance_on(&Host::new(resources)?))
}

fn allowance_on(host: &Host) -> u64 {
    host.machine().spare() / 2
}

/// Sets the packed rows `y` to the product with `x`, or returns `false` if that needs a job.
pub fn try_multiply(
    product: &PreparedProduct<'_>,
    signature: Signature,
    x: &[u8],
    y: &mut [u8],
) -> bool {
    let Ok(mut prepared) = product.prepared.try_lock() else { return false };
    prepared.multiply(signature, (x, y), |y| product.is_for_cpu(signature, x, y).unwrap_or(false))
}

impl fmt::Debug for PreparedProduct<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PreparedProduct").field("matrix", self.stats()).finish_non_exhaustive()
    }
}
