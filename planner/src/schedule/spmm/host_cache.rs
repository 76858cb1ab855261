//! Spends the part of the host's budget that a schedule's own buffers leave.

use super::{Schedule, SpmmProblem, cost};
use crate::schedule::{Machine, quickest};

/// A job that is expected to take longer holds no result in memory, where a kill would lose it.
pub const SHORT_JOB_SECONDS: f64 = 2.0;

/// The memory that is always left for the phases around the hops.
const LEAST_FOR_OTHER_PHASES: u64 = 16 << 20;

/// What stays in the host's memory, rather than going to scratch or being read again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HostCache {
    /// The room for the sparse operand and its subgraphs, which are then read and checked once.
    pub graph_bytes: u64,
    /// The panels of the staged operand that stay in memory. Each that is done with makes room for a
    /// later one, which is read while the panels between are multiplied.
    pub panels: u64,
    /// The bytes of those panels.
    pub panel_bytes: u64,
    /// The bytes of the results, if their panels are put together in memory.
    pub result_bytes: u64,
}

impl HostCache {
    fn bytes(&self) -> u64 {
        self.graph_bytes.saturating_add(self.panel_bytes).saturating_add(self.result_bytes)
    }
}

/// Prices a schedule with each use of the spare memory, and returns it with the fastest. Its passes that
/// copy rows need `copy_bytes` beside whatever is cached.
pub fn spend(
    problem: &SpmmProblem,
    machine: &Machine,
    schedule: Schedule,
    copy_bytes: u64,
) -> Schedule {
    let own_bytes = schedule.forecast.host_bytes - machine.overhead();
    let room =
        machine.spare().saturating_sub(own_bytes.max(copy_bytes).max(LEAST_FOR_OTHER_PHASES));

    let caches_graph = !problem.graph_in_memory && problem.rereads_graph(&schedule);
    let graph_bytes = caches_graph.then(|| problem.resident_graph_bytes());
    let result_bytes = schedule.assembles.then(|| problem.result_bytes());
    let panel_bytes = schedule.staging.map(|staging| {
        let values = problem.graph.columns.saturating_mul(schedule.panels.widest());
        values.saturating_mul(staging.dtype.size() as u64).max(1)
    });

    let with_and_without = |bytes: Option<u64>| [0].into_iter().chain(bytes);
    let choices = with_and_without(graph_bytes).flat_map(|graph_bytes| {
        with_and_without(result_bytes).map(move |result_bytes| (graph_bytes, result_bytes))
    });
    let caches = choices.filter_map(|(graph_bytes, result_bytes)| {
        let left = room.checked_sub(graph_bytes)?.checked_sub(result_bytes)?;
        let panels = panel_bytes.map_or(0, |bytes| (left / bytes).min(schedule.panels.parts()));
        let panel_bytes = panels * panel_bytes.unwrap_or(0);
        Some(HostCache { graph_bytes, panels, panel_bytes, result_bytes })
    });

    let priced = caches.map(|cache| {
        let mut schedule = Schedule { cache, ..schedule.clone() };
        schedule.forecast.host_bytes += cache.bytes();
        schedule.forecast = cost::forecast(problem, machine, &schedule);
        schedule
    });
    let may_be_lost = |schedule: &Schedule| {
        problem.saves_hops
            && schedule.cache.result_bytes > 0
            && schedule.forecast.seconds > SHORT_JOB_SECONDS
    };
    quickest(priced.filter(|schedule| !may_be_lost(schedule)), |schedule| &schedule.forecast)
        .expect("caching nothing is always a choice")
}
