//! A view of a graph, written out. A sum never needs this, but anything else that reads a view does.

use std::ops::Range;

use spmill_matrix::{Codec, Dtype, Norm, SelfLoops};
use spmill_storage::{IoContext, StoreWriter, Unit};

use super::{
    normalization::{Degrees, Normalization, Scaling},
    row_norms::with_row_norm,
};
use crate::{
    Result,
    data::graph::{Graph, WALK_BYTES},
};

/// The graph with its diagonal changed. A loop that is added to one that is there merges with it.
pub fn with_loops<'a>(graph: Graph<'a>, loops: SelfLoops, io: IoContext<'_>) -> Result<Graph<'a>> {
    let stats = *graph.stats();
    if loops == SelfLoops::Keep || (loops == SelfLoops::Remove && stats.loops == 0) {
        return Ok(graph);
    }
    io.progress.begin("changing the loops", stats.rows, Unit::Rows);
    let merges = loops == SelfLoops::Add && stats.loops > 0;
    let weights = if merges { Some(Dtype::F64) } else { stats.weights };
    let mut writer =
        StoreWriter::new(io.scratch_file()?, [stats.rows, stats.columns], weights, Codec::Raw)?;
    let mut lacks_loop = false;
    graph.walk(true, io.progress, |segment| {
        let row = segment.at.row as u32;
        if segment.at.within == 0 {
            lacks_loop = loops != SelfLoops::Remove && segment.at.row < stats.columns;
        }
        for (column, mut weight) in segment.entries() {
            if column == row && matches!(loops, SelfLoops::Remove | SelfLoops::Replace) {
                continue;
            }
            if lacks_loop && column >= row {
                lacks_loop = false;
                match column == row {
                    true if merges => weight += 1.0,
                    true => {}
                    false => writer.push(row, row, 1.0)?,
                }
            }
            writer.push(row, column, weight)?;
        }
        if lacks_loop && segment.is_last() {
            writer.push(row, row, 1.0)?;
        }
        Ok(())
    })?;
    Ok(Graph::Stored(writer.finish()?))
}

/// The graph with its loops and its scaling, in f64. `name` is what errors call it.
pub fn materialize<'a>(
    graph: Graph<'a>,
    name: &str,
    loops: SelfLoops,
    norm: Norm,
    io: IoContext<'_>,
) -> Result<Graph<'a>> {
    let mut graph = with_loops(graph, loops, io)?;
    if norm == Norm::None {
        return Ok(graph);
    } else if !norm.is_by_degree() {
        return with_row_norm(&graph, norm, io);
    }
    let scaling = Scaling::View { name, loops: SelfLoops::Keep, norm };
    let mut degrees = Degrees::new(&graph, &scaling, Dtype::F64, io)?;
    degrees.sum(io)?;
    let Normalization { result_scales, operand_scales, .. } = degrees.finish(io)?;
    let stats = *graph.stats();
    // Each walk scales the entries of as many columns as have room for their scales.
    let at_once =
        if operand_scales.is_some() { (io.memory.0 - WALK_BYTES) / 16 } else { u32::MAX.into() };
    for columns @ Range { start, .. } in crate::ranges(0..stats.columns.max(1), at_once) {
        io.progress.begin("scaling the graph", stats.rows, Unit::Rows);
        let own = start..columns.end.min(stats.columns);
        let of_columns =
            operand_scales.as_ref().map(|scales| scales.get::<f64>(own)).transpose()?;
        let of_column = |column: u64| {
            of_columns.as_ref().map_or(1.0, |scales| scales[(column - start) as usize])
        };
        let (mut of_rows, mut of_row) =
            (result_scales.iter().flat_map(|scales| scales.iter::<f64>()), 1.0);
        let mut writer = StoreWriter::new(
            io.scratch_file()?,
            [stats.rows, stats.columns],
            Some(Dtype::F64),
            Codec::Raw,
        )?;
        graph.walk(true, io.progress, |segment| {
            if segment.at.within == 0 {
                of_row = of_rows.next().unwrap_or(Ok(1.0))?;
            }
            for (column, mut weight) in segment.entries() {
                if columns.contains(&column.into()) {
                    weight *= of_row * of_column(column.into());
                }
                writer.push(segment.at.row as u32, column, weight)?;
            }
            Ok(())
        })?;
        graph = Graph::Stored(writer.finish()?);
    }
    Ok(graph)
}
