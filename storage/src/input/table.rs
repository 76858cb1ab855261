//! Opens a table as edges, as values, or as the ids of nodes.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spmill_matrix::Role;

use super::{Location, Opened, name_of, relabeling};
use crate::{
    formats::{
        Keys, Labels, TableValues,
        edge_list::{self, Edges},
    },
    ids::Nodes,
    import::{Listed, relabel::EdgeInput},
    io::{Disk, Error, Result},
    table::{Cell, Table, TablePart, TableParts},
    text::{ParsedNumber, TableHints},
};

/// Returns the parts of the tables at `paths`, each of which is a file or a folder.
pub(super) fn table_parts(paths: &[PathBuf], disk: &Arc<Disk>) -> Result<TableParts> {
    let parts = |path: &PathBuf| match Location::of(path).folder() {
        Some(folder) => TableParts::in_folder(&folder, disk),
        None if paths.len() == 1 => Ok(vec![TablePart::Open(disk.open(path)?)].into()),
        None => Ok(vec![TablePart::Closed(disk.clone(), path.clone())].into()),
    };
    Ok(TableParts::joined(&paths.iter().map(parts).collect::<Result<Vec<_>>>()?))
}

/// Opens the node table at `paths`. Its keys must include `id`.
pub fn nodes(paths: &[PathBuf], keys: &Keys, disk: &Arc<Disk>) -> Result<Nodes> {
    let path = &name_of(paths);
    let Some(id) = &keys.fields.id else {
        return Err(Error::invalid(
            path,
            "edges take their ids from it, so name its column of ids with `id`",
        ));
    };
    let table = Table::open(path, table_parts(paths, disk)?, &of_values(keys))?;
    if keys.role != Role::Indices {
        refuse_empty(&table, keys)?;
    }
    let column = table.find(id, "id")?;
    Ok(Nodes::new(table, column))
}

pub(super) fn open_table(name: &Path, parts: TableParts, keys: &Keys) -> Result<Opened> {
    if keys.thorough {
        parts.verify()?;
    }
    let values = |table: Table| {
        // A list of ids may be empty, and so may a table that is only converted.
        if matches!(keys.role, Role::Values | Role::Labels) || table.rows > 0 {
            refuse_empty(&table, keys)?;
        }
        let values = TableValues::new(table, keys)?;
        Ok(Opened::Encoded(match keys.role {
            Role::Labels => Labels::decoder(values),
            _ => Arc::new(values),
        }))
    };
    if !keys.wants_edges() {
        keys.only(&[&["columns", "id", "unknown"]], name, "a table of values")?;
        return values(Table::open(name, parts, &of_values(keys))?);
    }
    let table =
        Table::open(name, parts.clone(), &edge_list::expected(&keys.fields, keys.names_nodes()))?;
    if keys.reading.kind.is_none() && keys.only(&[], name, "").is_ok() && is_never_edges(&table) {
        drop(table);
        return values(Table::open(name, parts, &of_values(keys))?);
    }
    keys.only(&[Keys::SPARSE, Keys::EDGES], name, "an edge list")?;
    keys.check_edges(name)?;
    let format = if table.sample().is_some() { "edge list" } else { "Parquet edge list" };
    let bytes = table.bytes;
    let edges = Arc::new(Edges::new(table, keys)?);
    let relabeler = relabeling(EdgeInput::Table(edges.clone()), name, keys);
    let reading = edges.reading;
    Listed::shared(edges, relabeler, name, format, bytes, reading).map(Opened::Listed)
}

fn of_values(keys: &Keys) -> TableHints<'_> {
    let given = keys.fields.id.iter().chain(keys.fields.columns.iter().flatten());
    let words = keys.fields.id.is_some() || keys.fields.columns.is_some();
    TableHints { words, values: true, ..TableHints::asking_for(given) }
}

/// Refuses a table of values that has no rows, which would otherwise fail later with a misleading
/// error.
fn refuse_empty(table: &Table, keys: &Keys) -> Result<()> {
    let Some(sample) = table.sample() else { return Ok(()) };
    let is_word = |field: &&[u8]| matches!(Cell::String(field).number(), Ok(None));
    // With no row below it, a header of unknown names was taken for a row.
    let is_header = |line| keys.fields.id.is_none() && sample.fields(line).iter().all(is_word);
    let content = match (&sample.preamble[..], &sample.rows[..]) {
        ([], []) => "no rows",
        (_, []) => "a header and no rows",
        ([], [only]) if is_header(only) => "a header and no rows",
        _ => return Ok(()),
    };
    Err(table.invalid(format!("it is empty: it has {content}; write or copy it again")))
}

/// Whether the table can only be values, because it has a single column of numbers or lists, and no
/// index or partition key names an end.
fn is_never_edges(table: &Table) -> bool {
    if edge_list::has_end_aside(table) {
        return false;
    }
    let Some(sample) = table.sample() else {
        return table.headings.iter().filter(|heading| !heading.aside).count() == 1;
    };
    let rows = sample.row_fields();
    let is_number = |row: &Vec<&[u8]>| ParsedNumber::parse(row[0]).is_some();
    sample.width == 1
        && rows.iter().skip(1).all(|row| row.len() == 1 && is_number(row))
        && rows.last().is_some_and(is_number)
}
