//! Joins a job to Python's operands and results, and runs it without the interpreter's lock.

#![allow(unsafe_code)]

use std::{ops::Range, path::PathBuf};

use pyo3::{IntoPyObjectExt, exceptions::PyValueError, prelude::*, types::PyDict};
use spmill::{
    Dtype, Real, Run, SparseMatrix,
    foreign::{Allocator, Foreign, FrontEnd},
};

use crate::{
    arrays::{Array, Csr, OwnedArray, overlap},
    events::EventRelay,
    plan::Job,
    to_exception,
};

/// What a job cost, or will cost.
#[pyclass(frozen, module = "spmill._native")]
pub struct Report(spmill::Report);

#[pymethods]
impl Report {
    fn json(&self) -> String {
        serde_json::to_string(&self.0).expect("it is plain data")
    }
}

enum Operand<'py> {
    Sparse(Bound<'py, Csr>),
    Dense(Array),
}

impl<'py> Operand<'py> {
    fn new(operand: &Bound<'py, PyAny>) -> PyResult<Self> {
        match operand.cast::<Csr>() {
            Ok(matrix) => Ok(Self::Sparse(matrix.clone())),
            Err(_) => Array::new(operand).map(Self::Dense),
        }
    }

    fn arrays(&self) -> Vec<&Array> {
        match self {
            Self::Sparse(matrix) => matrix.get().arrays.iter().map(|array| &**array).collect(),
            Self::Dense(array) => vec![array],
        }
    }

    /// Makes it the input `name` of a run.
    fn join<'a>(&'a self, name: &str, run: Run<'a>) -> PyResult<Run<'a>> {
        Ok(match self {
            Self::Sparse(matrix) => run.sparse(name, matrix.get().view()),
            Self::Dense(array) => run.dense(name, array.view()?),
        })
    }
}

/// Where a result goes.
enum Target {
    Given(Array),
    Allocated(ArrayFactory),
    SparseF32(SparseMatrix<f32>),
    SparseF64(SparseMatrix<f64>),
}

/// A Python function that allocates an array, with its result once it has been called.
struct ArrayFactory {
    make: Py<PyAny>,
    made: Option<PyResult<(Py<PyAny>, Array)>>,
}

impl Allocator for ArrayFactory {
    fn allocate(&mut self, axes: &[u64], dtype: Dtype) -> Option<&mut [u8]> {
        let made = self.made.insert(Python::attach(|py| {
            let described = self.make.bind(py).call1((axes, dtype.to_string()))?;
            Array::new(&described).map(|array| (described.unbind(), array))
        }));
        // SAFETY: the array is new, so nothing else refers to it.
        unsafe { made.as_mut().ok()?.1.bytes_mut() }.ok()
    }
}

impl Target {
    fn new(target: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(match target.extract::<&str>() {
            _ if target.is_callable() => {
                Self::Allocated(ArrayFactory { make: target.clone().unbind(), made: None })
            }
            Ok("f32") => Self::SparseF32(SparseMatrix::default()),
            Ok("f64") => Self::SparseF64(SparseMatrix::default()),
            _ => Self::Given(Array::new(target)?),
        })
    }

    fn into_python(self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        fn parts<T: Real>(
            matrix: SparseMatrix<T>,
            code: &'static str,
        ) -> ([usize; 2], OwnedArray, OwnedArray, OwnedArray) {
            let shape = matrix.shape();
            let (offsets, columns, weights) = matrix.into_arrays();
            (
                shape,
                OwnedArray::new(offsets, "=i8"),
                OwnedArray::new(columns, "=u4"),
                OwnedArray::new(weights, code),
            )
        }
        match self {
            Self::Given(_) => Ok(py.None()),
            Self::Allocated(factory) => {
                factory.made.transpose()?.map(|(array, _)| array).into_py_any(py)
            }
            Self::SparseF32(matrix) => parts(matrix, "=f4").into_py_any(py),
            Self::SparseF64(matrix) => parts(matrix, "=f8").into_py_any(py),
        }
    }
}

/// Runs or explains a job. Returns its report, and what was made for each of `results`. The `reports`
/// are the files for its report, its trace and its picture. A `shard` comes with whether it only prepares.
#[pyfunction]
#[pyo3(signature = (job, operands, results, listener, overwrite = false, reports = [None, None, None], explain = false, shard = None, update = false))]
#[expect(clippy::too_many_arguments, reason = "one call is cheaper than a builder")]
pub fn run(
    job: &Job,
    operands: &Bound<'_, PyDict>,
    results: &Bound<'_, PyDict>,
    listener: Py<PyAny>,
    overwrite: bool,
    reports: [Option<PathBuf>; 3],
    explain: bool,
    shard: Option<(String, bool)>,
    update: bool,
) -> PyResult<(Report, Vec<Py<PyAny>>)> {
    let py = operands.py();
    let operands = named(operands, Operand::new)?;
    let mut targets = named(results, Target::new)?;
    let relay = &EventRelay::new(listener);

    let mut run =
        Run::new(job.0.clone()).front_end(FrontEnd::Python).overwrite(overwrite).update(update);
    let mut borrowed = Vec::new();
    if let Some((shard, prepares)) = shard {
        run = run.shard(shard.parse().map_err(to_exception)?);
        run = if prepares { run.preparing() } else { run };
    }
    for (name, operand) in &operands {
        borrowed.extend(operand.arrays().iter().map(|array| array.span()));
        run = operand.join(name, run)?;
    }
    for (name, target) in &mut targets {
        let name = name.as_str().into();
        run = match target {
            Target::Given(array) => {
                borrow_exclusively(&mut borrowed, array.span())?;
                let (dtype, axes) = (array.dtype, array.axes());
                // SAFETY: the array was just checked to overlap no operand and no other result.
                let bytes = unsafe { array.bytes_mut() }?;
                run.bytes_into(name, bytes, dtype, axes)
            }
            Target::Allocated(factory) => run.result_with(name, factory),
            Target::SparseF32(matrix) => run.sparse_into(name, matrix),
            Target::SparseF64(matrix) => run.sparse_into(name, matrix),
        };
    }
    let run = relay.listen_to(run);
    let [report, trace, picture] = reports;
    let run = report.into_iter().fold(run, Run::report_to);
    let run = trace.into_iter().fold(run, Run::trace_to);
    let run = picture.into_iter().fold(run, Run::picture_to);

    let outcome = py.detach(|| if explain { run.explain() } else { run.run() });
    relay.finish(py)?;
    let made =
        targets.into_iter().map(|(_, target)| target.into_python(py)).collect::<PyResult<_>>()?;
    Ok((Report(outcome.map_err(to_exception)?), made))
}

/// Checks a job, and describes the values that have these `names`. Some of its inputs may be only `known`
/// by their descriptions. Both those and the answer are JSON.
#[pyfunction]
pub fn describe(
    job: &Job,
    operands: &Bound<'_, PyDict>,
    known: &str,
    names: Vec<String>,
) -> PyResult<String> {
    let (py, operands) = (operands.py(), named(operands, Operand::new)?);
    let known =
        serde_json::from_str(known).map_err(|why| PyValueError::new_err(why.to_string()))?;
    let run = Run::new(job.0.clone());
    let run = operands.iter().try_fold(run, |run, (name, operand)| operand.join(name, run))?;
    let described = py.detach(|| run.describe(known, &names)).map_err(to_exception)?;
    Ok(serde_json::to_string(&described).expect("it is plain data"))
}

/// Converts each value of a dictionary whose keys are names.
fn named<'py, T>(
    entries: &Bound<'py, PyDict>,
    read: impl Fn(&Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<(String, T)>> {
    entries.iter().map(|(name, entry)| Ok((name.extract()?, read(&entry)?))).collect()
}

/// Adds `span` to the address ranges that the job borrows, unless it overlaps one of them.
fn borrow_exclusively(borrowed: &mut Vec<Range<usize>>, span: Range<usize>) -> PyResult<()> {
    if borrowed.iter().any(|other| overlap(other, &span)) {
        return Err(PyValueError::new_err(
            "`out` overlaps an input or another output, whose values it would replace; give it \
             memory of its own",
        ));
    }
    borrowed.push(span);
    Ok(())
}
