//! What an operation can ask while it is planned: about its operands, its settings and its outputs.

use std::collections::BTreeMap;

use spmill_matrix::{Dtype, Shape};
use spmill_planner::job::{Chunks, Operand};
use spmill_storage::dense::Dense;

use super::{
    bound::{BoundStep, Destination},
    formats,
    job_context::JobContext,
    shard::Shard,
};
use crate::{
    Error, Result,
    data::{
        graph::Graph,
        input,
        meta::{DenseMeta, SparseMeta, ValueMeta},
        table::{ValueKey, ValueTable},
        value::Value,
    },
    exec::host::Host,
};

/// Why a step is being planned.
#[derive(Clone, Copy, PartialEq)]
pub enum PlanMode {
    /// The job is checked for mistakes before it runs. Notes are dropped.
    Check,
    Explain,
    /// The job is explained under another budget. Notes are dropped.
    WhatIf,
    /// The step is about to run.
    Execute,
}

/// One step's read-only view of the job.
#[derive(Clone, Copy)]
pub struct PlanContext<'s, 'a> {
    pub(super) job: &'s JobContext<'a>,
    table: &'s ValueTable<'a>,
    pub(super) bound: &'s BoundStep<'a>,
    pub(super) mode: PlanMode,
    /// The metadata of values that do not exist yet.
    estimated: &'s BTreeMap<ValueKey, ValueMeta>,
    /// The operands that the step has fetched, whose metadata is exact.
    fetched: &'s [(Operand, Value<'a>)],
    shard: Option<Shard>,
}

impl<'s, 'a> PlanContext<'s, 'a> {
    /// Makes the context of a step whose operands all exist, and which is not divided.
    pub fn new(
        job: &'s JobContext<'a>,
        table: &'s ValueTable<'a>,
        bound: &'s BoundStep<'a>,
        mode: PlanMode,
    ) -> Self {
        let estimated = const { &BTreeMap::new() };
        Self { job, table, bound, mode, estimated, fetched: &[], shard: None }
    }

    /// Supplies the metadata of operands that do not exist yet.
    pub fn with_estimates(self, estimated: &'s BTreeMap<ValueKey, ValueMeta>) -> Self {
        Self { estimated, ..self }
    }

    /// Plans only this shard's part of the step, if a shard is given.
    pub fn for_shard(self, shard: Option<Shard>) -> Self {
        Self { shard, ..self }
    }

    /// Plans without notes.
    pub fn in_silence(self) -> Self {
        Self { mode: PlanMode::Check, ..self }
    }

    pub(super) fn with_fetched(self, fetched: &'s [(Operand, Value<'a>)]) -> Self {
        Self { fetched, ..self }
    }

    /// Returns an operand's metadata, as its view shows it.
    pub fn meta(&self, operand: &Operand) -> Result<ValueMeta> {
        if let Some((_, value)) = self.fetched.iter().rfind(|(fetched, _)| fetched == operand) {
            return Ok(value.meta());
        }
        self.value_meta(self.bound.key(operand))
            .through(operand)
            .map_err(|problem| Error::job(format!("{} {problem}", self.name(operand))))
    }

    /// Returns a value's metadata, under no view.
    pub fn value_meta(&self, key: &ValueKey) -> ValueMeta {
        self.estimated.get(key).cloned().unwrap_or_else(|| self.table.values[key].meta())
    }

    /// Returns whether an operand is a table with ids that has still to be matched by them, so that
    /// its number of rows need not be that of anything else.
    pub fn awaits_matching(&self, operand: &Operand) -> bool {
        let has_ids = |name| self.table.node_tables.contains_key(name);
        self.mode != PlanMode::Execute
            && matches!(self.bound.key(operand), ValueKey::Input(name) if has_ids(name))
    }

    /// Returns the metadata of an operand that is read as dense, even if it is sparse.
    pub fn dense(&self, operand: &Operand) -> Result<DenseMeta> {
        match self.meta(operand)? {
            ValueMeta::Dense(x) => Ok(x),
            ValueMeta::Sparse(a) => {
                let shape = Shape::new(&a.axes()).map_err(Error::job)?;
                Ok(DenseMeta::in_scratch(shape, a.stats.weights.unwrap_or(Dtype::F32)))
            }
        }
    }

    /// Returns the metadata of an operand that must be sparse.
    pub fn sparse(&self, operand: &Operand) -> Result<SparseMeta> {
        match self.meta(operand)? {
            ValueMeta::Sparse(a) => Ok(a),
            ValueMeta::Dense(_) => Err(Error::job(format!(
                "{} is dense, but a graph is wanted here: an edge list, .npz, .mtx or .spm",
                self.name(operand)
            ))),
        }
    }

    /// Returns f64 if any of some sparse operands has f64 weights before its view, and else f32.
    pub fn widest_weights(&self, operands: &[&Operand]) -> Result<Dtype> {
        operands.iter().try_fold(Dtype::F32, |widest, operand| {
            let weights = self.sparse(&operand.bare())?.stats.weights;
            Ok(weights.filter(|&stored| stored == Dtype::F64).unwrap_or(widest))
        })
    }

    /// Returns what messages call an operand: its file, or else its name.
    pub fn name(&self, operand: &Operand) -> String {
        match self.bound.named_key(operand) {
            ValueKey::Input(name) if let Some(input) = self.job.job.inputs.get(name) => {
                input::name(input)
            }
            _ => format!("`{operand}`"),
        }
    }

    /// Returns a dense operand's values, if they exist already.
    pub fn peek(&self, operand: &Operand) -> Option<&Dense<'a>> {
        match self.table.values.get(self.bound.key(operand))? {
            Value::Dense { matrix, .. } => Some(matrix),
            _ => None,
        }
    }

    /// Returns a sparse operand for a forecast to sample, if the job is being explained and the
    /// entries are at hand without any import or transposing.
    pub fn sample(&self, operand: &Operand) -> Option<&Graph<'_>> {
        let is_as_stored = |graph: &&Graph<'_>| !operand.transpose || graph.stats().symmetric;
        match self.table.values.get(self.bound.key(operand))? {
            Value::Graph(graph) if self.is_explaining() => Some(graph).filter(is_as_stored),
            _ => None,
        }
    }

    /// Returns whether an operand may have ids, by which it would take another's shape.
    pub fn may_have_ids(&self, operand: &Operand) -> bool {
        let has_ids = |name: &String| self.table.axes_with_ids(self.job.job, name) != [false; 2];
        match self.bound.key(operand) {
            ValueKey::Input(name) => has_ids(name),
            _ => self.job.job.inputs.keys().any(has_ids),
        }
    }

    /// Returns whether an operand is an input whose file does not exist yet.
    pub fn is_described(&self, operand: &Operand) -> bool {
        self.table.described.contains_key(self.bound.key(operand))
    }

    /// Returns the type that the step asks for.
    pub fn dtype(&self) -> Option<Dtype> {
        self.bound.step.dtype
    }

    /// Returns the chunk counts that the step, or else the job, gives.
    pub fn chunks(&self) -> Result<Chunks> {
        let given = self.bound.step.chunks.or(self.job.job.chunks);
        match [given.rows, given.columns, given.inner].contains(&Some(0)) {
            true => Err(Error::job("a chunk count is at least 1")),
            false => Ok(given),
        }
    }

    /// Returns this run's shard, if the step is divided among shards.
    pub fn shard(&self) -> Option<Shard> {
        self.shard
    }

    /// Returns whether the job keeps checkpoints when it runs.
    pub fn is_resumable(&self) -> bool {
        self.job.is_resumable
    }

    pub fn is_explaining(&self) -> bool {
        matches!(self.mode, PlanMode::Explain | PlanMode::WhatIf)
    }

    pub fn host(&self) -> &'s Host {
        &self.job.host
    }

    /// Tells the user something. A step is planned several times, and only one of them is heard.
    pub fn note(&self, text: &str) {
        if matches!(self.mode, PlanMode::Explain | PlanMode::Execute) {
            self.job.progress.note(text);
        }
    }

    /// Tells the user something that matters only to a forecast.
    pub fn note_in_forecast(&self, text: &str) {
        if self.mode == PlanMode::Explain {
            self.job.progress.note(text);
        }
    }

    /// Returns whether a result goes where only a dense matrix can.
    pub fn wants_dense(&self) -> bool {
        self.bound.results.values().any(|to| formats::is_dense_only(self.bound.step, to))
    }

    /// Returns whether a result goes where only a sparse matrix can.
    pub fn wants_sparse(&self) -> bool {
        self.bound.results.values().any(|to| formats::is_sparse_only(self.bound.step, to))
    }

    /// Returns whether a sparse result would be kept as a store, and not exported.
    pub fn writes_store(&self) -> bool {
        self.bound.results.values().all(formats::is_store)
    }

    /// Returns the number of values in the caller's buffer, if a result goes to one.
    pub fn buffer_len(&self) -> Option<u64> {
        self.bound.results.values().find_map(|to| match to {
            Destination::Memory(buffer) => Some(buffer.count()),
            _ => None,
        })
    }
}
