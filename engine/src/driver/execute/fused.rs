//! Runs a group of fused steps.
//!
//! Each row-wise step is *linked* in its turn: it is matched by id and checked as it would be alone, and
//! its result then stands in the table as a matrix that is computed when it is read. The results that
//! must be stored are all filled in one pass, which is the pivot's if there is one.

use spmill_planner::{fusion::Group, job::ResultName};
use spmill_storage::dense::Dense;

use super::Executor;
use crate::{
    Result,
    data::{ids::fitted, meta::ValueMeta, table::ValueKey},
    driver::ids::ResultIds,
    ops,
    step::{
        Drafts, Execution, StepChain, StepContext,
        bound::{BoundStep, Destination},
        checkpoints,
    },
};

/// A step that is a link of a chain, and is yet to be published.
struct Linked<'a> {
    bound: BoundStep<'a>,
    drafts: Drafts<'a>,
    ids: ResultIds,
    /// The draft of its result, if that is stored.
    stored: Option<Dense<'a>>,
}

/// Returns the results of some links that are stored, and their drafts.
fn stored<'a>(links: &[Linked<'a>]) -> (Vec<ValueKey>, Vec<Dense<'a>>) {
    let own = |link: &Linked<'a>| Some((main_result(&link.bound), link.stored.clone()?));
    links.iter().filter_map(own).unzip()
}

fn main_result(bound: &BoundStep<'_>) -> ValueKey {
    ValueKey::Result(bound.index, ResultName::Main)
}

impl<'a> Executor<'_, 'a> {
    /// Runs a group, whose steps `take` hands over, unless another shard is at work on one of them.
    pub(super) fn run_fused(
        &mut self,
        group: &Group,
        take: &mut dyn FnMut(usize) -> BoundStep<'a>,
    ) -> Result<Execution> {
        let (context, host) = (self.context, &self.context.host);
        let in_step =
            |step: usize| move |error: crate::Error| error.in_step(&context.job.steps[step].name);
        if let Some(sharding) = &mut self.sharding {
            let mut steps = Vec::from_iter(group.steps());
            steps.sort_unstable();
            let scopes = steps.into_iter().map(|step| checkpoints::step(&context.checkpoint, step));
            if !sharding.take_turns(&Vec::from_iter(scopes))? {
                return Ok(Execution::plain(host));
            }
        }

        let (mut before, mut after) = (StepChain::default(), StepChain::default());
        let mut links = Vec::new();
        let of_pivot = host.beside_chains(self.fusion.room(group, &host.machine()), || {
            for &step in &group.before {
                links.push(self.link(take(step), &mut before).map_err(in_step(step))?);
            }
            let mut pivot = group.pivot.map(&mut *take);
            if let Some(product) = pivot.take_if(|_| group.followers().next().is_some()) {
                pivot = Some(self.expect_rows(product, &mut after).map_err(in_step(group.lead()))?);
            }
            for step in group.followers() {
                links.push(self.link(take(step), &mut after).map_err(in_step(step))?);
            }
            let run = |pivot| self.run_pivot(pivot, &after, &links).map_err(in_step(group.lead()));
            pivot.map(run).transpose()
        })?;
        let execution = match of_pivot {
            Some(execution) => execution,
            None => self.run_chain(&after, &links).map_err(in_step(group.lead()))?,
        };

        // Publishing may need the memory that the chains hold.
        drop((before, after));
        for link in &links {
            self.table.values.remove(&main_result(&link.bound));
        }
        for Linked { bound, drafts, ids, .. } in links {
            self.publish(&bound, drafts, ids).map_err(in_step(bound.index))?;
        }
        Ok(execution)
    }

    /// Adds a step to a chain, and drafts its result if that is stored.
    fn link(&mut self, bound: BoundStep<'a>, chain: &mut StepChain<'a>) -> Result<Linked<'a>> {
        let (op, key, tracks_ids) = (ops::of(&bound.step.op), main_result(&bound), self.tracks_ids);
        let mut step = self.begin(bound, false)?;
        let plan = step.link(op, chain)?;
        let (lengths, is_fused) =
            (plan.results[&ResultName::Main].lengths(), plan.dense().is_fused);
        let stored = (!is_fused).then(|| step.draft_dense(plan)).transpose()?;

        let mut ids = ResultIds::new();
        if tracks_ids {
            let own = fitted(op.result_ids(ResultName::Main, &mut step)?, lengths);
            step.table.result_ids.insert(key.clone(), own.clone());
            ids.insert(ResultName::Main, own);
        }
        let StepContext { job, table, bound, drafts, .. } = step;
        table.values.insert(key.clone(), chain.value(&key, job));
        Ok(Linked { bound, drafts, ids, stored })
    }

    /// Tells a chain of the rows that a product will hand over. Its graph is imported now, for its size.
    fn expect_rows(
        &mut self,
        bound: BoundStep<'a>,
        chain: &mut StepChain<'a>,
    ) -> Result<BoundStep<'a>> {
        let op = ops::of(&bound.step.op);
        let mut step = self.begin(bound, false)?;
        let [graph, x] = op.graph_and_features().expect("it is a product");
        let nodes = step.dense(x)?.shape().rows();
        step.graph(&graph.bare(), Some(nodes))?;
        let result = op.plan(&step.planning().in_silence())?.results.pop_first();
        let Some((name, ValueMeta::Dense(meta))) = result else {
            unreachable!("its one result is dense")
        };

        let key = ValueKey::Result(step.bound.index, name);
        chain.expect_rows(key.clone(), meta);
        step.table.values.insert(key.clone(), chain.value(&key, step.job));
        Ok(step.bound)
    }

    /// Runs the pivot, which hands its rows to the chain `after` it if that has any `links`.
    fn run_pivot(
        &mut self,
        mut bound: BoundStep<'a>,
        after: &StepChain<'a>,
        links: &[Linked<'a>],
    ) -> Result<Execution> {
        let (keys, drafts) = stored(links);
        if let Some((&name, to @ Destination::Chain(_))) = bound.results.iter_mut().next() {
            let handed_over = ValueKey::Result(bound.index, name);
            *to =
                Destination::Chain(Some(after.sink(&handed_over, &keys, drafts, self.context)?));
        }
        let (limited, own) = (self.fusion.limited(&bound), ops::of(&bound.step.op));
        let index = bound.index;
        let execution = self.execute(bound, limited.as_deref().unwrap_or(own), false)?;
        if !keys.is_empty() {
            self.table.values.retain(|key, _| !key.is_result_of(index));
        }
        Ok(execution)
    }

    /// Gives a chain a pass of its own.
    fn run_chain(&self, chain: &StepChain<'a>, links: &[Linked<'a>]) -> Result<Execution> {
        let (context, (keys, drafts)) = (self.context, stored(links));
        let given =
            links.iter().filter_map(|link| link.bound.step.chunks.or(context.job.chunks).rows);
        let exec = context.exec(context.host.machine());
        let row_chunks =
            chain.program(&keys, context).fill(&drafts, given.max().unwrap_or(1), &exec)?;
        Ok(Execution { chunks: [row_chunks, 1, 1], ..Execution::plain(&context.host) })
    }
}
