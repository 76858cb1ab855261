//! Notices edges whose ids seem to count from 1, as they do in R, MATLAB, Julia and KONECT.

use std::path::Path;

use crate::{
    entries::{Entry, EntryStream, Position},
    io::{Progress, Result},
};

/// A whole pass over some edges, which ends with a note if their smallest id is 1.
pub(super) struct WatchedOrigin<'a> {
    edges: Box<dyn EntryStream + 'a>,
    name: &'a Path,
    progress: &'a dyn Progress,
    smallest: u32,
}

impl<'a> WatchedOrigin<'a> {
    pub fn new(
        edges: Box<dyn EntryStream + 'a>,
        name: &'a Path,
        progress: &'a dyn Progress,
    ) -> Self {
        Self { edges, name, progress, smallest: u32::MAX }
    }
}

impl EntryStream for WatchedOrigin<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let batch = self.edges.next()?;
        match (&batch, self.smallest) {
            (Some(edges), 1..) => {
                let ids = edges.iter().map(|edge| edge.row.min(edge.column));
                self.smallest = ids.fold(self.smallest, u32::min);
            }
            (None, 1) => self.progress.note(&format!(
                "{}: its ids seem to count from 1, but nodes count from 0, so node 0 has no edges \
                 and node 1 is the second row; use \0--first_id=1\0, or \0--relabel=true\0 if every \
                 node has an edge",
                self.name.display()
            )),
            _ => {}
        }
        Ok(batch)
    }

    fn position(&self) -> Position {
        self.edges.position()
    }
}
