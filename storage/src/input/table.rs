//! Whatever is not an array or a matrix in a binary file: Matrix Market, OGB folders and tables.

use std::{path::Path, sync::Arc};

use spmill_matrix::Role;

use super::{Keys, Location, Opened};
use crate::{
    Disk, Error, File, Listed, Nodes, Result,
    ids::{Ends, Naming},
    sparse::{
        Market, MarketArray, Ogb,
        edges::{self, Edges},
        ogb::one_way_note,
    },
    table::{Cell, Part, Parts, Table, Values},
    text::{Expected, Number},
};

pub(super) fn open_file(file: File, keys: &Keys) -> Result<Opened> {
    if !Market::claims(&file) {
        return open_table(file.path(), vec![Part::Open(file.clone())].into(), keys);
    }
    match Market::open(&file)? {
        market if !market.is_array() => Opened::matrix(market, &file, "Matrix Market", keys),
        _ if keys.reading.kind == Some(spmill_matrix::Kind::Edges) => {
            Err(file.invalid("a Matrix Market array is never edges; drop `kind` (--kind)"))
        }
        market => Opened::Encoded(Arc::new(MarketArray::new(market)?)).dense(file.path(), keys),
    }
}

pub(super) fn open_folder(path: &Path, keys: &Keys, disk: &Arc<Disk>) -> Result<Opened> {
    let Some(ogb) = Ogb::find(path, disk)? else {
        return open_table(path, Parts::in_folder(path, disk)?, keys);
    };
    if !keys.wants_edges() {
        let problem = "an OGB folder is a graph; for values, name a file in it, such as \
                       `node-feat.csv.gz` or `data.npz:node_feat`";
        return Err(Error::invalid(path, problem));
    }
    keys.only(&[Keys::SPARSE], path, "an OGB folder")?;
    let (bytes, note) = (ogb.bytes, one_way_note(path, &keys.reading));
    let edges = Listed::new(ogb, path, "OGB folder", bytes, keys.reading)?;
    Ok(Opened::Listed(edges.with_notes(note.into_iter().collect())))
}

/// Opens the node table at `path`, whose `id` is among its keys.
pub fn nodes(path: &Path, keys: &Keys, disk: &Arc<Disk>) -> Result<Nodes> {
    let Some(id) = &keys.fields.id else {
        return Err(Error::invalid(
            path,
            "edges take their ids from it, so name its column of ids with `id`",
        ));
    };
    let parts = match Location::of(path).folder() {
        Some(folder) => Parts::in_folder(&folder, disk)?,
        None => vec![Part::Open(disk.open(path)?)].into(),
    };
    let table = Table::open(path, parts, &of_values(keys))?;
    refuse_empty(&table, keys)?;
    let column = table.find(id, "id")?;
    Ok(Nodes::new(table, column))
}

fn open_table(name: &Path, parts: Parts, keys: &Keys) -> Result<Opened> {
    if keys.thorough {
        parts.verify()?;
    }
    let values = |table: Table| {
        // A list of ids may be empty, and so may a table that is only converted.
        if keys.role == Role::Values || table.rows > 0 {
            refuse_empty(&table, keys)?;
        }
        Values::new(table, keys).map(|values| Opened::Encoded(Arc::new(values)))
    };
    if !keys.wants_edges() {
        keys.only(&[&["columns", "id"]], name, "a table of values")?;
        return values(Table::open(name, parts, &of_values(keys))?);
    }
    let table =
        Table::open(name, parts.clone(), &edges::expected(&keys.fields, keys.names_nodes()))?;
    if keys.reading.kind.is_none() && keys.only(&[], name, "").is_ok() && is_never_edges(&table) {
        drop(table);
        return values(Table::open(name, parts, &of_values(keys))?);
    }
    keys.only(&[Keys::SPARSE, Keys::EDGES], name, "an edge list")?;
    let format = if table.sample().is_some() { "edge list" } else { "Parquet edge list" };
    let (bytes, edges) = (table.bytes, Arc::new(Edges::new(table, keys)?));
    let naming =
        keys.names_nodes().then(|| Naming::new(Ends::Table(edges.clone()), name.into(), keys));
    let reading = edges.reading;
    Listed::shared(edges, naming, name, format, bytes, reading).map(Opened::Listed)
}

fn of_values(keys: &Keys) -> Expected<'_> {
    let given = || keys.fields.id.iter().chain(keys.fields.columns.iter().flatten());
    let asked = edges::asked(given());
    let words = keys.fields.id.is_some() || keys.fields.columns.is_some();
    let has_positions = given().count() > asked.len();
    Expected { asked, has_positions, words, values: true, ..Expected::default() }
}

/// Features without rows would otherwise fail later, as a fault of whatever they meet.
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

/// One column of numbers, or of lists, can only be values, unless an index or a key names an end.
fn is_never_edges(table: &Table) -> bool {
    if edges::has_end_aside(table) {
        return false;
    }
    let Some(sample) = table.sample() else {
        return table.headings.iter().filter(|heading| !heading.aside).count() == 1;
    };
    let mut rows = sample.rows.iter().skip(1).map(|row| sample.fields(row));
    sample.width == 1
        && rows.all(|row| row.len() == 1 && Number::parse(row[0]).is_some())
        && sample.rows.last().is_some_and(|row| Number::parse(sample.fields(row)[0]).is_some())
}
