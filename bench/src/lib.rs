//! C entry points through which the races call spmill on NumPy's arrays. They use the public API and
//! nothing else, so a timed call includes checking and planning the job.

#![allow(unsafe_code)]

mod algebra;

use std::{
    ffi::{CStr, c_char, c_void},
    hint::black_box,
    slice, thread,
};

use spmill::{
    DenseView, Device, Element, Job, Map, Matmul, Op, Resources, Run, SparseView, Step, f16,
};

/// A job with no steps yet.
fn on_cpu(threads: usize) -> Job {
    Job::new().resources(Resources::new().device(Device::Cpu).threads(threads))
}

/// Checks a CSR matrix once, for any number of products. Returns null if it is not one.
///
/// # Safety
/// The arrays have the lengths that CSR implies, and outlive the result. `weights` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spmill_sparse(
    rows: usize,
    width: usize,
    offsets: *const u32,
    columns: *const u32,
    weights: *const f32,
) -> Option<Box<SparseView<'static>>> {
    // SAFETY: the caller's.
    let view = unsafe {
        let offsets = slice::from_raw_parts(offsets, rows + 1);
        let columns = slice::from_raw_parts(columns, offsets[rows] as usize);
        match weights.is_null() {
            true => SparseView::unweighted([rows, width], offsets, columns),
            false => SparseView::new(
                [rows, width],
                offsets,
                columns,
                slice::from_raw_parts(weights, columns.len()),
            ),
        }
    };
    view.inspect_err(|error| eprintln!("{error}")).ok().map(Box::new)
}

/// Frees what [`spmill_sparse`] made.
#[unsafe(no_mangle)]
pub extern "C" fn spmill_free(_: Box<SparseView<'static>>) {}

/// One product's operands, all in C order.
#[repr(C)]
pub struct Product {
    a: &'static SparseView<'static>,
    x: *const c_void,
    y: *mut c_void,
    x_rows: usize,
    y_rows: usize,
    width: usize,
    half: bool,
    reduce: *const c_char,
    threads: usize,
}

/// Computes a product on the CPU, and says whether that worked.
///
/// # Safety
/// `x` and `y` are distinct arrays of the stated shapes, of f16 if `half` and else of f32, and
/// `reduce` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spmill_matmul(product: &Product) -> bool {
    unsafe fn run<T: Element>(p: &Product) -> Result<(), Box<dyn std::error::Error>> {
        // SAFETY: the caller's.
        let (x, y, reduce) = unsafe {
            let x = slice::from_raw_parts(p.x.cast::<T>(), p.x_rows * p.width);
            (
                x,
                slice::from_raw_parts_mut(p.y.cast::<T>(), p.y_rows * p.width),
                CStr::from_ptr(p.reduce),
            )
        };
        let step = Step::new("y", Matmul::new("a", "x").reduce(reduce.to_str()?.parse()?));
        let job = on_cpu(p.threads).step(step);
        let x = DenseView::new(&[p.x_rows, p.width], x)?;
        Run::new(job).sparse("a", *p.a).dense("x", x).result_into("y", y).run()?;
        Ok(())
    }
    // SAFETY: the caller's.
    let outcome = unsafe { if product.half { run::<f16>(product) } else { run::<f32>(product) } };
    outcome.inspect_err(|error| eprintln!("{error}")).is_ok()
}

/// A matrix of f32, in C order.
#[repr(C)]
pub struct Matrix {
    values: *mut f32,
    shape: [usize; 2],
}

impl Matrix {
    fn len(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// # Safety
    /// It has its shape, and nothing else uses its values meanwhile.
    unsafe fn values<'a>(&self) -> &'a mut [f32] {
        // SAFETY: the caller's.
        unsafe { slice::from_raw_parts_mut(self.values, self.len()) }
    }
}

/// Evaluates `expr` over up to three matrices named `a`, `b` and `c` or, if it is null, multiplies
/// the first two. Says whether that worked.
///
/// # Safety
/// There are `count` operands, every matrix has its shape, `y` overlaps none, and `expr` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spmill_dense(
    expr: *const c_char,
    operands: *const Matrix,
    count: usize,
    y: &Matrix,
    threads: usize,
) -> bool {
    // SAFETY: the caller's.
    let (expr, operands, y) = unsafe {
        let expr = (!expr.is_null()).then(|| CStr::from_ptr(expr).to_string_lossy());
        (expr, slice::from_raw_parts(operands, count), y.values())
    };
    let op: Op = expr.map_or(Matmul::new("a", "b").into(), |expr| Map::new(expr).into());
    let run = Run::new(on_cpu(threads).step(Step::new("y", op)));
    let run = ["a", "b", "c"].into_iter().zip(operands).try_fold(run, |run, (name, matrix)| {
        // SAFETY: the caller's.
        let values = unsafe { slice::from_raw_parts(matrix.values, matrix.len()) };
        DenseView::new(&matrix.shape, values).map(|view| run.dense(name, view))
    });
    let outcome = run.and_then(|run| run.result_into("y", y).run());
    outcome.inspect_err(|error| eprintln!("{error}")).is_ok()
}

/// Reads `len` words once, in order, on `threads` threads: the fastest that memory can be read.
///
/// # Safety
/// There are `len` words at `words`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spmill_scan(words: *const u64, len: usize, threads: usize) {
    // SAFETY: the caller's.
    let words = unsafe { slice::from_raw_parts(words, len) };
    thread::scope(|scope| {
        for share in words.chunks(len.div_ceil(threads)) {
            scope.spawn(|| black_box(share.iter().fold(0, |sum: u64, word| sum ^ word)));
        }
    });
}
