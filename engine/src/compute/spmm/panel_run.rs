//! What is left to do of a product: which columns, and from which hop.
//!
//! Columns are independent, so each *panel run* takes some of them through all the hops that they lack.
//! In a fresh job the runs are the schedule's panels. A resumed job cuts those again wherever earlier
//! work ends, and starts each from the last hop that was saved, or that a result holds unrounded.

use std::{collections::BTreeSet, ops::Range};

use spmill_matrix::{BlockMut, Dtype, Shape, Split};
use spmill_planner::schedule::{Schedule, SpmmProblem};
use spmill_storage::{IoContext, checkpoint::CheckpointScope, dense::Dense};

use super::{
    column_slice::ColumnSlice,
    result::Results,
    saved_hops::{HopState, SavedHops},
};
use crate::{
    Error, Result,
    compute::{copy::fill, fetch::fetch},
    data::row_values::RowValues,
    exec::host::ExecContext,
};

pub struct PanelRun<'a> {
    pub columns: Range<u64>,
    /// What it goes on from, if not hop 0.
    pub start: Option<HopState<'a>>,
    /// The last hop that it lacks.
    pub last: u64,
}

impl PanelRun<'_> {
    /// The hops that it has behind it.
    pub fn hops_done(&self) -> u64 {
        self.start.as_ref().map_or(0, |start| start.number)
    }
}

/// The runs that are left, in the order of their columns. Saved hops that none of them uses are deleted.
pub fn remaining<'a>(
    problem: &SpmmProblem,
    schedule: &Schedule,
    results: &Results<'a>,
    saved_hops: &SavedHops,
    io: IoContext<'_>,
) -> Result<Vec<PanelRun<'a>>> {
    let saved = saved_hops.complete(io)?;
    let mut edges: BTreeSet<u64> = schedule.panels.iter().map(|panel| panel.start).collect();
    edges.insert(problem.width);
    edges.extend(results.iter().flat_map(|(_, result)| result.finished_edges()));
    edges.extend(saved.iter().flat_map(|(columns, _)| [columns.start, columns.end]));

    let ranges = edges.iter().zip(edges.iter().skip(1)).map(|(&start, &end)| start..end);
    let runs: Vec<_> =
        ranges.filter_map(|columns| run_of(columns, problem, results, &saved)).collect();

    saved_hops.retain(|number, columns| {
        let first = runs.partition_point(|run| run.columns.start < columns.start);
        let mut within = runs[first..].iter().take_while(|run| run.columns.end <= columns.end);
        within.any(|run| {
            let goes_on_with_it = number > run.hops_done() && run.columns == *columns;
            number == run.hops_done() || goes_on_with_it
        })
    });
    Ok(runs)
}

/// The run of some columns, unless the results have all of them.
fn run_of<'a>(
    columns: Range<u64>,
    problem: &SpmmProblem,
    results: &Results<'a>,
    saved: &[(Range<u64>, HopState<'static>)],
) -> Option<PanelRun<'a>> {
    let lacking = results.iter().filter(|(_, result)| !result.unwritten(&columns).is_empty());
    let lacking_hops = lacking.map(|(output, _)| output.hop(problem));
    let (first, last) = (lacking_hops.clone().min()?, lacking_hops.max()?);

    let from_results = results.iter().filter(|(_, result)| result.can_restart(problem)).filter_map(
        |(output, result)| {
            Some(HopState {
                number: output.hop(problem),
                operand: result.slice(&columns).filter(|slice| slice.matrix.is_written())?,
                running_sum: None,
                is_result: true,
                checkpoint: CheckpointScope::NONE,
            })
        },
    );
    let covering =
        saved.iter().filter(|(own, _)| own.start <= columns.start && columns.end <= own.end);
    let from_saved = covering.map(|(own, state)| HopState {
        operand: state.operand.narrowed(own, &columns),
        running_sum: state.running_sum.as_ref().map(|sum| sum.narrowed(own, &columns)),
        checkpoint: if *own == columns { state.checkpoint.clone() } else { CheckpointScope::NONE },
        ..*state
    });
    let usable = from_results.chain(from_saved).filter(|state| state.number < first);
    let start = usable.max_by_key(|state| state.number);
    Some(PanelRun { columns, start, last })
}

/// Gives each run that goes on from an earlier one an operand that is scaled, is of `dtype`, and is a
/// panel of its own.
pub fn restage(
    runs: &mut [PanelRun<'_>],
    scales: Option<&RowValues>,
    dtype: Dtype,
    exec: &ExecContext<'_>,
) -> Result<()> {
    for neighbours in runs.chunk_by_mut(can_share_a_pass) {
        let Some(HopState { operand, is_result, .. }) = neighbours[0].start.clone() else {
            continue;
        };
        let (from, width, count) =
            (&operand.matrix, operand.width() as u64, neighbours.len() as u64);
        let scales = scales.filter(|_| is_result);
        let is_a_panel = from.panels().parts() == 1 && width == from.shape().columns();
        if scales.is_none() && from.dtype() == dtype && is_a_panel {
            continue;
        }
        let shape = Shape::new(&[from.shape().rows(), count * width]).map_err(Error::job)?;
        let panels = Split::even(count * width, count);
        let staged = Dense::scratch(exec.io.scratch_file()?, shape, dtype, panels);
        let source = |row, rows: BlockMut<'_>| {
            Ok(fetch(exec.cpu.isa, from, [row, operand.columns.start], rows)?)
        };
        fill(exec, "laying out a saved hop", from.dtype(), source, scales, &staged)?;

        let starts = neighbours.iter_mut().flat_map(|run| &mut run.start);
        for (start, columns) in starts.zip(panels.iter()) {
            start.operand = ColumnSlice::of(&staged, &columns);
        }
    }
    Ok(())
}

/// Whether two runs are of one width, and start from neighbouring columns of one matrix.
fn can_share_a_pass(one: &PanelRun<'_>, next: &PanelRun<'_>) -> bool {
    let (Some(left), Some(right)) = (&one.start, &next.start) else { return false };
    let form = |start: &HopState<'_>| {
        let operand = &start.operand;
        (start.number, start.is_result, operand.width(), operand.matrix.shape().columns())
    };
    one.columns.end == next.columns.start
        && left.operand.columns.end == right.operand.columns.start
        && form(left) == form(right)
}
