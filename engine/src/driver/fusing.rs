//! Holds the groups in which the planner has fused a job's steps, and binds the steps to match.

use std::{collections::BTreeMap, env};

use spmill_planner::{
    fusion::{self, Group, StepFacts, StepKind},
    job::{Indices, Role},
    schedule::{ChainSize, Machine},
};
use spmill_storage::IoContext;

use super::step_facts::{Candidate, Circumstances};
use crate::{
    data::table::ValueKey,
    ops,
    step::{
        Operation,
        bound::{BoundStep, Destination},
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

    /// Returns a pivot as it runs, if that is limited to the rows of a chooser.
    pub fn limited(&self, pivot: &BoundStep<'_>) -> Option<Box<dyn Operation>> {
        ops::of(&pivot.step.op).with_rows(&self.chosen[&pivot.chooser?])
    }

    /// Marks the results that are never stored, and gives each pivot its chooser and that step's lists
    /// of rows. What an earlier fusion marked is undone.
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
                bound.chooser = None;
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
                steps[pivot].chooser = Some(chooser);
            }
        }
    }
}
