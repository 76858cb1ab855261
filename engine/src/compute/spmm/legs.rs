//! What is left to do of a product: which columns, and from which hop.
//!
//! Columns are independent, so each *leg* takes some of them through all the hops that they lack. In
//! a fresh run the legs are the schedule's panels. A later run cuts those again wherever earlier work
//! ends, and starts each from the last hop that was saved, or that a result holds unrounded.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use spmill_matrix::{BlockMut, Shape, Split};
use spmill_planner::schedule::{Schedule, SpmmProblem};
use spmill_storage::{IoContext, checkpoint::CheckpointScope, dense::Dense};

use super::{RowValues, SpmmOutput, hop::Strip, target::Target};
use crate::{
    Error, Result,
    compute::{copy::fill, fetch::fetch},
    exec::host::ExecContext,
};

pub type Targets<'a> = BTreeMap<SpmmOutput, Target<'a>>;

pub struct Leg<'a> {
    pub columns: Range<u64>,
    /// What it goes on from, if not hop 0.
    pub start: Option<Start<'a>>,
    /// The last hop that it lacks.
    pub last: u64,
}

/// The state of some columns after a hop.
#[derive(Clone)]
pub struct Start<'a> {
    pub number: u64,
    /// The operand of the next hop.
    pub operand: Strip<'a>,
    /// The weighted sum so far, if there is one.
    pub running: Option<Strip<'a>>,
    /// Whether the operand is a result, and so is still to be scaled.
    is_result: bool,
    /// Where it is saved, if it is for these very columns.
    pub checkpoint: CheckpointScope,
}

/// The hops that are saved.
pub struct Saves<'w> {
    checkpoint: CheckpointScope,
    work: &'w SpmmProblem,
    /// The rows of the weighted sum, if there is one.
    summed: Option<u64>,
}

impl<'w> Saves<'w> {
    pub fn new(checkpoint: CheckpointScope, work: &'w SpmmProblem, targets: &Targets<'_>) -> Self {
        Self {
            checkpoint,
            work,
            summed: targets.get(&SpmmOutput::Sum).map(|sum| sum.draft().shape().rows()),
        }
    }

    /// The files of one hop, with what they hold already.
    pub fn open(
        &self,
        number: u64,
        columns: &Range<u64>,
        io: IoContext<'_>,
    ) -> Result<Start<'static>> {
        let (checkpoint, width) =
            (self.checkpoint_of(number, columns), columns.end - columns.start);
        checkpoint.set_state(&(number, columns));
        let strip = |name, rows| -> Result<_> {
            let shape = Shape::new(&[rows, width]).map_err(Error::job)?;
            let matrix = Dense::scratch(
                checkpoint.child(name).file(io)?,
                shape,
                self.work.real(),
                Split::even(width, 1),
            );
            Ok(Strip { matrix, columns: 0..width })
        };
        let (operand, running) = (
            strip("operand", self.work.graph.rows)?,
            self.summed.map(|rows| strip("sum", rows)).transpose()?,
        );
        Ok(Start { number, operand, running, is_result: false, checkpoint })
    }

    /// The bytes that saving a hop of some columns takes.
    pub fn bytes(&self, columns: &Range<u64>) -> u64 {
        let rows = self.work.graph.rows + self.summed.unwrap_or(0);
        rows * (columns.end - columns.start) * self.work.real().size() as u64
    }

    /// Whether an earlier run began to save a hop, which is then saved whatever that costs.
    pub fn is_begun(&self, number: u64, columns: &Range<u64>) -> bool {
        self.checkpoint_of(number, columns).state::<(u64, Range<u64>)>().is_some()
    }

    fn checkpoint_of(&self, number: u64, columns: &Range<u64>) -> CheckpointScope {
        self.checkpoint.child(format_args!("{number} {columns:?}"))
    }

    /// Those that earlier runs completed, each with its columns.
    fn complete(&self, io: IoContext<'_>) -> Result<Vec<(Range<u64>, Start<'static>)>> {
        let mut found = Vec::new();
        for (number, columns) in
            self.checkpoint.children().iter().filter_map(CheckpointScope::state)
        {
            let saved = self.open(number, &columns, io)?;
            if [&saved.operand]
                .into_iter()
                .chain(&saved.running)
                .all(|strip| strip.matrix.is_written())
            {
                found.push((columns, saved));
            }
        }
        Ok(found)
    }

    /// Lets go of those that no leg starts from or goes on with.
    fn prune(&self, legs: &[Leg<'_>]) {
        for checkpoint in self.checkpoint.children() {
            let uses = |(number, columns): (u64, Range<u64>)| {
                let first = legs.partition_point(|leg| leg.columns.start < columns.start);
                legs[first..].iter().take_while(|leg| leg.columns.end <= columns.end).any(|leg| {
                    number == leg.after() || number > leg.after() && leg.columns == columns
                })
            };
            if !checkpoint.state().is_some_and(uses) {
                checkpoint.clear();
            }
        }
    }
}

impl Leg<'_> {
    /// The hops that it has behind it.
    pub fn after(&self) -> u64 {
        self.start.as_ref().map_or(0, |start| start.number)
    }
}

/// The legs, in the order of their columns.
pub fn legs<'a>(
    schedule: &Schedule,
    targets: &Targets<'a>,
    saves: &Saves<'_>,
    io: IoContext<'_>,
) -> Result<Vec<Leg<'a>>> {
    let (work, saved) = (saves.work, saves.complete(io)?);
    let mut edges: BTreeSet<u64> =
        schedule.panels.iter().map(|panel| panel.start).chain([work.width]).collect();
    edges.extend(targets.values().flat_map(Target::finished_edges));
    edges.extend(saved.iter().flat_map(|(columns, _)| [columns.start, columns.end]));

    let leg = |columns: Range<u64>| {
        let hop_of = |part: &SpmmOutput| {
            if let &SpmmOutput::Hop(hop) = part { hop.into() } else { work.hops }
        };
        let lacking = targets.iter().filter(|(_, target)| !target.unwritten(&columns).is_empty());
        let hops = lacking.map(|(part, _)| hop_of(part));
        let (first, last) = (hops.clone().min()?, hops.max()?);

        let saved =
            saved.iter().filter(|(own, _)| own.start <= columns.start && columns.end <= own.end);
        let saved = saved.map(|(own, saved)| {
            let part = |strip: &Strip<'a>| {
                Strip::of(&strip.matrix, &(columns.start - own.start..columns.end - own.start))
            };
            let checkpoint =
                if *own == columns { saved.checkpoint.clone() } else { CheckpointScope::NONE };
            Start {
                operand: part(&saved.operand),
                running: saved.running.as_ref().map(part),
                checkpoint,
                ..*saved
            }
        });
        let results = targets.iter().filter(|(_, target)| serves(work, target)).filter_map(
            |(part, target)| {
                let operand = target.strip(&columns).filter(|strip| strip.matrix.is_written())?;
                Some(Start {
                    number: hop_of(part),
                    operand,
                    running: None,
                    is_result: true,
                    checkpoint: CheckpointScope::NONE,
                })
            },
        );
        let start = results
            .chain(saved)
            .filter(|start| start.number < first)
            .max_by_key(|start| start.number);
        Some(Leg { columns, start, last })
    };
    let legs: Vec<_> = edges
        .iter()
        .zip(edges.iter().skip(1))
        .filter_map(|(&start, &end)| leg(start..end))
        .collect();
    saves.prune(&legs);
    Ok(legs)
}

/// Whether the next hop could start from a result, which it can if nothing is rounded or left out.
pub fn serves(work: &SpmmProblem, target: &Target<'_>) -> bool {
    let draft = target.draft();
    work.picked.is_none() && !work.sums_hops && draft.dtype() == work.real() && !draft.in_memory()
}

/// Gives each leg that goes on from an earlier run an operand that is scaled, and is a panel of its own.
pub fn restage(
    legs: &mut [Leg<'_>],
    scales: Option<&RowValues>,
    exec: &ExecContext<'_>,
) -> Result<()> {
    // Neighbours of one width that start from one matrix are copied in one pass over it.
    let follows = |one: &Leg<'_>, next: &Leg<'_>| {
        one.start.as_ref().zip(next.start.as_ref()).is_some_and(|(one, next)| {
            let likeness = |start: &Start<'_>| {
                (
                    start.number,
                    start.is_result,
                    start.operand.width(),
                    start.operand.matrix.shape().columns(),
                )
            };
            likeness(one) == likeness(next) && one.operand.columns.end == next.operand.columns.start
        }) && one.columns.end == next.columns.start
    };
    for run in legs.chunk_by_mut(follows) {
        let Some(Start { operand, is_result, .. }) = run[0].start.clone() else { continue };
        let (from, width, count) = (&operand.matrix, operand.width() as u64, run.len() as u64);
        let scales = scales.filter(|_| is_result);
        if scales.is_none() && from.panels().parts() == 1 && width == from.shape().columns() {
            continue;
        }
        let shape = Shape::new(&[from.shape().rows(), count * width]).map_err(Error::job)?;
        let staged = Dense::scratch(
            exec.io.scratch_file()?,
            shape,
            from.dtype(),
            Split::even(count * width, count),
        );
        let source =
            |row, rows: BlockMut<'_>| fetch(exec.cpu.isa, from, [row, operand.columns.start], rows);
        fill(exec, "laying out a saved hop", from.dtype(), source, scales, &staged)?;
        for (start, columns) in
            run.iter_mut().flat_map(|leg| &mut leg.start).zip(staged.panels().iter())
        {
            start.operand = Strip::of(&staged, &columns);
        }
    }
    Ok(())
}
