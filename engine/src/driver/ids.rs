//! Decides whether a job has to track ids, and collects them from each step that it runs.

use std::collections::{BTreeMap, BTreeSet};

use spmill_planner::job::{Job, ResultName, Role};

use crate::{
    Result,
    data::{
        ids::{COLUMNS, ROWS, ValueIds},
        saved_ids::may_have_ids,
        table::{ValueKey, ValueTable},
        value::Value,
    },
    ops,
    step::{Operation, StepContext, alignment::choice_by_id, bound::BoundStep, formats},
};

/// The ids of each of a step's results.
pub type ResultIds = BTreeMap<ResultName, ValueIds>;

/// Returns whether any step compares ids or writes them. A job that does neither never reads them.
pub fn are_needed(job: &Job, steps: &[BoundStep<'_>], table: &ValueTable<'_>) -> bool {
    let shows_ids = table.values.keys().any(|key| names_nodes(job, key));
    let mut steps_with_ids = BTreeSet::new();
    for bound in steps {
        let has_ids = |key: &ValueKey| match key {
            ValueKey::Input(name) => names_nodes(job, key) || table.saved_ids.contains_key(name),
            ValueKey::Result(step, _) => steps_with_ids.contains(step),
        };
        let with_ids = Vec::from_iter(bound.operands.iter().filter(|(.., key)| has_ids(key)));
        let [(_, role, key), others @ ..] = &with_ids[..] else { continue };
        let compares_own_axes = *role == Role::Graph
            && ops::of(&bound.step.op).compares_graph_axes()
            && may_have_two_lists(job, table, key);
        let compares = !others.is_empty() || *role == Role::Indices || compares_own_axes;
        let writes = (shows_ids && formats::writes_table(bound)) || bound.files().any(may_have_ids);
        if compares || writes {
            return true;
        }
        steps_with_ids.insert(bound.index);
    }
    false
}

/// Returns whether a value is an input whose keys give it ids.
fn names_nodes(job: &Job, key: &ValueKey) -> bool {
    let ValueKey::Input(name) = key else { return false };
    job.inputs.get(name).is_some_and(|input| {
        let fields = &input.fields;
        let has_table = fields.source_ids.is_some() || fields.target_ids.is_some();
        input.reading.relabel || has_table || fields.id.is_some()
    })
}

/// Returns whether a value's rows may have other ids than its columns.
fn may_have_two_lists(job: &Job, table: &ValueTable<'_>, key: &ValueKey) -> bool {
    let ValueKey::Input(name) = key else { return true };
    match (table.saved_ids.get(name), job.inputs.get(name)) {
        (Some(saved), _) => saved.is_per_axis(),
        (None, input) => {
            input.is_some_and(|input| input.fields.source_ids != input.fields.target_ids)
        }
    }
}

/// Fails if a step chooses rows or columns with a table that has ids and no values.
pub fn refuse_choice_by_id(bound: &BoundStep<'_>, table: &ValueTable<'_>) -> Result<()> {
    for (operand, role, key) in &bound.operands {
        if let (Role::Indices, ValueKey::Input(name)) = (role, key)
            && table.node_tables.contains_key(name)
            && let Some(Value::Encoded(list)) = table.values.get(key)
            && list.decoder.sketch().shape.columns() == 0
        {
            return Err(choice_by_id(operand).in_step(&bound.step.name));
        }
    }
    Ok(())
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

/// Drops the ids of an axis that has fewer positions than ids, and hides those of a padded axis.
fn fitted(ids: ValueIds, lengths: [u64; 2]) -> ValueIds {
    [ROWS, COLUMNS].map(|axis| {
        let own = ids[axis].clone().filter(|own| own.ids.count() <= lengths[axis])?;
        let is_shown = own.origin.is_shown && own.ids.count() == lengths[axis];
        Some(own.shown(is_shown))
    })
}
