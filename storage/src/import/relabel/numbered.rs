//! Edges whose ids have been given numbers, as a source of entries.

use std::path::PathBuf;

use spmill_matrix::Bytes;

use super::{
    edge_chunk::{EdgeChunk, memory_needed},
    numbering::Numbering,
};
use crate::{
    checkpoint::IoContext,
    entries::{BATCH, Entry, EntrySource, EntryStream, Position, ScanRequest, SourceMeta},
    io::{Buffer, Error, Progress, Result, Unit},
};

/// The node number for an id that its node table lacks. No axis is long enough to contain it.
pub(super) const UNKNOWN: u32 = u32::MAX;

pub(super) struct NumberedEdges {
    pub(super) name: PathBuf,
    pub(super) meta: SourceMeta,
    pub(super) ends: Numbering,
    /// Whether edges with unknown ids are left out.
    pub(super) drops: bool,
}

impl NumberedEdges {
    fn largest(&self) -> usize {
        self.ends.chunks.iter().map(|chunk| chunk.ids as usize).max().unwrap_or(0)
    }
}

impl EntrySource for NumberedEdges {
    fn meta(&self) -> SourceMeta {
        self.meta
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        let ids = self.meta.shape[0];
        let nodes = wanted.bounds[0].min(wanted.bounds[1]);
        if !self.meta.shape_known && ids > nodes {
            return Err(Error::invalid(
                &self.name,
                format!(
                    "it has {ids} distinct ids, which are more than its {nodes} nodes; that size comes \
                 from \0--nodes\0 or \0--shape\0, or else from the rows of the features, so give each id a row"
                ),
            ));
        } else if !self.meta.shape_known && ids < nodes && nodes < spmill_matrix::MAX_AXIS / 2 {
            io.progress.note(&format!(
                "{}: its {ids} distinct ids, in sorted order, are the first of {nodes} nodes",
                self.name.display()
            ));
        }
        io.progress.begin("reading numbered edges", self.meta.nnz, Unit::Entries);
        io.progress.advance(wanted.from.at)?;
        Ok(Box::new(NumberedScan {
            edges: self,
            progress: io.progress,
            weighted: wanted.weighted && self.ends.weights.size() > 0,
            unread: &self.ends.chunks,
            numbers: Buffer::new(4 * self.largest())?,
            indices: vec![[0; 2]; BATCH],
            weights: vec![1.0; BATCH],
            batch: Vec::new(),
            slots: 0,
            end: 0,
            done: wanted.from.at,
            kept: wanted.from.count,
        }))
    }

    fn memory_needed(&self) -> Bytes {
        memory_needed(self.largest())
    }
}

struct NumberedScan<'a> {
    edges: &'a NumberedEdges,
    progress: &'a dyn Progress,
    weighted: bool,
    unread: &'a [EdgeChunk],
    numbers: Buffer,
    indices: Vec<[u32; 2]>,
    weights: Vec<f64>,
    batch: Vec<Entry>,
    /// The total number of ids in the chunks that have been begun. Those chunks' edges stop at
    /// `end`.
    slots: u64,
    end: u64,
    /// The number of edges that have been read, of which `kept` were not dropped.
    done: u64,
    kept: u64,
}

impl EntryStream for NumberedScan<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let NumberedEdges { name, ends: Numbering { indices, weights, numbers, .. }, .. } =
            self.edges;
        while self.end <= self.done {
            let Some(&EdgeChunk { edges, ids }) = self.unread.split_off_first() else {
                if let (dropped @ 1.., all) = (self.done - self.kept, self.done)
                    && self.edges.drops
                {
                    let name = name.display();
                    self.progress.note(&format!(
                        "{name}: {dropped} of {all} edges have an unknown id, and are left out"
                    ));
                }
                return Ok(None);
            };
            self.end += edges;
            if self.end > self.done {
                numbers.read_at(4 * self.slots, &mut self.numbers[..4 * ids as usize])?;
            }
            self.slots += u64::from(ids);
        }
        let len = (self.end - self.done).min(BATCH as u64) as usize;
        indices.read_at(8 * self.done, bytemuck::cast_slice_mut(&mut self.indices[..len]))?;
        if self.weighted {
            weights.read_at(8 * self.done, bytemuck::cast_slice_mut(&mut self.weights[..len]))?;
        }
        let numbers: &[u32] = bytemuck::cast_slice(&self.numbers);
        self.batch.clear();
        self.batch.extend(self.indices[..len].iter().zip(&self.weights).map(|(ends, &weight)| {
            let [column, row] = ends.map(|place| numbers[place as usize]);
            Entry { row, column, weight }
        }));
        self.batch.retain(|entry| entry.row.max(entry.column) != UNKNOWN);
        self.done += len as u64;
        self.kept += self.batch.len() as u64;
        self.progress.advance(len as u64).map(|()| Some(&mut self.batch[..]))
    }

    fn position(&self) -> Position {
        Position { count: self.kept, ..Position::at(self.done) }
    }
}
