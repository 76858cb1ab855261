//! Edges as Parquet: a column of sources, one of targets, and one of any weights.

use std::io;

use parquet::{column::writer::ColumnWriter, data_type::Int64Type};
use spmill_matrix::Dtype;

use super::{IDS_AT_ONCE, begin, id_type, leaf, write_id_batch};
use crate::{
    checkpoint::IoContext,
    entries::{BATCH, Entry, EntryStream},
    export::{
        BufferedFile,
        edges::End,
        ranked::{InOrder, Ranks},
    },
    io::NoProgress,
    store::Store,
};

/// The batches of entries in a row group.
const GROUP_BATCHES: u64 = 256;

/// The places of a table's second end and of its weights, among its columns.
const SECOND_END: usize = 1;
const WEIGHTS: usize = 2;

pub(in crate::export) fn write(
    store: &Store,
    mut ends: [End; 2],
    is_ranked: bool,
    out: &mut BufferedFile,
    dtype: Dtype,
    io: IoContext<'_>,
) -> io::Result<()> {
    let mut columns = Vec::new();
    for end in &ends {
        let ids = end.ids.as_ref().map(|lookup| id_type(lookup.ids()));
        columns.push(leaf(end.name, ids.unwrap_or(Ok(Some(Dtype::I64)))?)?);
    }
    if is_ranked {
        columns.extend([leaf("value", Some(dtype))?, leaf("rank", Some(Dtype::I64))?]);
    } else if store.stats().weights.is_some() {
        columns.push(leaf("weight", Some(dtype))?);
    }
    // A group is written a column at a time, so each column has a pass of its own over the store.
    let mut scans = Vec::from_iter((0..columns.len()).map(|column| {
        // Only the columns and the weights of a row depend on its order.
        let is_sorted = is_ranked && matches!(column, SECOND_END | WEIGHTS);
        let progress = if column == 0 { io.progress } else { &NoProgress };
        InOrder::new(store.scan(is_sorted || column == WEIGHTS, progress), is_sorted)
    }));
    let mut ranks = Ranks::default();
    let mut file = begin(out, columns)?;
    for _ in 0..store.stats().nnz.div_ceil(GROUP_BATCHES * BATCH as u64) {
        let mut group = file.next_row_group()?;
        for (index, scan) in scans.iter_mut().enumerate() {
            let mut column = group.next_column()?.expect("each scan has a column");
            for _ in 0..GROUP_BATCHES {
                let Some(batch) = scan.next().map_err(io::Error::other)? else { break };
                match ends.get_mut(index) {
                    Some(end) => write_end(end, batch, column.untyped())?,
                    None if index == WEIGHTS => write_weights(batch, column.untyped())?,
                    None => {
                        let ranks = Vec::from_iter(batch.iter().map(|entry| ranks.of(entry)));
                        column.typed::<Int64Type>().write_batch(&ranks, None, None)?;
                    }
                }
                io.progress.advance(0).map_err(io::Error::other)?;
            }
            column.close()?;
        }
        group.close()?;
    }
    Ok(file.close().map(drop)?)
}

fn write_end(end: &mut End, batch: &[Entry], column: &mut ColumnWriter<'_>) -> io::Result<()> {
    if let (None, ColumnWriter::Int64ColumnWriter(column)) = (&end.ids, &mut *column) {
        let nodes = Vec::from_iter(batch.iter().map(|entry| i64::from((end.node)(entry))));
        return Ok(column.write_batch(&nodes, None, None).map(drop)?);
    }
    batch.chunks(IDS_AT_ONCE).try_for_each(|entries| {
        let ids = entries.iter().map(|entry| Ok(end.id(entry)?.unwrap_or_default().to_vec()));
        write_id_batch(ids.collect::<io::Result<_>>()?, column)
    })
}

fn write_weights(batch: &[Entry], column: &mut ColumnWriter<'_>) -> io::Result<()> {
    let weights = batch.iter().map(|entry| entry.weight);
    match column {
        ColumnWriter::FloatColumnWriter(column) => {
            column.write_batch(&Vec::from_iter(weights.map(|weight| weight as f32)), None, None)?
        }
        ColumnWriter::DoubleColumnWriter(column) => {
            column.write_batch(&Vec::from_iter(weights), None, None)?
        }
        _ => unreachable!("weights are f32 or f64"),
    };
    Ok(())
}
