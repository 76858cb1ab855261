//! Decompresses a file and decodes it to UTF-8.

use std::io::{self, BufReader, Read};

use bzip2::bufread::MultiBzDecoder;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::compression::{Compression, USUAL_WINDOW};
use crate::io::{Cursor, Error, File, Progress, Result};

/// The number of compressed bytes that are read at once.
const BUFFER: usize = 64 << 10;

/// One pass over a file's text. The file's bytes count as progress.
pub(super) struct TextStream<'a> {
    file: File,
    text: Box<dyn Read + 'a>,
    /// The number of bytes of text that have been read.
    pub done: u64,
}

struct ProgressReader<'a>(Cursor, &'a dyn Progress);

impl Read for ProgressReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(into)?;
        self.1.advance(len as u64).map_err(io::Error::other)?;
        Ok(len)
    }
}

/// The offset of the text in the file, if it needs neither decompression nor decoding.
fn plain_start(file: &File) -> Result<Option<u64>> {
    Ok(match *file.window(0..file.size().min(3))? {
        _ if Compression::of(file)? != Compression::Plain => None,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => None,
        [0xef, 0xbb, 0xbf] => Some(3),
        _ => Some(0),
    })
}

impl<'a> TextStream<'a> {
    /// Starts after `done` bytes of text. If it is compressed or UTF-16, those are decoded again.
    pub fn open(file: &File, done: u64, progress: &'a dyn Progress) -> Result<Self> {
        if done > 0
            && let Some(start) = plain_start(file)?
        {
            progress.advance(start + done)?;
            let text = Box::new(ProgressReader(file.reader(start + done), progress));
            return Ok(Self { file: file.clone(), text, done });
        }
        let source = ProgressReader(file.reader(0), progress);
        let buffered = |source| BufReader::with_capacity(BUFFER, source);
        let bytes: Box<dyn Read> = match Compression::of(file)? {
            Compression::Plain => Box::new(source),
            Compression::Gzip => Box::new(MultiGzDecoder::new(buffered(source))),
            Compression::Bzip2 => Box::new(MultiBzDecoder::new(buffered(source))),
            Compression::Zstd { window } => {
                let most = (window.clamp(USUAL_WINDOW, 1 << 31) - 1).ilog2() + 1;
                let decoder = zstd::Decoder::with_buffer(buffered(source))
                    .and_then(|mut decoder| decoder.window_log_max(most).map(|()| decoder));
                Box::new(decoder.map_err(Error::io("read", file.path()))?)
            }
        };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let mut stream = Self { file: file.clone(), text: Box::new(text), done };
        let mut passed = BufReader::with_capacity(BUFFER, (&mut stream.text).take(done));
        io::copy(&mut passed, &mut io::sink()).map_err(|error| stream.broken(error))?;
        Ok(stream)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Fills `into`, unless the text ends first, and returns the number of bytes.
    pub fn fill(&mut self, into: &mut [u8]) -> Result<usize> {
        let mut len = 0;
        while len < into.len() {
            match self.text.read(&mut into[len..]).map_err(|error| self.broken(error))? {
                0 => break,
                more => len += more,
            }
        }
        self.done += len as u64;
        Ok(len)
    }

    /// Unwraps one of our own errors, and reports any other as damage to the compressed data.
    fn broken(&self, error: io::Error) -> Error {
        error.downcast().unwrap_or_else(|error: io::Error| {
            let problem = match error.kind() {
                io::ErrorKind::UnexpectedEof => format!("is cut off at byte {}", self.file.size()),
                _ => format!("is damaged ({error})"),
            };
            self.file.invalid(format!("the compressed data {problem}; download or copy it again"))
        })
    }
}
