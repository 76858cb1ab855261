//! Spools, which are scratch files that are written and read in order, in small pieces.

use std::io::{BufReader, BufWriter, Read, Write};

use crate::{
    checkpoint::{FilePrefix, IoContext},
    io::{Cursor, Error, File, Result},
};

/// The buffer size for reading a spool. Writers buffer four times as much.
pub const BUFFER: usize = 32 << 10;

/// A buffered writer that appends small pieces to a file.
pub struct SpoolWriter {
    pub file: File,
    out: BufWriter<Cursor>,
    pub len: u64,
}

impl SpoolWriter {
    pub fn new(io: IoContext<'_>) -> Result<Self> {
        io.scratch_file().map(|file| Self::after(file, 0))
    }

    /// Continues after the first `len` bytes of `file`.
    pub fn after(file: File, len: u64) -> Self {
        Self { out: BufWriter::with_capacity(4 * BUFFER, file.writer(len)), file, len }
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        self.out.write_all(bytes).map_err(Error::io("write", self.file.path()))
    }

    /// Writes an id or a key, prefixed with its length.
    #[inline]
    pub fn put_with_length(&mut self, bytes: &[u8]) -> Result<()> {
        self.put(&(bytes.len() as u16).to_le_bytes()).and_then(|()| self.put(bytes))
    }

    /// Flushes the buffer, and identifies the file's contents for a checkpoint.
    pub fn prefix(&mut self) -> Result<FilePrefix> {
        self.out
            .flush()
            .map_err(Error::io("write", self.file.path()))
            .map(|()| FilePrefix::of(&self.file))
    }

    pub fn finish(mut self) -> Result<File> {
        self.prefix()?;
        // An interrupted run may have left a longer file.
        self.file.truncate(self.len).map(|()| self.file)
    }
}

/// A buffered reader of what a [`SpoolWriter`] wrote.
pub struct SpoolReader(BufReader<Cursor>, File);

impl SpoolReader {
    pub fn new(file: &File, at: u64, buffer: usize) -> Self {
        Self(BufReader::with_capacity(buffer, file.reader(at)), file.clone())
    }

    #[inline]
    pub fn take(&mut self, into: &mut [u8]) -> Result<()> {
        self.0.read_exact(into).map_err(Error::io("read", self.1.path()))
    }

    #[inline]
    pub fn take_with_length(&mut self, into: &mut Vec<u8>) -> Result<()> {
        let mut len = [0; 2];
        self.take(&mut len)?;
        into.resize(u16::from_le_bytes(len).into(), 0);
        self.take(into)
    }
}
