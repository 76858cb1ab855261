//! Dense rows as Parquet: any ids, and each row as a list.

use std::{io, sync::Arc};

use parquet::{
    basic::{LogicalType, Repetition},
    column::writer::ColumnWriter,
    data_type::{ByteArray, FixedLenByteArray},
    errors::Result,
    schema::types::Type,
};
use spmill_matrix::{Block, Dtype, Number, with_number};

use super::{begin, id_type, leaf, write_ids};
use crate::{
    checkpoint::IoContext,
    dense::Dense,
    export::{BufferedFile, each_block},
    ids::Ids,
};

/// The bytes of values in a row group.
const GROUP: u64 = 128 << 20;

/// The number of values that are passed to the library at once.
const BATCH: usize = 16 << 10;

pub(in crate::export) fn write(
    matrix: &Dense<'_>,
    name: &str,
    ids: Option<&Ids>,
    out: &mut BufferedFile,
    io: IoContext<'_>,
) -> io::Result<()> {
    let rows = matrix.shape().rows();
    let width = matrix.shape().columns();
    let dtype = matrix.dtype();
    let kind = ids.map(id_type).transpose()?;
    let columns = columns(name, dtype, ids.map(|ids| &*ids.name).zip(kind))?;
    let mut file = begin(out, columns)?;
    let mut ids = ids.map(Ids::reader);
    let step = (GROUP / (width * dtype.size() as u64).max(16)).max(1);
    for rows in (0..rows).step_by(step as usize).map(|first| first..rows.min(first + step)) {
        let mut group = file.next_row_group()?;
        if let Some(ids) = &mut ids {
            let mut column = group.next_column()?.expect("the ids");
            write_ids(ids, rows.clone(), column.untyped())?;
            column.close()?;
        }
        let mut column = group.next_column()?.expect("the values");
        each_block(matrix, rows, BATCH, io, |block| {
            Ok(write_lists(block, column.untyped()).map(drop)?)
        })?;
        column.close()?;
        group.close()?;
    }
    Ok(file.close().map(drop)?)
}

/// The column of any `ids`, given by their name and type, and the column of lists.
fn columns(name: &str, dtype: Dtype, ids: Option<(&str, Option<Dtype>)>) -> Result<Vec<Arc<Type>>> {
    let group = |name, repetition, member| {
        Type::group_type_builder(name).with_repetition(repetition).with_fields(vec![member])
    };
    let items = group("list", Repetition::REPEATED, leaf("element", Some(dtype))?).build()?;
    let lists =
        group(name, Repetition::REQUIRED, items.into()).with_logical_type(Some(LogicalType::List));
    let ids = ids.map(|(own, dtype)| {
        leaf(&if own == name { format!("{own}_id") } else { own.into() }, dtype)
    });
    ids.into_iter().chain([lists.build().map(Arc::new)]).collect()
}

fn write_lists(block: Block<&[u8]>, column: &mut ColumnWriter<'_>) -> Result<usize> {
    // An empty list still has one definition level, which marks it as empty.
    let width = block.width();
    let levels = block.rows() * block.width().max(1);
    let defined = vec![i16::from(width > 0); levels];
    let mut repeated = vec![1; levels];
    repeated.iter_mut().step_by(width.max(1)).for_each(|first| *first = 0);
    let defined = Some(&defined[..]);
    let repeated = Some(&repeated[..]);
    let wide = || -> Vec<f64> {
        with_number!(block.dtype(), T => block.values::<T>().iter().map(|value| value.widen()).collect())
    };
    match column {
        ColumnWriter::FloatColumnWriter(column) if block.dtype() == Dtype::F32 => {
            column.write_batch(block.values(), defined, repeated)
        }
        ColumnWriter::DoubleColumnWriter(column) => {
            column.write_batch(block.values(), defined, repeated)
        }
        ColumnWriter::Int64ColumnWriter(column) => {
            column.write_batch(block.values(), defined, repeated)
        }
        ColumnWriter::FloatColumnWriter(column) => {
            let values: Vec<_> = wide().into_iter().map(|value| value as f32).collect();
            column.write_batch(&values, defined, repeated)
        }
        ColumnWriter::Int32ColumnWriter(column) => {
            let values: Vec<_> = wide().into_iter().map(|value| value as i64 as i32).collect();
            column.write_batch(&values, defined, repeated)
        }
        ColumnWriter::BoolColumnWriter(column) => {
            let values: Vec<_> = block.bytes().iter().map(|&byte| byte != 0).collect();
            column.write_batch(&values, defined, repeated)
        }
        ColumnWriter::FixedLenByteArrayColumnWriter(column) => {
            let all = ByteArray::from(block.bytes().to_vec());
            let halves =
                (0..all.len()).step_by(2).map(|at| FixedLenByteArray::from(all.slice(at, 2)));
            column.write_batch(&halves.collect::<Vec<_>>(), defined, repeated)
        }
        _ => unreachable!("the schema has no other type"),
    }
}
