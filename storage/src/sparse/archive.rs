//! NumPy's `.npz`: a zip archive of `.npy` arrays, each read as a stream whose CRC is checked.

use std::io::{self, Read};

use flate2::read::DeflateDecoder;
use half::f16;
use rawzip::{CompressionMethod, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator};

use crate::{Error, File, Result, npy::Header};

/// The most names that a message lists.
const SHOWN_NAMES: usize = 12;

/// An open archive.
pub(super) struct Archive(ZipArchive<Positioned>);

struct Positioned(File);

impl ReaderAt for Positioned {
    fn read_at(&self, into: &mut [u8], at: u64) -> io::Result<usize> {
        self.0.reader(at).read(into)
    }
}

impl Archive {
    pub fn open(file: &File) -> Result<Self> {
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let zip =
            ZipLocator::new().locate_in_reader(Positioned(file.clone()), &mut buffer, file.size());
        zip.map(Self).map_err(|(_, error)| {
            file.invalid(format!(
                "this is not a zip archive, or it is cut off ({error}); copy or save it again"
            ))
        })
    }

    pub fn file(&self) -> &File {
        &self.0.get_ref().0
    }

    /// The first few members' names, for a message.
    pub fn names(&self) -> Result<String> {
        let mut names = Vec::new();
        self.each_member(|name, _, _| {
            if names.len() < SHOWN_NAMES {
                names.push(crate::text::quote(name.strip_suffix(b".npy").unwrap_or(name)));
            }
        })?;
        Ok(if names.is_empty() { "nothing".into() } else { names.join(", ") })
    }

    /// The array called `name`, if there is one, with its header read.
    pub fn array(&self, name: &'static str) -> Result<Option<Array<'_>>> {
        let (file, mut found) = (self.file(), None);
        self.each_member(|member, place, method| {
            if member.strip_suffix(b".npy") == Some(name.as_bytes()) {
                found = Some((place, method));
            }
        })?;
        let Some((place, method)) = found else { return Ok(None) };
        let member = self.0.get_entry(place).map_err(|error| damaged(file, name, error))?;
        let mut stream: Box<dyn Read> = match method {
            CompressionMethod::STORE => Box::new(member.verifying_reader(member.reader())),
            CompressionMethod::DEFLATE => {
                Box::new(member.verifying_reader(DeflateDecoder::new(member.reader())))
            }
            other => {
                return Err(file.invalid(format!(
                    "`{name}` is compressed with method {other}, which is not supported; save it \
                     again with NumPy or SciPy"
                )));
            }
        };
        let (header, skipped) =
            Header::read(&mut stream).map_err(|why| file.invalid(format!("`{name}`: {why}")))?;
        let size = place.uncompressed_size_hint().saturating_sub(skipped);
        Ok(Some(Array { file, name, header, size, stream, bytes: Vec::new() }))
    }

    fn each_member(
        &self,
        mut visit: impl FnMut(&[u8], ZipArchiveEntryWayfinder, CompressionMethod),
    ) -> Result<()> {
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let mut members = self.0.entries(&mut buffer);
        while let Some(member) =
            members.next_entry().map_err(|error| damaged(self.file(), "the directory", error))?
        {
            visit(member.file_path().as_ref(), member.wayfinder(), member.compression_method());
        }
        Ok(())
    }
}

fn damaged(file: &File, part: &str, error: impl std::fmt::Display) -> Error {
    file.invalid(format!("the archive is damaged in {part} ({error}); copy or save it again"))
}

/// A member, ready at its first value. Reading its last byte checks its CRC.
pub(super) struct Array<'a> {
    file: &'a File,
    name: &'static str,
    header: Header,
    /// The bytes after the header.
    size: u64,
    stream: Box<dyn Read + 'a>,
    bytes: Vec<u8>,
}

impl<'a> Array<'a> {
    /// A short ASCII word, saved as bytes or as a string.
    pub fn word(mut self) -> Result<String> {
        let bytes = self.take(self.size.min(64) as usize)?;
        Ok(bytes
            .iter()
            .filter(|byte| byte.is_ascii_graphic())
            .map(|&byte| char::from(byte))
            .collect())
    }

    /// Its values, if they are real numbers on one axis and fill the member.
    pub fn vector(self) -> Result<Vector<'a>> {
        let Self { file, name, header, size, .. } = &self;
        let Some(scalar) = Scalar::parse(&header.descr) else {
            let what = match header.descr.chars().nth(1) {
                Some('c') => "complex numbers",
                Some('O') => "Python objects",
                _ => "values",
            };
            return Err(file.invalid(format!(
                "`{name}` holds {what} of type {}, which is not supported; convert it to a real \
                 type of up to 64 bits with `astype`",
                crate::text::quote(header.descr.as_bytes())
            )));
        };
        match header.shape[..] {
            [len] if len.checked_mul(scalar.size as u64) == Some(*size) => {
                Ok(Vector { array: self, scalar, len })
            }
            [len] => Err(damaged(file, name, format_args!("{len} values in {size} bytes"))),
            _ => Err(file
                .invalid(format!("`{name}` has the shape {:?}, but needs one axis", header.shape))),
        }
    }

    fn take(&mut self, len: usize) -> Result<&mut [u8]> {
        self.bytes.resize(len, 0);
        self.stream.read_exact(&mut self.bytes).map_err(|error| {
            error.downcast().unwrap_or_else(|error| damaged(self.file, self.name, error))
        })?;
        Ok(&mut self.bytes)
    }
}

/// A real type of NumPy's.
#[derive(Clone, Copy)]
pub(super) struct Scalar {
    /// `b`, `i`, `u` or `f`.
    pub kind: u8,
    pub size: usize,
    big_endian: bool,
}

impl Scalar {
    fn parse(descr: &str) -> Option<Self> {
        let &[order @ (b'<' | b'>' | b'|' | b'='), kind, size] = descr.as_bytes() else {
            return None;
        };
        let known = matches!(
            (kind, size),
            (b'b' | b'i' | b'u', b'1') | (b'i' | b'u' | b'f', b'2' | b'4' | b'8')
        );
        known.then(|| Self { kind, size: (size - b'0').into(), big_endian: order == b'>' })
    }
}

/// An array of numbers, read in order.
pub(super) struct Vector<'a> {
    array: Array<'a>,
    pub scalar: Scalar,
    pub len: u64,
}

/// Fills `$into` with the next values of `$vector`, each `as $To`.
macro_rules! read_as {
    ($vector:expr, $into:expr, $To:ty) => {{
        let Scalar { kind, size, big_endian } = $vector.scalar;
        let bytes = $vector.array.take($into.len() * size)?;
        if big_endian {
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        match (kind, size) {
            (b'i', 1) => convert(bytes, $into, |b| i8::from_le_bytes(b) as $To),
            (b'i', 2) => convert(bytes, $into, |b| i16::from_le_bytes(b) as $To),
            (b'i', 4) => convert(bytes, $into, |b| i32::from_le_bytes(b) as $To),
            (b'i', _) => convert(bytes, $into, |b| i64::from_le_bytes(b) as $To),
            (b'f', 2) => convert(bytes, $into, |b| f16::from_le_bytes(b).to_f32_const() as $To),
            (b'f', 4) => convert(bytes, $into, |b| f32::from_le_bytes(b) as $To),
            (b'f', _) => convert(bytes, $into, |b| f64::from_le_bytes(b) as $To),
            (_, 1) => convert(bytes, $into, |b| u8::from_le_bytes(b) as $To),
            (_, 2) => convert(bytes, $into, |b| u16::from_le_bytes(b) as $To),
            (_, 4) => convert(bytes, $into, |b| u32::from_le_bytes(b) as $To),
            (_, _) => convert(bytes, $into, |b| u64::from_le_bytes(b) as $To),
        }
        Ok(())
    }};
}

impl Vector<'_> {
    pub fn name(&self) -> &'static str {
        self.array.name
    }

    /// The next integers. A negative one wraps, and so is past every limit.
    pub fn integers(&mut self, into: &mut [u64]) -> Result<()> {
        read_as!(self, into, u64)
    }

    pub fn reals(&mut self, into: &mut [f64]) -> Result<()> {
        read_as!(self, into, f64)
    }
}

fn convert<const N: usize, T>(bytes: &[u8], into: &mut [T], each: impl Fn([u8; N]) -> T) {
    into.iter_mut().zip(bytes.as_chunks().0).for_each(|(to, &from)| *to = each(from));
}
