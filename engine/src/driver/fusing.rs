//! Tells the planner what it needs to know to fuse a job's steps, and holds its answer.

use std::{collections::BTreeMap, env};

use spmill_planner::{
    fusion::{self, Access, Group, StepFacts, StepKind},
    job::{ARG, Indices, Operand, ResultName, Role},
    schedule::{ChainSize, Machine},
};
use spmill_storage::IoContext;

use crate::{
    data::{meta::ValueMeta, table::ValueKey},
    ops,
    step::{
        Operation, PlanContext,
        bound::{BoundStep, Destination},
        row_step::{ArgumentSource, RowStep},
    },
};

/// A job's steps in groups, in the order in which those run.
#[derive(Clone, Default)]
pub struct Fusion {
    pub groups: Vec<Group>,
    facts: Vec<StepFacts>,
    /// The rows that each chooser takes.
    chosen: BTreeMap<usize, Indices>,
}

/// One step, as it was planned to run alone.
pub struct Candidate<'s, 'a> {
    pub bound: &'s BoundStep<'a>,
    pub planning: PlanContext<'s, 'a>,
    /// Whether its operands' shapes are known before the job begins.
    pub is_sure: bool,
    pub is_on_gpu: bool,
}

/// What limits fusion throughout a job.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub machine: Machine,
    /// Shards divide products, so a chain before one would be computed by each of them.
    pub is_sharded: bool,
    /// The steps after a product are then matched to its ids, which exist only once it has run.
    pub tracks_ids: bool,
}

impl Fusion {
    /// Lets so many steps run alone.
    pub fn none(steps: usize) -> Self {
        Self { groups: (0..steps).map(Group::single).collect(), ..Self::default() }
    }

    /// Fuses as much as the budget allows, unless `SPMILL_FUSION` is `off`.
    pub fn of(candidates: &[Candidate<'_, '_>], circumstances: Circumstances) -> Self {
        let mut fusion = Self::none(candidates.len());
        if candidates.len() < 2 || env::var_os("SPMILL_FUSION").is_some_and(|set| set == "off") {
            return fusion;
        }
        for candidate in candidates {
            let (facts, chosen) = candidate.facts(circumstances);
            fusion.facts.push(facts);
            fusion.chosen.extend(chosen.map(|rows| (candidate.bound.index, rows)));
        }
        let machine = &circumstances.machine;
        let fits = |chains: &[ChainSize]| ChainSize::all_fit(chains, machine, IoContext::FLOOR.0);
        Self { groups: fusion::groups(&fusion.facts, fits), ..fusion }
    }

    pub fn is_any(&self) -> bool {
        self.groups.iter().any(Group::is_fused)
    }

    /// Gives each chain a pass of its own, which leaves the whole budget to every other step.
    pub fn split(&self) -> Self {
        Self {
            groups: self.groups.iter().cloned().flat_map(Group::split).collect(),
            ..self.clone()
        }
    }

    /// Leaves out the steps that an earlier run has done.
    pub fn retaining(self, outstanding: &[bool]) -> Self {
        let left = self.groups.iter().filter_map(|group| group.retaining(|step| outstanding[step]));
        Self { groups: left.collect(), ..self }
    }

    /// Returns the memory that a group's chains take.
    pub fn room(&self, group: &Group, machine: &Machine) -> u64 {
        ChainSize::room_of_all(&group.chains(&self.facts), machine)
    }

    /// Returns the share of its rows that a link of a group computes, which a chooser may limit.
    pub fn share(&self, group: &Group, step: usize) -> f64 {
        let chooser = if group.before.contains(&step) { group.pivot } else { group.chooser };
        match chooser.map(|chooser| self.facts[chooser].kind) {
            Some(StepKind::Chooser { share, .. }) => share.min(1.0),
            _ => 1.0,
        }
    }

    /// Returns a group's pivot as it runs, if that is limited to the rows of a chooser.
    pub fn limited(&self, group: &Group, pivot: &BoundStep<'_>) -> Option<Box<dyn Operation>> {
        ops::of(&pivot.step.op).with_rows(&self.chosen[&group.chooser?])
    }

    /// Marks the results that are never stored, and lets each pivot read its chooser's lists of rows.
    /// What an earlier fusion marked is undone.
    pub fn apply(&self, steps: &mut [BoundStep<'_>]) {
        let mut last_readers = BTreeMap::new();
        for (number, group) in self.groups.iter().enumerate() {
            last_readers.extend(
                group.steps().flat_map(|step| steps[step].keys()).map(|key| (key.clone(), number)),
            );
        }
        for (number, group) in self.groups.iter().enumerate() {
            for step in group.steps() {
                let bound = &mut steps[step];
                bound.operands.truncate(bound.own_operands);
                for (&name, to) in &mut bound.results {
                    let stays_inside =
                        last_readers.get(&ValueKey::Result(step, name)) == Some(&number);
                    if matches!(to, Destination::Scratch | Destination::Chain(_)) {
                        *to = if stays_inside {
                            Destination::Chain(None)
                        } else {
                            Destination::Scratch
                        };
                    }
                }
            }
            if let Some((pivot, chooser)) = group.pivot.zip(group.chooser) {
                let lists =
                    steps[chooser].operands.iter().filter(|(_, role, _)| *role == Role::Indices);
                let lists = Vec::from_iter(lists.cloned());
                steps[pivot].operands.extend(lists);
            }
        }
    }
}

impl Candidate<'_, '_> {
    /// Describes the step, and returns any rows that it chooses.
    fn facts(&self, circumstances: Circumstances) -> (StepFacts, Option<Indices>) {
        let (op, planning) = (ops::of(&self.bound.step.op), &self.planning);
        let is_stored = |to: &Destination<'_>| !matches!(to, Destination::Scratch);
        let mut facts = StepFacts {
            is_output: self.bound.results.values().any(is_stored),
            is_divided: circumstances.is_sharded && op.is_divisible(planning),
            ..StepFacts::default()
        };
        // A chain runs on the CPU, so it does not take a dense product from a GPU.
        let may_link = self.is_sure && !self.is_on_gpu;
        let row_step = may_link.then(|| op.row_step(planning).ok().flatten()).flatten();
        let may_share = self.is_sure && !circumstances.is_sharded;
        let product = op.sparse_product(planning).filter(|_| may_share);

        if let Some(step) = &row_step {
            let share =
                || step.plan.dense().shape.rows() as f64 / step.arguments[0].shape[0] as f64;
            facts.kind = match step.chosen {
                Some(_) => StepKind::Chooser { size: step.size(), share: share() },
                None => StepKind::RowWise(step.size()),
            };
            facts.reads = self.reads(|operand| access_of(step, operand));
        } else if let Some(product) = product.filter(|product| self.is_matrix(product.x)) {
            let names = Vec::from_iter(self.bound.results.keys().copied());
            let has_one_hop =
                matches!(names[..], [only] if only != ARG && only != ResultName::Hop(0));
            facts.kind = StepKind::Product {
                passes_rows_on: has_one_hop && !facts.is_output && !circumstances.tracks_ids,
                takes_rows: product.has_all_rows,
            };
            facts.reads = self
                .reads(|operand| if operand == product.x { Access::Once } else { Access::Stored });
        } else {
            facts.reads = self.reads(|_| Access::Stored);
        }
        (facts, row_step.and_then(|step| step.chosen))
    }

    fn is_matrix(&self, operand: &Operand) -> bool {
        matches!(self.planning.meta(operand), Ok(ValueMeta::Dense(x)) if x.shape.axes().len() == 2)
    }

    /// Lists the steps whose results it reads. One that it reads in several ways must be stored.
    fn reads(&self, access: impl Fn(&Operand) -> Access) -> Vec<(usize, Access)> {
        let mut reads = BTreeMap::new();
        for (operand, role, key) in &self.bound.operands {
            let &ValueKey::Result(step, _) = key else { continue };
            let is_by_rows = !operand.transpose && *role != Role::Indices;
            let own = if is_by_rows { access(operand) } else { Access::Stored };
            if *reads.entry(step).or_insert(own) != own {
                reads.insert(step, Access::Stored);
            }
        }
        reads.into_iter().collect()
    }
}

fn access_of(step: &RowStep, operand: &Operand) -> Access {
    let is_own =
        |source: &ArgumentSource| matches!(source, ArgumentSource::Operand(own) if own == operand);
    let mut uses = step.arguments.iter().filter(|argument| is_own(&argument.source));
    match uses.all(|argument| argument.moves) && !step.reduced.contains(operand) {
        true if step.chosen.is_some() => Access::Once,
        true => Access::SameRow,
        false => Access::Stored,
    }
}
