//! What an operation can do while it executes: fetch its operands and draft its results.

use std::collections::BTreeMap;

use spmill_matrix::{Codec, Dtype, Norm, SelfLoops, Shape};
use spmill_planner::job::{Operand, ResultName};
use spmill_storage::{
    File, Ids, IoContext, Store, StoreWriter, checkpoint::CheckpointScope, dense::Dense,
};

use super::{
    bound::{BoundStep, Destination},
    checkpoints,
    drafts::Drafts,
    formats,
    guesses::SizeGuesses,
    job_context::JobContext,
    operation::Operation,
    plan::{Execution, StepPlan},
    plan_context::{PlanContext, PlanMode},
    shard::{Shard, ShardProgress},
};
use crate::{
    Error, Result,
    compute::{
        copy::{densify, in_scratch},
        spgemm::{EntrySink, StoreSink},
        spmm::materialize,
    },
    data::{
        graph::Graph,
        ids::ValueIds,
        meta::ValueMeta,
        table::{GraphForm, ValueKey, ValueTable},
        value::Value,
    },
    exec::host::ExecContext,
};

/// A step while it runs.
pub struct StepContext<'s, 'a> {
    pub job: &'s JobContext<'a>,
    pub table: &'s mut ValueTable<'a>,
    pub bound: BoundStep<'a>,
    pub drafts: Drafts<'a>,
    /// Where the operation may keep its work until the step ends.
    pub checkpoint: CheckpointScope,
    /// How the step runs, as the drafted plan says. Until then, it is one pass on the CPU.
    pub execution: Execution,
    /// The operands that the step has fetched, under their views.
    fetched: Vec<(Operand, Value<'a>)>,
    /// The operation that knows the ids of the results, in a job that tracks ids.
    pub names_results: Option<&'a dyn Operation>,
    /// Each list or mask that has chosen by id, with the ids that it chose from.
    pub(super) choices: Vec<(Operand, Ids)>,
    /// This run's progress as a shard, if the step is divided among shards.
    pub(super) sharding: Option<&'s mut ShardProgress>,
    /// Where drafts go while the step makes one shard's part of its results.
    pub(super) shard_part: Option<CheckpointScope>,
}

impl<'s, 'a> StepContext<'s, 'a> {
    pub fn new(
        job: &'s JobContext<'a>,
        table: &'s mut ValueTable<'a>,
        bound: BoundStep<'a>,
        sharding: Option<&'s mut ShardProgress>,
    ) -> Self {
        let checkpoint = checkpoints::step(&job.checkpoint, bound.index);
        // Another run may fuse otherwise, and work on some rows must not pass for work on all.
        let work = checkpoint.child("work");
        let work = match bound.chooser {
            Some(chooser) => work.child("chosen").child(chooser),
            None => work,
        };
        Self {
            job,
            table,
            checkpoint: work,
            drafts: Drafts::new(checkpoint, bound.is_ranked),
            bound,
            execution: Execution::plain(&job.host),
            fetched: Vec::new(),
            names_results: None,
            choices: Vec::new(),
            sharding,
            shard_part: None,
        }
    }

    /// Returns a context in which to plan the step again, against the operands fetched so far.
    pub fn planning(&self) -> PlanContext<'_, 'a> {
        let context = PlanContext::new(self.job, self.table, &self.bound, PlanMode::Execute);
        context.with_fetched(&self.fetched).for_shard(self.shard())
    }

    /// Returns the scope of all that the step keeps, its results included.
    pub(super) fn step_checkpoint(&self) -> CheckpointScope {
        checkpoints::step(&self.job.checkpoint, self.bound.index)
    }

    /// Returns this run's shard, if the step is divided among shards.
    pub fn shard(&self) -> Option<Shard> {
        self.job.shard.filter(|_| self.sharding.is_some())
    }

    /// Returns whether the step is divided, and cannot end until other shards have done their parts.
    pub fn awaits_shards(&self) -> bool {
        self.sharding.as_ref().is_some_and(|sharding| sharding.has_stopped())
    }

    /// Returns a context for storage that has the whole budget.
    pub fn io(&self) -> IoContext<'s> {
        self.job.io()
    }

    /// Returns a context for computing on the step's devices.
    pub fn exec(&self) -> ExecContext<'s> {
        self.job.exec(self.execution.machine)
    }

    /// Fetches a sparse operand, as its view shows it. An edge list that has no size of its own takes
    /// that of the `features`.
    pub fn graph(&mut self, operand: &Operand, features: Option<u64>) -> Result<Graph<'a>> {
        let key = self.bound.key(operand).clone();
        let (mut graph, nodes) = self.imported(&key, features)?;
        if operand.transpose && !graph.stats().symmetric {
            graph = self
                .graph_form(&key, GraphForm::Transposed(nodes), |to, io| graph.transpose(to, io))?;
        }
        let loops = operand.self_loops.unwrap_or(SelfLoops::Keep);
        let norm = operand.norm.unwrap_or(Norm::None);
        let graph = materialize(graph, &self.planning().name(operand), loops, norm, self.io())?;
        self.substitute(operand, graph.clone().into());
        Ok(graph)
    }

    /// Fetches the transpose of a sparse operand, as [`graph`](Self::graph) does the operand.
    pub fn transposed_graph(
        &mut self,
        operand: &Operand,
        features: Option<u64>,
    ) -> Result<Graph<'a>> {
        if *operand == operand.bare() {
            return self.graph(&operand.bare().transpose(!operand.transpose), features);
        }
        // A view's loops and scaling come after its own transpose, and so before this one.
        let graph = self.graph(operand, features)?;
        Ok(Graph::Stored(graph.transpose(self.io().scratch_file()?, self.io())?))
    }

    /// Fetches a sparse operand at its own size, and says whether it is an edge list that has none.
    /// Planning goes on seeing the size at which the step may have fetched the same value before.
    pub fn graph_apart(&mut self, operand: &Operand) -> Result<(Graph<'a>, bool)> {
        let fetched = std::mem::take(&mut self.fetched);
        let is_unsized = self.planning().is_unsized(operand);
        let graph = self.graph(operand, None);
        self.fetched = fetched;
        Ok((graph?, is_unsized))
    }

    /// Returns a sparse value under no view, and the size that it took from the `features`, if any.
    pub(super) fn imported(
        &mut self,
        key: &ValueKey,
        features: Option<u64>,
    ) -> Result<(Graph<'a>, Option<u64>)> {
        match self.table.values[key].clone() {
            Value::Graph(graph) => Ok((graph, None)),
            Value::Listed(listed) => {
                let nodes = features.filter(|_| !listed.shape_known());
                let import =
                    |to, io: IoContext<'_>| Ok(listed.import(nodes, to, Codec::Raw, None, io)?);
                Ok((self.graph_form(key, GraphForm::Imported(nodes), import)?, nodes))
            }
            _ => unreachable!("planning checked that the operand is sparse"),
        }
    }

    /// Fetches two sparse operands. An edge list that has no size of its own takes the other
    /// operand's, and two such lists take the larger.
    pub fn graphs(&mut self, [a, b]: [&Operand; 2]) -> Result<[Graph<'a>; 2]> {
        let [left, right] = [self.planning().sparse(a)?, self.planning().sparse(b)?];
        let mut stats =
            |operand: &Operand| self.graph(&operand.bare(), None).map(|graph| *graph.stats());
        let sizes = if left.shape_known {
            [None, Some(stats(a)?.columns)]
        } else if right.shape_known {
            [Some(stats(b)?.rows), None]
        } else {
            let [left, right] = [stats(a)?.rows, stats(b)?.rows];
            [(left < right).then_some(right), (right < left).then_some(left)]
        };
        // Planning asks about each operand without its view too, so both are fetched.
        let mut fetch = |operand: &Operand, size| {
            self.graph(&operand.bare(), size)?;
            self.graph(operand, size)
        };
        Ok([fetch(a, sizes[0])?, fetch(b, sizes[1])?])
    }

    /// Fetches a dense operand, as its view shows it. A sparse one has its zeros written out.
    pub fn dense(&mut self, operand: &Operand) -> Result<Dense<'a>> {
        let (matrix, nominal) = match self.table.values[self.bound.key(operand)].clone() {
            Value::Dense { matrix, nominal } if operand.transpose => (matrix.transposed(), nominal),
            Value::Dense { matrix, nominal } => (matrix, nominal),
            _ => self.densified(operand).map(|matrix| (matrix.clone(), matrix.dtype()))?,
        };
        self.substitute(operand, Value::Dense { matrix: matrix.clone(), nominal });
        Ok(matrix)
    }

    /// Makes planning see `value` wherever the step names `operand`.
    pub fn substitute(&mut self, operand: &Operand, value: Value<'a>) {
        self.fetched.push((operand.clone(), value));
    }

    /// Makes planning see the operands as they are in the table again.
    pub(super) fn forget_fetched(&mut self) {
        self.fetched.clear();
    }

    /// Returns an operand's metadata. An operation may have fetched the operand with other loops or
    /// scaling, and that settles its size too.
    pub(super) fn fetched_meta(&self, operand: &Operand) -> Result<ValueMeta> {
        match self.fetched.iter().find(|(fetched, _)| fetched.bare() == operand.bare()) {
            Some((_, value)) => Ok(value.meta()),
            None => self.planning().meta(operand),
        }
    }

    /// Imports the operands whose sizes were only `guessed`, and has `check` plan the step in silence
    /// against their true sizes. The operation then starts with nothing fetched.
    pub fn check_with_true_sizes(
        &mut self,
        guessed: SizeGuesses<'_>,
        check: impl FnOnce(&PlanContext<'_, 'a>) -> Result<StepPlan>,
    ) -> Result<()> {
        for operand in &guessed.densified {
            self.graph(operand, None)?;
        }
        if let Some(factors) = guessed.factors {
            self.graphs(factors)?;
        }
        check(&self.planning().in_silence())?;
        self.fetched.clear();
        Ok(())
    }

    /// Writes a sparse operand out with its zeros. Later steps reuse the copy, unless the view
    /// changes the loops or the scaling.
    fn densified(&mut self, operand: &Operand) -> Result<Dense<'a>> {
        let key = (self.bound.key(operand).clone(), operand.transpose);
        let is_reusable = *operand == operand.bare();
        if let Some(matrix) = self.table.densified.get(&key).filter(|_| is_reusable) {
            return Ok(matrix.clone());
        }
        let (graph, exec) = (self.graph(operand, None)?, self.exec());
        self.planning().note_densifying(operand);
        let shape = Shape::new(&[graph.stats().rows, graph.stats().columns]).map_err(Error::job)?;
        let matrix = exec.scratch(shape, graph.stats().weights.unwrap_or(Dtype::F32))?;
        densify(&exec, &graph, &matrix)?;
        if is_reusable {
            self.table.densified.insert(key, matrix.clone());
        }
        Ok(matrix)
    }

    /// Returns a form of a sparse value. `make` writes it, unless an earlier step, run or shard has.
    fn graph_form(
        &mut self,
        key: &ValueKey,
        form: GraphForm,
        make: impl FnOnce(File, IoContext<'_>) -> Result<Store>,
    ) -> Result<Graph<'a>> {
        if let Some(graph) = self.table.graph_forms.get(&(key.clone(), form)) {
            return Ok(graph.clone());
        }
        let graph = self.job.make_graph_form(key, form, self.io(), make)?;
        self.table.graph_forms.insert((key.clone(), form), graph.clone());
        Ok(graph)
    }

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
        match self.names_results.filter(|_| has_place) {
            Some(op) => op.result_ids(ResultName::Main, self),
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
