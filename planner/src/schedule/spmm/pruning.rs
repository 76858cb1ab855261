//! When only some rows of the results are wanted, an earlier hop needs only the rows that the next
//! one reads. Finding them takes a pass over the graph, so each hop is pruned only where that pays.

use super::SpmmProblem;

/// The most hops that have a subgraph of their own.
pub const MOST_PRUNED_HOPS: u64 = 16;

/// Rows with many entries are the likeliest to be read, so the rows that a hop needs have more than their
/// share of the entries. In a power-law graph it is as if they were drawn this many times as often.
const HUB_BIAS: f64 = 1.7;

/// The part of the graph that a hop computes.
#[derive(Clone, Copy, Debug)]
pub struct Coverage {
    pub rows: f64,
    pub entries: f64,
}

impl Coverage {
    pub const ALL: Self = Self { rows: 1.0, entries: 1.0 };
}

/// The shares of the hops that are expected to be pruned, from the last one backwards, if entries point
/// at rows at random. The run itself decides by the true counts.
pub fn expected_shares(problem: &SpmmProblem, pays: impl Fn(Coverage) -> bool) -> Vec<Coverage> {
    let Some(picked) = problem.picked else { return Vec::new() };
    let rows = problem.graph.rows.max(1) as f64;
    let mean_degree = problem.graph.nnz as f64 / rows;
    let last = Coverage { rows: picked as f64 / rows, entries: picked as f64 / rows };

    let earlier = |later: &Coverage| {
        let reached = |draws: f64, own: f64| 1.0 - (1.0 - own) * (-draws).exp();
        let draws = later.entries * mean_degree;
        let share = Coverage {
            rows: reached(draws, later.rows),
            entries: reached(HUB_BIAS * draws, later.entries),
        };
        pays(share).then_some(share)
    };
    let most = problem.hops.min(MOST_PRUNED_HOPS) as usize;
    std::iter::successors(Some(last), earlier).take(most).collect()
}
