//! Lists of ids, one for each row of a matrix, in scratch files.

use std::{
    fmt,
    io::{self, BufReader},
    sync::Arc,
};

use super::spool::{BUFFER, SpoolReader, SpoolWriter};
use crate::{
    checkpoint::{CheckpointScope, IoContext},
    entries::BATCH,
    io::{Error, File, Result, Unit},
};

/// The ids of a matrix's rows, and those of its columns.
pub type AxesIds = [Option<Ids>; 2];

/// An id for each row, as text. Clones share them.
#[derive(Clone, Debug)]
pub struct Ids {
    pub(super) text: Arc<File>,
    /// The offset of each id in `text`, as a u64.
    pub(super) starts: File,
    /// The name of the ids' column.
    pub name: String,
    /// Whether all the ids are integers in canonical form.
    pub integers: bool,
}

impl Ids {
    /// The length of the longest id.
    pub const MAX_BYTES: usize = super::key::MAX_ID;

    /// The number of ids.
    pub fn count(&self) -> u64 {
        self.starts.size() / 8
    }

    /// Reads the ids in order.
    pub fn reader(&self) -> IdReader {
        IdReader { reader: SpoolReader::new(&self.text, 0, BUFFER), id: Vec::new() }
    }

    /// Visits each id with its row, as a `phase` of progress.
    pub fn each(
        &self,
        phase: &str,
        io: IoContext<'_>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        io.progress.begin(phase, self.count(), Unit::Rows);
        let mut reader = self.reader();
        for row in 0..self.count() {
            visit(row, reader.read()?)?;
            if (row + 1).is_multiple_of(BATCH as u64) {
                io.progress.advance(BATCH as u64)?;
            }
        }
        Ok(())
    }

    /// The first place at which both lists have an id, and not the same one.
    pub fn first_difference(&self, other: &Self, io: IoContext<'_>) -> Result<Option<u64>> {
        if Arc::ptr_eq(&self.text, &other.text) {
            return Ok(None);
        }
        let (mut ours, mut theirs) = (self.reader(), other.reader());
        let count = self.count().min(other.count());
        io.progress.begin("comparing ids", count, Unit::Rows);
        for place in 0..count {
            if ours.read()? != theirs.read()? {
                return Ok(Some(place));
            }
            if (place + 1).is_multiple_of(BATCH as u64) {
                io.progress.advance(BATCH as u64)?;
            }
        }
        Ok(None)
    }

    /// Whether both lists have the same ids in the same order.
    pub fn equals(&self, other: &Self, io: IoContext<'_>) -> Result<bool> {
        Ok(self.count() == other.count() && self.first_difference(other, io)?.is_none())
    }

    /// Saves a copy of the list in `checkpoint`.
    pub fn keep(&self, checkpoint: &CheckpointScope, io: IoContext<'_>) -> Result<()> {
        for (name, from) in [("text", &*self.text), ("starts", &self.starts)] {
            let to = checkpoint.child(name).file(io)?;
            let mut from = BufReader::with_capacity(4 * BUFFER, from.reader(0));
            io::copy(&mut from, &mut to.writer(0)).map_err(Error::io("write", to.path()))?;
        }
        checkpoint.set_state(&(&self.name, self.integers, [self.text.size(), self.starts.size()]));
        Ok(())
    }

    /// Opens the list that was saved in `checkpoint`, if it is intact.
    pub fn kept(checkpoint: &CheckpointScope, io: IoContext<'_>) -> Result<Option<Self>> {
        let Some((name, integers, sizes)) = checkpoint.state::<(_, _, [u64; 2])>() else {
            return Ok(None);
        };
        let text = checkpoint.child("text").file(io)?;
        let starts = checkpoint.child("starts").file(io)?;
        Ok(([text.reach(0), starts.reach(0)] == sizes).then_some(Self {
            text: text.into(),
            starts,
            name,
            integers,
        }))
    }

    /// The id of one row.
    pub fn get(&self, row: u64) -> Result<Vec<u8>> {
        let (mut start, mut id) = ([0; 8], Vec::new());
        self.starts.read_at(8 * row, &mut start)?;
        SpoolReader::new(&self.text, u64::from_le_bytes(start), 64)
            .take_with_length(&mut id)
            .map(|()| id)
    }
}

/// A sequential reader of [`Ids`].
pub struct IdReader {
    reader: SpoolReader,
    id: Vec<u8>,
}

impl IdReader {
    /// Reads the next id, which must exist.
    pub fn read(&mut self) -> Result<&[u8]> {
        self.reader.take_with_length(&mut self.id).map(|()| &self.id[..])
    }
}

/// A sequential writer of [`Ids`].
pub struct IdWriter {
    text: SpoolWriter,
    starts: SpoolWriter,
}

impl IdWriter {
    /// Begins an empty list.
    pub fn new(io: IoContext<'_>) -> Result<Self> {
        Ok(Self { text: SpoolWriter::new(io)?, starts: SpoolWriter::new(io)? })
    }

    /// Adds the id of the next row, which comes from a table or from other [`Ids`].
    pub fn push(&mut self, id: &[u8]) -> Result<()> {
        self.starts.put(&self.text.len.to_le_bytes())?;
        self.text.put_with_length(id)
    }

    /// Completes the list.
    pub fn finish(self, name: &str, integers: bool) -> Result<Ids> {
        let text = self.text.finish()?;
        let starts = self.starts.finish()?;
        Ok(Ids { text: text.into(), starts, name: name.into(), integers })
    }
}

impl fmt::Debug for IdReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdReader").finish_non_exhaustive()
    }
}

impl fmt::Debug for IdWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdWriter").finish_non_exhaustive()
    }
}
