//! The ids of a matrix's rows, in scratch.

use std::{
    fmt,
    io::{self, BufReader},
    sync::Arc,
};

use super::{BUFFER, Replay, Tape};
use crate::{Error, File, IoContext, Result, Unit, checkpoint::CheckpointScope, entries::BATCH};

/// An id for each row, as text. Clones share them.
#[derive(Clone, Debug)]
pub struct Ids {
    text: Arc<File>,
    /// Where each starts in the text.
    starts: File,
    /// What their column is called.
    pub name: String,
    /// Whether they are all integers, each in its plainest spelling.
    pub integers: bool,
}

impl Ids {
    /// How many there are.
    pub fn count(&self) -> u64 {
        self.starts.size() / 8
    }

    /// Reads them in order.
    pub fn reader(&self) -> IdReader {
        IdReader { replay: Replay::new(&self.text, 0, BUFFER), id: Vec::new() }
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

    /// Puts a copy on a shelf.
    pub fn keep(&self, checkpoint: &CheckpointScope, io: IoContext<'_>) -> Result<()> {
        for (name, from) in [("text", &*self.text), ("starts", &self.starts)] {
            let to = checkpoint.child(name).file(io)?;
            let mut from = BufReader::with_capacity(4 * BUFFER, from.reader(0));
            io::copy(&mut from, &mut to.writer(0)).map_err(Error::io("write", to.path()))?;
        }
        checkpoint.set_state(&(&self.name, self.integers, [self.text.size(), self.starts.size()]));
        Ok(())
    }

    /// Those on a shelf, if they are whole.
    pub fn kept(checkpoint: &CheckpointScope, io: IoContext<'_>) -> Result<Option<Self>> {
        let Some((name, integers, sizes)) = checkpoint.state::<(_, _, [u64; 2])>() else {
            return Ok(None);
        };
        let (text, starts) =
            (checkpoint.child("text").file(io)?, checkpoint.child("starts").file(io)?);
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
        Replay::new(&self.text, u64::from_le_bytes(start), 64).take_counted(&mut id).map(|()| id)
    }
}

/// A pass over [`Ids`].
pub struct IdReader {
    replay: Replay,
    id: Vec<u8>,
}

impl IdReader {
    /// The next id. There must be one.
    pub fn read(&mut self) -> Result<&[u8]> {
        self.replay.take_counted(&mut self.id).map(|()| &self.id[..])
    }
}

/// Makes [`Ids`].
pub struct IdWriter {
    text: Tape,
    starts: Tape,
}

impl IdWriter {
    /// Begins an empty list.
    pub fn new(io: IoContext<'_>) -> Result<Self> {
        Ok(Self { text: Tape::new(io)?, starts: Tape::new(io)? })
    }

    /// Adds the id of the next row, which comes from a table or from other [`Ids`].
    pub fn push(&mut self, id: &[u8]) -> Result<()> {
        self.starts.put(&self.text.len.to_le_bytes())?;
        self.text.put_counted(id)
    }

    /// Completes the list.
    pub fn finish(self, name: &str, integers: bool) -> Result<Ids> {
        let (text, starts) = (self.text.finish()?, self.starts.finish()?);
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
