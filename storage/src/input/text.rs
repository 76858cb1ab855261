//! Opens the files and folders that are not binary arrays or matrices. Whatever is not Matrix Market,
//! adjacency lists or an OGB download is a table.

use std::{path::Path, sync::Arc};

use spmill_matrix::Kind;

use super::{Opened, relabeling, table::open_table};
use crate::{
    formats::{Adjacency, KIND, Keys, Market, MarketArray, Ogb, ogb::one_way_note},
    import::{Listed, Preparation, relabel::EdgeInput},
    io::{Disk, Error, File, Result},
    table::{TablePart, TableParts},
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
            Err(file.invalid(format!("a Matrix Market array is never edges; drop {KIND}")))
        }
        market => Opened::Encoded(Arc::new(MarketArray::new(market)?)).dense(file.path(), keys),
    }
}

fn open_adjacency(file: File, keys: &Keys) -> Result<Opened> {
    let (name, bytes, reading) = (file.path().to_owned(), file.size(), keys.reading);
    keys.check_pairs(&name, "adjacency lists")?;
    let lists = Arc::new(Adjacency::open(file, reading.first_id.unwrap_or(0))?);
    let is_sized = reading.nodes.is_some() || reading.shape.is_some();
    let preparation = relabeling(EdgeInput::Adjacency(lists.clone()), &name, keys)
        .or_else(|| (!is_sized).then(|| Preparation::Measure(lists.clone())));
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
