//! Thrift's compact encoding, read as a stream.
//!
//! The Parquet library decodes a footer only as a whole, into several times its size. Reading it
//! here, a field at a time, lets a file with any number of row groups fit the budget.

use std::{
    io::{self, BufRead, BufReader, Read, Result, Take},
    ops::Range,
};

use crate::io::{Cursor, File};

/// The types of fields. A boolean field has no value apart from its type.
pub(super) const TRUE: u8 = 1;
pub(super) const FALSE: u8 = 2;
pub(super) const BYTE: u8 = 3;
const I16: u8 = 4;
pub(super) const I32: u8 = 5;
pub(super) const I64: u8 = 6;
const DOUBLE: u8 = 7;
pub(super) const BINARY: u8 = 8;
pub(super) const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
pub(super) const STRUCT: u8 = 12;
const UUID: u8 = 13;

/// The deepest nesting that is followed, which keeps a damaged file from overflowing the stack.
pub(super) const MAX_DEPTH: usize = 64;

/// The longest name, in bytes.
const MAX_NAME: u64 = 64 << 10;

pub(super) fn malformed(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

/// A reader of some bytes of a file.
pub(super) struct Thrift {
    input: BufReader<Take<Cursor>>,
    end: u64,
}

impl Thrift {
    pub fn new(file: &File, bytes: Range<u64>) -> Self {
        let len = bytes.end.saturating_sub(bytes.start);
        let input = file.reader(bytes.start).take(len);
        Self { input: BufReader::with_capacity(len.min(64 << 10) as usize, input), end: bytes.end }
    }

    /// The position in the file of the next byte.
    pub fn position(&self) -> u64 {
        self.end - self.input.get_ref().limit() - self.input.buffer().len() as u64
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        let byte = *self.input.fill_buf()?.first().ok_or_else(|| malformed("it ends too soon"))?;
        self.input.consume(1);
        Ok(byte)
    }

    /// Shows `visit` the next `len` bytes, in pieces.
    pub fn bytes(&mut self, mut len: u64, mut visit: impl FnMut(&[u8])) -> Result<()> {
        while len > 0 {
            let buffered = self.input.fill_buf()?;
            let taken = len.min(buffered.len() as u64) as usize;
            if taken == 0 {
                return Err(malformed("it ends too soon"));
            }
            visit(&buffered[..taken]);
            self.input.consume(taken);
            len -= taken as u64;
        }
        Ok(())
    }

    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(malformed("a number is too long"))
    }

    /// An integer of 16 bits or more.
    pub fn integer(&mut self) -> Result<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// An integer that must not be negative.
    pub fn count(&mut self) -> Result<u64> {
        self.integer()?.try_into().map_err(|_| malformed("a count is negative"))
    }

    /// A short string.
    pub fn name(&mut self) -> Result<String> {
        let (len, mut name) = (self.varint()?, Vec::new());
        if len > MAX_NAME {
            return Err(malformed("a name is too long"));
        }
        self.bytes(len, |piece| name.extend_from_slice(piece))?;
        Ok(String::from_utf8_lossy(&name).into())
    }

    /// Skips a string of any length, and returns its byte range in the file.
    pub fn span(&mut self) -> Result<Range<u64>> {
        let len = self.varint()?;
        let start = self.position();
        self.bytes(len, |_| {}).map(|()| start..start + len)
    }

    /// Begins a list, and returns its length and the type of its elements.
    pub fn list(&mut self) -> Result<(u64, u8)> {
        let header = self.byte()?;
        let len = if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() };
        Ok((len, header & 15))
    }

    /// The id and the type of a struct's next field, or `None` at its end. `id` holds the id of the
    /// field before, and starts at 0.
    #[inline]
    pub fn field(&mut self, id: &mut i64) -> Result<Option<(i64, u8)>> {
        let header = self.byte()?;
        if header == 0 {
            return Ok(None);
        }
        *id = match header >> 4 {
            0 => self.integer()?,
            delta => id.wrapping_add(delta.into()),
        };
        Ok(Some((*id, header & 15)))
    }

    /// Skips the value of a field of this type.
    pub fn skip(&mut self, kind: u8) -> Result<()> {
        self.skip_nested(kind, 0)
    }

    fn skip_nested(&mut self, kind: u8, depth: usize) -> Result<()> {
        // Inside a collection, a boolean takes a byte.
        let element = |kind| if matches!(kind, TRUE | FALSE) { BYTE } else { kind };
        match kind {
            _ if depth > MAX_DEPTH => Err(malformed("it nests too deep")),
            TRUE | FALSE => Ok(()),
            BYTE => self.byte().map(drop),
            I16 | I32 | I64 => self.varint().map(drop),
            DOUBLE => self.bytes(8, |_| {}),
            UUID => self.bytes(16, |_| {}),
            BINARY => self.span().map(drop),
            LIST | SET => {
                let (len, kind) = self.list()?;
                (0..len).try_for_each(|_| self.skip_nested(element(kind), depth + 1))
            }
            MAP => {
                let len = self.varint()?;
                let kinds = if len > 0 { self.byte()? } else { 0 };
                let mut all = (0..len).flat_map(|_| [kinds >> 4, kinds & 15]);
                all.try_for_each(|kind| self.skip_nested(element(kind), depth + 1))
            }
            STRUCT => {
                let mut id = 0;
                while let Some((_, kind)) = self.field(&mut id)? {
                    self.skip_nested(kind, depth + 1)?;
                }
                Ok(())
            }
            _ => Err(malformed("a field has an unknown type")),
        }
    }
}
