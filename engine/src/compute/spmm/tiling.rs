//! Cuts a graph into tiles, once, for every hop and panel that runs under inner chunks.
//!
//! Each segment of a row chunk has a sum of its own. The chunk's entries are sorted by window, and
//! the sort is stable, so a segment still meets its entries in order, and gets the same bits as if
//! it had been summed in one go. Each thread tiles a *stripe* of neighbouring row chunks.

use std::ops::Range;

use spmill_matrix::{Bytes, Runs, Split};
use spmill_planner::{
    cut::{Chunk, Cut},
    schedule::{Grid, SpmmProblem},
};
use spmill_storage::{File, IoContext, NoProgress, Sorter, Unit};

use super::tiles::{BUFFER, Entry, Stripe, Task, TileWriter, Tiles};
use crate::{
    Result,
    data::graph::{Graph, Segment, WALK_BYTES},
    exec::threads::run_each,
};

/// The most segments that are finished at a time, so that their entries count in 32 bits.
const FINISH_SEGMENTS: u32 = 1 << 22;

/// The least memory for a stripe's sort, and the fewest entries, that are worth a thread.
const LEAST_SORT_BYTES: u64 = 16 << 20;
const LEAST_ENTRIES: u64 = 1 << 16;

pub fn cut(
    graph: &Graph<'_>,
    problem: &SpmmProblem,
    row_chunks: u64,
    grid: Grid,
    io: IoContext<'_>,
) -> Result<Tiles> {
    let stats = graph.stats();
    // A pruned operand has fewer rows, and so fewer windows of the planned size.
    let windows = match stats.columns == problem.graph.columns {
        true => grid.windows,
        false => Split::even(stats.columns, stats.columns.div_ceil(grid.windows.widest())),
    };
    let grid = Grid { windows, ..grid };
    let chunks = Split::even(stats.segments, row_chunks);

    let buffer_bytes = WALK_BYTES + 2 * BUFFER as u64 + 21 * grid.tile_entries;
    let affordable = io.memory.0 / (buffer_bytes + LEAST_SORT_BYTES);
    let count = (io.threads as u64).min(affordable).min(stats.nnz / LEAST_ENTRIES);
    let stripes = Split::even(chunks.parts(), count);

    let Grid { tile_entries, finish_rows, .. } = grid;
    let cutting = [chunks.parts(), windows.parts(), tile_entries, finish_rows, stripes.parts()];
    let checkpoint = io.checkpoint.only_child(format_args!("{cutting:?}"));
    let open = |number| {
        let file = |name| checkpoint.child(number).child(name).file(io);
        Ok(Stripe { tiles: file("tiles")?, tasks: file("tasks")? })
    };
    let tiles = Tiles {
        stripes: (0..stripes.parts()).map(open).collect::<Result<_>>()?,
        windows,
        weights: problem.graph.weights.map(|_| problem.real()),
        has_skips: problem.arg,
    };
    let files = || tiles.stripes.iter().flat_map(|stripe| [&stripe.tiles, &stripe.tasks]);
    if checkpoint.state() == Some(files().map(|file| file.reach(0)).collect::<Vec<_>>()) {
        return Ok(tiles);
    }

    io.progress.begin("cutting the graph into tiles", stats.rows, Unit::Rows);
    let starts = find_cuts(graph, stripes.iter().map(|stripe| chunks.part(stripe.start).start))?;
    let memory = Bytes(io.memory.0 / stripes.parts() - buffer_bytes);
    let io = IoContext { memory, threads: (io.threads / stripes.parts() as usize).max(1), ..io };
    run_each("spmill-tile", stripes.iter().enumerate(), |(number, own)| {
        let stripe = StripeOfChunks {
            graph,
            grid,
            chunks,
            own,
            span: Chunk(starts[number], starts[number + 1]),
        };
        let writer = TileWriter::new(&tiles, number, tile_entries as usize);
        match tiles.weights.is_some() || tiles.has_skips {
            true => stripe.tile::<6>(writer, io),
            false => stripe.tile::<3>(writer, io),
        }
    })?;
    checkpoint.set_state(&files().map(File::size).collect::<Vec<_>>());
    Ok(tiles)
}

/// Where each of these segments starts, and then where the graph ends. The first is segment 0.
fn find_cuts(graph: &Graph<'_>, segments: impl Iterator<Item = u64>) -> Result<Vec<Cut>> {
    let (mut wanted, mut cuts, mut number) = (segments.skip(1).peekable(), vec![Cut::default()], 0);
    if wanted.peek().is_some() {
        graph.walk(false, &NoProgress, |segment| {
            cuts.extend(wanted.next_if_eq(&number).map(|_| segment.at));
            number += 1;
            Ok(())
        })?;
    }
    cuts.push(Cut { row: graph.stats().rows, within: 0, entry: graph.stats().nnz });
    Ok(cuts)
}

/// One thread's row chunks.
struct StripeOfChunks<'a> {
    graph: &'a Graph<'a>,
    grid: Grid,
    /// All the graph's segments, cut into row chunks, and the numbers of this stripe's.
    chunks: Split,
    own: Range<u64>,
    span: Chunk,
}

impl StripeOfChunks<'_> {
    fn tile<const N: usize>(&self, writer: TileWriter<'_>, io: IoContext<'_>) -> Result<()> {
        let sorter = Sorter::<Entry<N>>::new(io)?;
        let mut chunk = OpenChunk {
            grid: self.grid,
            sorter,
            writer,
            pieces: Vec::new(),
            sums: 0,
            entries: Vec::new(),
        };
        let mut sizes = self.own.clone().map(|number| self.chunks.part(number).count() as u32);
        let mut size = sizes.next();

        let Chunk(start, end) = self.span;
        let place = |cut: Cut| (cut.row, cut.within);
        self.graph.walk_rows(self.span.rows(), true, io.progress, |segment| {
            // A long row may be shared with the stripe before or after.
            if !(place(start)..place(end)).contains(&place(segment.at)) {
                return Ok(());
            }
            if Some(chunk.sums) == size {
                chunk.close(segment.at)?;
                size = sizes.next();
            }
            chunk.add(&segment)
        })?;
        chunk.close(end)?;
        chunk.writer.finish()
    }
}

/// The row chunk whose entries are being collected.
struct OpenChunk<'a, const N: usize> {
    grid: Grid,
    sorter: Sorter<'a, Entry<N>>,
    writer: TileWriter<'a>,
    /// The chunk is finished in pieces. This has where each starts, and its first sum.
    pieces: Vec<(Cut, u32)>,
    /// The segments so far, each of which has a sum.
    sums: u32,
    entries: Vec<Entry<N>>,
}

impl<const N: usize> OpenChunk<'_, N> {
    fn add(&mut self, segment: &Segment<'_>) -> Result<()> {
        let is_full = |&(start, first_sum): &(Cut, u32)| {
            segment.at.row - start.row >= self.grid.finish_rows
                || self.sums - first_sum >= FINISH_SEGMENTS
        };
        if self.pieces.last().is_none_or(is_full) {
            self.pieces.push((segment.at, self.sums));
        }
        let (windows, sum) = (self.grid.windows, self.sums);
        self.entries.clear();
        self.entries.extend((0..).zip(segment.entries()).map(|(position, (column, weight))| {
            let (window, within) = windows.locate(column.into());
            let target = if position > 0 { sum | Runs::RESUME } else { sum };
            let [low, high]: [u32; 2] = bytemuck::cast(weight);
            let words = [window as u32, target, within as u32, position, low, high];
            Entry(std::array::from_fn(|word| words[word]))
        }));
        self.sums += 1;
        Ok(self.sorter.extend(&self.entries)?)
    }

    /// Writes the chunk's tiles and then the tasks that finish its rows, which stop at `end`.
    fn close(&mut self, end: Cut) -> Result<()> {
        self.sorter.drain(|entries| self.writer.extend(entries))?;
        self.writer.close_tile()?;
        let stops = self.pieces.iter().skip(1).map(|&(start, _)| start).chain([end]);
        for (&(start, first_sum), stop) in self.pieces.iter().zip(stops) {
            self.writer.list(&Task::Finish {
                chunk: Chunk(start, stop),
                first_sum,
                last: stop == end,
            })?;
        }
        self.pieces.clear();
        self.sums = 0;
        Ok(())
    }
}
