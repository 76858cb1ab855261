//! Plans, from dictionaries and from files.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
    types::{PyBool, PyDict, PyFloat, PyList, PyString, PyTuple},
};
use spmill::{Input, Op, Step, foreign};
use toml::{Table, Value};

use crate::to_exception;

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
        .map_err(to_exception)
    }

    /// Returns a copy whose resources, chunks and inputs are overridden by those of `settings`. An input
    /// that is only paths keeps the keys that this job gives it.
    fn with_overrides(
        &self,
        settings: &Self,
        dtype: Option<&str>,
        format: Option<&str>,
        with_ids: bool,
    ) -> PyResult<Self> {
        let dtype = dtype.map(str::parse).transpose().map_err(PyValueError::new_err)?;
        let format = format.map(str::parse).transpose().map_err(PyValueError::new_err)?;
        let mut job =
            self.0.clone().under(settings.0.resources.clone(), settings.0.chunks, dtype, format);
        for (name, input) in &settings.0.inputs {
            let own = job.inputs.entry(name.clone()).or_default();
            if *input == input.more_paths.iter().fold(Input::new(&input.path), Input::and) {
                (own.path, own.more_paths) = (input.path.clone(), input.more_paths.clone());
            } else {
                *own = input.clone();
            }
        }
        Ok(Self(if with_ids { job.with_ids_in_outputs() } else { job }))
    }

    /// Lists the operands whose first use is where a graph is expected.
    fn graph_names(&self) -> PyResult<Vec<String>> {
        foreign::graph_names(&self.0).map_err(to_exception)
    }

    /// Lists the names of each product's two operands.
    fn products(&self) -> Vec<(String, String)> {
        let pair = |step: &Step| match &step.op {
            Op::Matmul(op) => Some((op.a.to_string(), op.b.to_string())),
            Op::Propagate(op) => Some((op.graph.to_string(), op.x.to_string())),
            Op::Pagerank(op) => Some((op.graph.to_string(), op.personalize.as_ref()?.to_string())),
            _ => None,
        };
        self.0.steps.iter().filter_map(pair).collect()
    }

    /// Returns the text of a plan file for this job.
    fn to_toml(&self) -> PyResult<String> {
        spmill::plan_text(&self.0).map_err(to_exception)
    }

    /// Returns the memory, the threads and the device, each `None` unless the job sets it.
    fn resources(&self) -> (Option<u64>, Option<usize>, Option<String>) {
        let spmill::Resources { memory, threads, device, .. } = &self.0.resources;
        (memory.map(|bytes| bytes.0), *threads, device.as_ref().map(ToString::to_string))
    }

    /// Returns the paths of each input, by its name.
    fn input_paths(&self) -> BTreeMap<&String, Vec<&Path>> {
        self.0.inputs.iter().map(|(name, input)| (name, input.paths().collect())).collect()
    }

    /// Returns the keys `id` and `columns` of an input, as JSON.
    fn table_keys(&self, name: &str) -> String {
        let fields = self.0.inputs.get(name).map(|input| input.fields.clone()).unwrap_or_default();
        serde_json::json!({ "id": fields.id, "columns": fields.columns }).to_string()
    }

    /// Lists the files that the steps write.
    fn output_files(&self) -> Vec<PathBuf> {
        // A step that is invalid writes nothing, and running the job reports it with its place.
        let files = self.0.steps.iter().filter_map(|step| foreign::output_files(step).ok());
        files.flatten().collect()
    }

    /// Lists the hops that the last step keeps, with `None` for the step's own result.
    fn kept_hops(&self) -> PyResult<Vec<Option<u32>>> {
        foreign::kept(&self.0).map_err(to_exception)
    }
}

impl Job {
    pub fn input(&self) -> PyResult<&spmill::Input> {
        self.0.inputs.values().next().ok_or_else(|| PyValueError::new_err("the job has no input"))
    }
}

/// Converts a dictionary to a TOML table. A key whose value is `None` is left out.
fn table(entries: &Bound<'_, PyDict>) -> PyResult<Table> {
    let given = entries.iter().filter(|(_, entry)| !entry.is_none());
    given.map(|(key, entry)| Ok((key.extract()?, value(&key, &entry)?))).collect()
}

/// Converts an object to a TOML value. An error names the `key` that it was given for.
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
