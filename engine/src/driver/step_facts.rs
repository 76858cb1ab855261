//! Tells the planner what it needs to know of each step, so that it can fuse a job's steps.

use std::collections::BTreeMap;

use spmill_planner::{
    fusion::{Access, StepFacts, StepKind},
    job::{ARG, Indices, Operand, ResultName, Role},
    schedule::Machine,
};

use crate::{
    data::{meta::ValueMeta, table::ValueKey},
    ops,
    step::{
        PlanContext,
        bound::{BoundStep, Destination},
        row_step::{ArgumentSource, RowStep},
    },
};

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

impl Candidate<'_, '_> {
    /// Describes the step, and returns any rows that it chooses.
    pub fn facts(&self, circumstances: Circumstances) -> (StepFacts, Option<Indices>) {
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
