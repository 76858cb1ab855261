//! A file as blocks of whole rows. A row ends with LF, CRLF or CR, outside quotes.
//!
//! Quotes count only at the start of a field, so each function is given the `separators` that can
//! precede one. With none, a row is a line.

use std::ops::Range;

use memchr::{memchr, memchr3, memrchr2};

use super::{dialect::Separator, marks::is_marked, stream::TextStream};
use crate::{
    entries::Position,
    io::{Error, File, Progress, Result},
};

/// The longest row, in bytes of UTF-8.
const MAX_ROW: usize = 4 << 20;

/// The smallest block.
const LEAST_BLOCK: usize = 64 << 10;

/// A buffer of whole rows. It grows to hold a row that is longer than it.
#[derive(Default)]
pub(super) struct TextBlock {
    bytes: Vec<u8>,
    unread: Range<usize>,
}

impl TextBlock {
    pub fn rows(&self) -> &[u8] {
        &self.bytes[self.unread.clone()]
    }
}

/// One pass over a text file. It reads the first rows one by one, and then the rest in blocks.
pub(crate) struct Text<'a> {
    stream: TextStream<'a>,
    pub(super) separators: Vec<Separator>,
    pub(super) block: TextBlock,
    /// The start of a row that did not fit the last block.
    rest: Vec<u8>,
    /// The number of lines before the first unread row.
    pub(super) lines: u64,
}

impl<'a> Text<'a> {
    pub fn open(file: &File, separators: &[Separator], progress: &'a dyn Progress) -> Result<Self> {
        Self::open_at(file, Position::default(), separators, progress)
    }

    /// Starts at a row that an earlier pass had reached.
    pub fn open_at(
        file: &File,
        Position { at, lines, .. }: Position,
        separators: &[Separator],
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let stream = TextStream::open(file, at, progress)?;
        let separators = separators.into();
        Ok(Self { stream, separators, block: TextBlock::default(), rest: Vec::new(), lines })
    }

    /// The position of the first unread row.
    pub fn position(&self) -> Position {
        let at = self.stream.done - (self.rest.len() + self.block.unread.len()) as u64;
        Position { lines: self.lines, ..Position::at(at) }
    }

    /// The number of the line on which the next row starts.
    pub fn line(&self) -> u64 {
        self.lines + 1
    }

    /// An error about the line that is `ahead` lines after the start of the next row.
    pub fn invalid(&self, ahead: u64, problem: &str) -> Error {
        self.stream.file().invalid(format!("line {}: {problem}", self.line() + ahead))
    }

    /// Returns the next row without consuming it.
    pub fn peek(&mut self) -> Result<Option<&[u8]>> {
        if self.block.unread.is_empty() {
            let block = std::mem::take(&mut self.block);
            self.block = self.read(block, 0)?;
        }
        let mut rows = self.block.rows();
        let row = (!rows.is_empty()).then(|| split_row(&mut rows, &self.separators));
        Ok(row.transpose().map_err(|problem| self.invalid(0, &problem))?.map(|(row, _)| row))
    }

    /// Consumes the row that was peeked at.
    pub fn skip(&mut self) {
        let mut rows = self.block.rows();
        self.lines += split_row(&mut rows, &self.separators).expect("it was peeked at").1;
        self.block.unread.start = self.block.unread.end - rows.len();
    }

    /// Skips the rows for which `void` is true, and peeks at the next.
    pub fn peek_past(&mut self, void: impl Fn(&[u8]) -> bool) -> Result<Option<&[u8]>> {
        while self.peek()?.is_some_and(&void) {
            self.skip();
        }
        self.peek()
    }

    /// Fills `block` with about `size` bytes of rows, or with none at the end. A row past the limit
    /// comes in pieces, the first of which [`split_row`] refuses.
    pub(super) fn read(
        &mut self,
        TextBlock { mut bytes, .. }: TextBlock,
        size: usize,
    ) -> Result<TextBlock> {
        let size = size.max(LEAST_BLOCK).max(2 * self.rest.len());
        if bytes.len() < size {
            bytes = vec![0; size];
        }
        let mut len = self.rest.len();
        bytes[..len].copy_from_slice(&self.rest);
        let end = loop {
            len += self.stream.fill(&mut bytes[len..])?;
            if len < bytes.len() {
                break len;
            }
            match cut(&bytes, len - 1, &self.separators) {
                Some(end) => break end,
                None if len > MAX_ROW + 1 => break len,
                None => bytes.resize((2 * len).min(MAX_ROW + 2), 0),
            }
        };
        bytes[end..len].clone_into(&mut self.rest);
        Ok(TextBlock { bytes, unread: 0..end })
    }
}

/// The end of the last row that ends in the first `len` bytes. It never falls inside a CRLF.
pub(super) fn cut(text: &[u8], len: usize, separators: &[Separator]) -> Option<usize> {
    let (mut at, mut end) = (0, None);
    loop {
        let quote = if separators.is_empty() { None } else { memchr(b'"', &text[at..len]) };
        let stop = quote.map_or(len, |quote| at + quote);
        if let Some(last) = memrchr2(b'\n', b'\r', &text[at..stop]) {
            end = Some(at + last + ending(&text[at + last..]));
        }
        let start = end.unwrap_or(0);
        match quote.and_then(|_| past_quote(&text[start..len], stop - start, separators)) {
            Some(past) => at = start + past,
            None => return end,
        }
    }
}

/// Takes the first row off `text`. Returns it without its ending, and the lines that it spans.
pub(super) fn split_row<'a>(
    text: &mut &'a [u8],
    separators: &[Separator],
) -> std::result::Result<(&'a [u8], u64), String> {
    let (mut end, mut quoted) = (0, false);
    loop {
        end += memchr3(b'\n', b'\r', b'"', &text[end..]).unwrap_or(text.len() - end);
        if text.get(end) != Some(&b'"') {
            break;
        }
        // A quote that is never closed is reported later, when the row is split into fields.
        end = past_quote(text, end, separators).unwrap_or(end + 1);
        quoted = true;
    }
    let (row, rest) = text.split_at(end);
    *text = &rest[ending(rest).min(rest.len())..];
    if memchr(0, row).is_some() {
        return Err(concat!(
            "this is binary data, or UTF-16 without a byte-order mark; save it as UTF-8 text or, \
                 if it holds raw values, give its `shape` and `dtype`",
            spmill_matrix::flags!("--shape and --raw")
        )
        .into());
    }
    if row.len() > MAX_ROW {
        return Err(format!(
            "it is longer than the limit of {MAX_ROW} bytes; give each row a line"
        ));
    }
    let breaks = || {
        let ends = memchr::memchr2_iter(b'\n', b'\r', row);
        ends.filter(|&at| ending(&row[at..]) == 1).count() as u64
    };
    Ok((row, 1 + if quoted { breaks() } else { 0 }))
}

/// The length of the line break that `text` starts with.
#[inline(always)]
pub(super) fn ending(text: &[u8]) -> usize {
    if text.starts_with(b"\r\n") { 2 } else { 1 }
}

/// The offset at which scanning continues after the quote at `at`. If the quote opens a field, that
/// is past the closing quote, or `None` if there is none.
fn past_quote(row: &[u8], at: usize, separators: &[Separator]) -> Option<usize> {
    let follows = |separator: &Separator| {
        let mut before = row[..at].iter().rev();
        let last = before.find(|&&byte| separator.is(byte) || !matches!(byte, b' ' | b'\t'));
        last.is_none_or(|&byte| separator.is(byte))
    };
    let opens = separators.iter().any(follows) && !is_marked(&row[..=at]);
    let mut at = at + 1;
    if opens {
        at += memchr(b'"', &row[at..])? + 1;
        while row.get(at) == Some(&b'"') {
            at += memchr(b'"', &row[at + 1..])? + 2;
        }
    }
    Some(at)
}
