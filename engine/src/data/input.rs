//! Opens a job's input files, and reads only their headers.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use spmill_matrix::{Dtype, Reading, Role, flags, unknown};
use spmill_planner::job::{Input, Job, Resources};
use spmill_storage::{
    Disk, Nodes, Progress,
    input::{self, Keys, Location, Opened},
    saved_ids::SavedIds,
};

use super::{
    graph::Graph,
    value::{Encoded, Value},
};
use crate::{Error, Result};

/// Lists the paths of an input, with each pattern replaced by what it matches now.
pub fn paths(input: &Input) -> Vec<PathBuf> {
    input.paths().flat_map(input::expand).collect()
}

/// Returns what messages call an input.
pub fn name(input: &Input) -> String {
    input::name_of(&Vec::from_iter(input.paths().map(PathBuf::from))).display().to_string()
}

/// Finds the ids that were saved with an input that is open as `value`.
pub fn saved_ids(
    resources: &Resources,
    input: &Input,
    value: &Value<'_>,
    disk: &Arc<Disk>,
) -> Option<SavedIds> {
    let is_moved = input.reading.offset.is_some_and(|offset| offset != [0; 2]);
    let [path] = &paths(input)[..] else { return None };
    if is_moved || input.reading.relabel.is_on() {
        return None;
    }
    let mut shape = value.meta().lengths();
    shape.rotate_left(input.reading.transpose.into());
    SavedIds::find(path, shape, resources.scratch.as_deref(), disk)
}

/// Translates the keys of an input, which is used in this `role`, for storage.
pub fn keys(input: &Input, role: Role) -> Result<Keys> {
    let (shape, raw) = match (input.shape.as_deref(), input.dtype.filter(|_| input.nnz.is_none())) {
        (Some(axes), Some(dtype)) => (None, Some((axes.into(), dtype))),
        (Some(&[rows, columns]), None) => (Some([rows, columns]), None),
        (None, None) => (None, None),
        _ => {
            let problem = format!(
                "a raw array needs both `shape` and `dtype`{}, and the `shape` of edges \
                 is their rows and columns",
                flags!("--shape and --raw")
            );
            return Err(Error::job(format!("{}: {problem}", input.path.display())));
        }
    };
    let (reading, fields) = (Reading { shape, ..input.reading }, input.fields.clone());
    Ok(Keys { reading, fields, raw, role, ..Keys::default() })
}

/// Opens all the files of an input.
pub fn open_files(input: &Input, keys: &Keys, disk: &Arc<Disk>) -> spmill_storage::Result<Opened> {
    input::open_all(&paths(input), keys, disk)
}

/// Reads the header of an input that is no part of a job, and so has no node tables.
pub fn open_alone(input: &Input, role: Role, disk: &Arc<Disk>) -> Result<Value<'static>> {
    value(open_files(input, &keys(input, role)?, disk)?, input)
}

/// The node tables that are open, by their names.
pub type NodeTables = BTreeMap<String, Arc<Nodes>>;

/// Reads an input's header, and those of its node tables. A file whose name does not say what it is,
/// is taken for its `role`.
pub fn open(
    job: &Job,
    name: &str,
    role: Role,
    tables: &mut NodeTables,
    disk: &Arc<Disk>,
    progress: &dyn Progress,
) -> Result<Value<'static>> {
    let input = &job.inputs[name];
    let mut table = |name: &str, role: Role| -> Result<Arc<Nodes>> {
        let Some(table) = job.inputs.get(name) else {
            let names: Vec<_> = job.inputs.keys().map(String::as_str).collect();
            let problem = unknown("node table", name, &names);
            return Err(Error::job(format!("{}: {problem}", input.path.display())).naming(name));
        };
        if !tables.contains_key(name) {
            let keys = Keys { raw: None, ..keys(table, role)? };
            tables.insert(name.into(), input::nodes(&paths(table), &keys, disk)?.into());
        }
        Ok(tables[name].clone())
    };
    let [sources, targets] = [&input.fields.source_ids, &input.fields.target_ids]
        .map(|name| name.as_deref().map(|name| table(name, Role::Values)).transpose());
    let wide = job.steps.iter().any(|step| step.dtype == Some(Dtype::F64));
    let records = job.resources.scratch.clone();
    let keys = Keys { wide, nodes: [sources?, targets?], records, ..keys(input, role)? };
    let opened = match open_files(input, &keys, disk) {
        Err(not_raw) if keys.raw.is_some() => {
            open_by_format(input, keys, disk, progress).ok_or(not_raw)?
        }
        opened => opened?,
    };
    input.fields.id.as_ref().map(|_| table(name, role)).transpose()?;
    value(opened, input)
}

/// The extensions of formats that say what they hold.
const FORMATS: [&str; 11] =
    ["npy", "npz", "safetensors", "parquet", "mtx", "csv", "tsv", "txt", "gz", "bz2", "zst"];

/// Opens a file that `shape` and `dtype` do not fit as raw values, since they may only have described it.
fn open_by_format(
    input: &Input,
    keys: Keys,
    disk: &Arc<Disk>,
    progress: &dyn Progress,
) -> Option<Opened> {
    let Location { path, .. } = Location::of(&input.path);
    if !path.is_dir() && !FORMATS.contains(&&*input::extension(&path)) {
        return None;
    }
    let (axes, dtype) = keys.raw.clone()?;
    let opened = open_files(input, &Keys { raw: None, ..keys }, disk).ok()?;
    if let Opened::Dense(x, _) = &opened
        && (x.shape().axes(), x.dtype()) != (&axes, dtype)
    {
        let (path, shape, dtype) = (input.path.display(), x.shape(), x.dtype());
        progress
            .note(&format!("{path} is {shape} of {dtype}, whatever its `shape` and `dtype` say"));
    }
    Some(opened)
}

/// Turns an opened input into the value that steps see.
pub fn value(opened: Opened, input: &Input) -> Result<Value<'static>> {
    let transpose = input.reading.transpose;
    let check = |axes: &[u64]| match transpose && axes.len() > 2 {
        true => Err(Error::job(format!("{}: a batch has no transpose", input.path.display()))),
        false => Ok(()),
    };
    Ok(match opened {
        Opened::Store(store) => Graph::Stored(store).into(),
        Opened::Listed(listed) => Value::Listed(listed),
        Opened::Dense(matrix, _) => {
            check(matrix.shape().axes())?;
            Value::dense(if transpose { matrix.transposed() } else { matrix })
        }
        Opened::Encoded(decoder) => {
            check(decoder.sketch().shape.axes())?;
            Value::Encoded(Encoded { decoder, transpose })
        }
    })
}
