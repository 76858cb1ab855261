//! Entry points for sparse results and for gradients, all in f32.

use std::{
    error::Error,
    ffi::{CStr, c_char},
    slice,
};

use spmill::{
    Add, DenseView, Forward, Gradient, Job, Matmul, Mul, Op, Reduce, Run, Side, SparseMatrix,
    SparseView, Step,
};

use crate::{Matrix, on_cpu};

/// A result's offsets, columns and weights.
#[repr(C)]
pub struct Arrays(*const u64, *const u32, *const f32);

/// Computes `matmul`, `add` or `mul` into a new matrix, and points `arrays` at it. Returns null if
/// that fails.
///
/// # Safety
/// `op` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spmill_algebra(
    op: *const c_char,
    a: &SparseView<'_>,
    b: &SparseView<'_>,
    arrays: &mut Arrays,
    threads: usize,
) -> Option<Box<SparseMatrix<f32>>> {
    // SAFETY: the caller's.
    let op: Op = match unsafe { CStr::from_ptr(op) }.to_bytes() {
        b"add" => Add::new("a", "b").into(),
        b"mul" => Mul::new("a", "b").into(),
        _ => Matmul::new("a", "b").into(),
    };
    let (run, mut c) = (Run::new(on_cpu(threads).step(Step::new("c", op))), Box::default());
    let outcome = run.sparse("a", *a).sparse("b", *b).sparse_into("c", &mut c).run();
    *arrays = Arrays(c.offsets().as_ptr(), c.columns().as_ptr(), c.weights().as_ptr());
    outcome.inspect_err(|error| eprintln!("{error}")).ok().map(|_| c)
}

/// Frees what [`spmill_algebra`] made.
#[unsafe(no_mangle)]
pub extern "C" fn spmill_free_matrix(_: Box<SparseMatrix<f32>>) {}

/// Gives a matrix its transpose, and says whether that is what it is.
#[unsafe(no_mangle)]
pub extern "C" fn spmill_with_transpose(
    a: &mut SparseView<'static>,
    transpose: &SparseView<'static>,
) -> bool {
    a.with_transpose(*transpose).map(|both| *a = both).is_ok()
}

/// The job of both operands' gradients.
fn backward(threads: usize, gradient: impl Fn(Side) -> Gradient) -> Job {
    on_cpu(threads)
        .step(Step::new("da", gradient(Side::A)))
        .step(Step::new("db", gradient(Side::B)))
}

/// A product with `x` into `y` and then, as a job of its own, both gradients for `g`. Says whether
/// that worked.
///
/// # Safety
/// The matrices are distinct and have their shapes, `arg` has that of `y`, and `reduce` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spmill_training_step(
    reduce: *const c_char,
    a: &SparseView<'_>,
    [x, g, y, da, dx]: &[Matrix; 5],
    arg: *mut i64,
    threads: usize,
) -> bool {
    // SAFETY: the caller's.
    let (reduce, arg, [xs, gs, ys, da, dx]) = unsafe {
        let arg = slice::from_raw_parts_mut(arg, y.len());
        (
            CStr::from_ptr(reduce).to_string_lossy(),
            arg,
            [x, g, y, da, dx].map(|matrix| matrix.values()),
        )
    };
    let mut step = || -> Result<(), Box<dyn Error>> {
        let (reduce, x) = (reduce.parse()?, DenseView::new(&x.shape, xs)?);
        let compares = matches!(reduce, Reduce::Min | Reduce::Max);
        let forward = on_cpu(threads).step(Step::new("y", Matmul::new("a", "x").reduce(reduce)));
        let run = Run::new(forward).sparse("a", *a).dense("x", x.clone()).result_into("y", ys);
        if compares { run.arg_into("y", arg) } else { run }.run()?;

        let job = backward(threads, |wrt| {
            let gradient = Gradient::new(Forward::Matmul, wrt, ["a", "x"], "g").reduce(reduce);
            if compares { gradient.arg("arg") } else { gradient }
        });
        let run =
            Run::new(job).sparse("a", *a).dense("x", x).dense("g", DenseView::new(&g.shape, gs)?);
        let run = run.dense("arg", DenseView::integers(&y.shape, arg)?);
        run.result_into("da", da).result_into("db", dx).run()?;
        Ok(())
    };
    step().inspect_err(|error| eprintln!("{error}")).is_ok()
}

/// The gradients of both factors of a sparse product, for `g`. Says whether that worked.
///
/// # Safety
/// `da` and `db` are distinct, and have their shapes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spmill_sparse_gradients(
    [a, b, g]: &[&SparseView<'_>; 3],
    [da, db]: &[Matrix; 2],
    threads: usize,
) -> bool {
    // SAFETY: the caller's.
    let (da, db) = unsafe { (da.values(), db.values()) };
    let job = backward(threads, |wrt| Gradient::new(Forward::Matmul, wrt, ["a", "b"], "g"));
    let run = Run::new(job).sparse("a", **a).sparse("b", **b).sparse("g", **g);
    let outcome = run.result_into("da", da).result_into("db", db).run();
    outcome.inspect_err(|error| eprintln!("{error}")).is_ok()
}
