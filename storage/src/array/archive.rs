//! NumPy's `.npz`: a zip archive of `.npy` arrays, stored or deflated.

use std::io::{self, BufReader, Read};

use flate2::{CrcReader, bufread::DeflateDecoder};
use rawzip::{CompressionMethod, ReaderAt, ZipArchive, ZipFileHeaderRecord, ZipLocator};

use super::{Array, Names, damaged, member_name};
use crate::{Error, File, Result, npy::Header};

/// Deflated bytes that are read at a time.
const BUFFER: usize = 64 << 10;

/// Deflate makes no more than this many bytes of one.
const MOST_INFLATION: u64 = 1032;

/// An open archive.
pub(crate) struct Archive(ZipArchive<Positioned>);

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

    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.member(name)?.is_some())
    }

    /// The array called `wanted`, or else the only one.
    pub fn choose(&self, wanted: Option<&str>) -> Result<Array> {
        let (mut names, mut last) = (Names::default(), String::new());
        self.each_member(|name, _| {
            names.add(name);
            last = String::from_utf8_lossy(name).into();
            Ok(())
        })?;
        if names.count == 0 {
            self.refuse_other_format()?;
        }
        let name = wanted.map(|name| name.strip_suffix(".npy").unwrap_or(name));
        let (name, file) = (name.or((names.count == 1).then_some(&last)), self.file());
        let (name, member) = match name {
            Some(name) if let Some(member) = self.member(name)? => (name, member),
            _ => return Err(names.lacks(wanted, file)),
        };
        Array::with_header(member_name(file, name), file.clone(), Some(member))
    }

    /// Fails if the archive is one of the other formats that are zip archives too.
    fn refuse_other_format(&self) -> Result<()> {
        self.each_file(|path, _| {
            let (format, advice) = match path {
                b"xl/workbook.xml" | b"xl/workbook.bin" => {
                    ("an Excel workbook (.xlsx)", "save the sheet as CSV")
                }
                b"content.xml" => ("an OpenDocument file", "save the sheet as CSV"),
                _ if path.ends_with(b"/data.pkl") => {
                    ("a PyTorch pickle", "save its tensors as safetensors or .npy")
                }
                _ => return Ok(()),
            };
            Err(self.file().invalid(format!("this is {format}, which is not read; {advice}")))
        })?;
        self.each_file(|_, _| {
            let problem = "this zip archive holds no arrays; unpack it, and name the file inside";
            Err(self.file().invalid(problem))
        })
    }

    /// A short ASCII word, saved as bytes or as a string.
    pub fn word(&self, name: &str) -> Result<Option<String>> {
        let Some(member) = self.member(name)? else { return Ok(None) };
        let (name, mut stream) = (member_name(self.file(), name), member.stream(self.file()));
        Header::read(&mut stream).map_err(|problem| Error::invalid(&name, problem))?;
        let mut bytes = Vec::new();
        stream.take(64).read_to_end(&mut bytes).map_err(|error| damaged(&name, error))?;
        Ok(Some(bytes.into_iter().filter(u8::is_ascii_graphic).map(char::from).collect()))
    }

    /// Of two members with one name, the later counts, as in NumPy.
    fn member(&self, wanted: &str) -> Result<Option<Member>> {
        let (file, mut found) = (self.file(), None);
        self.each_member(|name, record| {
            if name != wanted.as_bytes() {
                return Ok(());
            }
            let name = member_name(file, wanted);
            let deflated = match record.compression_method() {
                CompressionMethod::STORE => false,
                CompressionMethod::DEFLATE => true,
                other => {
                    return Err(Error::invalid(
                        &name,
                        format!(
                            "it is compressed with method {other}, which is not supported; save it \
                         again with NumPy or SciPy"
                        ),
                    ));
                }
            };
            let entry = self.0.get_entry(record.wayfinder());
            let entry = entry.map_err(|error| damaged(&name, io::Error::other(error)))?;
            let ((start, end), size) =
                (entry.compressed_data_range(), record.uncompressed_size_hint());
            let len = end.saturating_sub(start);
            let most = if deflated { len.saturating_mul(MOST_INFLATION) } else { len };
            if end > file.size() || size > most {
                let problem = format!("it claims {size} bytes, and ends at byte {end}");
                return Err(damaged(&name, io::Error::other(problem)));
            }
            found = Some(Member { start, len, deflated, size, crc: record.crc32() });
            Ok(())
        })?;
        Ok(found)
    }

    /// Visits the members that are named as arrays.
    fn each_member(
        &self,
        mut visit: impl FnMut(&[u8], &ZipFileHeaderRecord<'_>) -> Result<()>,
    ) -> Result<()> {
        self.each_file(|path, record| {
            path.strip_suffix(b".npy").map_or(Ok(()), |name| visit(name, record))
        })
    }

    fn each_file(
        &self,
        mut visit: impl FnMut(&[u8], &ZipFileHeaderRecord<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let mut members = self.0.entries(&mut buffer);
        let broken = |error| damaged(self.file().path(), io::Error::other(error));
        while let Some(record) = members.next_entry().map_err(broken)? {
            visit(record.file_path().as_ref(), &record)?;
        }
        Ok(())
    }
}

/// Where a member lies in its archive.
#[derive(Clone, Copy, Debug)]
pub(super) struct Member {
    pub start: u64,
    len: u64,
    pub deflated: bool,
    /// The size and the checksum of what it holds.
    pub size: u64,
    crc: u32,
}

impl Member {
    /// What it holds. Reading the last byte checks the CRC.
    pub fn stream(&self, file: &File) -> Box<dyn Read + Send> {
        let stored = file.reader(self.start).take(self.len);
        let bytes: Box<dyn Read + Send> = match self.deflated {
            true => Box::new(DeflateDecoder::new(BufReader::with_capacity(BUFFER, stored))),
            false => Box::new(stored),
        };
        Box::new(Checked { bytes: CrcReader::new(bytes).take(self.size), crc: self.crc })
    }
}

struct Checked {
    bytes: io::Take<CrcReader<Box<dyn Read + Send>>>,
    crc: u32,
}

impl Read for Checked {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.bytes.read(into)?;
        match self.bytes.limit() == 0 && self.bytes.get_ref().crc().sum() != self.crc {
            true => Err(io::Error::other("its checksum does not match")),
            false => Ok(len),
        }
    }
}
