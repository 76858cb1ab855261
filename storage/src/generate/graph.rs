//! Random graphs, whose edges draw both their ends independently.
//!
//! In a power-law graph an end is the node of rank n u³, for a uniform u. A node's expected degree
//! then goes as rank^(-2/3), and the share of nodes with degree d as d^(-2.5), as in Chung and Lu's
//! model. A permutation turns ranks into ids, so that hubs are not neighbours in memory.

use spmill_matrix::{Codec, Distribution, Reading};

use super::Random;
use crate::{
    checkpoint::IoContext,
    entries::{BATCH, Entry, EntrySource, EntryStream, Position, ScanRequest, SourceMeta},
    import::import_source,
    io::{File, Result, Unit, WorkerPool},
    store::Store,
};

/// Writes a graph of exactly `edges` unweighted entries to the empty file `to`. Loops and parallel
/// entries may occur by chance.
pub fn generate_graph(
    kind: Distribution,
    nodes: u64,
    edges: u64,
    seed: u64,
    to: File,
    codec: Codec,
    io: IoContext<'_>,
) -> Result<Store> {
    let shuffle = match kind {
        Distribution::PowerLaw => Some(Shuffle::new(nodes, seed)),
        Distribution::Uniform => None,
        other => return Err(to.invalid(format!("a graph is power-law or uniform, not {other}"))),
    };
    if nodes == 0 && edges > 0 {
        return Err(to.invalid(format!("{edges} edges need a node; raise \0--nodes\0")));
    }
    let graph = RandomGraph { nodes, edges, random: Random::new(seed, b"edges   "), shuffle };
    let reading = Reading { nodes: Some(nodes), ..Reading::default() };
    import_source(&graph, to.path(), &reading, to.clone(), codec, None, io)
}

struct RandomGraph {
    nodes: u64,
    edges: u64,
    random: Random,
    /// The permutation from ranks to ids, for a power-law graph.
    shuffle: Option<Shuffle>,
}

impl RandomGraph {
    #[inline]
    fn node(&self, draw: u64) -> u32 {
        // Fractions are in 64-bit fixed point, because floating-point rounding would skip some
        // large ids.
        let times = |a: u64, b: u64| ((u128::from(a) * u128::from(b)) >> 64) as u64;
        let u = self.random.at(draw);
        match &self.shuffle {
            Some(shuffle) => {
                let u_cubed = times(times(u, u), u);
                let rank = times(u_cubed, self.nodes);
                shuffle.apply(rank) as u32
            }
            None => times(u, self.nodes) as u32,
        }
    }
}

impl EntrySource for RandomGraph {
    fn meta(&self) -> SourceMeta {
        let (shape, nnz) = ([self.nodes; 2], self.edges);
        SourceMeta::edges(shape, nnz)
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        io.progress.begin("drawing edges", self.edges, Unit::Entries);
        let done = wanted.from.at;
        io.progress.advance(done)?;
        let shares = io.memory.0 as usize / 2 / (BATCH * size_of::<Entry>());
        let pool = WorkerPool::new(io.threads.min(shares));
        let batch = Vec::new();
        Ok(Box::new(RandomEdges { graph: self, io, pool, done, round: shares * BATCH, batch }))
    }
}

struct RandomEdges<'a> {
    graph: &'a RandomGraph,
    io: IoContext<'a>,
    pool: WorkerPool,
    done: u64,
    /// The number of edges that are drawn at a time.
    round: usize,
    batch: Vec<Entry>,
}

impl EntryStream for RandomEdges<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let graph = self.graph;
        let len = (self.graph.edges - self.done).min(self.round as u64);
        self.batch.resize(len as usize, Entry::at(0, 1.0));
        let shares = self.batch.chunks_mut(BATCH).zip((self.done..).step_by(BATCH));
        self.pool.map(shares, |(share, first)| {
            for (entry, edge) in share.iter_mut().zip(first..) {
                entry.row = graph.node(2 * edge);
                entry.column = graph.node(2 * edge + 1);
            }
        });
        self.done += len;
        self.io.progress.advance(len)?;
        Ok((len > 0).then_some(&mut self.batch))
    }

    fn position(&self) -> Position {
        Position::at(self.done)
    }
}

/// A permutation of `0..len` that needs no table. It permutes the range of the next power of two,
/// and repeats that until the result is below `len` (cycle walking).
struct Shuffle {
    len: u64,
    bits: u32,
    keys: [u64; 3],
}

impl Shuffle {
    fn new(len: u64, seed: u64) -> Self {
        let bits = len.saturating_sub(1).max(1).ilog2() + 1;
        Self { len, bits, keys: [0, 1, 2].map(|round| Random::new(seed, b"shuffle ").at(round)) }
    }

    #[inline]
    fn apply(&self, mut x: u64) -> u64 {
        loop {
            for key in self.keys {
                x = (x ^ key).wrapping_mul(Random::GOLDEN) & u64::MAX >> (64 - self.bits);
                x ^= x >> self.bits.div_ceil(2);
            }
            if x < self.len {
                return x;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shuffle_is_a_permutation() {
        for len in (1..70).chain([1023, 1024, 1025, 100_000]) {
            let shuffle = Shuffle::new(len, len);
            let mut ids: Vec<_> = (0..len).map(|rank| shuffle.apply(rank)).collect();
            ids.sort_unstable();
            assert!(ids.into_iter().eq(0..len));
        }
    }
}
