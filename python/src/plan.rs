//! Plans, from dictionaries and from files.

use std::{collections::BTreeMap, path::PathBuf};

use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
    types::{PyBool, PyDict, PyFloat, PyList, PyString, PyTuple},
};
use spmill::{Op, Step, foreign};
use toml::{Table, Value};

use crate::raised;

/// A plan that has been read, and can run any number of times.
#[pyclass(frozen, module = "spmill._native")]
pub struct Job(pub spmill::Job);

#[pymethods]
impl Job {
    #[new]
    fn new(plan: &Bound<'_, PyAny>) -> PyResult<Self> {
        match plan.cast::<PyDict>() {
            Ok(plan) => foreign::job(&table(plan)?),
            Err(_) => spmill::read_plan(plan.extract::<PathBuf>()?),
        }
        .map(Self)
        .map_err(raised)
    }

    /// This job, under the resources and chunks of another, and with the paths of that one's inputs.
    fn under(&self, settings: &Self, dtype: Option<&str>, format: Option<&str>) -> PyResult<Self> {
        let dtype = dtype.map(str::parse).transpose().map_err(PyValueError::new_err)?;
        let format = format.map(str::parse).transpose().map_err(PyValueError::new_err)?;
        let mut job =
            self.0.clone().under(settings.0.resources.clone(), settings.0.chunks, dtype, format);
        for (name, input) in &settings.0.inputs {
            job.inputs.entry(name.clone()).or_default().path = input.path.clone();
        }
        Ok(Self(job))
    }

    /// The names that are first used where a graph is expected.
    fn graphs(&self) -> PyResult<Vec<String>> {
        foreign::graphs(&self.0).map_err(raised)
    }

    /// The names of each product's two operands.
    fn products(&self) -> Vec<(String, String)> {
        let pair = |step: &Step| match &step.op {
            Op::Matmul(op) => Some((op.a.to_string(), op.b.to_string())),
            Op::Propagate(op) => Some((op.graph.to_string(), op.x.to_string())),
            _ => None,
        };
        self.0.steps.iter().filter_map(pair).collect()
    }

    /// As a plan file.
    fn text(&self) -> PyResult<String> {
        spmill::plan_text(&self.0).map_err(raised)
    }

    /// Its memory, threads and device, where it sets them.
    fn demand(&self) -> (Option<u64>, Option<usize>, Option<String>) {
        let spmill::Resources { memory, threads, device, .. } = &self.0.resources;
        (memory.map(|bytes| bytes.0), *threads, device.as_ref().map(ToString::to_string))
    }

    fn paths(&self) -> BTreeMap<&String, &PathBuf> {
        self.0.inputs.iter().map(|(name, input)| (name, &input.path)).collect()
    }

    /// The hops that its last step keeps, with `None` for the step's own result.
    fn kept(&self) -> PyResult<Vec<Option<u32>>> {
        foreign::kept(&self.0).map_err(raised)
    }
}

impl Job {
    fn input(&self) -> PyResult<&spmill::Input> {
        self.0.inputs.values().next().ok_or_else(|| PyValueError::new_err("the job has no input"))
    }
}

/// Whether a job's one input is sparse, and whether it is edges with no size of their own.
#[pyfunction]
pub fn sketch(py: Python<'_>, job: &Job, as_graph: bool) -> PyResult<[bool; 2]> {
    let input = job.input()?;
    py.detach(|| foreign::sketch(input, as_graph)).map_err(raised)
}

/// What `spmill info --json` says of a job's one input.
#[pyfunction]
pub fn info(py: Python<'_>, job: &Job) -> PyResult<String> {
    let input = job.input()?.clone();
    let info = py.detach(|| spmill::info(input, &job.0.resources)).map_err(raised)?;
    Ok(serde_json::to_string(&info).expect("it is plain data"))
}

/// A key whose value is `None` is left out.
fn table(entries: &Bound<'_, PyDict>) -> PyResult<Table> {
    let given = entries.iter().filter(|(_, entry)| !entry.is_none());
    given.map(|(key, entry)| Ok((key.extract()?, value(&key, &entry)?))).collect()
}

fn value(key: &Bound<'_, PyAny>, object: &Bound<'_, PyAny>) -> PyResult<Value> {
    Ok(if let Ok(entries) = object.cast::<PyDict>() {
        table(entries)?.into()
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        object.try_iter()?.map(|member| value(key, &member?)).collect::<PyResult<Vec<_>>>()?.into()
    } else if object.is_instance_of::<PyBool>() {
        object.is_truthy()?.into()
    } else if object.is_instance_of::<PyFloat>() {
        object.extract::<f64>()?.into()
    } else if object.is_instance_of::<PyString>() {
        object.extract::<String>()?.into()
    } else if object.hasattr("__fspath__")? {
        value(key, &object.call_method0("__fspath__")?)?
    } else if object.hasattr("tolist")? {
        value(key, &object.call_method0("tolist")?)?
    } else if let Ok(count) = object.extract::<i64>() {
        count.into()
    } else {
        return Err(PyTypeError::new_err(format!(
            "`{key}` cannot be a {}",
            object.get_type().name()?
        )));
    })
}
