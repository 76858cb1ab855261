//! When only some rows of the results are wanted, each hop needs only the rows that the next one reads.
//!
//! A pruned hop's result has just those rows, in rising order, so the next hop's columns are numbered
//! again to match. That keeps the entries of every row in their order, and so changes no bit.

use spmill_matrix::{Codec, Dtype, SEGMENT};
use spmill_planner::schedule::MOST_PRUNED_HOPS;
use spmill_storage::{Buffer, IoContext, StoreWriter, Unit};

use super::subgraph::{NodeSet, Subgraph, Wanted};
use crate::{
    Result,
    compute::select::RowSelection,
    data::{
        graph::Graph,
        row_values::{RowValues, RowWriter},
    },
};

/// A hop that computes only some rows.
pub struct PrunedHop {
    /// Its columns count the rows of the hop before.
    pub graph: Graph<'static>,
    /// Which rows of the whole graph it computes.
    pub nodes: RowSelection,
    /// Where each of those is among the rows of the hop before.
    pub own_at: RowValues,
    /// Where the results' rows are among its own, unless they are the same.
    pub sieve: Option<RowSelection>,
    /// For each row, what turns an entry's position in the subgraph into its position in the whole graph.
    pub shifts: Option<RowValues>,
}

/// Works backwards from the `last` of so many `hops`, for as long as `pays(rows, entries)` accepts what
/// the hop before would have to compute. Returns the pruned hops, with the last one first.
pub fn prune(
    whole: &Graph<'_>,
    last: Subgraph,
    hops: u64,
    pays: impl Fn(u64, u64) -> bool,
    io: IoContext<'_>,
) -> Result<Vec<PrunedHop>> {
    let (picks, most) = (last.nodes.clone(), hops.min(MOST_PRUNED_HOPS) as usize);
    let (mut pruned, mut subgraph, mut sieve) = (Vec::new(), last, None);
    loop {
        let Subgraph { graph, nodes, shifts, reads } = subgraph;
        let earlier = match reads {
            Some(reads) => rows_if_few(whole, reads, &pays, io)?,
            None => None,
        };
        let Some((earlier_nodes, ranks)) = earlier else {
            pruned.push(PrunedHop { graph, own_at: nodes.0.clone(), nodes, sieve, shifts });
            return Ok(pruned);
        };
        let graph = ranks.renumber(&graph, earlier_nodes.0.len(), io)?;
        pruned.push(PrunedHop { graph, own_at: ranks.of_all(&nodes, io)?, nodes, sieve, shifts });
        sieve = Some(RowSelection(ranks.of_all(&picks, io)?));
        drop(ranks);

        let wanted = Wanted { shifts: false, reads: pruned.len() + 1 < most };
        subgraph = Subgraph::extract(whole, &earlier_nodes, wanted, None, io)?;
    }
}

/// The nodes of `set` as a list, with their ranks, if a hop over only their rows `pays`.
fn rows_if_few(
    whole: &Graph<'_>,
    set: NodeSet,
    pays: impl Fn(u64, u64) -> bool,
    io: IoContext<'_>,
) -> Result<Option<(RowSelection, Ranks)>> {
    let rows = set.words().iter().map(|word| u64::from(word.count_ones())).sum();
    let fewest_entries = 0;
    if !pays(rows, fewest_entries) {
        return Ok(None);
    }
    io.progress.begin("counting the rows that are needed", whole.stats().rows, Unit::Rows);
    let (mut nodes, mut entries) = (RowWriter::new(Dtype::U32, io)?, 0);
    whole.walk(false, io.progress, |segment| {
        if segment.is_last() && set.contains(segment.at.row) {
            nodes.push(segment.at.row as u32)?;
            entries += segment.degree;
        }
        Ok(())
    })?;
    if !pays(rows, entries) {
        return Ok(None);
    }
    Ok(Some((RowSelection(nodes.finish()?), Ranks::new(set)?)))
}

/// Finds a node's place among those of a set.
struct Ranks {
    set: NodeSet,
    /// For each word of the set, the nodes in the words before it.
    before: Buffer,
}

impl Ranks {
    fn new(set: NodeSet) -> Result<Self> {
        let (mut before, mut count) = (Buffer::new(4 * set.words().len())?, 0);
        for (before, word) in bytemuck::cast_slice_mut(&mut before).iter_mut().zip(set.words()) {
            *before = count;
            count += word.count_ones();
        }
        Ok(Self { set, before })
    }

    fn of(&self, node: u32) -> u32 {
        let (word, before) = (node as usize / 64, bytemuck::cast_slice::<_, u32>(&self.before));
        let lower_bits = self.set.words()[word] & ((1 << (node % 64)) - 1);
        before[word] + lower_bits.count_ones()
    }

    fn of_all(&self, nodes: &RowSelection, io: IoContext<'_>) -> Result<RowValues> {
        let mut ranks = RowWriter::new(Dtype::U32, io)?;
        for node in nodes.0.iter() {
            ranks.push(self.of(node?))?;
        }
        ranks.finish()
    }

    /// A copy of `graph` whose columns are their ranks among the set's `count` nodes.
    fn renumber(&self, graph: &Graph<'_>, count: u64, io: IoContext<'_>) -> Result<Graph<'static>> {
        let stats = graph.stats();
        io.progress.begin("numbering the rows that are needed", stats.rows, Unit::Rows);
        let mut writer =
            StoreWriter::new(io.scratch_file()?, [stats.rows, count], stats.weights, Codec::Raw)?;
        let mut ranks = Vec::with_capacity(SEGMENT);
        graph.walk(true, io.progress, |segment| {
            ranks.clear();
            ranks.extend(segment.columns.iter().map(|&column| self.of(column)));
            Ok(writer.push_sorted(segment.at.row as u32, &ranks, segment.weights)?)
        })?;
        Ok(Graph::Stored(writer.finish()?))
    }
}
