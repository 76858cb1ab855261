//! Cuts a graph into tiles, once, for every hop and panel that runs under inner chunks.
//!
//! Each segment of a row chunk has a sum of its own. The chunk's entries are sorted by window, and
//! the sort is stable, so a segment still meets its entries in order, and gets the same bits as if
//! it had been summed in one go.

use spmill_matrix::{Bytes, Runs, Split};
use spmill_planner::{
    cut::{Chunk, Cut},
    schedule::{Grid, SpmmProblem},
};
use spmill_storage::{File, IoContext, Sorter, Unit};

use super::tiles::{BUFFER, Entry, Task, Tiles, Writer};
use crate::{
    Result,
    data::graph::{Graph, WALK_BYTES},
};

/// The most segments that are finished at a time, so that their entries count in 32 bits.
const FINISH_SEGMENTS: u32 = 1 << 22;

pub fn cut(
    graph: &Graph<'_>,
    work: &SpmmProblem,
    row_chunks: u64,
    grid: Grid,
    io: IoContext<'_>,
) -> Result<Tiles> {
    let checkpoint = io.checkpoint.only_child(format_args!("{row_chunks} {grid:?}"));
    let tiles = Tiles {
        tiles: checkpoint.child("tiles").file(io)?,
        tasks: checkpoint.child("tasks").file(io)?,
        windows: grid.windows,
        weights: work.graph.weights.map(|_| work.real()),
        has_skips: work.arg,
    };
    let files = [&tiles.tiles, &tiles.tasks];
    if checkpoint.state() == Some(files.map(|file| file.reach(0))) {
        return Ok(tiles);
    }
    io.progress.begin("cutting the graph into tiles", graph.stats().rows, Unit::Rows);
    let held = WALK_BYTES + 2 * BUFFER as u64 + 21 * grid.tile_entries;
    let io = IoContext { memory: Bytes(io.memory.0 - held), ..io };
    let writer = Writer::new(&tiles, grid.tile_entries as usize);
    match tiles.weights.is_some() || tiles.has_skips {
        true => sort::<6>(graph, row_chunks, grid, writer, io)?,
        false => sort::<3>(graph, row_chunks, grid, writer, io)?,
    }
    checkpoint.set_state(&files.map(File::size));
    Ok(tiles)
}

fn sort<const N: usize>(
    graph: &Graph<'_>,
    row_chunks: u64,
    grid: Grid,
    mut writer: Writer<'_>,
    io: IoContext<'_>,
) -> Result<()> {
    let stats = graph.stats();
    let mut sorter = Sorter::<Entry<N>>::new(io)?;
    let mut chunk_sizes =
        Split::even(stats.segments, row_chunks).iter().map(|part| (part.end - part.start) as u32);
    let (mut size, mut sum) = (chunk_sizes.next().unwrap_or(0), 0);
    // Where each piece of the current chunk starts, and its first sum.
    let mut pieces: Vec<(Cut, u32)> = Vec::new();

    let mut close =
        |sorter: &mut Sorter<'_, Entry<N>>, pieces: &mut Vec<(Cut, u32)>, end: Cut| -> Result<()> {
            sorter.drain(|entries| writer.extend(entries))?;
            writer.close_tile()?;
            let ends = pieces.iter().skip(1).map(|piece| piece.0).chain([end]);
            for (&(start, first_sum), stop) in pieces.iter().zip(ends) {
                writer.list(&Task::Finish {
                    chunk: Chunk(start, stop),
                    first_sum,
                    last: stop == end,
                })?;
            }
            pieces.clear();
            Ok(())
        };
    graph.walk(true, io.progress, |segment| {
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
