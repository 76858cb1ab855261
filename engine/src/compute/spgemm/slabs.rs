//! Brings pieces of a sparse matrix into memory.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_matrix::{Listing, Real, Slab};
use spmill_planner::schedule::Quota;
use spmill_storage::Buffer;

use super::{Hubs, Piece, Pieces};
use crate::{
    Result,
    data::graph::{Graph, GraphReader},
    exec::slot::{Packer, Slot},
};

/// Reads pieces of one matrix, for one thread.
pub struct SlabReader<'a> {
    reader: GraphReader<'a>,
    weighted: bool,
}

impl<'a> SlabReader<'a> {
    pub fn new(graph: &Graph<'a>) -> Self {
        Self { reader: graph.reader(), weighted: graph.stats().weights.is_some() }
    }

    /// Reads only the positions of a matrix's entries.
    pub fn of_pattern(graph: &Graph<'a>) -> Self {
        Self { reader: graph.reader(), weighted: false }
    }

    /// Loads some whole rows.
    pub fn load_rows<'s, T: Real>(
        &mut self,
        rows: &Range<u64>,
        slot: &mut Packer<'s>,
    ) -> Result<Slab<'s, T>>
    where
        'a: 's,
    {
        let entries = self.reader.entries_of(rows)?;
        self.load(rows, &entries, slot)
    }

    /// Loads a piece. Entries in the caller's memory are borrowed, and others are copied into the slot.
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

/// Holds each block of whole rows in turn, and leaves the rest of the quota's bytes to `visit`.
pub fn each_block<T: Real>(
    graph: &Graph<'_>,
    quota: Quota,
    mut visit: impl FnMut(&Slab<'_, T>, Packer<'_>) -> Result<()>,
) -> Result<()> {
    let mut memory = Slot::new(0, Buffer::new(quota.bytes as usize)?);
    Pieces::new(&[graph], quota, Hubs::Whole).try_for_each(|block| {
        let (Piece { rows, entries }, mut rest) = (block?, memory.pack());
        let slab = SlabReader::new(graph).load(&rows, &entries[0], &mut rest)?;
        visit(&slab, rest)
    })
}

/// Holds some whole rows of a matrix while they are visited.
pub fn with_block<T: Real>(
    graph: &Graph<'_>,
    rows: &Range<u64>,
    quota: Quota,
    visit: impl FnOnce(&Slab<'_, T>) -> Result<()>,
) -> Result<()> {
    let mut memory = Slot::new(0, Buffer::new(quota.bytes as usize)?);
    let slab = SlabReader::new(graph).load_rows(rows, &mut memory.pack())?;
    visit(&slab)
}
