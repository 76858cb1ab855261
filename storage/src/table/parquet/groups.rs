//! The row groups that a footer lists, decoded one at a time.

use std::{io::Result, ops::Range};

use super::thrift::{I32, I64, LIST, STRUCT, Thrift, malformed};

/// One column's pages in one row group.
#[derive(Clone, Copy, Default)]
pub(super) struct ColumnChunk {
    start: u64,
    len: u64,
    pub unpacked: u64,
    pub values: u64,
    /// The code of the chunk's compression in Parquet's specification.
    pub codec: i64,
}

impl ColumnChunk {
    /// The chunk's byte range in the file.
    pub fn bytes(&self) -> Range<u64> {
        self.start..self.start + self.len
    }

    /// Reads a `ColumnChunk`.
    fn read(thrift: &mut Thrift) -> Result<Self> {
        let (mut chunk, mut id) = (None, 0);
        while let Some(field) = thrift.field(&mut id)? {
            match field {
                (3, STRUCT) => chunk = Some(Self::read_metadata(thrift)?),
                (_, kind) => thrift.skip(kind)?,
            }
        }
        chunk.ok_or_else(|| malformed("a column is not described, or is encrypted"))
    }

    /// Reads a `ColumnMetaData`.
    fn read_metadata(thrift: &mut Thrift) -> Result<Self> {
        let mut chunk = Self::default();
        let mut dictionary = 0;
        let mut id = 0;
        while let Some(field) = thrift.field(&mut id)? {
            match field {
                (4, I32) => chunk.codec = thrift.integer()?,
                (5, I64) => chunk.values = thrift.count()?,
                (6, I64) => chunk.unpacked = thrift.count()?,
                (7, I64) => chunk.len = thrift.count()?,
                (9, I64) => chunk.start = thrift.count()?,
                (11, I64) => dictionary = thrift.count()?,
                (_, kind) => thrift.skip(kind)?,
            }
        }
        // Some writers give the offset 0 where there is no dictionary.
        chunk.start = if dictionary > 0 { dictionary } else { chunk.start };
        i64::try_from(chunk.bytes().end).map_err(|_| malformed("a column is out of reach"))?;
        Ok(chunk)
    }
}

/// Some rows of the file, with a chunk for each column.
pub(super) struct RowGroup {
    pub rows: Range<u64>,
    pub chunks: Vec<ColumnChunk>,
}

/// How far a list of row groups has been read.
pub(super) struct RowGroups {
    columns: usize,
    left: u64,
    rows: u64,
}

impl RowGroups {
    /// Begins the list, in a file that has so many columns.
    pub fn begin(thrift: &mut Thrift, columns: usize) -> Result<Self> {
        Ok(Self { columns, left: thrift.list()?.0, rows: 0 })
    }

    /// Reads the next `RowGroup`.
    pub fn next(&mut self, thrift: &mut Thrift) -> Result<Option<RowGroup>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        let mut chunks = Vec::with_capacity(self.columns);
        let mut rows = None;
        let mut id = 0;
        while let Some(field) = thrift.field(&mut id)? {
            match field {
                (1, LIST) => {
                    if thrift.list()?.0 != self.columns as u64 {
                        return Err(malformed("a row group has other columns than the schema"));
                    }
                    for _ in 0..self.columns {
                        chunks.push(ColumnChunk::read(thrift)?);
                    }
                }
                (3, I64) => rows = Some(thrift.count()?),
                (_, kind) => thrift.skip(kind)?,
            }
        }
        let end = rows.and_then(|rows| self.rows.checked_add(rows));
        let end = end.filter(|_| chunks.len() == self.columns);
        let rows = self.rows..end.ok_or_else(|| malformed("a row group is incomplete"))?;
        (self.left, self.rows) = (left, rows.end);
        Ok(Some(RowGroup { rows, chunks }))
    }
}
