//! Edges whose ids have been given numbers, as a source of entries.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use spmill_matrix::Bytes;

use super::{Ids, assigned::Assigned};
use crate::{
    Buffer, Error, IoContext, Progress, Result, Unit,
    entries::{BATCH, Batches, Entry, Place},
    sparse::{Outline, Source, Wanted},
};

/// The number of a node that its table lacks. No axis is long enough to have it.
pub(super) const UNKNOWN: u32 = u32::MAX;

/// Some edges that share a dictionary, and its size.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Chunk {
    pub edges: u64,
    pub ids: u32,
}

impl Chunk {
    /// Whether an import in `memory` can read chunks of so many ids, which a larger budget made.
    pub fn fit(mut sizes: impl Iterator<Item = u32>, memory: Bytes) -> bool {
        sizes.all(|ids| appetite(ids as usize).0 <= memory.0 / 2)
    }
}

/// The memory of a pass whose largest chunk has so many ids.
fn appetite(ids: usize) -> Bytes {
    Bytes(4 * ids as u64 + (1 << 20))
}

pub(crate) struct Numbered {
    pub(super) name: PathBuf,
    pub(super) outline: Outline,
    pub(super) ends: Assigned,
    /// The ids of the rows and of the columns.
    pub ids: [Option<Ids>; 2],
}

impl Numbered {
    /// The lists of ids that relabelling sorted.
    pub fn maps(&self) -> &[Ids] {
        &self.ends.maps
    }

    fn largest(&self) -> usize {
        self.ends.chunks.iter().map(|chunk| chunk.ids as usize).max().unwrap_or(0)
    }
}

impl Source for Numbered {
    fn outline(&self) -> Outline {
        self.outline
    }

    fn read<'a>(&'a self, wanted: Wanted, io: IoContext<'a>) -> Result<Box<dyn Batches + 'a>> {
        let (ids, nodes) = (self.outline.shape[0], wanted.bounds[0].min(wanted.bounds[1]));
        if !self.outline.shape_known && ids > nodes {
            return Err(Error::invalid(
                &self.name,
                format!(
                    "it has {ids} distinct ids, which are more than its {nodes} nodes; that size comes \
                 from --nodes or --shape, or else from the rows of the features, so give each id a row"
                ),
            ));
        } else if !self.outline.shape_known && ids < nodes && nodes < spmill_matrix::MAX_AXIS / 2 {
            io.progress.note(&format!(
                "{}: its {ids} distinct ids, in sorted order, are the first of {nodes} nodes",
                self.name.display()
            ));
        }
        io.progress.begin("reading numbered edges", self.outline.nnz, Unit::Entries);
        io.progress.advance(wanted.from.at)?;
        Ok(Box::new(Pass {
            edges: self,
            progress: io.progress,
            weighted: wanted.weighted && self.ends.weights.size() > 0,
            unread: &self.ends.chunks,
            numbers: Buffer::new(4 * self.largest())?,
            places: vec![[0; 2]; BATCH],
            weights: vec![1.0; BATCH],
            batch: Vec::new(),
            slots: 0,
            end: 0,
            done: wanted.from.at,
            kept: wanted.from.count,
        }))
    }

    fn appetite(&self) -> Bytes {
        appetite(self.largest())
    }
}

struct Pass<'a> {
    edges: &'a Numbered,
    progress: &'a dyn Progress,
    weighted: bool,
    unread: &'a [Chunk],
    numbers: Buffer,
    places: Vec<[u32; 2]>,
    weights: Vec<f64>,
    batch: Vec<Entry>,
    /// The places of the chunks that are begun, and their edges.
    slots: u64,
    end: u64,
    /// The edges that are read, and those of them that were not dropped.
    done: u64,
    kept: u64,
}

impl Batches for Pass<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let Numbered { name, ends: Assigned { places, weights, numbers, .. }, .. } = self.edges;
        while self.end <= self.done {
            let Some(&Chunk { edges, ids }) = self.unread.split_off_first() else {
                if let (dropped @ 1.., all) = (self.done - self.kept, self.done) {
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
        places.read_at(8 * self.done, bytemuck::cast_slice_mut(&mut self.places[..len]))?;
        if self.weighted {
            weights.read_at(8 * self.done, bytemuck::cast_slice_mut(&mut self.weights[..len]))?;
        }
        let numbers: &[u32] = bytemuck::cast_slice(&self.numbers);
        self.batch.clear();
        self.batch.extend(self.places[..len].iter().zip(&self.weights).map(|(ends, &weight)| {
            let [column, row] = ends.map(|place| numbers[place as usize]);
            Entry { row, column, weight }
        }));
        self.batch.retain(|entry| entry.row.max(entry.column) != UNKNOWN);
        self.done += len as u64;
        self.kept += self.batch.len() as u64;
        self.progress.advance(len as u64).map(|()| Some(&mut self.batch[..]))
    }

    fn place(&self) -> Place {
        Place { count: self.kept, ..Place::at(self.done) }
    }
}
