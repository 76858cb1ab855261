//! Divides a step among shards. Each shard makes a part of every result, and whichever shard finds
//! all the parts there joins them.

use std::collections::BTreeMap;

use spmill_matrix::Shape;
use spmill_planner::job::{Axis, ResultName};
use spmill_storage::{IoContext, checkpoint::CheckpointScope, dense::Dense};

use super::{checkpoints, context::StepContext, plan::StepPlan, shard::ShardProgress};
use crate::{
    Error, Result,
    compute::copy::{assemble, in_scratch},
    data::meta::ValueMeta,
};

/// One shard's part of a result: the row and column at which it starts, and its values.
type ShardPart = ([u64; 2], Dense<'static>);

impl StepContext<'_, '_> {
    /// Has `make` draft and fill this shard's part of each result, which is `len` long on `axis`. Then
    /// joins the parts of all shards into the results of `whole`, or stops the run if any is missing.
    pub fn divide(
        &mut self,
        whole: StepPlan,
        (axis, len): (Axis, u64),
        make: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let shard = self.shard().expect("the step is divided");
        let step = checkpoints::step(&self.job.checkpoint, self.bound.index);
        let all = step.child("shards");
        let own = all.child(shard.index());
        if own.state::<u64>().is_none() && !self.shard_progress().has_worked {
            self.make_part(&own, len, make)?;
        }

        all.refresh();
        let shards = Vec::from_iter((0..shard.count()).map(|index| all.child(index)));
        if missing(&shards).is_empty() && self.shard_progress().take_turn(&step)? {
            let mut parts = BTreeMap::new();
            for (&name, meta) in &whole.results {
                parts.insert(name, open_parts(&shards, name, meta, axis, self.io())?);
            }
            // Opening a part checks it, and withdraws it if it is damaged.
            if missing(&shards).is_empty() {
                let drafts = self.draft(StepPlan { execution: self.execution, ..whole })?;
                return drafts
                    .iter()
                    .try_for_each(|(name, to)| assemble(&self.exec(), &parts[name], to));
            }
        }
        self.shard_progress().missing = Some(missing(&shards));
        Ok(())
    }

    fn shard_progress(&mut self) -> &mut ShardProgress {
        self.sharding.as_mut().expect("the step is divided")
    }

    /// Makes this shard's part in its `own` scope, records its length, and shares it with the others.
    fn make_part(
        &mut self,
        own: &CheckpointScope,
        len: u64,
        make: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if len > 0 {
            self.shard_part = Some(own.clone());
            make(self)?;
            self.shard_part = None;
        }
        self.job.stamps.check()?;
        own.set_state(&len);
        own.share()?;
        self.checkpoint.clear();
        Ok(())
    }
}

/// Lists the shards that have not shared their parts.
fn missing(shards: &[CheckpointScope]) -> Vec<u32> {
    (0..).zip(shards).filter(|(_, part)| !part.is_shared()).map(|(index, _)| index).collect()
}

/// Opens each shard's part of one result, but for the empty parts.
fn open_parts(
    shards: &[CheckpointScope],
    name: ResultName,
    whole: &ValueMeta,
    axis: Axis,
    io: IoContext<'_>,
) -> Result<Vec<ShardPart>> {
    let ValueMeta::Dense(whole) = whole else { unreachable!("only dense results are divided") };
    let (mut parts, mut start) = (Vec::new(), 0);
    for shard in shards {
        let Some(len) = shard.state::<u64>().filter(|&len| len > 0) else { continue };
        let (corner, shape) = match axis {
            Axis::Rows => ([start, 0], whole.shape.with_rows(len)),
            _ => ([0, start], Shape::new(&[whole.shape.rows(), len])),
        };
        let (checkpoint, shape) = (checkpoints::result(shard, name), shape.map_err(Error::job)?);
        parts.push((corner, in_scratch(&checkpoint, shape, whole.place.dtype, io)?));
        start += len;
    }
    Ok(parts)
}
