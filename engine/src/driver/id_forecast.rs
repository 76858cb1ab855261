//! Foresees, without reading any ids, the shapes that operands will have once they are matched by id.

use std::collections::BTreeMap;

use spmill_matrix::{Shape, SparseStats, UnknownIds};
use spmill_planner::job::{Job, Operand, Role};

use crate::{
    Error, Result,
    data::{
        ids::{COLUMNS, ROWS},
        meta::{SparseMeta, ValueMeta},
        table::{ValueKey, ValueTable},
        value::Value,
    },
    step::{
        PlanContext, StepPlan,
        bound::BoundStep,
        shared_axes::{SharedAxis, own_axis},
    },
};

/// Where a value may have ids.
#[derive(Clone, Copy, Default)]
struct LikelyIds {
    axes: [bool; 2],
    is_of_graph: bool,
}

/// What matching will do to one step's operands.
#[derive(Default)]
pub struct Matches {
    /// The values that may have to be put in another order, with their metadata after that.
    pub followers: BTreeMap<ValueKey, ValueMeta>,
    /// Whether the shapes depend on which ids there are.
    pub is_guess: bool,
}

/// One walk through a job's steps, beside the one that plans them.
pub struct IdForecast<'s, 'a> {
    job: &'s Job,
    table: &'s ValueTable<'a>,
    results: BTreeMap<ValueKey, LikelyIds>,
}

impl<'s, 'a> IdForecast<'s, 'a> {
    pub fn new(job: &'s Job, table: &'s ValueTable<'a>) -> Self {
        Self { job, table, results: BTreeMap::new() }
    }

    fn of_value(&self, key: &ValueKey) -> LikelyIds {
        let ValueKey::Input(name) = key else {
            return self.results.get(key).copied().unwrap_or_default();
        };
        let axes = self.table.axes_with_ids(self.job, name);
        LikelyIds { axes, is_of_graph: !self.table.node_tables.contains_key(name) }
    }

    /// Foresees the matching of a step's operands along their shared `axes`.
    pub fn matches(
        &self,
        bound: &BoundStep<'_>,
        context: &PlanContext<'_, '_>,
        axes: &[SharedAxis],
    ) -> Result<Matches> {
        let drops =
            self.job.inputs.values().any(|input| input.reading.unknown == Some(UnknownIds::Drop));
        let chooses_by_id = |(_, role, key): &(_, Role, _)| {
            *role == Role::Indices && self.of_value(key).axes != [false; 2]
        };
        let mut matches =
            Matches { is_guess: bound.operands.iter().any(chooses_by_id), ..Matches::default() };
        for shared in axes {
            let mut members = Vec::new();
            for (operand, axis) in &shared.members {
                let key = bound.key(operand);
                let meta =
                    matches.followers.get(key).cloned().unwrap_or_else(|| context.value_meta(key));
                let (likely, axis) = (self.of_value(key), own_axis(operand, &meta, *axis));
                members.extend(likely.axes[axis].then_some((key, axis, meta, likely.is_of_graph)));
            }
            if members.len() < 2 {
                continue;
            }
            let first_graph = members.iter().position(|&(.., is_of_graph)| is_of_graph);
            let (leader, axis, meta, _) = members.remove(first_graph.unwrap_or(0));
            let is_counted = match (&meta, self.table.values.get(leader)) {
                (ValueMeta::Sparse(_), Some(Value::Listed(edges))) => edges.ids()[axis].is_some(),
                (ValueMeta::Sparse(a), _) => a.shape_known,
                (ValueMeta::Dense(_), _) => true,
            };
            matches.is_guess |= drops || shared.is_union || !is_counted;
            for (key, along, own, _) in members.into_iter().filter(|(key, ..)| *key != leader) {
                let length = if is_counted { meta.lengths()[axis] } else { own.lengths()[along] };
                matches.followers.insert(key.clone(), resized(own, along, length)?);
            }
        }
        Ok(matches)
    }

    /// Records where the results of a step may have ids.
    pub fn add(&mut self, bound: &BoundStep<'_>, context: &PlanContext<'_, '_>, plan: &StepPlan) {
        let operands = bound.operands.iter().filter(|(_, role, _)| *role != Role::Indices);
        let with_ids = operands
            .map(|(operand, _, key)| (operand, context.value_meta(key), self.of_value(key)));
        let with_ids = Vec::from_iter(with_ids.filter(|(.., likely)| likely.axes != [false; 2]));
        for (&name, result) in &plan.results {
            // Columns have ids only where they are those of an operand.
            let gives_columns = |(operand, meta, likely): &(&Operand, ValueMeta, LikelyIds)| {
                let axis = own_axis(operand, meta, COLUMNS);
                likely.axes[axis] && meta.lengths()[axis] == result.lengths()[COLUMNS]
            };
            let is_sparse = matches!(result, ValueMeta::Sparse(_));
            let has_rows = !with_ids.is_empty();
            let likely = LikelyIds {
                axes: [has_rows, has_rows && (is_sparse || with_ids.iter().any(gives_columns))],
                is_of_graph: with_ids.iter().any(|(.., likely)| likely.is_of_graph),
            };
            self.results.insert(ValueKey::Result(bound.index, name), likely);
        }
    }
}

/// Returns the metadata of a copy in scratch whose `axis` has this `length`.
fn resized(meta: ValueMeta, axis: usize, length: u64) -> Result<ValueMeta> {
    let mut lengths = meta.lengths();
    let is_same = std::mem::replace(&mut lengths[axis], length) == length;
    Ok(match meta {
        _ if is_same => meta,
        ValueMeta::Sparse(a) => {
            let stats = SparseStats::estimate(
                lengths[ROWS],
                lengths[COLUMNS],
                a.stats.nnz,
                a.stats.weights,
            );
            ValueMeta::Sparse(SparseMeta { listed: a.listed, ..SparseMeta::estimated(stats) })
        }
        ValueMeta::Dense(x) => {
            let shape = if axis == ROWS { x.shape.with_rows(length) } else { Shape::new(&lengths) };
            ValueMeta::Dense(x.copied_as(shape.map_err(Error::job)?))
        }
    })
}
