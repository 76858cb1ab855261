//! Joins the shards' parts of a step's results.
//!
//! A large result that is filled in place is a *joint file*. Every shard that finds all the parts there
//! writes whichever of its bands no other has taken, and the shard that finds all the bands there
//! publishes it. That shard also joins the other results, alone.

use std::{collections::BTreeMap, ops::Range, path::PathBuf};

use spmill_matrix::{Shape, Split};
use spmill_planner::{
    job::{Axis, ResultName},
    schedule::shards::result_bands,
};
use spmill_storage::{
    DenseFormat, IoContext,
    checkpoint::{Band, CheckpointScope, JointFile},
    dense::Dense,
};

use super::{
    bound::{BoundStep, Destination},
    checkpoints,
    context::StepContext,
    formats::dense_format,
    plan::StepPlan,
    shard::Shard,
};
use crate::{
    Error, Result,
    compute::copy::assemble,
    data::meta::{DenseMeta, ValueMeta},
};

/// Some of a result: the row and column at which it starts, and its values.
type Piece = ([u64; 2], Dense<'static>);

/// The shards' parts of a step's results.
pub struct Parts {
    /// It has a child for each shard.
    scope: CheckpointScope,
    count: u32,
    axis: Axis,
}

impl Parts {
    pub fn new(step: &CheckpointScope, count: u32, axis: Axis) -> Self {
        Self { scope: step.child("shards"), count, axis }
    }

    /// Returns the scope of one shard's parts. Its state is their length along the axis.
    pub fn of(&self, shard: u32) -> CheckpointScope {
        self.scope.child(shard)
    }

    /// Looks again for the shards that have not shared their parts.
    pub fn missing(&self) -> Vec<u32> {
        self.scope.refresh();
        (0..self.count).filter(|&shard| !self.of(shard).is_shared()).collect()
    }

    /// Opens some `rows` of a result, in pieces whose corners count from the first of them. Returns
    /// `None` if a part is gone, or if it is damaged in those rows, and then withdraws it.
    fn open(
        &self,
        name: ResultName,
        whole: &DenseMeta,
        rows: &Range<u64>,
        io: IoContext<'_>,
    ) -> Result<Option<Vec<Piece>>> {
        let (mut pieces, mut start, dtype) = (Vec::new(), 0, whole.place.dtype);
        for part in (0..self.count).map(|shard| self.of(shard)) {
            let Some(len) = part.state::<u64>().filter(|_| part.is_shared()) else {
                return Ok(None);
            };
            let ([top, left], shape) = match self.axis {
                Axis::Rows => ([start, 0], whole.shape.with_rows(len)),
                _ => ([0, start], Shape::new(&[whole.shape.rows(), len])),
            };
            start += len;
            let shape = shape.map_err(Error::job)?;
            let wanted = rows.start.max(top)..rows.end.min(top + shape.rows());
            if wanted.is_empty() || shape.count() == 0 {
                continue;
            }
            let (own, row_bytes) =
                (wanted.start - top..wanted.end - top, shape.columns() * dtype.size() as u64);
            let bytes = own.start * row_bytes..own.end * row_bytes;
            let Some(file) = checkpoints::result(&part, name).shared_range(&bytes, io)? else {
                part.withdraw();
                return Ok(None);
            };
            let values = Dense::scratch(file, shape.clone(), dtype, shape.panels());
            let values = if own == (0..shape.rows()) { values } else { values.rows(own) };
            pieces.push(([wanted.start - rows.start, left], values));
        }
        Ok(Some(pieces))
    }
}

/// Where a result goes that shards can join together, and its bands of bytes.
struct JointPlace {
    path: PathBuf,
    format: DenseFormat,
    bands: Split,
}

impl JointPlace {
    fn of(bound: &BoundStep<'_>, name: ResultName, meta: &ValueMeta, shard: Shard) -> Option<Self> {
        let Destination::File(path) = bound.results.get(&name)? else { return None };
        let format = dense_format(bound.step, path).ok()?;
        let bands = result_bands(meta.bytes(), shard.count().into())?;
        let has_rows_together = dense(meta).row_major && format.is_filled_in_place();
        has_rows_together.then(|| Self { path: path.clone(), format, bands })
    }
}

/// Returns the most bytes of a plan's results that one shard joins, if all run at once.
pub fn joined_bytes(bound: &BoundStep<'_>, whole: &StepPlan, shard: Shard) -> u64 {
    let share = |(&name, meta): (&ResultName, &ValueMeta)| {
        JointPlace::of(bound, name, meta, shard).map_or(meta.bytes(), |place| place.bands.widest())
    };
    whole.results.iter().map(share).fold(0, u64::saturating_add)
}

/// A result that shards join together.
pub struct JointResult {
    name: ResultName,
    meta: DenseMeta,
    place: JointPlace,
    file: JointFile,
}

impl JointResult {
    pub fn bytes(&self) -> u64 {
        self.meta.file_bytes()
    }
}

impl StepContext<'_, '_> {
    /// Lists the results of `whole` that shards join together.
    pub(super) fn joint_results(&self, whole: &StepPlan, parts: &Parts) -> Vec<JointResult> {
        let joint = |(&name, meta): (&ResultName, &ValueMeta)| {
            let place = JointPlace::of(&self.bound, name, meta, self.shard()?)?;
            // Receipts sort after the parts, and so are withdrawn after them.
            let scope = checkpoints::result(&parts.scope.child("joined"), name);
            let file = scope.joint_file(place.bands.parts())?;
            let meta = dense(meta).clone();
            file.can_become(&place.path).then_some(JointResult { name, meta, place, file })
        };
        whole.results.iter().filter_map(joint).collect()
    }

    /// Writes the bands that no other shard has taken, and returns whether all are then written.
    pub(super) fn write_bands(&self, results: &[JointResult], parts: &Parts) -> Result<bool> {
        let preferred = self.shard().map_or(0, |shard| shard.index().into());
        for result in results {
            while let Some(band) = result.file.claim(preferred)? {
                // Receipts are missing, too, once another shard has published the results.
                if !parts.missing().is_empty() || !self.write_band(result, band, parts)? {
                    return Ok(false);
                }
            }
        }
        Ok(results.iter().all(|result| result.file.is_complete()))
    }

    /// Returns false if a part is damaged.
    fn write_band(&self, result: &JointResult, band: Band<'_>, parts: &Parts) -> Result<bool> {
        let JointResult { name, meta, place: JointPlace { format, bands, .. }, .. } = result;
        let (exec, mut bytes) = (self.exec(), bands.part(band.index()));
        // The header pushes the last values beyond the end of the last band.
        if band.index() + 1 == bands.parts() {
            bytes.end = u64::MAX;
        }
        let file = band.open(bytes.clone(), exec.io)?;
        let to = format.begin(&file, &self.bound.step.name, &meta.shape, meta.place.dtype)?;
        let to = to.expect("the format is filled in place");

        // A row that two bands share is made for both, and each writes its own bytes of it.
        let header = to.file_offset([0, 0]).expect("it is in a file");
        let [start, end] = [bytes.start, bytes.end].map(|at| at.saturating_sub(header));
        let row_bytes = meta.shape.columns() * meta.place.dtype.size() as u64;
        let rows = start / row_bytes..end.div_ceil(row_bytes).min(meta.shape.rows());
        let Some(pieces) = parts.open(*name, meta, &rows, exec.io)? else { return Ok(false) };
        assemble(&exec, &pieces, &to.rows(rows))?;
        band.finish(&file)?;
        Ok(true)
    }

    /// Drafts all the results of `whole`: the `joint` ones as they stand, and the others from their
    /// parts. Returns false if a part is gone or damaged.
    pub(super) fn draft_joined(
        &mut self,
        mut whole: StepPlan,
        joint: Vec<JointResult>,
        parts: &Parts,
    ) -> Result<bool> {
        let (io, mut complete) = (self.io(), Vec::new());
        for result in joint {
            match result.file.draft_of(&result.place.path, io)? {
                Some(draft) => {
                    whole.results.remove(&result.name);
                    complete.push((result, draft));
                }
                None => result.file.remove(),
            }
        }
        let mut pieces = BTreeMap::new();
        for (&name, meta) in &whole.results {
            let rows = 0..dense(meta).shape.rows();
            let Some(all) = parts.open(name, dense(meta), &rows, io)? else { return Ok(false) };
            pieces.insert(name, all);
        }

        for (JointResult { name, meta, .. }, draft) in complete {
            self.bound.results.remove(&name);
            self.drafts.adopt_dense(self.bound.step, name, draft, meta)?;
        }
        for (name, to) in self.draft(StepPlan { execution: self.execution, ..whole })? {
            assemble(&self.exec(), &pieces[&name], &to)?;
        }
        Ok(true)
    }
}

fn dense(meta: &ValueMeta) -> &DenseMeta {
    let ValueMeta::Dense(meta) = meta else { unreachable!("only dense results are divided") };
    meta
}
