//! Tables as Parquet, whose pages go straight to the file. This module has what all of them share:
//! the start of a file, the types of columns, and columns of ids.

pub(super) mod edges;
pub(super) mod rows;

use std::{io, ops::Range, sync::Arc};

use parquet::{
    basic::{LogicalType, Repetition, Type as Physical},
    column::writer::ColumnWriter,
    data_type::ByteArray,
    errors::Result,
    file::{
        properties::{EnabledStatistics, WriterProperties},
        writer::SerializedFileWriter,
    },
    schema::types::Type,
};
use spmill_matrix::Dtype;

use super::{BufferedFile, buffered};
use crate::{
    formats::array::StoredType,
    ids::{IdReader, Ids},
    io::File,
    text::{integer, quote},
};

/// The bytes of values in a page.
const PAGE: usize = 512 << 10;

/// The number of ids that are passed to the library at once. It is small, so that a batch takes
/// little memory even with the longest ids.
const IDS_AT_ONCE: usize = 64;

/// Writes ids to the empty file `to` as a table of one column, in which none is altered.
pub fn write_id_table(ids: &Ids, to: &File) -> crate::io::Result<()> {
    buffered(to, |out| {
        let mut file = begin(out, vec![leaf(&ids.name, id_type(ids)?)?])?;
        let mut group = file.next_row_group()?;
        let mut column = group.next_column()?.expect("the ids");
        write_ids(&mut ids.reader(), 0..ids.count(), column.untyped())?;
        column.close()?;
        group.close()?;
        Ok(file.close().map(drop)?)
    })
}

fn begin(
    out: &mut BufferedFile,
    columns: Vec<Arc<Type>>,
) -> Result<SerializedFileWriter<&mut BufferedFile>> {
    let schema = Type::group_type_builder("schema").with_fields(columns).build()?;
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
fn id_type(ids: &Ids) -> io::Result<Option<Dtype>> {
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
fn leaf(name: &str, dtype: Option<Dtype>) -> Result<Arc<Type>> {
    let integer = |dtype: Dtype| {
        let signed = StoredType::from(dtype).is_signed();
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

fn write_id_batch(batch: Vec<Vec<u8>>, column: &mut ColumnWriter<'_>) -> io::Result<()> {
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
