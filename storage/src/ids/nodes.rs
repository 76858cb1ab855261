//! The id column of a node table.

use std::{fmt, path::Path, sync::OnceLock};

use super::{
    IdWriter, Ids,
    key::{self, KeyEncoding, KeyParser},
};
use crate::{checkpoint::IoContext, entries::Position, io::Result, table::Table};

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

    pub(crate) fn name(&self) -> &Path {
        &self.table.name
    }

    /// The id of each row.
    pub fn ids(&self, io: IoContext<'_>) -> Result<&Ids> {
        if let Some(ids) = self.ids.get() {
            return Ok(ids);
        }
        let ids = match self.read(KeyEncoding::MaybeIntegers, io)? {
            Some(integers) => integers,
            None => self.read(KeyEncoding::Words, io)?.expect("any id is a word"),
        };
        Ok(self.ids.get_or_init(|| ids))
    }

    /// Reads the ids. Returns `None` if they were assumed to be integers and are not.
    fn read(&self, encoding: KeyEncoding, io: IoContext<'_>) -> Result<Option<Ids>> {
        let Self { table, column, .. } = self;
        if table.is_list(*column) {
            return Err(table.invalid(format!("`id`: column {} holds lists", table.label(*column))));
        }
        let parser = KeyParser { columns: &[(0, encoding)], sought: None, weighted: false };
        let mut ids = IdWriter::new(io)?;
        let mut scan = table.scan("reading ids", &[*column], parser, Position::default(), io)?;
        while let Some(keys) = scan.next()? {
            if keys.non_integer_space.is_some() {
                return Ok(None);
            }
            keys.iter().try_for_each(|(key, _)| ids.push(&key::text(key, encoding)))?;
        }
        let name = table.headings[*column].name.as_deref().filter(|name| !name.is_empty());
        let name = String::from_utf8_lossy(name.unwrap_or(b"id"));
        ids.finish(&name, encoding != KeyEncoding::Words).map(Some)
    }
}

impl fmt::Debug for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Nodes").field(&self.name()).finish()
    }
}
