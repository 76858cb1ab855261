//! Reads back the lists of ids that are saved beside a matrix.

use std::io::{BufRead, BufReader, Read};

use super::{
    IdWriter, Ids,
    key::{MAX_ID, is_formula},
    spool::BUFFER,
};
use crate::{
    checkpoint::IoContext,
    entries::BATCH,
    io::{Error, File, Result, Unit},
};

/// The longest line that an id can take, with its quotes doubled and its guard.
const MAX_LINE: u64 = 2 * MAX_ID as u64 + 8;

/// Reads what [`write_ids`](crate::write_ids) wrote: a header, and then one id on each line.
pub fn read_ids(file: &File, io: IoContext<'_>) -> Result<Ids> {
    let mut text = BufReader::with_capacity(BUFFER, file.reader(0));
    let mut ids = IdWriter::new(io)?;
    let mut name = String::new();
    let mut integers = true;
    let mut record = Vec::new();
    let mut id = Vec::new();
    let mut unreported = 0;
    io.progress.begin("reading ids", file.size(), Unit::Bytes);
    for row in 0.. {
        next_record(&mut text, &mut record).map_err(Error::io("read", file.path()))?;
        if record.is_empty() {
            break;
        }
        if !parse(&record, &mut id) {
            return Err(file.invalid(format!(
                "row {} is not a single id; import the matrix again, or delete this file",
                row + 1
            )));
        }
        if row == 0 {
            name = String::from_utf8_lossy(&id).into();
        } else if !id.is_empty() {
            integers &= is_integer(&id);
            ids.push(&id)?;
        }
        unreported += record.len() as u64;
        if row % BATCH == 0 {
            io.progress.advance(std::mem::take(&mut unreported))?;
        }
    }
    ids.finish(&name, integers)
}

/// Reads up to the next line end that is outside quotes. The record is empty at the end of the file.
fn next_record(text: &mut impl BufRead, record: &mut Vec<u8>) -> std::io::Result<()> {
    let (mut text, mut is_quoted) = (text.take(MAX_LINE), false);
    record.clear();
    loop {
        let start = record.len();
        let len = text.read_until(b'\n', record)?;
        is_quoted ^= memchr::memchr_iter(b'"', &record[start..]).count() % 2 == 1;
        if len == 0 || !is_quoted {
            return Ok(());
        }
    }
}

/// Puts the text of a record in `id`, and says whether the record is one well-formed field.
fn parse(record: &[u8], id: &mut Vec<u8>) -> bool {
    id.clear();
    match record.trim_ascii() {
        [b'"', quoted @ .., b'"'] => {
            let mut bytes = quoted.iter();
            while let Some(&byte) = bytes.next() {
                if byte == b'"' && bytes.next() != Some(&b'"') {
                    return false;
                }
                id.push(byte);
            }
        }
        plain if plain.contains(&b'"') || plain.contains(&b',') => return false,
        plain => id.extend_from_slice(plain),
    }
    if id.starts_with(b"'") && is_formula(id) {
        id.remove(0);
    }
    id.len() <= MAX_ID
}

/// Whether this is an integer in its plainest spelling.
fn is_integer(id: &[u8]) -> bool {
    match id {
        [b'0'] => true,
        [b'-', b'1'..=b'9', rest @ ..] | [b'1'..=b'9', rest @ ..] => {
            id.len() < 19 && rest.iter().all(u8::is_ascii_digit)
        }
        _ => false,
    }
}
