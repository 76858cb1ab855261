//! Decodes the inputs that cannot be used as they lie, such as tables of text.

use spmill_matrix::{Bytes, Codec};
use spmill_planner::job::Operand;
use spmill_storage::IoContext;

use super::saved_results::DenseLayout;
use crate::{
    Result,
    compute::copy::{copy, in_scratch},
    data::{
        table::{GraphForm, ValueKey, ValueTable},
        value::{Encoded, Value},
    },
    exec::overlap::{LEAST_TO_OVERLAP, overlap},
    step::{JobContext, PlanContext, PlanMode, bound::BoundStep, checkpoints},
};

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
                let checkpoint = checkpoints::decoded(&context.checkpoint, key);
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

    let checkpoint = checkpoints::decoded(&context.checkpoint, features_key);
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
    let (decoding, io) = (checkpoints::decoded(&context.checkpoint, key), context.io());
    let shared = checkpoints::forms(&context.checkpoint, key).child("values");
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
