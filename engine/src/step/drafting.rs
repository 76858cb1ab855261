//! How an operation begins its results while it executes. They are [`Drafts`](super::Drafts) from then on.

use std::collections::BTreeMap;

use spmill_matrix::Codec;
use spmill_planner::job::{Operand, ResultName};
use spmill_storage::{File, IoContext, Store, StoreWriter, dense::Dense};

use super::{
    bound::{BoundStep, Destination},
    checkpoints,
    context::StepContext,
    formats,
    plan::StepPlan,
};
use crate::{
    Result,
    compute::{
        copy::in_scratch,
        spgemm::{EntrySink, StoreSink},
    },
    data::{ids::ValueIds, meta::ValueMeta, value::Value},
    exec::host::ExecContext,
};

impl<'a> StepContext<'_, 'a> {
    /// Begins the results of a plan, which are all dense, and adopts the plan's execution.
    pub fn draft(&mut self, plan: StepPlan) -> Result<BTreeMap<ResultName, Dense<'a>>> {
        self.execution = plan.execution;
        plan.results
            .into_iter()
            .map(|(name, meta)| Ok((name, self.begin_dense(name, meta)?)))
            .collect()
    }

    /// Begins the main result of a plan that has only that one, which is dense.
    pub fn draft_dense(&mut self, mut plan: StepPlan) -> Result<Dense<'a>> {
        self.execution = plan.execution;
        let meta = plan.results.remove(&ResultName::Main).expect("the main result is wanted");
        self.begin_dense(ResultName::Main, meta)
    }

    fn begin_dense(&mut self, name: ResultName, meta: ValueMeta) -> Result<Dense<'a>> {
        let ValueMeta::Dense(meta) = meta else { unreachable!("the plan's results are dense") };
        let io = self.io();
        if let Some(part) = &self.shard_part {
            return in_scratch(&checkpoints::result(part, name), meta.shape, meta.place.dtype, io);
        }
        let to = self.bound.results.remove(&name).expect("a plan has only wanted results");
        self.drafts.dense(self.bound.step, name, to, meta, io)
    }

    /// Makes the main result from the store that `make` writes to an empty file.
    pub fn draft_store(
        &mut self,
        make: impl FnOnce(File, IoContext<'_>) -> Result<Store>,
    ) -> Result<()> {
        let (step, ids, io) = (self.bound.step, self.ids_to_write()?, self.io());
        let ids = (ids, self.numbers_axes_apart());
        self.drafts.store(step, main_destination(&mut self.bound), ids, make, io)
    }

    /// Whether the step's only operand is edges whose rows and columns have each been relabelled.
    fn numbers_axes_apart(&self) -> bool {
        let [(.., key)] = &self.bound.operands[..] else { return false };
        matches!(self.table.values.get(key), Some(Value::Listed(edges)) if edges.sorted_ids().len() == 2)
    }

    /// Returns the ids of the main result, which is sparse, if its file is to hold them.
    fn ids_to_write(&mut self) -> Result<ValueIds> {
        let has_place =
            formats::holds_sparse_ids(&self.bound, &self.bound.results[&ResultName::Main]);
        match self.main_ids.filter(|_| has_place) {
            Some(main_ids) => main_ids(self),
            None => Ok(ValueIds::default()),
        }
    }

    /// Makes a plan's sparse result from the entries that `make` pushes in row-major order.
    pub fn draft_rows(
        &mut self,
        plan: StepPlan,
        make: impl FnOnce(&mut dyn EntrySink, &ExecContext<'_>) -> Result<()>,
    ) -> Result<()> {
        self.execution = plan.execution;
        let (stats, exec) = (plan.stats(), self.exec());
        let shape = [stats.rows, stats.columns];
        if let Destination::Csr { arrays, passed_on: false } = main_destination(&mut self.bound) {
            arrays.begin(stats);
            make(*arrays, &exec)?;
            return Ok(arrays.end(shape)?);
        }
        self.draft_store(|file, io| {
            let (writer, row) = StoreWriter::resume(file, shape, stats.weights, Codec::Raw, io)?;
            let mut sink = StoreSink { writer, first_row: row.unwrap_or(0), io };
            make(&mut sink, &exec)?;
            Ok(sink.writer.finish()?)
        })
    }

    /// Exports an existing store as the main result, whose destination is not a store.
    pub fn export(&mut self, store: Store) -> Result<()> {
        let (step, ids, io) = (self.bound.step, self.ids_to_write()?, self.io());
        self.drafts.export(step, main_destination(&mut self.bound), ids, store, io)
    }

    /// Imports an operand straight into the main result, and returns true. Does nothing unless the
    /// operand is a file that has still to be imported, and has no view.
    pub fn import_as_result(&mut self, operand: &Operand, codec: Codec) -> Result<bool> {
        let listed = match &self.table.values[self.bound.key(operand)] {
            Value::Listed(listed) if *operand == operand.bare().transpose(false) => listed.clone(),
            _ => return Ok(false),
        };
        let dtype = self.bound.step.dtype;
        self.draft_store(|to, io| Ok(listed.import(None, to, codec, dtype, io)?))?;
        Ok(true)
    }
}

fn main_destination<'b, 'a>(bound: &'b mut BoundStep<'a>) -> &'b mut Destination<'a> {
    bound.results.get_mut(&ResultName::Main).expect("the main result is wanted")
}
