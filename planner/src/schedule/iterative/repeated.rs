//! One product that is computed again and again, with another operand each time.

use crate::{
    job::Chunks,
    schedule::{
        DenseSchedule, DenseWork, Machine, Problem, Schedule, SpmmProblem, Summary, Traversal,
    },
};

/// The room for faster layouts of a graph, as a multiple of the graph's own.
const LAYOUT_ROOM: u64 = 3;

/// What stays in memory from one product to the next.
#[derive(Clone, Copy, Debug)]
pub struct Holding {
    /// The vectors, which are otherwise in scratch.
    pub vectors: bool,
    /// A graph that is in a store.
    pub graph: bool,
    /// Faster layouts of a graph in memory, which multiply vectors in memory with no pipeline.
    pub layouts: bool,
}

impl Holding {
    /// The choices on a machine. Of two that are priced alike, the earlier is the better.
    pub(super) fn choices(machine: &Machine) -> impl Iterator<Item = Self> + use<> {
        let everything = Self { vectors: true, graph: true, layouts: true };
        let others = [(true, true), (true, false), (false, true), (false, false)]
            .map(|(vectors, graph)| Self { vectors, graph, layouts: false });
        machine.gpu.is_none().then_some(everything).into_iter().chain(others)
    }
}

/// A product of one hop, whose operand and result are vectors.
#[derive(Clone, Copy, Debug)]
pub enum Repeated {
    /// The matrix is sparse.
    Sparse(SpmmProblem),
    /// It is dense.
    Dense(DenseWork),
}

/// How a repeated product runs.
#[derive(Clone, Debug)]
pub enum RepeatedSchedule {
    /// The matrix is sparse.
    Sparse {
        /// The product, with its operands where they are held.
        problem: SpmmProblem,
        /// How that runs.
        schedule: Schedule,
        /// The room for the graph.
        graph_bytes: u64,
        /// The room for faster layouts of it.
        layout_bytes: u64,
    },
    /// It is dense.
    Dense(DenseWork, DenseSchedule),
}

impl Repeated {
    /// The bytes of the graph, and of its layouts, that a holding keeps.
    fn room(&self, holding: Holding) -> [u64; 2] {
        let Self::Sparse(problem) = self else { return [0; 2] };
        let bytes = problem.resident_graph_bytes();
        [
            if holding.graph && !problem.graph_in_memory { bytes } else { 0 },
            if holding.layouts && problem.is_plain() {
                bytes.saturating_mul(LAYOUT_ROOM)
            } else {
                0
            },
        ]
    }

    pub(super) fn held_bytes(&self, holding: Holding) -> u64 {
        self.room(holding).into_iter().fold(0, u64::saturating_add)
    }

    /// Schedules it on what is left of the machine, and returns the summary of so many `products`.
    pub(super) fn schedule(
        self,
        holding: Holding,
        left: &Machine,
        given: Chunks,
        products: u64,
    ) -> Option<(RepeatedSchedule, Summary)> {
        let [graph_bytes, layout_bytes] = self.room(holding);
        match self {
            Self::Sparse(mut problem) => {
                (problem.x.in_memory, problem.out.in_memory) = (holding.vectors, holding.vectors);
                if graph_bytes > 0 {
                    problem.graph_in_memory = true;
                    problem.graph.weights = problem.graph.weights.map(|_| problem.real());
                }
                let schedule = problem.fastest(left, given)?;
                let forecast = match schedule.traversal {
                    Traversal::Panel { .. } => schedule.forecast.repeated(products),
                    // Tiles are read in place of the graph, and are cut only once.
                    Traversal::Inner(_) if graph_bytes > 0 => return None,
                    Traversal::Inner(_) => problem.forecast_of_hops(products, left, &schedule),
                };
                let summary = Summary { forecast, ..SpmmProblem::summary(&schedule) };
                let schedule =
                    RepeatedSchedule::Sparse { problem, schedule, graph_bytes, layout_bytes };
                Some((schedule, summary))
            }
            Self::Dense(mut work) => {
                (work.w.in_memory, work.out.in_memory) = (holding.vectors, holding.vectors);
                let schedule = work.fastest(left, given)?;
                let forecast = schedule.forecast.repeated(products);
                let summary = Summary { forecast, ..DenseWork::summary(&schedule) };
                Some((RepeatedSchedule::Dense(work, schedule), summary))
            }
        }
    }
}
