//! For each hop, its graph and how that is cut into tasks.

use spmill_matrix::Dtype;
use spmill_planner::{
    cut::{self, Chunk, Weights},
    schedule::{Schedule, SpmmProblem, Traversal},
};
use spmill_storage::IoContext;

use super::{
    normalization::RowFactors,
    pruning::PrunedHop,
    tiles::{RowBlock, Tiles},
    tiling,
};
use crate::{
    Result,
    compute::select::RowSelection,
    data::{cached_graph::CachedGraph, graph::Graph, row_values::RowValues},
};

/// A store that is read several times keeps its list of row chunks, if it has no more than this.
const MOST_LISTED_CHUNKS: u64 = 2048;

/// The plans of all the hops.
pub struct HopPlans<'a> {
    hops: u64,
    /// This serves every hop that computes all rows.
    whole: Option<HopPlan<'a>>,
    /// These serve the hops that do not, from the last one backwards.
    pruned: Vec<HopPlan<'a>>,
}

pub struct HopPlan<'a> {
    graph: Graph<'a>,
    cached: Option<CachedGraph>,
    /// These have a value for each row that the hop computes.
    pub factors: RowFactors,
    /// Which rows of the whole graph those are, and where they are in the operand, if not all.
    pub nodes: Option<RowSelection>,
    pub own_at: Option<RowValues>,
    /// Where the results' rows are among the hop's, if it computes others too.
    pub sieve: Option<RowSelection>,
    /// For each row, what turns an entry's position in the subgraph into its position in the whole graph.
    pub shifts: Option<RowValues>,
    pub tasks: Tasks,
}

/// How a hop is cut.
pub enum Tasks {
    /// The operand is resident, and so many row chunks of equal work are cut as they are needed.
    Chunks { weights: Weights, count: u64 },
    /// The same chunks, cut once.
    Listed(Vec<Chunk>),
    /// The operand streams past in windows, each with its tiles.
    Tiles(Tiles),
}

impl<'a> HopPlans<'a> {
    pub fn new(
        graph: &Graph<'a>,
        factors: RowFactors,
        picks: Option<&RowSelection>,
        pruned: Vec<PrunedHop>,
        (problem, schedule): (&SpmmProblem, &Schedule),
        io: IoContext<'_>,
    ) -> Result<Self> {
        // A pruned hop's columns depend on whether the hop before it is pruned, and so do its tiles.
        let checkpoint = io.checkpoint.only_child(pruned.len());
        let tasks = |graph: &Graph<'_>, name: u64| {
            let io = IoContext { checkpoint: &checkpoint.child(name), ..io };
            Tasks::new(graph, problem, schedule, io)
        };
        let whole = |tasks| HopPlan {
            graph: graph.clone(),
            cached: None,
            factors: factors.clone(),
            nodes: None,
            own_at: None,
            sieve: picks.cloned(),
            shifts: None,
            tasks,
        };
        let has_whole_hops = (pruned.len() as u64) < problem.hops;
        let whole = has_whole_hops.then(|| tasks(graph, 0).map(whole)).transpose()?;

        let numbers = (1..=problem.hops).rev();
        let pruned = pruned.into_iter().zip(numbers).map(|(hop, number)| {
            Ok(HopPlan {
                tasks: tasks(&hop.graph, number)?,
                graph: hop.graph,
                cached: None,
                factors: factors.select(&hop.nodes, number < problem.hops, io)?,
                nodes: Some(hop.nodes),
                own_at: Some(hop.own_at),
                sieve: hop.sieve,
                shifts: hop.shifts,
            })
        });
        Ok(Self { hops: problem.hops, whole, pruned: pruned.collect::<Result<_>>()? })
    }

    /// The plan of a hop, counted from 1.
    pub fn of(&self, number: u64) -> &HopPlan<'a> {
        let pruned = self.pruned.get((self.hops - number) as usize);
        pruned.or(self.whole.as_ref()).expect("each hop has a plan")
    }

    /// The rows that each pruned hop computes, from the last one backwards.
    pub fn pruned_rows(&self) -> Vec<u64> {
        self.pruned.iter().map(|plan| plan.graph.stats().rows).collect()
    }

    /// Reads as many of the graphs into memory as fit `room`, with their weights as `real`.
    pub fn cache_graphs(&mut self, mut room: u64, real: Dtype, io: IoContext<'_>) -> Result<()> {
        for plan in self.whole.iter_mut().chain(self.pruned.iter_mut().rev()) {
            if let Graph::Stored(store) = &plan.graph
                && let Some(left) = room.checked_sub(CachedGraph::bytes(store.stats(), real))
            {
                plan.cached = Some(CachedGraph::read(store, real, io.progress)?);
                room = left;
            }
        }
        Ok(())
    }
}

impl HopPlan<'_> {
    pub fn graph(&self) -> Graph<'_> {
        self.cached.as_ref().map_or_else(|| self.graph.clone(), CachedGraph::graph)
    }
}

impl Tasks {
    /// Cuts the planned graph as the schedule says, or a subgraph of it into as many fewer chunks.
    fn new(
        graph: &Graph<'_>,
        problem: &SpmmProblem,
        schedule: &Schedule,
        io: IoContext<'_>,
    ) -> Result<Self> {
        let share_of_chunks = |part: u128, whole: u128| {
            (part * u128::from(schedule.row_chunks)).div_ceil(whole) as u64
        };
        match schedule.traversal {
            Traversal::Panel { weights } => {
                let count =
                    share_of_chunks(weights.total(graph.stats()), weights.total(&problem.graph));
                let is_read_again = problem.hops * schedule.panels.parts() > 1;
                if matches!(graph, Graph::Stored(_)) && is_read_again && count <= MOST_LISTED_CHUNKS
                {
                    return chunks(graph, weights, count).collect::<Result<_>>().map(Self::Listed);
                }
                Ok(Self::Chunks { weights, count })
            }
            Traversal::Inner(grid) => {
                let count =
                    share_of_chunks(graph.stats().segments.into(), problem.graph.segments.into());
                tiling::cut(graph, problem, count, grid, io).map(Self::Tiles)
            }
        }
    }
}

/// Cuts a graph into `count` row chunks, lazily.
pub fn chunks<'a>(
    graph: &Graph<'a>,
    weights: Weights,
    count: u64,
) -> impl Iterator<Item = Result<Chunk>> + Send + use<'a> {
    let mut reader = graph.reader();
    cut::chunks(*graph.stats(), weights, count, move |first, into| Ok(reader.offsets(first, into)?))
}

/// Makes a block of each chunk, or of several that meet inside a row.
pub fn row_blocks(
    chunks: impl Iterator<Item = Result<Chunk>> + Send,
) -> impl Iterator<Item = Result<RowBlock<Vec<Chunk>>>> + Send {
    let mut open = Vec::new();
    let mut close_block = move |chunk @ Chunk(_, end): Chunk| {
        open.push(chunk);
        (end.within == 0).then(|| RowBlock { end_row: end.row, tasks: std::mem::take(&mut open) })
    };
    chunks.filter_map(move |chunk| chunk.map(&mut close_block).transpose())
}
