//! The row groups that a footer lists, decoded one at a time.

use std::{io::Result, ops::Range};

use super::thrift::{I32, I64, LIST, STRUCT, Thrift, malformed};

/// One column's pages in one row group.
#[derive(Clone, Copy, Default)]
pub(super) struct Chunk {
    start: u64,
    len: u64,
    pub unpacked: u64,
    pub values: u64,
    /// The specification's number for its compression.
    pub codec: i64,
}

impl Chunk {
    /// Where it lies in the file.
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
        let (mut chunk, mut dictionary, mut id) = (Self::default(), 0, 0);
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
pub(super) struct Group {
    pub rows: Range<u64>,
    pub chunks: Vec<Chunk>,
}

/// How far a list of row groups has been read.
pub(super) struct Groups {
    columns: usize,
    left: u64,
    rows: u64,
}

impl Groups {
    /// Begins the list, in a file that has so many columns.
    pub fn begin(thrift: &mut Thrift, columns: usize) -> Result<Self> {
        Ok(Self { columns, left: thrift.list()?.0, rows: 0 })
    }

    /// Reads the next `RowGroup`.
    pub fn next(&mut self, thrift: &mut Thrift) -> Result<Option<Group>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        let (mut chunks, mut rows, mut id) = (Vec::with_capacity(self.columns), None, 0);
        while let Some(field) = thrift.field(&mut id)? {
            match field {
                (1, LIST) => {
                    if thrift.list()?.0 != self.columns as u64 {
                        return Err(malformed("a row group has other columns than the schema"));
                    }
                    for _ in 0..self.columns {
                        chunks.push(Chunk::read(thrift)?);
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
        Ok(Some(Group { rows, chunks }))
    }
}
