//! The values in one column chunk, as the Parquet library decodes them.

use std::sync::Arc;

use parquet::{
    basic::{Compression, Type as Physical},
    column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader},
    data_type::{ByteArray, DataType},
    errors::ParquetError,
    file::{metadata::ColumnChunkMetaData, serialized_reader::SerializedPageReader},
    schema::types::{ColumnDescriptor, ColumnPath, Type},
};

use super::{
    groups::RowGroup, meaning::LogicalKind, pages::Pages, panics::caught, schema::LeafColumn,
};
use crate::table::Cell;

/// Each value's definition level and repetition level, where the column has such levels.
#[derive(Default)]
pub(super) struct Levels {
    pub definition: Vec<i16>,
    pub repetition: Vec<i16>,
}

/// A pass over a column chunk of any type.
pub(super) trait ChunkDecoder {
    /// Decodes the next `rows`, and counts the values and the levels. An error says how the chunk is
    /// damaged.
    fn read(&mut self, rows: usize, levels: &mut Levels) -> Result<(usize, usize), String>;

    /// The values that were last read. Nulls are left out.
    fn cells(&self) -> Vec<Cell<'_>>;
}

/// Begins a pass over the chunk at `position` in `group`. An error's text is meant to follow the
/// column's name.
pub(super) fn open(
    leaf: &LeafColumn,
    group: &RowGroup,
    position: usize,
    pages: &Arc<Pages>,
) -> Result<Box<dyn ChunkDecoder>, String> {
    if leaf.physical == Physical::INT96 {
        return Err("holds times as INT96; name the other columns, or save it as numbers".into());
    }
    let reader = library_reader(leaf, group, position, pages)
        .map_err(|error| format!("cannot be read ({error}); save it with snappy, zstd or gzip"))?;
    let how = leaf.meaning;
    Ok(match reader {
        ColumnReader::BoolColumnReader(r) => typed(r, how, |_, _| {}, |&x, _| Cell::Truth(x)),
        ColumnReader::Int32ColumnReader(r) => typed(
            r,
            how,
            |_, _| {},
            |&x, how| match how {
                LogicalKind::Unsigned => Cell::Unsigned((x as u32).into()),
                _ => how.integer(x.into()),
            },
        ),
        ColumnReader::Int64ColumnReader(r) => typed(r, how, |_, _| {}, |&x, how| how.integer(x)),
        ColumnReader::FloatColumnReader(r) => {
            typed(r, how, |_, _| {}, |&x, _| Cell::Float(x.into()))
        }
        ColumnReader::DoubleColumnReader(r) => typed(r, how, |_, _| {}, |&x, _| Cell::Float(x)),
        ColumnReader::ByteArrayColumnReader(r) => {
            typed(r, how, spell, |x, how| how.bytes(x.data()))
        }
        ColumnReader::FixedLenByteArrayColumnReader(r) => {
            typed(r, how, |x, how| spell(x, how), |x, how| how.bytes(x.data()))
        }
        ColumnReader::Int96ColumnReader(_) => unreachable!("it was refused"),
    })
}

fn library_reader(
    leaf: &LeafColumn,
    group: &RowGroup,
    position: usize,
    pages: &Arc<Pages>,
) -> Result<ColumnReader, ParquetError> {
    let chunk = &group.chunks[position];
    let compression = match chunk.codec {
        0 => Compression::UNCOMPRESSED,
        1 => Compression::SNAPPY,
        2 => Compression::GZIP(Default::default()),
        3 => Compression::LZO,
        4 => Compression::BROTLI(Default::default()),
        5 => Compression::LZ4,
        6 => Compression::ZSTD(Default::default()),
        7 => Compression::LZ4_RAW,
        other => return Err(ParquetError::General(format!("compression {other} is unknown"))),
    };
    let stored =
        Type::primitive_type_builder("", leaf.physical).with_length(leaf.length).build()?;
    let definition = leaf.max_definition;
    let repetition = leaf.max_repetition;
    let column = ColumnDescriptor::new(stored.into(), definition, repetition, ColumnPath::from(""));
    let (column, bytes) = (Arc::new(column), chunk.bytes());
    let metadata = ColumnChunkMetaData::builder(column.clone())
        .set_compression(compression)
        .set_data_page_offset(bytes.start as i64)
        .set_total_compressed_size((bytes.end - bytes.start) as i64)
        .build()?;
    let rows = (group.rows.end - group.rows.start) as usize;
    let pages = SerializedPageReader::new(pages.clone(), &metadata, rows, None)?;
    Ok(get_column_reader(column, Box::new(pages)))
}

/// Replaces bytes that are not text with the text that stands for them.
fn spell(value: &mut ByteArray, meaning: LogicalKind) {
    if let Some(text) = meaning.spelling(value.data()) {
        *value = text.into_bytes().into();
    }
}

struct TypedDecoder<T: DataType, P, C> {
    reader: ColumnReaderImpl<T>,
    values: Vec<T::T>,
    meaning: LogicalKind,
    /// The conversion of each decoded value, which `cell` then turns into a cell.
    prepare: P,
    cell: C,
}

fn typed<T: DataType>(
    reader: ColumnReaderImpl<T>,
    meaning: LogicalKind,
    prepare: impl Fn(&mut T::T, LogicalKind) + 'static,
    cell: impl Fn(&T::T, LogicalKind) -> Cell<'_> + 'static,
) -> Box<dyn ChunkDecoder> {
    Box::new(TypedDecoder { reader, values: Vec::new(), meaning, prepare, cell })
}

impl<T, P, C> ChunkDecoder for TypedDecoder<T, P, C>
where
    T: DataType,
    P: Fn(&mut T::T, LogicalKind),
    C: Fn(&T::T, LogicalKind) -> Cell<'_>,
{
    fn read(&mut self, rows: usize, levels: &mut Levels) -> Result<(usize, usize), String> {
        let Levels { definition, repetition } = levels;
        definition.clear();
        repetition.clear();
        self.values.clear();
        let read = caught(|| {
            self.reader.read_records(rows, Some(definition), Some(repetition), &mut self.values)
        });
        match read.ok_or("a page cannot be decoded")? {
            Ok((read, values, levels)) if read == rows => {
                self.values.iter_mut().for_each(|value| (self.prepare)(value, self.meaning));
                Ok((values, levels))
            }
            Ok(_) => Err("it ends too soon".into()),
            Err(error) => Err(error.to_string()),
        }
    }

    fn cells(&self) -> Vec<Cell<'_>> {
        self.values.iter().map(|value| (self.cell)(value, self.meaning)).collect()
    }
}
