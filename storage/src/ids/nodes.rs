//! The column of ids of a node table.

use std::{fmt, path::Path, sync::OnceLock};

use super::{
    IdWriter, Ids,
    key::{self, Keyer, Spelling},
};
use crate::{IoContext, Result, entries::Place, table::Table};

/// A table with a row for each node. Its ids are read when they are first needed.
pub struct Nodes {
    table: Table,
    column: usize,
    ids: OnceLock<Ids>,
}

impl Nodes {
    pub(crate) fn new(table: Table, column: usize) -> Self {
        Self { table, column, ids: OnceLock::new() }
    }

    pub(super) fn name(&self) -> &Path {
        &self.table.name
    }

    /// The id of each row.
    pub fn ids(&self, io: IoContext<'_>) -> Result<&Ids> {
        let mut spelling = Spelling::Hopeful;
        while self.ids.get().is_none() {
            self.read(spelling, io)?.map(|ids| self.ids.set(ids));
            spelling = Spelling::Words;
        }
        Ok(self.ids.get().expect("they were read"))
    }

    /// Gives nothing if the ids are not the integers that were hoped for.
    fn read(&self, spelling: Spelling, io: IoContext<'_>) -> Result<Option<Ids>> {
        let Self { table, column, .. } = self;
        if table.is_list(*column) {
            return Err(table.invalid(format!("`id`: column {} holds lists", table.label(*column))));
        }
        let (keyer, mut ids) =
            (Keyer { columns: &[(0, spelling)], sought: None }, IdWriter::new(io)?);
        let mut scan = table.scan("reading ids", &[*column], keyer, Place::default(), io)?;
        while let Some(keys) = scan.next()? {
            if keys.dashed.is_some() {
                return Ok(None);
            }
            keys.iter().try_for_each(|(key, _)| ids.push(&key::text(key, spelling)))?;
        }
        let name = table.headings[*column].name.as_deref().filter(|name| !name.is_empty());
        let name = String::from_utf8_lossy(name.unwrap_or(b"id"));
        ids.finish(&name, spelling != Spelling::Words).map(Some)
    }
}

impl fmt::Debug for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Nodes").field(&self.name()).finish()
    }
}
