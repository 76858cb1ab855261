//! Fills the table of values with a job's inputs, and decodes those that cannot be used as they lie.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use spmill_matrix::Csr;
use spmill_planner::job::{Job, Role, Subject};
use spmill_storage::{Disk, IoContext, Progress};

use super::resume::DenseLayout;
use crate::{
    Error, Result,
    compute::copy::{copy, in_scratch},
    data::{
        described,
        graph::Graph,
        input,
        saved_ids::SavedIds,
        table::{GraphForm, ValueKey, ValueTable},
        value::{Encoded, Value},
    },
    step::{JobContext, bound::BoundStep, checkpoints},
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
            let saved = SavedIds::find(&job.inputs[name], &value);
            table.saved_ids.extend(saved.map(|saved| (name.clone(), saved)));
            table.values.insert(key.clone(), value);
        }
    }
    Ok(())
}

/// Decodes dense inputs, and numbers the ids of edge lists. `wanted` is asked about each such input,
/// and told whether its size is known exactly. Returns whether any input changed.
pub fn decode(
    context: &JobContext<'_>,
    table: &mut ValueTable<'_>,
    wanted: impl Fn(&ValueKey, bool) -> bool,
) -> Result<bool> {
    let mut any_changed = false;
    for (key, value) in &mut table.values {
        let ready = match value {
            Value::Encoded(encoded) if wanted(key, encoded.decoder.sketch().exact) => {
                Some(decode_dense(context, key, encoded)?)
            }
            Value::Listed(edges) if wanted(key, false) => {
                let checkpoint = checkpoints::forms(&context.checkpoint, key).child("decoded");
                edges
                    .numbered(IoContext { checkpoint: &checkpoint, ..context.io() })?
                    .map(Value::Listed)
            }
            _ => None,
        };
        if let Some(ready) = ready {
            (*value, any_changed) = (ready, true);
        }
    }
    Ok(any_changed)
}

/// Decodes a dense input. Among shards only the first to need it does that, and shares the values.
fn decode_dense(
    context: &JobContext<'_>,
    key: &ValueKey,
    encoded: &Encoded,
) -> Result<Value<'static>> {
    let (forms, io) = (checkpoints::forms(&context.checkpoint, key), context.io());
    let (decoding, shared) = (forms.child("decoded"), forms.child("values"));
    if let Some(layout) = shared.state::<DenseLayout>()
        && let Some(value) = layout.open(shared.file(io)?)
        && shared.is_shared()
    {
        return Ok(value);
    }
    let value = encoded.decode(IoContext { checkpoint: &decoding, ..io })?;
    let is_sharing = context.shard.is_some() && context.checkpoint.is_enabled();
    let (Value::Dense { matrix, nominal }, true) = (&value, is_sharing) else { return Ok(value) };

    let shared_copy = in_scratch(&shared, matrix.shape().clone(), matrix.dtype(), io)?;
    copy(&context.exec(context.host.machine()), "sharing an input", matrix, None, &shared_copy)?;
    context.stamps.check()?;
    shared.set_state(&DenseLayout::of(matrix, *nominal));
    shared.share()?;
    decoding.clear();
    Ok(Value::Dense { matrix: shared_copy, nominal: *nominal })
}
