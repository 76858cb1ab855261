//! Zip archives, and among them NumPy's `.npz`, whose members are `.npy` arrays, stored or deflated.

use std::{
    io::{self, BufReader, Read},
    path::Path,
};

use flate2::{CrcReader, bufread::DeflateDecoder};
use rawzip::{CompressionMethod, ReaderAt, ZipArchive, ZipFileHeaderRecord, ZipLocator};

use super::{Array, Names, damaged, member_name};
use crate::{
    formats::npy::Header,
    io::{Error, File, Result},
};

/// The number of deflated bytes that are read at a time.
const BUFFER: usize = 256 << 10;

/// The highest compression ratio that deflate can reach.
const MOST_INFLATION: u64 = 1032;

/// An open archive.
pub(crate) struct Archive(ZipArchive<ZipSource>);

struct ZipSource(File);

impl ReaderAt for ZipSource {
    fn read_at(&self, into: &mut [u8], at: u64) -> io::Result<usize> {
        self.0.reader(at).read(into)
    }
}

impl Archive {
    pub fn open(file: &File) -> Result<Self> {
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let zip =
            ZipLocator::new().locate_in_reader(ZipSource(file.clone()), &mut buffer, file.size());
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

    /// Opens the array called `wanted` or, without a name, the archive's only array.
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
        let name = name.or((names.count == 1).then_some(&last));
        let file = self.file();
        let name = name.ok_or_else(|| names.lacks(wanted, file))?;
        let member = self.member(name)?.ok_or_else(|| names.lacks(wanted, file))?;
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
                _ => return Ok(()),
            };
            Err(self.file().invalid(format!("this is {format}, which is not read; {advice}")))
        })?;
        self.each_file(|_, _| {
            let problem = "this zip archive holds no arrays; unpack it, and name the file inside";
            Err(self.file().invalid(problem))
        })
    }

    /// Reads the member `name` as a short ASCII word, which may be saved as bytes or as a string.
    pub fn word(&self, name: &str) -> Result<Option<String>> {
        let Some(member) = self.member(name)? else { return Ok(None) };
        let name = member_name(self.file(), name);
        let mut stream = member.stream(self.file());
        Header::read(&mut stream).map_err(|problem| Error::invalid(&name, problem))?;
        let mut bytes = Vec::new();
        stream.take(64).read_to_end(&mut bytes).map_err(|error| damaged(&name, error))?;
        Ok(Some(bytes.into_iter().filter(u8::is_ascii_graphic).map(char::from).collect()))
    }

    /// Returns the outermost folder that holds a file of this `name`, with its slash, if there is one.
    pub(super) fn folder_with(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut found = None;
        self.each_file(|path, _| {
            let is_outermost =
                |folder: &&[u8]| memchr::memchr(b'/', folder) == folder.len().checked_sub(1);
            let folder =
                path.strip_suffix(name).filter(|folder| !folder.is_empty()).filter(is_outermost);
            found = found.take().or(folder.map(Vec::from));
            Ok(())
        })?;
        Ok(found)
    }

    fn member(&self, wanted: &str) -> Result<Option<Member>> {
        self.file_at(format!("{wanted}.npy").as_bytes(), &member_name(self.file(), wanted))
    }

    /// Finds the member at a path, which messages call `name`. Of two, the later counts, as in NumPy.
    pub(super) fn file_at(&self, wanted: &[u8], name: &Path) -> Result<Option<Member>> {
        let (file, mut found) = (self.file(), None);
        self.each_file(|path, record| {
            if path != wanted {
                return Ok(());
            }
            let deflated = match record.compression_method() {
                CompressionMethod::STORE => false,
                CompressionMethod::DEFLATE => true,
                other => {
                    return Err(Error::invalid(
                        name,
                        format!(
                            "it is compressed with method {other}, which is not supported; save it \
                         again with NumPy or SciPy"
                        ),
                    ));
                }
            };
            let entry = self.0.get_entry(record.wayfinder());
            let entry = entry.map_err(|error| damaged(name, io::Error::other(error)))?;
            let (start, end) = entry.compressed_data_range();
            let size = record.uncompressed_size_hint();
            let len = end.saturating_sub(start);
            let most = if deflated { len.saturating_mul(MOST_INFLATION) } else { len };
            if end > file.size() || size > most {
                let problem = format!("it claims {size} bytes, and ends at byte {end}");
                return Err(damaged(name, io::Error::other(problem)));
            }
            found = Some(Member { start, len, deflated, size, crc: record.crc32() });
            Ok(())
        })?;
        Ok(found)
    }

    /// Visits the members whose names end in `.npy`, without that extension.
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
    /// The size of the uncompressed contents, to which `crc` also applies.
    pub size: u64,
    crc: u32,
}

impl Member {
    /// Streams the uncompressed contents. Reading the last byte checks the CRC.
    pub fn stream(&self, file: &File) -> Box<dyn Read + Send> {
        let stored = file.reader(self.start).take(self.len);
        let bytes: Box<dyn Read + Send> = match self.deflated {
            true => Box::new(DeflateDecoder::new(BufReader::with_capacity(BUFFER, stored))),
            false => Box::new(stored),
        };
        Box::new(CrcChecked { bytes: CrcReader::new(bytes).take(self.size), crc: self.crc })
    }
}

struct CrcChecked {
    bytes: io::Take<CrcReader<Box<dyn Read + Send>>>,
    crc: u32,
}

impl Read for CrcChecked {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.bytes.read(into)?;
        match self.bytes.limit() == 0 && self.bytes.get_ref().crc().sum() != self.crc {
            true => Err(io::Error::other("its checksum does not match")),
            false => Ok(len),
        }
    }
}
