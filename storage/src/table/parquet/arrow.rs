//! The Arrow schema that pyarrow and Polars put in the footer. Parquet has no type for a duration,
//! so only this tells one from an integer.
//!
//! The schema is a FlatBuffers message in Base64. It is read where it lies, a few bytes at a time.

use std::ops::Range;

use super::thrift::MAX_DEPTH;
use crate::io::File;

/// The slots of `Message.header`, `Schema.fields`, `Field.type_type` and `Field.children`.
const HEADER: u64 = 2;
const FIELDS: u64 = 1;
const TYPE: u64 = 2;
const CHILDREN: u64 = 5;

/// The value of `Field.type_type` for a duration.
const DURATION: u8 = 18;

/// Whether each of a file's `columns` holds durations, if these bytes are a schema that fits them.
pub(super) fn durations(file: &File, bytes: Range<u64>, columns: usize) -> Option<Vec<bool>> {
    let message = Message { file, bytes, columns };
    // The message follows its length and, since Arrow 0.15, a marker before that.
    let start = if message.read(0)? == [0xff; 4] { 8 } else { 4 };
    let schema = message.follow(message.slot(message.follow(start)?, HEADER)?)?;
    let mut leaves = Vec::new();
    message.visit(message.follow(message.slot(schema, FIELDS)?)?, 0, &mut leaves)?;
    (leaves.len() == columns).then_some(leaves)
}

struct Message<'a> {
    file: &'a File,
    bytes: Range<u64>,
    columns: usize,
}

impl Message<'_> {
    /// Decodes up to four bytes. Eight digits of Base64 always hold them.
    fn read<const N: usize>(&self, at: u64) -> Option<[u8; N]> {
        let start = self.bytes.start + at / 3 * 4;
        let mut digits = [b'='; 8];
        let len = self.bytes.end.checked_sub(start)?.min(8) as usize;
        self.file.read_at(start, &mut digits[..len]).ok()?;
        let bits = digits.iter().try_fold(0u64, |bits, &digit| Some(bits << 6 | sextet(digit)?))?;
        bits.to_be_bytes()[2 + (at % 3) as usize..].first_chunk().copied()
    }

    fn word(&self, at: u64) -> Option<u64> {
        self.read(at).map(|bytes| u32::from_le_bytes(bytes).into())
    }

    /// Follows the offset at `at`, and returns the position that it points to.
    fn follow(&self, at: u64) -> Option<u64> {
        Some(at + self.word(at)?)
    }

    /// The position of one of a table's fields, if the table has it.
    fn slot(&self, table: u64, slot: u64) -> Option<u64> {
        let vtable = table.checked_add_signed(-i64::from(i32::from_le_bytes(self.read(table)?)))?;
        let entry = |at| self.read(vtable + at).map(|bytes| u64::from(u16::from_le_bytes(bytes)));
        let (len, at) = (entry(0)?, 4 + 2 * slot);
        let offset = if at < len { entry(at)? } else { 0 };
        (offset > 0).then_some(table + offset)
    }

    /// Adds the leaves below a vector of fields.
    fn visit(&self, fields: u64, depth: usize, leaves: &mut Vec<bool>) -> Option<()> {
        for at in 1..=self.word(fields)? {
            if depth > MAX_DEPTH || leaves.len() == self.columns {
                return None;
            }
            let field = self.follow(fields + 4 * at)?;
            let children = self.slot(field, CHILDREN).and_then(|at| self.follow(at));
            match children.filter(|&children| self.word(children) > Some(0)) {
                Some(children) => self.visit(children, depth + 1, leaves)?,
                None => leaves.push(self.read(self.slot(field, TYPE)?)? == [DURATION]),
            }
        }
        Some(())
    }
}

fn sextet(digit: u8) -> Option<u64> {
    Some(u64::from(match digit {
        b'A'..=b'Z' => digit - b'A',
        b'a'..=b'z' => digit - b'a' + 26,
        b'0'..=b'9' => digit - b'0' + 52,
        b'+' => 62,
        b'/' => 63,
        b'=' => 0,
        _ => return None,
    }))
}
