//! Spends the part of a GPU's memory that a schedule's own buffers leave, on the sparse operand.

use super::{Schedule, SpmmProblem};
use crate::schedule::{Machine, ring::PADDING};

/// The host lists the chunks that a GPU keeps, so there must not be too many.
const MOST_CHUNKS: u64 = 8192;

/// Gives a schedule room for as much of the graph as fits, if it reads that more than once.
pub fn spend(problem: &SpmmProblem, machine: &Machine, mut schedule: Schedule) -> Schedule {
    if let Some(gpu) = machine.gpu
        && problem.rereads_graph(&schedule)
        && schedule.row_chunks <= MOST_CHUNKS
    {
        let wanted = problem.with_subgraphs(graph_bytes(problem, &schedule));
        // Even an empty buffer takes a byte.
        let room = gpu.memory.saturating_sub(schedule.forecast.device_bytes + PADDING);
        schedule.resident.graph_bytes = wanted.min(room);
        schedule.forecast.device_bytes += schedule.resident.graph_bytes;
    }
    schedule
}

/// The share of the graph that stays on the GPU.
pub fn kept_share(problem: &SpmmProblem, schedule: &Schedule) -> f64 {
    (schedule.resident.graph_bytes as f64 / graph_bytes(problem, schedule) as f64).min(1.0)
}

/// The bytes of the graph as tasks hold it. A row has an offset, a place in the order, two flags and
/// two scales, and a segment of a long row has a run.
fn graph_bytes(problem: &SpmmProblem, schedule: &Schedule) -> u64 {
    let (graph, real) = (&problem.graph, problem.real().size() as u64);
    let entries = graph.nnz.saturating_mul(4 + problem.weight_bytes());
    let runs = 12 * 2 * (graph.segments - graph.rows);
    entries.saturating_add(graph.rows * (8 + 2 * real) + runs + schedule.row_chunks * PADDING)
}
