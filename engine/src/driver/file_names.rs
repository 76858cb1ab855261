//! Names the files that a job writes: those of its results, and the lists of relabelled ids.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::{Path, PathBuf},
};

use spmill_matrix::Dtype;
use spmill_planner::job::{Outputs, ResultName, Step};

use crate::{
    Error, Result,
    data::{
        meta::ValueMeta,
        table::{ValueKey, ValueTable},
        value::Value,
    },
    step::{
        bound::{BoundStep, Destination},
        formats,
    },
};

/// The files that a step's own keys send its results to.
pub struct StepFiles<'a> {
    pub files: BTreeMap<ResultName, PathBuf>,
    /// The step's `output`, if that is a folder.
    pub folder: Option<&'a Path>,
}

pub fn step_files(step: &Step) -> Result<StepFiles<'_>> {
    let description = step.op.description();
    let (mut files, mut folder) = (BTreeMap::new(), None);
    match (description.outputs()?, &step.output) {
        (_, None) => {}
        (Outputs::File, Some(path)) => files.extend([(ResultName::Main, path.clone())]),
        (Outputs::Folder(kept), Some(path)) => {
            check_folder(step, path, &kept)?;
            folder = Some(&**path);
            files.extend(kept.into_iter().map(|name| (name, path.join(file_name(step, name)))));
        }
    }
    files.extend(description.extra_output().map(|(name, path)| (name, path.into())));
    Ok(StepFiles { files, folder })
}

/// Lists the files that a step writes, without any lists of ids.
pub fn output_files(step: &Step) -> Result<Vec<PathBuf>> {
    Ok(step_files(step)?.files.into_values().collect())
}

/// Fails if an output that is a folder is named like a file.
fn check_folder(step: &Step, folder: &Path, kept: &BTreeSet<ResultName>) -> Result<()> {
    if formats::extension(folder) != "npy" {
        return Ok(());
    }
    let (what, example) = match (step.op.description().results().hops, kept.first()) {
        (None, Some(&first)) => ("the results", first),
        _ => ("hops", ResultName::Hop(1)),
    };
    let (path, example) = (folder.display(), file_name(step, example));
    let problem = format!("{path} names a file, but {what} go to a folder, as {example} and so on");
    Err(Error::job(problem).with_path(folder))
}

/// Returns the name of a result's file in an output folder.
fn file_name(step: &Step, result: ResultName) -> String {
    let extension = match (step.format, step.dtype) {
        (Some(_), _) => "bin",
        (_, Some(Dtype::Bf16)) => "safetensors",
        _ => "npy",
    };
    match result {
        ResultName::Main => format!("{}.{extension}", step.op.name()),
        ResultName::Hop(hop) => format!("hop_{hop}.{extension}"),
        ResultName::Named(name) => format!("{name}.{extension}"),
    }
}

/// Renames the files of an output folder that take bf16 from an input, which `.npy` cannot hold.
pub fn rename_bf16_files(bound: &mut BoundStep<'_>, table: &ValueTable<'_>) {
    if let Step { op, dtype: None, format: None, .. } = bound.step
        && let Some(source) = op.description().dtype_source()
        && let Some(ValueMeta::Dense(x)) = table.values.get(bound.key(source)).map(Value::meta)
        && x.nominal == Dtype::Bf16
    {
        for to in bound.results.values_mut() {
            if let Destination::File(path) = to {
                path.set_extension("safetensors");
            }
        }
    }
}

/// Decides where each relabelled input's sorted ids are saved: beside the first file that is written
/// from the first step that reads the input on, or in that step's output folder.
pub fn relabel_files(
    steps: &[BoundStep<'_>],
    table: &ValueTable<'_>,
) -> BTreeMap<ValueKey, Vec<PathBuf>> {
    let relabelled = Vec::from_iter(table.values.iter().filter_map(|(key, value)| match value {
        Value::Listed(edges) if edges.maps() > 0 => Some((key, edges.maps())),
        _ => None,
    }));
    let mut files = BTreeMap::new();
    for &(key, lists) in &relabelled {
        let mut from_first_use = steps.iter().skip_while(|bound| !bound.reads(key));
        let Some((bound, file)) =
            from_first_use.find_map(|bound| Some((bound, bound.files().next()?)))
        else {
            continue;
        };
        let mut prefix = match bound.folder {
            Some(_) => file.with_file_name("").into_os_string(),
            None => OsString::from_iter([file.as_os_str(), ".".as_ref()]),
        };
        if let (ValueKey::Input(name), 2..) = (key, relabelled.len()) {
            prefix.push(name.replace('/', "_") + ".");
        }
        let endings: &[_] =
            if lists == 1 { &["ids.csv"] } else { &["source_ids.csv", "target_ids.csv"] };
        let path = |ending: &&str| OsString::from_iter([&*prefix, ending.as_ref()]).into();
        files.insert(key.clone(), endings.iter().map(path).collect());
    }
    files
}
