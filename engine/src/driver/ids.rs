//! Decides whether a job has to track ids, and collects them from each step that it runs.

use std::collections::{BTreeMap, BTreeSet};

use spmill_planner::job::{Job, ResultName, Role};
use spmill_storage::saved_ids::may_have_ids;

use crate::{
    Result,
    data::{
        ids::{ValueIds, fitted},
        table::{ValueKey, ValueTable},
        value::Value,
    },
    ops,
    step::{Operation, StepContext, bound::BoundStep, formats},
};

/// The ids of each of a step's results.
pub type ResultIds = BTreeMap<ResultName, ValueIds>;

/// Returns whether any step compares ids or writes them. A job that does neither never reads them.
pub fn are_needed(job: &Job, steps: &[BoundStep<'_>], table: &ValueTable<'_>) -> bool {
    let input_has_ids = |name: &str| table.axes_with_ids(job, name) != [false; 2];
    let shows_ids = steps.iter().any(|bound| ops::of(&bound.step.op).shows_ids())
        || job.inputs.keys().any(|name| input_has_ids(name) && !table.saved_ids.contains_key(name));
    let mut steps_with_ids = BTreeSet::new();
    for bound in steps {
        let has_ids = |key: &ValueKey| match key {
            ValueKey::Input(name) => input_has_ids(name),
            ValueKey::Result(step, _) | ValueKey::Matched(step, _) => steps_with_ids.contains(step),
        };
        let with_ids = Vec::from_iter(bound.operands.iter().filter(|(.., key)| has_ids(key)));
        let [(_, role, key), others @ ..] = &with_ids[..] else { continue };
        let compares_own_axes = *role == Role::Graph
            && ops::of(&bound.step.op).compares_graph_axes()
            && may_have_two_lists(job, table, key);
        let compares = !others.is_empty() || *role == Role::Indices || compares_own_axes;
        let writes = ((shows_ids || bound.step.with_ids == Some(true))
            && formats::writes_table(bound))
            || bound.results.values().any(|to| formats::holds_sparse_ids(bound, to))
            || bound.files().any(may_have_ids);
        if compares || writes {
            return true;
        }
        steps_with_ids.insert(bound.index);
    }
    false
}

/// Returns whether a value's rows may have other ids than its columns.
fn may_have_two_lists(job: &Job, table: &ValueTable<'_>, key: &ValueKey) -> bool {
    let ValueKey::Input(name) = key else { return true };
    match (table.saved_ids.get(name), &table.values[key], job.inputs.get(name)) {
        (Some(saved), ..) => saved.is_per_axis(),
        (None, Value::Listed(edges), _) if edges.maps() == 2 => true,
        (.., input) => {
            input.is_some_and(|input| input.fields.source_ids != input.fields.target_ids)
        }
    }
}

/// Asks an operation for the ids of the results that it has drafted.
pub fn of_results(op: &dyn Operation, step: &mut StepContext<'_, '_>) -> Result<ResultIds> {
    let results = step.drafts.results().map(|(name, value, _)| (name, value.meta().lengths()));
    let (mut all, mut of_hops) = (ResultIds::new(), None);
    for (name, lengths) in Vec::from_iter(results) {
        // The answer may take a pass over the ids, and there can be thousands of hops.
        let is_hop = matches!(name, ResultName::Hop(_));
        let ids = match of_hops.clone().filter(|_| is_hop) {
            Some(ids) => ids,
            None => fitted(op.result_ids(name, step)?, lengths),
        };
        if is_hop {
            of_hops = Some(ids.clone());
        }
        all.insert(name, ids);
    }
    Ok(all)
}
