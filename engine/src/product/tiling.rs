//! Cuts a graph into tiles, once, for every hop and panel that runs under inner chunks.
//!
//! Each segment of a row chunk has a sum of its own. The chunk's entries are sorted by window, and
//! the sort is stable, so a segment still meets its entries in order, and gets the same bits as if
//! it had been summed in one go. Tiles and the list of tasks both go to scratch.

use std::{
    io::{BufReader, BufWriter, Read, Write},
    ops::Range,
};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, cast_slice};
use spmill_matrix::{Bytes, Dtype, Runs, Split};
use spmill_planner::{
    cut::{Chunk, Cut},
    schedule::{Grid, Work},
};
use spmill_storage::{Cursor, Error, File, Record, Site, Sorter, Unit};

use crate::{
    Result,
    backend::{self, Data},
    graph::{Graph, WALK_BYTES},
    slot::Packer,
};

/// The most segments that are finished at a time, so that their entries count in 32 bits.
const FINISH_SEGMENTS: u32 = 1 << 22;

/// The buffer of each scratch file.
const BUFFER: usize = 256 << 10;

pub enum Task {
    Accumulate(Tile),
    Finish { chunk: Chunk, first_sum: u32 },
}

/// Entries of one row chunk and one window. In the file are the weights, the columns, the runs'
/// bounds, their targets and their skips, in that order, so that each is aligned.
pub struct Tile {
    at: u64,
    window: u64,
    runs: u64,
    pub entries: u64,
}

impl Task {
    fn encode(&self) -> [u64; 8] {
        match *self {
            Self::Accumulate(Tile { at, window, runs, entries }) => {
                [0, at, window, runs, entries, 0, 0, 0]
            }
            Self::Finish { chunk: Chunk(a, b), first_sum } => {
                [1, a.row, a.within, a.entry, b.row, b.within, b.entry, first_sum.into()]
            }
        }
    }

    fn decode(words: [u64; 8]) -> Self {
        let cut = |at: usize| Cut { row: words[at], within: words[at + 1], entry: words[at + 2] };
        match words {
            [0, at, window, runs, entries, ..] => {
                Self::Accumulate(Tile { at, window, runs, entries })
            }
            _ => Self::Finish { chunk: Chunk(cut(1), cut(4)), first_sum: words[7] as u32 },
        }
    }
}

pub struct Tiles {
    tiles: File,
    tasks: File,
    windows: Split,
    /// The type of the weights, if there are any.
    weights: Option<Dtype>,
    has_skips: bool,
}

impl Tiles {
    pub fn tasks(&self) -> impl Iterator<Item = Result<Task>> + Send {
        let mut reader = BufReader::new(self.tasks.reader(0));
        (0..self.tasks.size() / size_of::<[u64; 8]>() as u64).map(move |_| {
            let mut words = [0; 8];
            reader
                .read_exact(bytes_of_mut(&mut words))
                .map_err(Error::io("read", self.tasks.path()))?;
            Ok(Task::decode(words))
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
        let (whole, bytes) = slot.input(lens.iter().sum());
        self.tiles.read_at(tile.at, bytes)?;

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

pub fn cut(
    graph: &Graph<'_>,
    work: &Work,
    row_chunks: u64,
    grid: Grid,
    site: Site<'_>,
) -> Result<Tiles> {
    site.progress.begin("cutting the graph into tiles", work.graph.rows, Unit::Rows);
    let tiles = Tiles {
        tiles: site.scratch_file()?,
        tasks: site.scratch_file()?,
        windows: grid.windows,
        weights: work.graph.weights.map(|_| work.real()),
        has_skips: work.arg,
    };
    let held = WALK_BYTES + 2 * BUFFER as u64 + 21 * grid.tile_entries;
    let site = Site { memory: Bytes(site.memory.0 - held), ..site };
    let writer = Writer::new(&tiles, grid.tile_entries as usize);
    match tiles.weights.is_some() || tiles.has_skips {
        true => sort::<6>(graph, row_chunks, grid, writer, site)?,
        false => sort::<3>(graph, row_chunks, grid, writer, site)?,
    }
    Ok(tiles)
}

/// An entry on its way to a tile: its window, its target and its column in the window, and, if `N`
/// has room, its position in the segment and the two halves of its weight.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct Entry<const N: usize>([u32; N]);

impl<const N: usize> Record for Entry<N> {
    fn key(&self) -> u64 {
        self.0[0].into()
    }
}

fn sort<const N: usize>(
    graph: &Graph<'_>,
    row_chunks: u64,
    grid: Grid,
    mut writer: Writer<'_>,
    site: Site<'_>,
) -> Result<()> {
    let stats = graph.stats();
    let mut sorter = Sorter::<Entry<N>>::new(site)?;
    let mut chunk_sizes =
        Split::even(stats.segments, row_chunks).iter().map(|part| (part.end - part.start) as u32);
    let (mut size, mut sum) = (chunk_sizes.next().unwrap_or(0), 0);
    // Where each piece of the current chunk starts, and its first sum.
    let mut pieces: Vec<(Cut, u32)> = Vec::new();

    let mut close =
        |sorter: &mut Sorter<'_, Entry<N>>, pieces: &mut Vec<(Cut, u32)>, end: Cut| -> Result<()> {
            sorter.drain(|entries| entries.iter().try_for_each(|entry| writer.push(entry)))?;
            writer.close_tile()?;
            let ends = pieces.iter().skip(1).map(|piece| piece.0).chain([end]);
            for (&(start, first_sum), end) in pieces.iter().zip(ends) {
                writer.list(&Task::Finish { chunk: Chunk(start, end), first_sum })?;
            }
            pieces.clear();
            Ok(())
        };
    graph.walk(true, site.progress, |segment| {
        if sum == size {
            close(&mut sorter, &mut pieces, segment.at)?;
            (size, sum) = (chunk_sizes.next().unwrap_or(size), 0);
        }
        let full = |&(start, first): &(Cut, u32)| {
            segment.at.row - start.row >= grid.finish_rows || sum - first >= FINISH_SEGMENTS
        };
        if pieces.last().is_none_or(full) {
            pieces.push((segment.at, sum));
        }
        for (position, (column, weight)) in (0..).zip(segment.entries()) {
            let (window, within) = grid.windows.locate(column.into());
            let target = if position > 0 { sum | Runs::RESUME } else { sum };
            let [low, high]: [u32; 2] = bytemuck::cast(weight);
            let words = [window as u32, target, within as u32, position, low, high];
            sorter.push(Entry(std::array::from_fn(|word| words[word])))?;
        }
        sum += 1;
        Ok(())
    })?;
    close(&mut sorter, &mut pieces, Cut { row: stats.rows, within: 0, entry: stats.nnz })?;
    writer.finish()
}

/// Collects sorted entries into tiles, and writes them and the tasks.
struct Writer<'a> {
    format: &'a Tiles,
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

impl<'a> Writer<'a> {
    fn new(format: &'a Tiles, capacity: usize) -> Self {
        let [tiles, tasks] = [&format.tiles, &format.tasks]
            .map(|file| BufWriter::with_capacity(BUFFER, file.writer(0)));
        let [columns, bounds, targets] = [(); 3].map(|()| Vec::with_capacity(capacity + 1));
        let (weights, skips) = (Vec::with_capacity(8 * capacity), Vec::with_capacity(capacity));
        Self {
            format,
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

    #[inline]
    fn push<const N: usize>(&mut self, Entry(words): &Entry<N>) -> spmill_storage::Result<()> {
        let (window, target, column) = (words[0], words[1], words[2]);
        if window != self.window || self.columns.len() == self.capacity {
            self.close_tile()?;
            self.window = window;
        }
        let starts_run =
            self.targets.last().is_none_or(|last| (last ^ target) & !Runs::RESUME != 0);
        if starts_run {
            self.bounds.push(self.columns.len() as u32);
            self.targets.push(target);
        }
        self.columns.push(column);
        if let [_, _, _, position, low, high] = words[..] {
            if starts_run && self.format.has_skips {
                self.skips.push(position as u8);
            }
            let weight: f64 = bytemuck::cast([low, high]);
            match self.format.weights {
                Some(Dtype::F64) => self.weights.extend(weight.to_le_bytes()),
                Some(_) => self.weights.extend((weight as f32).to_le_bytes()),
                None => {}
            }
        }
        Ok(())
    }

    fn close_tile(&mut self) -> spmill_storage::Result<()> {
        let (runs, entries) = (self.targets.len() as u64, self.columns.len() as u64);
        if entries == 0 {
            return Ok(());
        }
        self.list(&Task::Accumulate(Tile {
            at: self.written,
            window: self.window.into(),
            runs,
            entries,
        }))?;
        self.bounds.push(entries as u32);
        let [columns, bounds, targets] =
            [&self.columns, &self.bounds, &self.targets].map(|words| cast_slice(words));
        for bytes in [&self.weights, columns, bounds, targets, &self.skips] {
            self.tiles.write_all(bytes).map_err(Error::io("write", self.format.tiles.path()))?;
            self.written += bytes.len() as u64;
        }
        [&mut self.columns, &mut self.bounds, &mut self.targets].into_iter().for_each(Vec::clear);
        [&mut self.weights, &mut self.skips].into_iter().for_each(Vec::clear);
        Ok(())
    }

    fn list(&mut self, task: &Task) -> spmill_storage::Result<()> {
        self.tasks
            .write_all(bytes_of(&task.encode()))
            .map_err(Error::io("write", self.format.tasks.path()))
    }

    fn finish(mut self) -> Result<()> {
        let flushed = self.tiles.flush().and_then(|()| self.tasks.flush());
        Ok(flushed.map_err(Error::io("write", self.format.tiles.path()))?)
    }
}
