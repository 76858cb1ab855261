//! Nodes that go by ids of their own, strings or any 64-bit integers, and how they get numbers.
//!
//! No list of ids is ever resident. Edges are read in chunks whose distinct ids fit a `dictionary`,
//! and each end is written down as its place in that. Each dictionary becomes a sorted run. Merging
//! the `runs`, with those of any node table, gives every place its number. The sorter brings those
//! back into the order of the places, and the edges are then read again, a chunk at a time.

mod assigned;
mod dictionary;
mod gather;
mod key;
mod list;
mod naming;
mod nodes;
mod numbered;
mod runs;
mod saved;

pub(crate) use self::{
    key::is_formula,
    naming::{Ends, Naming},
    numbered::Numbered,
};
pub use self::{
    list::{IdReader, IdWriter, Ids},
    nodes::Nodes,
    saved::read_ids,
};

use std::io::{BufReader, BufWriter, Read, Write};

use crate::{Cursor, Error, File, IoContext, Result, checkpoint::Prefix};

/// The bytes that a [`Tape`] writes or reads at once.
const BUFFER: usize = 32 << 10;

/// A file that is written in small pieces, in order.
struct Tape {
    file: File,
    out: BufWriter<Cursor>,
    len: u64,
}

impl Tape {
    fn new(io: IoContext<'_>) -> Result<Self> {
        io.scratch_file().map(|file| Self::after(file, 0))
    }

    /// Goes on after the first `len` bytes of `file`.
    fn after(file: File, len: u64) -> Self {
        Self { out: BufWriter::with_capacity(4 * BUFFER, file.writer(len)), file, len }
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        self.out.write_all(bytes).map_err(Error::io("write", self.file.path()))
    }

    /// Writes an id or a key after its length.
    #[inline]
    fn put_counted(&mut self, bytes: &[u8]) -> Result<()> {
        self.put(&(bytes.len() as u16).to_le_bytes()).and_then(|()| self.put(bytes))
    }

    /// Writes all that it was given.
    fn prefix(&mut self) -> Result<Prefix> {
        self.out
            .flush()
            .map_err(Error::io("write", self.file.path()))
            .map(|()| Prefix::of(&self.file))
    }

    fn finish(mut self) -> Result<File> {
        self.prefix()?;
        // An earlier run may have left more.
        self.file.truncate(self.len).map(|()| self.file)
    }
}

/// Reads back what a [`Tape`] wrote.
struct Replay(BufReader<Cursor>, File);

impl Replay {
    fn new(file: &File, at: u64, buffer: usize) -> Self {
        Self(BufReader::with_capacity(buffer, file.reader(at)), file.clone())
    }

    #[inline]
    fn take(&mut self, into: &mut [u8]) -> Result<()> {
        self.0.read_exact(into).map_err(Error::io("read", self.1.path()))
    }

    #[inline]
    fn take_counted(&mut self, into: &mut Vec<u8>) -> Result<()> {
        let mut len = [0; 2];
        self.take(&mut len)?;
        into.resize(u16::from_le_bytes(len).into(), 0);
        self.take(into)
    }
}
