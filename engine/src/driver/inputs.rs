//! Fills the table of values with a job's inputs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use spmill_matrix::Csr;
use spmill_planner::job::{Job, Role, Subject};
use spmill_storage::{Disk, Progress};

use crate::{
    Error, Result,
    data::{
        described,
        graph::Graph,
        input,
        table::{GraphForm, ValueKey, ValueTable},
        value::Value,
    },
    step::bound::BoundStep,
};

/// Makes a table of the inputs in the caller's memory.
pub fn borrowed<'a>(
    inputs: BTreeMap<String, Value<'a>>,
    transposes: BTreeMap<String, Option<Csr<'a>>>,
) -> ValueTable<'a> {
    let mut table = ValueTable::default();
    table.values.extend(inputs.into_iter().map(|(name, value)| (ValueKey::Input(name), value)));
    for (name, transpose) in transposes {
        let form = (ValueKey::Input(name), GraphForm::Transposed(None));
        table.graph_forms.extend(transpose.map(|transpose| (form, Graph::Borrowed(transpose))));
    }
    table
}

/// Opens each input file that a step reads. If files `may_be_missing`, as in a forecast, the plan's
/// description stands in for a missing one.
pub fn open_files(
    job: &Job,
    steps: &[BoundStep<'_>],
    may_be_missing: bool,
    table: &mut ValueTable<'_>,
    disk: &Arc<Disk>,
    progress: &dyn Progress,
) -> Result<()> {
    let operands = || steps.iter().flat_map(|bound| &bound.operands);
    // Only a sparse matrix has loops or a norm, so one such view settles what a table is.
    let viewed_as_sparse: BTreeSet<_> =
        operands().filter(|(view, ..)| *view != view.bare()).map(|(.., key)| key).collect();
    for (_, role, key) in operands() {
        let ValueKey::Input(name) = key else { continue };
        if table.values.contains_key(key) || table.described.contains_key(key) {
            continue;
        }
        let about = |error: Error| error.about(Subject::Input(name.clone()));
        if may_be_missing && let Some(meta) = described::meta(&job.inputs[name]).map_err(about)? {
            table.described.insert(key.clone(), meta);
        } else {
            let role = if viewed_as_sparse.contains(key) { Role::Graph } else { *role };
            let value = input::open(job, name, role, &mut table.node_tables, disk, progress)
                .map_err(about)?;
            let saved = input::saved_ids(&job.resources, &job.inputs[name], &value, disk);
            table.saved_ids.extend(saved.map(|saved| (name.clone(), saved)));
            table.values.insert(key.clone(), value);
        }
    }
    Ok(())
}

/// Returns whether a value is a table of text whose size is only estimated, from a sample of its start.
pub fn is_sampled(value: &Value<'_>) -> bool {
    matches!(value, Value::Encoded(x) if !x.decoder.sketch().exact)
}
