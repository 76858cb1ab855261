//! A graph as tiles, and the tasks that go over them, in scratch.

use std::{
    io::{BufReader, BufWriter, Read, Write},
    mem,
    ops::Range,
};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, cast_slice};
use spmill_matrix::{Dtype, Runs, Split};
use spmill_planner::cut::{Chunk, Cut};
use spmill_storage::{Cursor, Error, File, Record};

use crate::{
    Result,
    exec::{
        backend::{self, Data},
        slot::Packer,
    },
};

/// The buffer of each scratch file.
pub const BUFFER: usize = 256 << 10;

const TASK_BYTES: u64 = size_of::<[u64; 8]>() as u64;

/// Tasks that compute some whole rows, and need nothing that other tasks leave on a device. So a hop
/// can be taken up at any block, and any device can take any.
pub struct RowBlock<T> {
    /// The row after its last.
    pub end_row: u64,
    pub tasks: T,
}

pub enum Task {
    Accumulate(Tile),
    /// Finishes a piece of a row chunk. After the `last` piece, the chunk's sums are free.
    Finish {
        chunk: Chunk,
        first_sum: u32,
        last: bool,
    },
}

/// Entries of one row chunk and one window. In the file are the weights, the columns, the runs'
/// bounds, their targets and their skips, in that order, so that each is aligned.
pub struct Tile {
    stripe: u64,
    at: u64,
    window: u64,
    runs: u64,
    pub entries: u64,
}

impl Task {
    fn encode(&self) -> [u64; 8] {
        match *self {
            Self::Accumulate(Tile { stripe, at, window, runs, entries }) => {
                [0, stripe, at, window, runs, entries, 0, 0]
            }
            Self::Finish { chunk: Chunk(a, b), first_sum, last } => [
                1 + u64::from(last),
                a.row,
                a.within,
                a.entry,
                b.row,
                b.within,
                b.entry,
                first_sum.into(),
            ],
        }
    }

    fn decode(words: [u64; 8]) -> Self {
        let cut = |at: usize| Cut { row: words[at], within: words[at + 1], entry: words[at + 2] };
        match words {
            [0, stripe, at, window, runs, entries, ..] => {
                Self::Accumulate(Tile { stripe, at, window, runs, entries })
            }
            _ => Self::Finish {
                chunk: Chunk(cut(1), cut(4)),
                first_sum: words[7] as u32,
                last: words[0] == 2,
            },
        }
    }
}

/// The tiles of some neighbouring row chunks, and the list of their tasks.
pub struct Stripe {
    pub tiles: File,
    pub tasks: File,
}

pub struct Tiles {
    pub stripes: Vec<Stripe>,
    pub windows: Split,
    /// The type of the weights, if there are any.
    pub weights: Option<Dtype>,
    pub has_skips: bool,
}

impl Tiles {
    /// The numbers of the tasks of each row chunk, or of several if they meet inside a row.
    pub fn row_blocks(&self) -> impl Iterator<Item = Result<RowBlock<Range<u64>>>> + Send {
        let (mut first, mut next) = (0, 0);
        self.tasks(0..u64::MAX).filter_map(move |task| {
            next += 1;
            match task {
                Ok(Task::Finish { chunk: Chunk(_, end), last: true, .. }) if end.within == 0 => {
                    Some(Ok(RowBlock {
                        end_row: end.row,
                        tasks: mem::replace(&mut first, next)..next,
                    }))
                }
                task => task.err().map(Err),
            }
        })
    }

    /// The tasks with these `numbers`, which count through all the stripes.
    pub fn tasks(&self, numbers: Range<u64>) -> impl Iterator<Item = Result<Task>> + Send {
        let mut first = 0;
        self.stripes.iter().flat_map(move |Stripe { tasks: file, .. }| {
            let count = file.size() / TASK_BYTES;
            let [start, end] =
                [numbers.start, numbers.end].map(|at| at.saturating_sub(first).min(count));
            first += count;
            let mut reader = BufReader::new(file.reader(start * TASK_BYTES));
            (start..end).map(move |_| {
                let mut words = [0; 8];
                reader
                    .read_exact(bytes_of_mut(&mut words))
                    .map_err(Error::io("read", file.path()))?;
                Ok(Task::decode(words))
            })
        })
    }

    /// The operand's rows that a tile's columns count from.
    pub fn window(&self, tile: &Tile) -> Range<u64> {
        self.windows.part(tile.window)
    }

    /// Reads a tile, and returns its runs, its columns and its weights.
    pub fn load(
        &self,
        tile: &Tile,
        slot: &mut Packer<'_>,
    ) -> Result<(backend::Runs, [Data<'static>; 2])> {
        let (runs, entries) = (tile.runs as usize, tile.entries as usize);
        let weights = entries * self.weights.map_or(0, Dtype::size);
        let lens =
            [weights, 4 * entries, 4 * (runs + 1), 4 * runs, if self.has_skips { runs } else { 0 }];
        // Tiles are padded to the widest of their types, so a tile that lies in the slot as it does
        // within a sector of the file is aligned too.
        let (whole, bytes) = slot.input_from(lens.iter().sum(), Some(tile.at));
        self.stripes[tile.stripe as usize].tiles.read_at(tile.at, bytes)?;

        let mut end = whole.start;
        let [weights, columns, bounds, targets, skips] = lens.map(|len| {
            end += len;
            end - len..end
        });
        let (starts, ends) = (bounds.start..bounds.end - 4, bounds.start + 4..bounds.end);
        Ok((
            backend::Runs { starts, ends, targets, skips },
            [Data::Slot(columns), Data::Slot(weights)],
        ))
    }
}

/// An entry on its way to a tile: its window, its target and its column in the window, and, if `N`
/// has room, its position in the segment and the two halves of its weight.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Entry<const N: usize>(pub [u32; N]);

impl<const N: usize> Record for Entry<N> {
    fn key(&self) -> u64 {
        self.0[0].into()
    }
}

/// Collects sorted entries into tiles, and writes them and the tasks.
pub struct TileWriter<'a> {
    format: &'a Tiles,
    stripe: usize,
    tiles: BufWriter<Cursor>,
    tasks: BufWriter<Cursor>,
    written: u64,
    capacity: usize,
    window: u32,
    weights: Vec<u8>,
    columns: Vec<u32>,
    bounds: Vec<u32>,
    targets: Vec<u32>,
    skips: Vec<u8>,
}

impl<'a> TileWriter<'a> {
    pub fn new(format: &'a Tiles, stripe: usize, capacity: usize) -> Self {
        let [tiles, tasks] = [&format.stripes[stripe].tiles, &format.stripes[stripe].tasks]
            .map(|file| BufWriter::with_capacity(BUFFER, file.writer(0)));
        let [columns, bounds, targets] = [(); 3].map(|()| Vec::with_capacity(capacity + 1));
        let (weights, skips) = (Vec::with_capacity(8 * capacity), Vec::with_capacity(capacity));
        Self {
            format,
            stripe,
            tiles,
            tasks,
            written: 0,
            capacity,
            window: 0,
            weights,
            columns,
            bounds,
            targets,
            skips,
        }
    }

    pub fn extend<const N: usize>(
        &mut self,
        mut entries: &[Entry<N>],
    ) -> spmill_storage::Result<()> {
        while let [Entry(first), ..] = entries {
            if first[0] != self.window || self.columns.len() == self.capacity {
                self.close_tile()?;
                self.window = first[0];
            }
            let in_window = entries.partition_point(|entry| entry.0[0] == self.window);
            let taken;
            (taken, entries) = entries.split_at(in_window.min(self.capacity - self.columns.len()));
            self.add(taken);
        }
        Ok(())
    }

    /// Adds entries to the open tile.
    fn add<const N: usize>(&mut self, entries: &[Entry<N>]) {
        let (held, mut runs) = (self.columns.len(), self.targets.len());
        let mut last = self.targets.last().map_or(u32::MAX, |target| target & !Runs::RESUME);
        self.columns.extend(entries.iter().map(|entry| entry.0[2]));
        // Each entry is written as the start of a run, and the next overwrites it if it is not one.
        self.bounds.resize(runs + entries.len(), 0);
        self.targets.resize(runs + entries.len(), 0);
        self.skips.resize(if self.format.has_skips { runs + entries.len() } else { 0 }, 0);
        for (at, Entry(words)) in (held as u32..).zip(entries) {
            (self.bounds[runs], self.targets[runs]) = (at, words[1]);
            if let (Some(&position), Some(skip)) = (words.get(3), self.skips.get_mut(runs)) {
                *skip = position as u8;
            }
            runs += usize::from(mem::replace(&mut last, words[1] & !Runs::RESUME) != last);
        }
        self.bounds.truncate(runs);
        self.targets.truncate(runs);
        self.skips.truncate(runs);

        let weights = entries.iter().filter_map(|entry| {
            Some(bytemuck::cast::<[u32; 2], f64>(*entry.0.get(4..)?.first_chunk()?))
        });
        match self.format.weights {
            Some(Dtype::F64) => self.weights.extend(weights.flat_map(f64::to_le_bytes)),
            Some(_) => {
                self.weights.extend(weights.flat_map(|weight| (weight as f32).to_le_bytes()))
            }
            None => {}
        }
    }

    pub fn close_tile(&mut self) -> spmill_storage::Result<()> {
        let (runs, entries) = (self.targets.len() as u64, self.columns.len() as u64);
        if entries == 0 {
            return Ok(());
        }
        self.list(&Task::Accumulate(Tile {
            stripe: self.stripe as u64,
            at: self.written,
            window: self.window.into(),
            runs,
            entries,
        }))?;
        self.bounds.push(entries as u32);
        let [columns, bounds, targets] =
            [&self.columns, &self.bounds, &self.targets].map(|words| cast_slice(words));
        let parts = [&self.weights, columns, bounds, targets, &self.skips];
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let padding = &[0; 8][..len.next_multiple_of(8) - len];
        for bytes in parts.into_iter().chain([padding]) {
            self.tiles
                .write_all(bytes)
                .map_err(Error::io("write", self.format.stripes[self.stripe].tiles.path()))?;
            self.written += bytes.len() as u64;
        }
        [&mut self.columns, &mut self.bounds, &mut self.targets].into_iter().for_each(Vec::clear);
        [&mut self.weights, &mut self.skips].into_iter().for_each(Vec::clear);
        Ok(())
    }

    pub fn list(&mut self, task: &Task) -> spmill_storage::Result<()> {
        self.tasks
            .write_all(bytes_of(&task.encode()))
            .map_err(Error::io("write", self.format.stripes[self.stripe].tasks.path()))
    }

    pub fn finish(mut self) -> Result<()> {
        let flushed = self.tiles.flush().and_then(|()| self.tasks.flush());
        Ok(flushed.map_err(Error::io("write", self.format.stripes[self.stripe].tiles.path()))?)
    }
}
