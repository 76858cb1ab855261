//! Decompresses a file and decodes it to UTF-8.

use std::io::{self, BufReader, Read};

use bzip2::bufread::MultiBzDecoder;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use spmill_matrix::Bytes;

use crate::io::{Cursor, Error, File, Progress, Result, extension};

/// The number of compressed bytes that are read at once.
const BUFFER: usize = 64 << 10;

/// The window of zstd's strongest ordinary level.
const USUAL_WINDOW: u64 = 8 << 20;

/// How a file is compressed. Its first bytes decide, because browsers decompress downloads and keep
/// their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Plain,
    Gzip,
    Bzip2,
    Zstd { window: u64 },
}

impl Compression {
    pub fn of(file: &File) -> Result<Self> {
        let mut start = vec![0; file.size().min(18) as usize];
        file.read_at(0, &mut start)?;
        let other = |name| {
            Err(file.invalid(format!(
                "{name} is not read; unpack it, or compress the table with gzip, bzip2 or zstd"
            )))
        };
        Ok(match start[..] {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [b'B', b'Z', b'h', b'1'..=b'9', b'1' | 0x17, ..] => Self::Bzip2,
            [0x28, 0xb5, 0x2f, 0xfd, flags, window, ..] if flags & 0x20 == 0 => {
                Self::Zstd { window: (8 + u64::from(window & 7)) << (7 + (window >> 3)) }
            }
            // In a single-segment frame, the window is the size of the content.
            [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                let size = zstd::zstd_safe::get_frame_content_size(&start);
                Self::Zstd { window: size.ok().flatten().unwrap_or(0) }
            }
            [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd { window: USUAL_WINDOW },
            [0xfd, b'7', b'z', b'X', b'Z', ..] => return other("xz"),
            [b'7', b'z', 0xbc, 0xaf, ..] => return other("7z"),
            [b'P', b'K', 3, 4, ..] => return other("a zip archive or a workbook"),
            [0x89, b'H', b'D', b'F', ..] => {
                return Err(file.invalid("HDF5 is not read; save its arrays as .npy or .npz"));
            }
            [] if ["gz", "bz2", "zst"].contains(&&*extension(file.path())) => {
                return Err(file.invalid("the file is empty; download or copy it again"));
            }
            _ => Self::Plain,
        })
    }

    /// The bytes that the decoder keeps resident.
    pub fn footprint(self) -> u64 {
        match self {
            Self::Plain => 0,
            Self::Gzip => 128 << 10,
            Self::Bzip2 => 3700 << 10,
            Self::Zstd { window } => window.saturating_add(512 << 10),
        }
    }

    /// The part of `memory` that the decoder of `file` leaves free. Fails if the decoder does not
    /// fit, but never for an ordinary compression level.
    pub fn leaves(self, memory: Bytes, file: &File) -> Result<u64> {
        match self.footprint() {
            needed if needed <= memory.0.max(4 << 20) => Ok(memory.0.saturating_sub(needed)),
            needed => Err(file.invalid(format!(
                "unpacking it takes {}, which the budget cannot spare; raise \0--memory\0, or unpack \
                 it first",
                Bytes(needed)
            ))),
        }
    }

    /// Estimates the size of the text in a file of `size` bytes.
    pub fn unpacked(self, size: u64) -> u64 {
        size.saturating_mul(if self == Self::Plain { 1 } else { 4 })
    }
}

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
