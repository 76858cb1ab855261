//! Checks a job's names, and finds which results are wanted and where each goes. It opens no file.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use spmill_matrix::{Csr, unknown};
use spmill_planner::{
    job::{Job, Operand, ResultName, Role, Step},
    schedule::step_cost::PlanSize,
};

use super::{
    file_names::{StepFiles, relabel_files, rename_bf16_files, step_files},
    ids,
    value_info::ValueInfo,
};
use crate::{
    Error, Result,
    data::{
        table::{ValueKey, ValueTable},
        value::Value,
    },
    step::{
        bound::{BoundStep, Destination},
        shard::Shard,
    },
};

/// What the caller attaches to a job: operands and results in memory, and a shard.
#[derive(Default)]
pub struct Bindings<'a> {
    pub inputs: BTreeMap<String, Value<'a>>,
    /// The inputs of which a job that is only checked has nothing but a description.
    pub described: BTreeMap<String, ValueInfo>,
    /// The transposes that the caller has of sparse inputs.
    pub transposes: BTreeMap<String, Option<Csr<'a>>>,
    pub results: Vec<(Operand, Destination<'a>)>,
    pub shard: Option<Shard>,
    /// Whether the shard does everything but its part of a divided step.
    pub prepares: bool,
}

/// A job's steps, with every file that the job writes.
#[derive(Default)]
pub struct ResolvedJob<'a> {
    pub steps: Vec<BoundStep<'a>>,
    /// The files to which each relabelled input's ids are saved.
    pub relabel_files: BTreeMap<ValueKey, Vec<PathBuf>>,
    /// Whether any step compares ids or writes them.
    pub tracks_ids: bool,
}

impl<'a> ResolvedJob<'a> {
    /// Settles the file names that depend on the inputs, which are open in `table`.
    pub fn new(job: &Job, mut steps: Vec<BoundStep<'a>>, table: &ValueTable<'_>) -> Self {
        steps.iter_mut().for_each(|bound| rename_bf16_files(bound, table));
        let (relabel_files, tracks_ids) =
            (relabel_files(&steps, table), ids::are_needed(job, &steps, table));
        Self { steps, relabel_files, tracks_ids }
    }

    /// Lists the files of the steps' results.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.steps.iter().flat_map(BoundStep::files)
    }

    /// Lists the files of the results, and then the files of ids.
    pub fn outputs(&self) -> Vec<PathBuf> {
        self.files().map(Into::into).chain(self.relabel_files.values().flatten().cloned()).collect()
    }

    /// Returns the size of the plan, given the number of `inputs` that are open.
    pub fn size(&self, inputs: usize) -> PlanSize {
        PlanSize {
            steps: self.steps.len() as u64,
            operands: self.steps.iter().map(|bound| bound.operands.len() as u64).sum(),
            inputs: inputs as u64,
            outputs: self.files().count() as u64,
        }
    }

    /// Counts the results that only later steps read.
    pub fn intermediate_results(&self) -> u64 {
        let destinations = self.steps.iter().flat_map(|bound| bound.results.values());
        destinations.filter(|to| matches!(to, Destination::Scratch)).count() as u64
    }

    /// Returns whether any step chooses rows or columns by this value.
    pub fn reads_as_indices(&self, key: &ValueKey) -> bool {
        let mut operands = self.steps.iter().flat_map(|bound| &bound.operands);
        operands.any(|(_, role, own)| *role == Role::Indices && own == key)
    }
}

/// Binds the job's steps to its inputs, the `borrowed` ones included, to each other, and to the
/// caller's `destinations`.
pub fn bind_steps<'a, 'n>(
    job: &'a Job,
    borrowed: impl Iterator<Item = &'n String>,
    destinations: Vec<(Operand, Destination<'a>)>,
) -> Result<Vec<BoundStep<'a>>> {
    if job.steps.is_empty() {
        return Err(Error::job("the job has no steps; add a [[step]]"));
    }
    let mut inputs = BTreeSet::from_iter(job.inputs.keys().map(String::as_str));
    for name in borrowed {
        inputs.insert(name);
    }
    let mut steps = Vec::new();
    for step in &job.steps {
        let bound = bind_step(step, &inputs, &steps).map_err(|error| error.in_step(&step.name))?;
        steps.push(bound);
    }
    for (result, to) in destinations {
        let ValueKey::Result(index, name) = resolve(&result, &BTreeSet::new(), &steps)? else {
            unreachable!("no inputs were given to find")
        };
        if steps[index].results.insert(name, to).is_some() {
            return Err(Error::job(format!(
                "`{result}` has two places to go; give it a file or a slice"
            )));
        }
    }
    want_what_later_steps_read(&mut steps);
    for bound in &steps {
        check_wanted(bound).map_err(|error| error.in_step(&bound.step.name))?;
    }
    Ok(steps)
}

fn bind_step<'a>(
    step: &'a Step,
    inputs: &BTreeSet<&str>,
    earlier: &[BoundStep<'a>],
) -> Result<BoundStep<'a>> {
    if inputs.contains(&*step.name) || earlier.iter().any(|bound| bound.step.name == step.name) {
        return Err(Error::job("an input or an earlier step has this name too; rename one"));
    }
    let description = step.op.description();
    let mut operands = Vec::new();
    for (operand, role) in description.operands()?.0 {
        let key = resolve(&operand, inputs, earlier).map_err(|error| {
            let problem = description.point_at(&operand, error.marked_message().into());
            Error::job(problem).naming(&operand.to_string())
        })?;
        operands.push((operand, role, key));
    }

    let StepFiles { files, folder } = step_files(step)?;
    let results = files.into_iter().map(|(name, path)| (name, Destination::File(path))).collect();
    let is_ranked = description.is_ranked(&|operand| {
        earlier.iter().any(|bound| bound.is_ranked && bound.step.name == operand.parts().0)
    });
    Ok(BoundStep {
        index: earlier.len(),
        step,
        own_operands: operands.len(),
        chooser: None,
        operands,
        matched: Vec::new(),
        results,
        folder,
        is_ranked,
    })
}

/// Finds the result that has this name, if one does.
pub fn result_key(name: &str, job: &ResolvedJob<'_>) -> Option<ValueKey> {
    resolve(&name.into(), &BTreeSet::new(), &job.steps).ok()
}

/// Finds the value that an operand names: an input, or `step`, `step[hop]` or `step.result`.
fn resolve(
    operand: &Operand,
    inputs: &BTreeSet<&str>,
    earlier: &[BoundStep<'_>],
) -> Result<ValueKey> {
    let (name, hop) = operand.parts();
    let find_step = |name: &str| {
        let bound = earlier.iter().find(|bound| bound.step.name == name)?;
        Some((bound.index, bound.step.op.description().results()))
    };
    let problem = match (find_step(name), hop) {
        (Some((index, results)), None) => match results.default {
            Some(result) => return Ok(ValueKey::Result(index, result)),
            None => {
                let choices =
                    Vec::from_iter(results.named.iter().map(|own| format!("`{name}.{own}`")));
                format!("`{name}` has several results; name one of {}", choices.join(", "))
            }
        },
        (Some((index, results)), Some(hop)) if results.hops.is_some_and(|last| hop <= last) => {
            return Ok(ValueKey::Result(index, ResultName::Hop(hop)));
        }
        (None, None) if inputs.contains(name) => return Ok(ValueKey::Input(name.into())),
        (found, Some(_)) if found.is_some() || inputs.contains(name) => {
            format!("`{operand}` asks for a hop that `{name}` does not have")
        }
        _ => {
            let parts = name.rsplit_once('.').filter(|_| hop.is_none());
            if let Some((step, wanted)) = parts
                && let Some((index, results)) = find_step(step)
            {
                match results.named.iter().find(|own| **own == wanted) {
                    Some(own) => return Ok(ValueKey::Result(index, ResultName::Named(own))),
                    None => format!("`{operand}` asks for a result that `{step}` does not have"),
                }
            } else {
                let steps = earlier.iter().map(|bound| &*bound.step.name);
                let known = Vec::from_iter(inputs.iter().copied().chain(steps));
                unknown("input or earlier step", name, &known)
            }
        }
    };
    Err(Error::job(problem))
}

/// Sends each result that a later step reads to scratch, unless it has a destination already.
fn want_what_later_steps_read(steps: &mut [BoundStep<'_>]) {
    let read = steps.iter().flat_map(BoundStep::keys).filter_map(|key| match *key {
        ValueKey::Result(index, name) => Some((index, name)),
        ValueKey::Input(_) | ValueKey::Matched(..) => None,
    });
    for (index, name) in Vec::from_iter(read) {
        let to = steps[index].results.entry(name).or_insert(Destination::Scratch);
        if let Destination::Csr { passed_on, .. } = to {
            *passed_on = true;
        }
    }
}

fn check_wanted(bound: &BoundStep<'_>) -> Result<()> {
    if bound.results.is_empty() {
        return Err(Error::job("nothing uses its result; give it an `output`"));
    }
    let description = bound.step.op.description();
    Ok(bound.results.keys().try_for_each(|&name| description.check_wanted(name))?)
}
