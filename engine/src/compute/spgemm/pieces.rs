//! Cuts sparse matrices of one height at the same rows, and brings the pieces into memory.

use std::{mem, ops::Range};

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_matrix::{Dtype, Listing, Real, Slab};
use spmill_planner::schedule::Quota;
use spmill_storage::Buffer;

use crate::{
    Error, ErrorKind, Result,
    data::graph::{Graph, GraphReader},
    exec::slot::{Packer, Slot},
};

/// Some rows, and each matrix's entries in them. A row may go on in the next piece.
pub struct Piece {
    pub rows: Range<u64>,
    pub entries: Vec<Range<u64>>,
}

impl Piece {
    /// The entries of the first matrix.
    pub fn len(&self) -> u64 {
        self.entries[0].end - self.entries[0].start
    }
}

/// What becomes of a row that has more entries than a piece may.
#[derive(Clone, Copy, PartialEq)]
pub enum Hubs {
    /// It is a piece all the same.
    Whole,
    /// It is cut, at the same column in every matrix.
    Split,
}

/// A matrix's reader, for one thread.
pub struct Source<'a> {
    reader: GraphReader<'a>,
    weighted: bool,
}

impl<'a> Source<'a> {
    pub fn new(graph: &Graph<'a>) -> Self {
        Self { reader: graph.reader(), weighted: graph.stats().weights.is_some() }
    }

    /// The entries stay where they are if they can.
    pub fn load<'s, T: Real>(
        &mut self,
        rows: &Range<u64>,
        entries: &Range<u64>,
        slot: &mut Packer<'s>,
    ) -> Result<Slab<'s, T>>
    where
        'a: 's,
    {
        let offsets = slot.input((rows.end - rows.start) as usize + 1).1;
        self.reader.offsets(rows.start, offsets)?;
        let listing = match self.reader.lend(entries.clone(), T::DTYPE) {
            Some((columns, [])) => Listing { columns: cast_slice(columns), weights: &[] },
            Some((columns, weights)) => {
                Listing { columns: cast_slice(columns), weights: cast_slice(weights) }
            }
            None => {
                let len = (entries.end - entries.start) as usize;
                let columns = slot.input(len).1;
                let weights = slot.input::<T>(if self.weighted { len } else { 0 }).1;
                self.reader.entries(entries.start, columns, cast_slice_mut(weights), T::DTYPE)?;
                Listing { columns, weights }
            }
        };
        Ok(Slab { first_row: rows.start, first_entry: entries.start, offsets, entries: listing })
    }
}

/// The pieces, in order.
pub struct Pieces<'a> {
    tracks: Vec<Track<'a>>,
    rows: Range<u64>,
    quota: Quota,
    hubs: Hubs,
}

/// How far one matrix has been cut.
struct Track<'a> {
    reader: GraphReader<'a>,
    entry: u64,
    /// Where the rows that come next end.
    ends: Vec<u64>,
}

impl<'a> Pieces<'a> {
    pub fn new(graphs: &[&Graph<'a>], quota: Quota, hubs: Hubs) -> Self {
        let track =
            |graph: &&Graph<'a>| Track { reader: graph.reader(), entry: 0, ends: Vec::new() };
        let (tracks, rows) = (graphs.iter().map(track).collect(), 0..graphs[0].stats().rows);
        Self { tracks, rows, quota, hubs }
    }

    /// Leaves out the rows before `first`.
    pub fn starting_at(mut self, first: u64) -> Result<Self> {
        self.rows.start = first;
        for Track { reader, entry, .. } in &mut self.tracks {
            reader.offsets(first, std::slice::from_mut(entry))?;
        }
        Ok(self)
    }

    fn cut(&mut self) -> Result<Piece> {
        let (first, quota) = (self.rows.start, self.quota);
        let mut fitting = 0;
        // Offsets are read in steps, as a held block may have very many rows.
        let ends = loop {
            let len = (quota.rows.min(self.rows.end - first) - fitting).min(STEP) as usize;
            let mut more = len;
            for Track { reader, entry, ends } in &mut self.tracks {
                ends.resize(len + 1, 0);
                reader.offsets(first + fitting, ends)?;
                more = more.min(ends[1..].partition_point(|end| end - *entry <= quota.entries));
            }
            if fitting == 0 && more == 0 && self.hubs == Hubs::Split {
                break self.split()?;
            }
            let full = more < STEP as usize;
            more = more.max(usize::from(fitting == 0));
            fitting += more as u64;
            if full {
                break self.tracks.iter().map(|track| track.ends[more]).collect();
            }
        };
        self.rows.start += fitting;
        let entries = self
            .tracks
            .iter_mut()
            .zip(ends)
            .map(|(track, end)| mem::replace(&mut track.entry, end)..end);
        Ok(Piece { rows: first..first + fitting.max(1), entries: entries.collect() })
    }

    /// Where each matrix reaches the first column that one of them has no room for.
    fn split(&mut self) -> Result<Vec<u64>> {
        let most = self.quota.entries;
        if let [only] = &self.tracks[..] {
            return Ok(vec![only.entry + most]);
        }
        let ahead = self.tracks.iter_mut().map(|Track { reader, entry, ends }| {
            let mut columns = vec![0; (ends[1] - *entry).min(most + 1) as usize];
            reader.entries(*entry, &mut columns, &mut [], Dtype::F32).map(|()| columns)
        });
        let ahead = ahead.collect::<Result<Vec<_>>>()?;
        let pivot = ahead.iter().filter_map(|columns| columns.get(most as usize)).min();
        let pivot = *pivot.expect("one has too many");
        let before = ahead.iter().map(|columns| columns.partition_point(|&column| column < pivot));
        if before.clone().all(|count| count == 0) {
            let problem = format!(
                "the entry ({}, {pivot}) is listed more than {most} times, which is more than the \
                 budget holds; merge them with `duplicates = \"sum\"`, or raise --memory",
                self.rows.start
            );
            return Err(Error::new(ErrorKind::Memory, problem));
        }
        Ok(self
            .tracks
            .iter()
            .zip(before)
            .map(|(track, count)| track.entry + count as u64)
            .collect())
    }
}

/// The offsets that are read at a time.
const STEP: u64 = 8 << 10;

impl Iterator for Pieces<'_> {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Result<Piece>> {
        (!self.rows.is_empty()).then(|| self.cut())
    }
}

/// Holds each block of whole rows in turn, and leaves the rest of the quota's bytes to `visit`.
pub fn each_block<T: Real>(
    graph: &Graph<'_>,
    quota: Quota,
    mut visit: impl FnMut(&Slab<'_, T>, Packer<'_>) -> Result<()>,
) -> Result<()> {
    let mut memory = Slot::new(0, Buffer::new(quota.bytes as usize)?);
    Pieces::new(&[graph], quota, Hubs::Whole).try_for_each(|block| {
        let (Piece { rows, entries }, mut rest) = (block?, memory.pack());
        let slab = Source::new(graph).load(&rows, &entries[0], &mut rest)?;
        visit(&slab, rest)
    })
}
