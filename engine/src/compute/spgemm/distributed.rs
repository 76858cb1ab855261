//! Brings each entry of A to the held block that it points into, with no sweep for each block.
//!
//! A row's entries are in the order of their columns, so those that point into one block are a *run*.
//! Each run is sent to its block, with an *attachment*: whatever it needs of its own row, such as a row
//! of an upstream gradient. A block gets its runs in the order of A's entries, as it would in a sweep,
//! and the same kernels take them. So both ways give the same bits.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use spmill_matrix::{Bytes, Listing, Real, SEGMENT, Slab};
use spmill_planner::schedule::{LEAST_QUEUE_PAGE, Quota};
use spmill_storage::{Distributor, IoContext, Messages};

use super::{Hubs, Pieces};
use crate::{Result, data::graph::Graph};

const _: () = assert!(LEAST_QUEUE_PAGE == Distributor::LEAST_PAGE.0);

/// The words before a run's entries: its row and its length, its first entry, and its row's offsets.
const HEADER: usize = 4;

/// Where the blocks of a held operand start.
pub struct BlockStarts {
    starts: Vec<u32>,
    rows: u64,
    /// The most rows that a block has.
    most: u64,
}

impl BlockStarts {
    pub fn of_dense(rows: u64, quota: Quota) -> Self {
        let blocks = crate::ranges(0..rows, quota.rows);
        Self { starts: blocks.map(|block| block.start as u32).collect(), rows, most: quota.rows }
    }

    pub fn of_sparse(graph: &Graph<'_>, quota: Quota) -> Result<Self> {
        let blocks = Pieces::new(&[graph], quota, Hubs::Whole);
        let starts = blocks.map(|block| Ok(block?.rows.start as u32)).collect::<Result<_>>()?;
        Ok(Self { starts, rows: graph.stats().rows, most: quota.rows })
    }

    fn rows(&self, block: u32) -> Range<u64> {
        let start = |block: u32| self.starts.get(block as usize).map_or(self.rows, |&at| at.into());
        start(block)..start(block + 1)
    }

    #[inline]
    fn locate(&self, row: u32) -> u32 {
        // Where the blocks before it are all full, there is no need to search.
        let earliest = (u64::from(row) / self.most) as u32;
        if self.starts.get(earliest as usize + 1).is_none_or(|&next| next > row) {
            return earliest;
        }
        self.starts.partition_point(|&start| start <= row) as u32 - 1
    }
}

/// Appends values to a message, and pads them to whole words.
pub fn append_words<V: Pod>(message: &mut Vec<u64>, values: &[V]) {
    let (start, bytes) = (message.len(), cast_slice::<V, u8>(values));
    message.resize(start + bytes.len().div_ceil(size_of::<u64>()), 0);
    cast_slice_mut(&mut message[start..])[..bytes.len()].copy_from_slice(bytes);
}

/// Takes so many values off the front of a message, with their padding.
pub fn take_words<'m, V: Pod>(message: &mut &'m [u64], count: usize) -> &'m [V] {
    let words;
    (words, *message) = message.split_at((count * size_of::<V>()).div_ceil(size_of::<u64>()));
    &cast_slice(words)[..count]
}

/// Appends a row's attachment to an empty list of words. Rows are asked for in rising order.
pub type Attach<'a> = dyn FnMut(u64, &mut Vec<u64>) -> Result<()> + 'a;

/// The runs that have come to one block.
pub struct Runs<'r, 'm> {
    messages: &'r mut Messages<'m>,
    has_weights: bool,
}

impl Runs<'_, '_> {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Visits each run, as a slab of one row, with its attachment.
    pub fn for_each<T: Real>(
        &mut self,
        mut visit: impl FnMut(&Slab<'_, T>, &[u64]) -> Result<()>,
    ) -> Result<()> {
        while let Some(message) = self.messages.take()? {
            let (header, mut rest) = message.split_at(HEADER);
            let (first_row, len) = (header[0] >> 32, header[0] as u32 as usize);
            let columns = take_words(&mut rest, len);
            let weights = take_words(&mut rest, if self.has_weights { len } else { 0 });
            let entries = Listing { columns, weights };
            visit(
                &Slab { first_row, first_entry: header[1], offsets: &header[2..], entries },
                rest,
            )?;
        }
        Ok(())
    }
}

/// A run that is being collected.
struct OpenRun<T> {
    block: u32,
    row: u64,
    first_entry: u64,
    offsets: [u64; 2],
    columns: Vec<u32>,
    weights: Vec<T>,
    attachment: Vec<u64>,
    message: Vec<u64>,
}

impl<T: Real> OpenRun<T> {
    fn new() -> Self {
        let (block, row, first_entry, offsets, columns, weights, attachment, message) =
            Default::default();
        Self { block, row, first_entry, offsets, columns, weights, attachment, message }
    }

    /// Sends the run, if it has any entries, and empties it.
    fn send(&mut self, to: &mut Distributor<'_>) -> Result<()> {
        if self.columns.is_empty() {
            return Ok(());
        }
        let (len, [start, end]) = (self.columns.len() as u64, self.offsets);
        self.message.clear();
        self.message.extend([self.row << 32 | len, self.first_entry, start, end]);
        append_words(&mut self.message, &self.columns);
        append_words(&mut self.message, &self.weights);
        self.message.extend_from_slice(&self.attachment);
        self.columns.clear();
        self.weights.clear();
        Ok(to.push(self.block, &self.message)?)
    }
}

/// A, and the blocks that its entries point into.
pub struct Delivery<'a> {
    pub a: &'a Graph<'a>,
    pub blocks: BlockStarts,
    /// Whether runs bring their weights.
    pub with_weights: bool,
    /// The memory for queues before any block is held, and that for queues beside one.
    pub queue_bytes: [u64; 2],
    pub io: IoContext<'a>,
}

impl Delivery<'_> {
    /// Sends the runs of some `rows` of A. Then visits the rows of each block, with the runs that it got.
    pub fn deliver<T: Real>(
        &self,
        rows: Range<u64>,
        attach: &mut Attach<'_>,
        mut visit: impl FnMut(Range<u64>, &mut Runs<'_, '_>) -> Result<()>,
    ) -> Result<()> {
        let has_weights = self.with_weights && self.a.stats().weights.is_some();
        let sent = self.send::<T>(rows, has_weights, attach)?;
        sent.drain(Bytes(self.queue_bytes[1]), &mut |block, messages| {
            visit(self.blocks.rows(block), &mut Runs { messages, has_weights })
        })
    }

    fn send<T: Real>(
        &self,
        rows: Range<u64>,
        has_weights: bool,
        attach: &mut Attach<'_>,
    ) -> Result<Distributor<'_>> {
        let io = IoContext { memory: Bytes(self.queue_bytes[0]), ..self.io };
        let mut to = Distributor::new(self.blocks.starts.len() as u32, io)?;
        let (mut run, mut block_end) = (OpenRun::<T>::new(), 0);
        self.a.walk_rows(rows, true, io.progress, |segment| {
            if segment.at.within == 0 && segment.degree > 0 {
                run.send(&mut to)?;
                run.row = segment.at.row;
                run.offsets = [segment.at.entry, segment.at.entry + segment.degree];
                run.attachment.clear();
                attach(run.row, &mut run.attachment)?;
            }
            // A long run is cut, but only where it outweighs the attachment that each part repeats.
            let longest = run.attachment.len().max(SEGMENT);
            for (entry, (column, weight)) in (segment.at.entry..).zip(segment.entries()) {
                if u64::from(column) >= block_end || run.columns.len() == longest {
                    run.send(&mut to)?;
                }
                if run.columns.is_empty() {
                    (run.block, run.first_entry) = (self.blocks.locate(column), entry);
                    block_end = self.blocks.rows(run.block).end;
                }
                run.columns.push(column);
                if has_weights {
                    run.weights.push(T::round_from(weight));
                }
            }
            Ok(())
        })?;
        run.send(&mut to)?;
        Ok(to)
    }
}
