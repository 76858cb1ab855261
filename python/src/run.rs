//! Joins a job to Python's operands and results, and runs it without the interpreter's lock.

#![allow(unsafe_code)]

use std::{ops::Range, path::PathBuf};

use pyo3::{IntoPyObjectExt, exceptions::PyValueError, prelude::*, types::PyDict};
use spmill::{
    Dtype, Real, Run, SparseMatrix,
    foreign::{Allocator, Foreign},
};

use crate::{
    arrays::{Array, Csr, Vector},
    plan::Job,
    raised,
    watch::Watch,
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

/// Where a result goes.
enum Target {
    Given(Array),
    Made(Maker),
    Single(SparseMatrix<f32>),
    Double(SparseMatrix<f64>),
}

/// A function that makes an array, and what came of calling it.
struct Maker {
    make: Py<PyAny>,
    made: Option<PyResult<(Py<PyAny>, Array)>>,
}

impl Allocator for Maker {
    fn allocate(&mut self, axes: &[u64], dtype: Dtype) -> Option<&mut [u8]> {
        let made = self.made.insert(Python::attach(|py| {
            let described = self.make.bind(py).call1((axes, dtype.to_string()))?;
            Array::new(&described).map(|array| (described.unbind(), array))
        }));
        // SAFETY: it is new, so nothing else has it.
        unsafe { made.as_mut().ok()?.1.room() }.ok()
    }
}

impl Target {
    fn new(target: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(match target.extract::<&str>() {
            _ if target.is_callable() => {
                Self::Made(Maker { make: target.clone().unbind(), made: None })
            }
            Ok("f32") => Self::Single(SparseMatrix::default()),
            Ok("f64") => Self::Double(SparseMatrix::default()),
            _ => Self::Given(Array::new(target)?),
        })
    }

    fn into_python(self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        fn parts<T: Real>(
            matrix: SparseMatrix<T>,
            code: &'static str,
        ) -> ([usize; 2], Vector, Vector, Vector) {
            let (shape, (offsets, columns, weights)) = (matrix.shape(), matrix.into_arrays());
            (
                shape,
                Vector::new(offsets, "=i8"),
                Vector::new(columns, "=u4"),
                Vector::new(weights, code),
            )
        }
        match self {
            Self::Given(_) => Ok(py.None()),
            Self::Made(maker) => maker.made.transpose()?.map(|(array, _)| array).into_py_any(py),
            Self::Single(matrix) => parts(matrix, "=f4").into_py_any(py),
            Self::Double(matrix) => parts(matrix, "=f8").into_py_any(py),
        }
    }
}

/// Runs or explains a job. Returns its report, and what was made for each of `results`. The `reports`
/// are the files for its report, its trace and its picture. A `shard` comes with whether it only prepares.
#[pyfunction]
#[pyo3(signature = (job, operands, results, listener, overwrite = false, reports = [None, None, None], explain = false, shard = None))]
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
) -> PyResult<(Report, Vec<Py<PyAny>>)> {
    let py = operands.py();
    let operands = named(operands, |operand| match operand.cast::<Csr>() {
        Ok(matrix) => Ok(Operand::Sparse(matrix.clone())),
        Err(_) => Array::new(operand).map(Operand::Dense),
    })?;
    let (mut targets, watch) = (named(results, Target::new)?, &Watch::new(listener));

    let (mut run, mut taken) = (Run::new(job.0.clone()).overwrite(overwrite), Vec::new());
    if let Some((shard, prepares)) = shard {
        run = run.shard(shard.parse().map_err(raised)?);
        run = if prepares { run.preparing() } else { run };
    }
    for (name, operand) in &operands {
        run = match operand {
            Operand::Sparse(matrix) => {
                taken.extend(matrix.get().arrays.iter().map(|array| array.span()));
                run.sparse(name, matrix.get().view())
            }
            Operand::Dense(array) => {
                taken.push(array.span());
                run.dense(name, array.view()?)
            }
        };
    }
    for (name, target) in &mut targets {
        let name = name.as_str().into();
        run = match target {
            Target::Given(array) => {
                claim(&mut taken, array.span())?;
                let (dtype, axes) = (array.dtype, array.axes());
                // SAFETY: it overlaps nothing else that the job has.
                let room = unsafe { array.room() }?;
                run.bytes_into(name, room, dtype, axes)
            }
            Target::Made(maker) => run.result_with(name, maker),
            Target::Single(matrix) => run.sparse_into(name, matrix),
            Target::Double(matrix) => run.sparse_into(name, matrix),
        };
    }
    let canceller = run.canceller();
    let run = run.on_event(|event| watch.hear(event)).on_pulse(move || watch.pulse(&canceller));
    let [report, trace, picture] = reports;
    let run = report.into_iter().fold(run, Run::report_to);
    let run = trace.into_iter().fold(run, Run::trace_to);
    let run = picture.into_iter().fold(run, Run::picture_to);

    let outcome = py.detach(|| if explain { run.explain() } else { run.run() });
    watch.end(py)?;
    let made =
        targets.into_iter().map(|(_, target)| target.into_python(py)).collect::<PyResult<_>>()?;
    Ok((Report(outcome.map_err(raised)?), made))
}

fn named<'py, T>(
    entries: &Bound<'py, PyDict>,
    read: impl Fn(&Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<(String, T)>> {
    entries.iter().map(|(name, entry)| Ok((name.extract()?, read(&entry)?))).collect()
}

fn claim(taken: &mut Vec<Range<usize>>, span: Range<usize>) -> PyResult<()> {
    if taken.iter().any(|other| other.start.max(span.start) < other.end.min(span.end)) {
        return Err(PyValueError::new_err(
            "`out` overlaps an input, whose values it would replace before they are read; give it \
             memory of its own",
        ));
    }
    taken.push(span);
    Ok(())
}
