//! Copies some rows of a graph into a graph of their own.

use std::cell::Cell;

use spmill_matrix::{Bytes, Codec, Dtype};
use spmill_storage::{Buffer, IoContext, StoreWriter, Unit};

use super::normalization::{Degrees, Reads};
use crate::{
    Result,
    compute::select::RowSelection,
    data::{
        graph::{BATCH, Graph, Segment},
        row_values::{RowValues, RowWriter},
    },
};

/// A pass that reads most of a graph takes this many entries at a time, if it has this much memory.
/// Short requests would each wait behind the long ones of the layout that runs beside it.
const LONG_BATCH: usize = 1 << 20;
const LONG_BATCH_MEMORY: Bytes = Bytes::mib(48);

/// Some rows of a graph, one after another. Each keeps its segments, and so gives the same bits.
pub struct Subgraph {
    pub graph: Graph<'static>,
    /// Which rows of the whole graph they are.
    pub nodes: RowSelection,
    /// How much further on each row's entries are in the whole graph, if an arg is wanted.
    pub shifts: Option<RowValues>,
    /// The rows of the operand that a hop over it reads, and its own rows.
    pub reads: Option<NodeSet>,
}

/// What is to be found beside the rows themselves.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub shifts: bool,
    /// This is passed over if a bit for each node does not fit the memory.
    pub reads: bool,
}

impl Subgraph {
    /// Takes `nodes` out of `whole`, and sums any `degrees` in the same pass.
    pub fn extract(
        whole: &Graph<'_>,
        nodes: &RowSelection,
        wanted: Wanted,
        degrees: Option<&mut Degrees<'_>>,
        io: IoContext<'_>,
    ) -> Result<Self> {
        let stats = whole.stats();
        let mut degrees = degrees.filter(|degrees| degrees.reads() != Reads::Nothing);
        let rows = if degrees.is_some() { 0..stats.rows } else { nodes.span()? };
        let reads_all = degrees.as_ref().is_some_and(|degrees| degrees.reads() == Reads::Entries);
        io.progress.begin("taking the rows that are needed", rows.end - rows.start, Unit::Rows);

        let shape = [nodes.0.len(), stats.columns];
        let marks = wanted.reads && NodeSet::bytes(stats.columns) <= io.memory.0 / 4;
        let mut copy = RowCopier {
            writer: StoreWriter::new(io.scratch_file()?, shape, stats.weights, Codec::Raw)?,
            shifts: wanted.shifts.then(|| RowWriter::new(Dtype::I64, io)).transpose()?,
            reads: marks.then(|| NodeSet::new(stats.columns)).transpose()?,
            row: 0,
            entries: 0,
        };
        let is_dense = reads_all || nodes.0.len() >= stats.nnz / BATCH as u64;
        let batch = if is_dense && io.memory >= LONG_BATCH_MEMORY { LONG_BATCH } else { BATCH };
        let mut ids = nodes.0.iter::<u32>();
        let next = Cell::new(ids.next().transpose()?);
        let is_next = |row: u64| next.get() == Some(row as u32);
        whole.walk_where(
            rows,
            |row| reads_all || is_next(row),
            batch,
            io.progress,
            |segment| {
                if let Some(degrees) = &mut degrees {
                    degrees.add(&segment)?;
                }
                if is_next(segment.at.row) {
                    copy.add(&segment)?;
                    if segment.is_last() {
                        next.set(ids.next().transpose()?);
                    }
                }
                Ok(())
            },
        )?;
        Ok(Self {
            graph: Graph::Stored(copy.writer.finish()?),
            nodes: nodes.clone(),
            shifts: copy.shifts.map(RowWriter::finish).transpose()?,
            reads: copy.reads,
        })
    }
}

struct RowCopier {
    writer: StoreWriter,
    shifts: Option<RowWriter<u64>>,
    reads: Option<NodeSet>,
    /// The rows and the entries that have been copied.
    row: u32,
    entries: u64,
}

impl RowCopier {
    fn add(&mut self, segment: &Segment<'_>) -> Result<()> {
        if let (Some(shifts), 0) = (&mut self.shifts, segment.at.within) {
            // An empty row's arg is the whole graph's count of entries already.
            shifts.push(if segment.degree == 0 { 0 } else { segment.at.entry - self.entries })?;
        }
        if let Some(reads) = &mut self.reads {
            reads.insert_all(segment.columns);
            reads.insert_all(&[segment.at.row as u32]);
        }
        self.writer.push_sorted(self.row, segment.columns, segment.weights)?;
        self.entries += segment.columns.len() as u64;
        self.row += u32::from(segment.is_last());
        Ok(())
    }
}

/// A set of nodes, as a bit for each.
pub struct NodeSet(Buffer);

impl NodeSet {
    /// The memory that a set takes, with the ranks that are later made of it.
    fn bytes(nodes: u64) -> u64 {
        12 * nodes.div_ceil(64)
    }

    fn new(nodes: u64) -> Result<Self> {
        Ok(Self(Buffer::new(8 * nodes.div_ceil(64) as usize)?))
    }

    /// Bit `i` of word `w` stands for node `64 w + i`.
    pub fn words(&self) -> &[u64] {
        bytemuck::cast_slice(&self.0)
    }

    fn insert_all(&mut self, nodes: &[u32]) {
        let words: &mut [u64] = bytemuck::cast_slice_mut(&mut self.0);
        for &node in nodes {
            words[node as usize / 64] |= 1 << (node % 64);
        }
    }

    pub fn contains(&self, node: u64) -> bool {
        self.words()[node as usize / 64] >> (node % 64) & 1 == 1
    }
}
