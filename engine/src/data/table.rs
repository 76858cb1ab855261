//! The values that a job holds between its steps.

use std::collections::BTreeMap;

use spmill_planner::job::{Job, ResultName};
use spmill_storage::{dense::Dense, saved_ids::SavedIds};

use super::{graph::Graph, ids::ValueIds, input::NodeTables, meta::ValueMeta, value::Value};

/// The value that an operand's name refers to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ValueKey {
    Input(String),
    /// A result of the step with this index.
    Result(usize, ResultName),
    /// A copy of an operand that a step has matched by id: the step's index, and the copy's number.
    Matched(usize, usize),
}

impl ValueKey {
    pub fn is_result_of(&self, step: usize) -> bool {
        matches!(*self, Self::Result(own, _) if own == step)
    }
}

/// A store that is derived from a sparse value, and kept because later steps may want it too. Each
/// variant holds the number of nodes that an edge list took from the features, if it took one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GraphForm {
    Imported(Option<u64>),
    Transposed(Option<u64>),
}

#[derive(Default)]
pub struct ValueTable<'a> {
    /// The inputs, and the complete results that a later step reads.
    pub values: BTreeMap<ValueKey, Value<'a>>,
    /// The inputs whose files do not exist yet, as the plan describes them for a forecast.
    pub described: BTreeMap<ValueKey, ValueMeta>,
    pub graph_forms: BTreeMap<(ValueKey, GraphForm), Graph<'a>>,
    /// Sparse values with their zeros written out. The flag says whether a copy is transposed.
    pub densified: BTreeMap<(ValueKey, bool), Dense<'a>>,
    pub node_tables: NodeTables,
    /// The ids that were saved with inputs, by the names of those inputs.
    pub saved_ids: BTreeMap<String, SavedIds>,
    /// The ids of results. They are tracked only if some step compares or writes ids.
    pub result_ids: BTreeMap<ValueKey, ValueIds>,
}

impl ValueTable<'_> {
    /// Returns whether the rows, and whether the columns, of an input may have ids. None is read.
    pub fn axes_with_ids(&self, job: &Job, name: &str) -> [bool; 2] {
        let Some(input) = job.inputs.get(name) else { return [false; 2] };
        let mut axes =
            match (self.saved_ids.get(name), self.values.get(&ValueKey::Input(name.into()))) {
                (Some(saved), _) => saved.axes(),
                (None, Some(Value::Listed(edges))) => return edges.axes_with_ids(),
                _ => [self.node_tables.contains_key(name), false],
            };
        axes.rotate_left(input.reading.transpose.into());
        axes
    }

    /// Drops every value that is not `needed`, with its forms and its ids.
    pub fn retain(&mut self, needed: impl Fn(&ValueKey) -> bool) {
        self.values.retain(|key, _| needed(key));
        self.result_ids.retain(|key, _| needed(key));
        self.graph_forms.retain(|(key, _), _| needed(key));
        self.densified.retain(|(key, _), _| needed(key));
    }
}
