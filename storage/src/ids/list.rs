//! The ids of a matrix's rows, in scratch.

use std::fmt;

use super::{BUFFER, Replay, Tape};
use crate::{File, Result, Site};

/// An id for each row, as text. Clones share them.
#[derive(Clone, Debug)]
pub struct Ids {
    text: File,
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
    pub fn new(site: Site<'_>) -> Result<Self> {
        Ok(Self { text: Tape::new(site)?, starts: Tape::new(site)? })
    }

    /// Adds the id of the next row, which comes from a table or from other [`Ids`].
    pub fn push(&mut self, id: &[u8]) -> Result<()> {
        self.starts.put(&self.text.len.to_le_bytes())?;
        self.text.put_counted(id)
    }

    /// Completes the list.
    pub fn finish(self, name: &str, integers: bool) -> Result<Ids> {
        let (text, starts) = (self.text.finish()?, self.starts.finish()?);
        Ok(Ids { text, starts, name: name.into(), integers })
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
