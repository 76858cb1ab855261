//! Dense rows as Parquet: any ids, and each row as a list. Pages go straight to the file.

use std::{io, ops::Range, sync::Arc};

use parquet::{
    basic::{LogicalType, Repetition, Type as Physical},
    column::writer::ColumnWriter,
    data_type::{ByteArray, FixedLenByteArray},
    errors::Result,
    file::{
        properties::{EnabledStatistics, WriterProperties},
        writer::SerializedFileWriter,
    },
    schema::types::Type,
};
use spmill_matrix::{Block, Dtype, Number, with_number};

use super::{BufferedFile, buffered, each_block};
use crate::{
    checkpoint::IoContext,
    dense::Dense,
    ids::{IdReader, Ids},
    io::File,
    text::{integer, quote},
};

/// The bytes of values in a row group. `PAGE` is the same for a page.
const GROUP: u64 = 128 << 20;
const PAGE: usize = 512 << 10;

/// The number of values that are passed to the library at once.
const BATCH: usize = 16 << 10;

/// The same for ids. It is small, so that a batch takes little memory even with the longest ids.
pub(super) const IDS_AT_ONCE: usize = 64;

pub(super) fn rows(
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
    let schema = schema(name, dtype, ids.map(|ids| &*ids.name).zip(kind))?;
    let mut file = begin(out, schema)?;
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

/// Writes ids to the empty file `to` as a table of one column, in which none is altered.
pub fn write_id_table(ids: &Ids, to: &File) -> crate::io::Result<()> {
    buffered(to, |out| {
        let columns = vec![leaf(&ids.name, id_type(ids)?)?];
        let mut file =
            begin(out, Type::group_type_builder("schema").with_fields(columns).build()?)?;
        let mut group = file.next_row_group()?;
        let mut column = group.next_column()?.expect("the ids");
        write_ids(&mut ids.reader(), 0..ids.count(), column.untyped())?;
        column.close()?;
        group.close()?;
        Ok(file.close().map(drop)?)
    })
}

pub(super) fn begin(
    out: &mut BufferedFile,
    schema: Type,
) -> Result<SerializedFileWriter<&mut BufferedFile>> {
    // Features neither repeat nor compress, and nobody filters on them, so dictionaries and
    // statistics are off.
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_data_page_size_limit(PAGE);
    SerializedFileWriter::new(out, schema.into(), Arc::new(properties.build()))
}

/// The integer type that holds all the ids, or `None` if they must be written as strings.
pub(super) fn id_type(ids: &Ids) -> io::Result<Option<Dtype>> {
    if !ids.integers {
        return Ok(None);
    }
    let mut reader = ids.reader();
    let (mut least, mut most) = (0, 0);
    for _ in 0..ids.count() {
        let id = integer(reader.read().map_err(io::Error::other)?).unwrap_or(0);
        (least, most) = (id.min(least), id.max(most));
    }
    let signed = least >= i64::MIN.into() && most <= i64::MAX.into();
    Ok(if signed { Some(Dtype::I64) } else { (least == 0).then_some(Dtype::U64) })
}

/// A column of numbers of this type or, without one, of strings.
pub(super) fn leaf(name: &str, dtype: Option<Dtype>) -> Result<Arc<Type>> {
    let integer = |dtype: Dtype| {
        let signed = matches!(dtype, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64);
        Some(LogicalType::integer(8 * dtype.size() as i8, signed))
    };
    let (physical, logical) = match dtype {
        None => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Some(Dtype::Bool) => (Physical::BOOLEAN, None),
        Some(Dtype::F16) => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Float16)),
        Some(Dtype::Bf16 | Dtype::F32) => (Physical::FLOAT, None),
        Some(Dtype::F64) => (Physical::DOUBLE, None),
        Some(wide @ (Dtype::I64 | Dtype::U64)) => (Physical::INT64, integer(wide)),
        Some(narrow) => (Physical::INT32, integer(narrow)),
    };
    let leaf = Type::primitive_type_builder(name, physical).with_logical_type(logical);
    let leaf = if dtype == Some(Dtype::F16) { leaf.with_length(2) } else { leaf };
    leaf.with_repetition(Repetition::REQUIRED).build().map(Arc::new)
}

fn schema(name: &str, dtype: Dtype, ids: Option<(&str, Option<Dtype>)>) -> Result<Type> {
    let group = |name, repetition, member| {
        Type::group_type_builder(name).with_repetition(repetition).with_fields(vec![member])
    };
    let items = group("list", Repetition::REPEATED, leaf("element", Some(dtype))?).build()?;
    let lists =
        group(name, Repetition::REQUIRED, items.into()).with_logical_type(Some(LogicalType::List));
    let ids = ids.map(|(own, dtype)| {
        leaf(&if own == name { format!("{own}_id") } else { own.into() }, dtype)
    });
    let columns = ids.into_iter().chain([lists.build().map(Arc::new)]).collect::<Result<_>>()?;
    Type::group_type_builder("schema").with_fields(columns).build()
}

fn write_ids(
    ids: &mut IdReader,
    rows: Range<u64>,
    column: &mut ColumnWriter<'_>,
) -> io::Result<()> {
    for first in rows.clone().step_by(IDS_AT_ONCE) {
        let batch = (first..rows.end).take(IDS_AT_ONCE).map(|_| ids.read().map(Vec::from));
        write_id_batch(batch.collect::<crate::io::Result<_>>().map_err(io::Error::other)?, column)?;
    }
    Ok(())
}

pub(super) fn write_id_batch(batch: Vec<Vec<u8>>, column: &mut ColumnWriter<'_>) -> io::Result<()> {
    if let Some(id) = batch.iter().find(|id| str::from_utf8(id).is_err()) {
        let problem = format!("the id {} is not UTF-8; save its table as UTF-8", quote(id));
        return Err(io::Error::other(problem));
    }
    match column {
        ColumnWriter::Int64ColumnWriter(column) => {
            let ids: Vec<_> = batch.iter().map(|id| integer(id).unwrap_or(0) as i64).collect();
            column.write_batch(&ids, None, None)?
        }
        ColumnWriter::ByteArrayColumnWriter(column) => {
            let ids: Vec<_> = batch.into_iter().map(ByteArray::from).collect();
            column.write_batch(&ids, None, None)?
        }
        _ => unreachable!("ids are integers or strings"),
    };
    Ok(())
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
