//! Fills the table of values with a job's inputs, and decodes those that cannot be used as they lie.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use spmill_matrix::{Bytes, Codec, Csr};
use spmill_planner::job::{Job, Operand, Role, Subject};
use spmill_storage::{Disk, IoContext, Progress};

use super::resume::DenseLayout;
use crate::{
    Error, Result,
    compute::copy::{copy, in_scratch},
    data::{
        described,
        graph::Graph,
        input,
        table::{GraphForm, ValueKey, ValueTable},
        value::{Encoded, Value},
    },
    exec::overlap::{LEAST_TO_OVERLAP, overlap},
    step::{JobContext, PlanContext, PlanMode, bound::BoundStep, checkpoints},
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

/// Decodes a step's `features` while it imports its `graph`, if both are still to be done. Inflating an
/// archive's member keeps only one core busy, and would otherwise leave the rest idle.
pub fn decode_beside_import(
    context: &JobContext<'_>,
    table: &mut ValueTable<'_>,
    bound: &BoundStep<'_>,
    [graph, features]: [&Operand; 2],
) -> Result<()> {
    let io = context.io();
    let keys = [graph, features].map(|operand| bound.key(operand));
    let [Value::Listed(_), Value::Encoded(encoded)] = keys.map(|key| &table.values[key]) else {
        return Ok(());
    };
    if !encoded.decoder.is_serial() || io.memory < LEAST_TO_OVERLAP || context.shard.is_some() {
        return Ok(());
    }
    let ([graph_key, features_key], encoded) = (keys, encoded.clone());
    let rows =
        PlanContext::new(context, table, bound, PlanMode::Execute).dense(features)?.shape.rows();
    decode(context, table, |key, _| key == graph_key)?;
    let Value::Listed(listed) = &table.values[graph_key] else { return Ok(()) };
    let nodes = (!listed.shape_known()).then_some(rows);
    let form = GraphForm::Imported(nodes);
    if table.graph_forms.contains_key(&(graph_key.clone(), form)) {
        return Ok(());
    }

    let checkpoint = checkpoints::forms(&context.checkpoint, features_key).child("decoded");
    let for_decoding = IoContext { checkpoint: &checkpoint, memory: IoContext::FLOOR, ..io };
    let for_import = IoContext { memory: Bytes(io.memory.0 - IoContext::FLOOR.0), ..io };
    let import = |to, io: IoContext<'_>| Ok(listed.import(nodes, to, Codec::Raw, None, io)?);
    let (decoded, imported) = overlap(
        for_decoding,
        |io| encoded.decode(io),
        || context.make_graph_form(graph_key, form, for_import, import),
    )?;
    table.values.insert(features_key.clone(), decoded);
    table.graph_forms.insert((graph_key.clone(), form), imported);
    Ok(())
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
