//! A file as blocks of whole lines. A line ends with LF, CRLF or CR.

use std::io::{self, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use memchr::{memchr2, memrchr2};

use crate::{Cursor, Error, File, Progress, Result};

/// The longest line, in bytes of UTF-8.
pub(super) const MAX_LINE: usize = 64 << 10;

/// One pass over a file's text. The file's bytes count as progress.
pub(crate) struct Text<'a> {
    file: &'a File,
    stream: DecodeReaderBytes<Watched<'a>, Vec<u8>>,
    buffer: Vec<u8>,
    /// The start of a line that the last block could not finish.
    rest: std::ops::Range<usize>,
}

struct Watched<'a>(Cursor, &'a dyn Progress);

impl Read for Watched<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(into)?;
        self.1.advance(len as u64).map_err(io::Error::other)?;
        Ok(len)
    }
}

impl<'a> Text<'a> {
    /// Blocks take up to `block` bytes, or two of the longest lines if that is more.
    pub fn new(file: &'a File, block: usize, progress: &'a dyn Progress) -> Self {
        let source = Watched(file.reader(0), progress);
        let stream =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        Self { file, stream, buffer: vec![0; block.max(2 * MAX_LINE)], rest: 0..0 }
    }

    /// The next lines, or nothing at the end. A line that fills the block comes in pieces, the
    /// first of which [`split_line`] refuses.
    pub fn next(&mut self) -> Result<&[u8]> {
        self.buffer.copy_within(self.rest.clone(), 0);
        let mut len = self.rest.len();
        while len < self.buffer.len() {
            match self
                .stream
                .read(&mut self.buffer[len..])
                .map_err(Error::io("read", self.file.path()))?
            {
                0 => break,
                more => len += more,
            }
        }
        let end = if len < self.buffer.len() { len } else { cut(&self.buffer, len - 1) };
        self.rest = end..len;
        Ok(&self.buffer[..end])
    }
}

/// The end of the last line that ends in the first `len` bytes, or of the text if none does. It
/// never parts a CRLF.
pub(crate) fn cut(text: &[u8], len: usize) -> usize {
    match memrchr2(b'\n', b'\r', &text[..len]) {
        Some(at) => at + if text[at..].starts_with(b"\r\n") { 2 } else { 1 },
        None => text.len(),
    }
}

/// Takes the first line off `text`, and returns it without its ending.
pub(crate) fn split_line<'a>(text: &mut &'a [u8]) -> std::result::Result<&'a [u8], String> {
    let (line, rest) = text.split_at(memchr2(b'\n', b'\r', text).unwrap_or(text.len()));
    *text = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
    if line.contains(&0) {
        return Err(
            "this is binary data, or UTF-16 without a byte-order mark; save it as UTF-8 text"
                .into(),
        );
    }
    if line.len() > MAX_LINE {
        return Err(format!(
            "it is longer than the limit of {MAX_LINE} bytes; give each row a line"
        ));
    }
    Ok(line)
}
