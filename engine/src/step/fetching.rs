//! How an operation fetches its operands while it executes. Planning then sees them as they were fetched.

use spmill_matrix::{Codec, Norm, SelfLoops};
use spmill_planner::job::Operand;
use spmill_storage::{File, IoContext, Store, dense::Dense};

use super::{
    context::StepContext, guesses::SizeGuesses, plan::StepPlan, plan_context::PlanContext,
};
use crate::{
    Result,
    compute::{copy::densify, spmm::materialize},
    data::{
        graph::Graph,
        meta::{DenseMeta, ValueMeta},
        table::{GraphForm, ValueKey},
        value::Value,
    },
};

impl<'a> StepContext<'_, 'a> {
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
        self.forget_fetched();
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
        let DenseMeta { shape, place, .. } = self.planning().dense(operand)?;
        let matrix = exec.scratch(shape, place.dtype)?;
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
}
