//! Opens the inputs that are not binary arrays or matrices: Matrix Market, OGB folders and tables.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spmill_matrix::{Kind, Role};

use super::{Location, Opened, name_of};
use crate::{
    formats::{
        Adjacency, Keys, Labels, Market, MarketArray, Ogb, TableValues,
        edge_list::{self, Edges},
        ogb::one_way_note,
    },
    ids::Nodes,
    import::{
        Listed, Preparation,
        relabel::{EdgeInput, Relabeler},
    },
    io::{Disk, Error, File, Result},
    table::{Cell, Table, TablePart, TableParts},
    text::{ParsedNumber, TableHints},
};

pub(super) fn open_file(file: File, keys: &Keys) -> Result<Opened> {
    if keys.reading.kind == Some(Kind::Adjacency) {
        return open_adjacency(file, keys);
    } else if !Market::claims(&file) {
        return open_table(file.path(), vec![TablePart::Open(file.clone())].into(), keys);
    }
    match Market::open(&file)? {
        market if !market.is_array() => Opened::matrix(market, &file, "Matrix Market", keys),
        _ if keys.reading.kind == Some(Kind::Edges) => {
            Err(file.invalid("a Matrix Market array is never edges; drop `kind` (--kind)"))
        }
        market => Opened::Encoded(Arc::new(MarketArray::new(market)?)).dense(file.path(), keys),
    }
}

fn open_adjacency(file: File, keys: &Keys) -> Result<Opened> {
    let (name, bytes, reading) = (file.path().to_owned(), file.size(), keys.reading);
    let of_ids = &["relabel", "source_ids", "target_ids", "first_id"];
    keys.only(&[Keys::SPARSE, of_ids], &name, "adjacency lists")?;
    keys.check_edges(&name)?;
    let lists = Arc::new(Adjacency::open(file, reading.first_id.unwrap_or(0))?);
    let preparation = if keys.names_nodes() {
        let edges = EdgeInput::Adjacency(lists.clone());
        Some(Preparation::Relabel(Relabeler::new(edges, name.clone(), keys)))
    } else {
        let is_sized = reading.nodes.is_some() || reading.shape.is_some();
        (!is_sized).then(|| Preparation::Measure(lists.clone()))
    };
    Listed::shared(lists, preparation, &name, "adjacency lists", bytes, reading).map(Opened::Listed)
}

pub(super) fn open_folder(path: &Path, keys: &Keys, disk: &Arc<Disk>) -> Result<Opened> {
    if keys.reading.kind == Some(Kind::Adjacency) {
        let problem = "adjacency lists are not read from a folder; name its files with a pattern";
        return Err(Error::invalid(path, problem));
    }
    let Some(ogb) = Ogb::find(path, disk)? else {
        return open_table(path, TableParts::in_folder(path, disk)?, keys);
    };
    if !keys.wants_edges() {
        let problem = "an OGB folder is a graph; for values, name a file in it, such as \
                       `node-feat.csv.gz` or `data.npz:node_feat`";
        return Err(Error::invalid(path, problem));
    }
    keys.only(&[Keys::SPARSE], path, "an OGB folder")?;
    let bytes = ogb.bytes;
    let note = one_way_note(path, &keys.reading);
    let edges = Listed::new(ogb, path, "OGB folder", bytes, keys.reading)?;
    Ok(Opened::Listed(edges.with_notes(note.into_iter().collect())))
}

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
    let relabeler = keys
        .names_nodes()
        .then(|| Relabeler::new(EdgeInput::Table(edges.clone()), name.into(), keys))
        .map(Preparation::Relabel);
    let reading = edges.reading;
    Listed::shared(edges, relabeler, name, format, bytes, reading).map(Opened::Listed)
}

fn of_values(keys: &Keys) -> TableHints<'_> {
    let given = || keys.fields.id.iter().chain(keys.fields.columns.iter().flatten());
    let asked = edge_list::asked(given());
    let words = keys.fields.id.is_some() || keys.fields.columns.is_some();
    let has_positions = given().count() > asked.len();
    TableHints { asked, has_positions, words, values: true, ..TableHints::default() }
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
    let mut rows = sample.rows.iter().skip(1).map(|row| sample.fields(row));
    sample.width == 1
        && rows.all(|row| row.len() == 1 && ParsedNumber::parse(row[0]).is_some())
        && sample
            .rows
            .last()
            .is_some_and(|row| ParsedNumber::parse(sample.fields(row)[0]).is_some())
}
