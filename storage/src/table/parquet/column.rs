//! One column's values as cells, with none missing and as many in each row.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use parquet::{
    basic::{ConvertedType, LogicalType},
    column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader},
    data_type::DataType,
    errors::Result,
    file::{metadata::RowGroupMetaData, serialized_reader::SerializedPageReader},
    schema::types::ColumnDescriptor,
};
use spmill_matrix::f16;

use super::pages::Pages;
use crate::table::Cell;

pub(super) struct Column {
    position: usize,
    label: String,
    /// The values in a row: as the footer has them on average, and in the first row.
    pub width: u64,
    first: Option<usize>,
    chunk: Option<Box<dyn Chunk>>,
    /// Each value's depth of definition and of repetition, and the depth of one that is there.
    defined: Vec<i16>,
    repeated: Vec<i16>,
    present: i16,
}

impl Column {
    pub fn new(position: usize, label: String, width: u64) -> Self {
        let (defined, repeated) = Default::default();
        Self { position, label, width, first: None, chunk: None, defined, repeated, present: 0 }
    }

    /// Moves on to its chunk in `group`.
    pub fn begin(&mut self, group: &RowGroupMetaData, pages: &Arc<Pages>) -> Result<(), String> {
        self.chunk = None;
        let chunk = group.column(self.position);
        let (leaf, rows) = (chunk.column_descr_ptr(), group.num_rows() as usize);
        if leaf.max_rep_level() > 1 {
            return Err(format!("{} holds lists of lists; flatten them", self.label));
        }
        let pages =
            SerializedPageReader::new(pages.clone(), chunk, rows, None).map_err(|error| {
                format!(
                    "{} cannot be read ({error}); save it with snappy, zstd or gzip",
                    self.label
                )
            })?;
        let how = Meaning::of(&leaf);
        self.present = leaf.max_def_level();
        self.chunk = Some(match get_column_reader(leaf, Box::new(pages)) {
            ColumnReader::BoolColumnReader(r) => typed(r, how, |&x, _| Cell::Truth(x)),
            ColumnReader::Int32ColumnReader(r) => typed(r, how, |&x, how| match how {
                Meaning::Unsigned => Cell::Unsigned((x as u32).into()),
                _ => how.integer(x.into()),
            }),
            ColumnReader::Int64ColumnReader(r) => typed(r, how, |&x, how| how.integer(x)),
            ColumnReader::FloatColumnReader(r) => typed(r, how, |&x, _| Cell::Float(x.into())),
            ColumnReader::DoubleColumnReader(r) => typed(r, how, |&x, _| Cell::Float(x)),
            ColumnReader::ByteArrayColumnReader(r) => typed(r, how, |x, how| how.bytes(x.data())),
            ColumnReader::FixedLenByteArrayColumnReader(r) => {
                typed(r, how, |x, how| how.bytes(x.data()))
            }
            ColumnReader::Int96ColumnReader(_) => {
                return Err(format!("{} holds times; name the columns to read", self.label));
            }
        });
        Ok(())
    }

    /// Decodes the next `count` rows. An error comes with the number of good rows before it.
    pub fn read(&mut self, count: usize) -> Result<(), (u64, String)> {
        let Self { label, chunk, defined, repeated, .. } = self;
        let chunk = chunk.as_mut().expect("a chunk is begun");
        defined.clear();
        repeated.clear();
        // The library has been known to panic on damaged pages.
        let read = catch_unwind(AssertUnwindSafe(|| chunk.read(count, defined, repeated)));
        let damaged =
            |why: &str| Err((0, format!("{label} is damaged ({why}); copy or save it again")));
        let (values, levels) = match read {
            Ok(Ok((rows, values, levels))) if rows == count => (values, levels),
            Ok(Err(error)) => return damaged(&error.to_string()),
            _ => return damaged("it ends too soon"),
        };
        if repeated.is_empty() && values == count {
            self.first = Some(1);
            return Ok(());
        }
        let mut starts = (0..levels).filter(|&at| repeated.get(at).is_none_or(|&depth| depth == 0));
        let mut start = starts.next().unwrap_or(0);
        for (row, end) in (0..).zip(starts.chain([levels])) {
            let (len, first) = (end - start, *self.first.get_or_insert(end - start));
            if values < levels && defined[start..end].iter().any(|&depth| depth < self.present) {
                return Err((
                    row,
                    format!("{label} is null or empty; fill it in, or drop the row"),
                ));
            } else if len != first {
                let problem = format!("{label} has {len} values where the first row has {first}");
                return Err((row, problem + "; give every row as many"));
            }
            start = end;
        }
        if Some(values) == self.first.map(|first| first * count) {
            Ok(())
        } else {
            damaged("bad levels")
        }
    }

    /// Whether its rows are not as long as the footer has them.
    pub fn is_uneven(&self) -> bool {
        self.first.is_some_and(|first| first as u64 != self.width)
    }

    pub fn uneven(&self) -> String {
        format!("{} is not as long as the footer says; copy or save it again", self.label)
    }

    /// The values that were last read.
    pub fn cells(&self) -> Vec<Cell<'_>> {
        self.chunk.as_ref().map_or(Vec::new(), |chunk| chunk.cells())
    }
}

/// What a column's annotation makes of its bits.
#[derive(Clone, Copy)]
enum Meaning {
    Plain,
    Unsigned,
    Half,
    Decimal { scale: i32 },
}

impl Meaning {
    fn of(leaf: &ColumnDescriptor) -> Self {
        match leaf.converted_type() {
            ConvertedType::UINT_32 | ConvertedType::UINT_64 => Self::Unsigned,
            ConvertedType::DECIMAL => Self::Decimal { scale: leaf.type_scale() },
            _ if leaf.logical_type_ref() == Some(&LogicalType::Float16) => Self::Half,
            _ => Self::Plain,
        }
    }

    #[inline]
    fn integer(self, value: i64) -> Cell<'static> {
        match self {
            Self::Unsigned => Cell::Unsigned(value as u64),
            Self::Decimal { scale } => decimal(value.into(), scale),
            _ => Cell::Signed(value),
        }
    }

    #[inline]
    fn bytes(self, bytes: &[u8]) -> Cell<'_> {
        match (self, bytes) {
            (Self::Half, &[low, high]) => Cell::Float(f16::from_le_bytes([low, high]).into()),
            (Self::Decimal { scale }, &[sign, ref rest @ ..]) => {
                let first = i128::from(sign as i8);
                decimal(rest.iter().fold(first, |sum, &byte| sum << 8 | i128::from(byte)), scale)
            }
            _ => Cell::String(bytes),
        }
    }
}

fn decimal(digits: i128, scale: i32) -> Cell<'static> {
    match (scale, i64::try_from(digits), u64::try_from(digits)) {
        (0, Ok(value), _) => Cell::Signed(value),
        (0, _, Ok(value)) => Cell::Unsigned(value),
        _ => Cell::Float(digits as f64 / 10f64.powi(scale)),
    }
}

/// A column chunk of any type.
trait Chunk {
    /// Decodes up to `rows`, and counts the rows, the values and the levels.
    fn read(
        &mut self,
        rows: usize,
        defined: &mut Vec<i16>,
        repeated: &mut Vec<i16>,
    ) -> Result<(usize, usize, usize)>;

    fn cells(&self) -> Vec<Cell<'_>>;
}

struct Typed<T: DataType, F> {
    reader: ColumnReaderImpl<T>,
    values: Vec<T::T>,
    meaning: Meaning,
    cell: F,
}

fn typed<T: DataType>(
    reader: ColumnReaderImpl<T>,
    meaning: Meaning,
    cell: impl Fn(&T::T, Meaning) -> Cell<'_> + 'static,
) -> Box<dyn Chunk> {
    Box::new(Typed { reader, values: Vec::new(), meaning, cell })
}

impl<T: DataType, F: Fn(&T::T, Meaning) -> Cell<'_>> Chunk for Typed<T, F> {
    fn read(
        &mut self,
        rows: usize,
        defined: &mut Vec<i16>,
        repeated: &mut Vec<i16>,
    ) -> Result<(usize, usize, usize)> {
        self.values.clear();
        self.reader.read_records(rows, Some(defined), Some(repeated), &mut self.values)
    }

    fn cells(&self) -> Vec<Cell<'_>> {
        self.values.iter().map(|value| (self.cell)(value, self.meaning)).collect()
    }
}
