//! Finds the steps that an earlier run has done, and loads the results that the others need.

use std::{collections::BTreeSet, path::PathBuf};

use spmill_storage::record::Standing;

use super::{resolve::ResolvedJob, saved_results::load_result};
use crate::{
    Result,
    data::table::{ValueKey, ValueTable},
    step::{JobContext, bound::BoundStep, checkpoints},
};

/// Says of each step whether it has still to run. The results that those steps need from the
/// others are loaded into `table`.
pub fn recover(
    context: &JobContext<'_>,
    resolved: &ResolvedJob<'_>,
    table: &mut ValueTable<'_>,
) -> Result<Vec<bool>> {
    let mut outstanding = vec![true; resolved.steps.len()];
    if !context.checkpoint.is_enabled() || context.records.afresh {
        return Ok(outstanding);
    }
    let mut needed = BTreeSet::new();
    for bound in resolved.steps.iter().rev() {
        if has_published(context, bound, resolved)?
            && load_needed(context, bound, resolved.tracks_ids, &needed, table)?
        {
            outstanding[bound.index] = false;
        } else {
            needed.extend(bound.keys().cloned());
        }
    }
    Ok(outstanding)
}

/// Returns whether all of a step's files are there, with the ids of the inputs that it reads first.
fn has_published(
    context: &JobContext<'_>,
    bound: &BoundStep<'_>,
    resolved: &ResolvedJob<'_>,
) -> Result<bool> {
    let earlier = &resolved.steps[..bound.index];
    let read_first = bound.keys().filter(|key| !earlier.iter().any(|other| other.reads(key)));
    let id_files = read_first.filter_map(|key| resolved.relabel_files.get(key)).flatten();
    let mut published = true;
    for path in bound.files().chain(id_files.map(PathBuf::as_path)) {
        published &= context.records.standing(path)? == Standing::Ours;
    }
    Ok(published)
}

/// Loads those of a step's results that are `needed`. Returns false if one of them is lost.
fn load_needed(
    context: &JobContext<'_>,
    bound: &BoundStep<'_>,
    tracks_ids: bool,
    needed: &BTreeSet<ValueKey>,
    table: &mut ValueTable<'_>,
) -> Result<bool> {
    let step = checkpoints::step(&context.checkpoint, bound.index);
    for (&name, to) in &bound.results {
        let key = ValueKey::Result(bound.index, name);
        if needed.contains(&key) {
            let checkpoint = checkpoints::result(&step, name);
            let Some((value, ids)) = load_result(&checkpoint, to, tracks_ids, context.io())? else {
                return Ok(false);
            };
            table.values.insert(key.clone(), value);
            table.result_ids.insert(key, ids);
        }
    }
    Ok(true)
}
