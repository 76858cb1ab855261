//! Opens several paths as one input: the entries, or the rows, of all of them in order.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spmill_matrix::{Kind, Relabel};

use super::{
    Container, Keys, Location, Opened, name_of, open,
    stacked::Stacked,
    table::{open_table, table_parts},
};
use crate::{
    entries::EntrySource,
    formats::{KIND, Market, Ogb},
    ids::saved::SavedIds,
    import::{Part, Several},
    io::{Disk, Error, Result, extension},
    store::Store,
};

/// Up to this many files of edges are each read by their own header. More are read as the parts of
/// one table wherever neighbours have the same extension, because each header takes memory.
const MOST_APART: usize = 32;

/// One of the paths, and what is known of it before it is opened as an input.
struct Member<'a> {
    path: &'a Path,
    is_table: bool,
    store: Option<(Store, Option<SavedIds>)>,
}

impl Member<'_> {
    /// Whether this and the `next` may be read as parts of one table.
    fn is_continued_by(&self, next: &Self) -> bool {
        self.is_table
            && next.is_table
            && self.path.is_file()
            && extension(self.path) == extension(next.path)
    }
}

/// As [`open`], for one path or more.
pub fn open_all(paths: &[PathBuf], keys: &Keys, disk: &Arc<Disk>) -> Result<Opened> {
    if let [only] = paths {
        return open(only, keys, disk);
    }
    let name = name_of(paths);
    if keys.raw.is_some() {
        return Err(Error::invalid(
            &name,
            "raw values are one file; join them, or save each as .npy",
        ));
    }
    let are_tables =
        paths.iter().map(|path| is_table(path, keys, disk)).collect::<Result<Vec<_>>>()?;
    let as_one_table = || open_table(&name, table_parts(paths, disk)?, keys);
    if !keys.wants_edges() && !are_tables.contains(&false) {
        return as_one_table();
    }

    let stores = Vec::from_iter(paths.iter().map(|path| store_at(path, keys, disk)));
    let keys = &of_parts(keys, stores.iter().flatten().next(), &name)?;
    let members = paths.iter().zip(&are_tables).zip(stores);
    let mut members =
        Vec::from_iter(members.map(|((path, &is_table), store)| Member { path, is_table, store }));
    let is_grouped = paths.len() > MOST_APART && keys.reading.kind != Some(Kind::Adjacency);
    let (mut sparse, mut dense) = (Vec::new(), Vec::new());
    for group in members.chunk_by_mut(|one, next| is_grouped && one.is_continued_by(next)) {
        let own = Vec::from_iter(group.iter().map(|member| member.path.to_owned()));
        let opened = match (group[0].store.take(), &own[..]) {
            (Some((store, ids)), _) => {
                sparse.push(Part::Store(store, ids));
                continue;
            }
            (None, [only]) => open(only, keys, disk)?,
            (None, _) => open_table(&name_of(&own), table_parts(&own, disk)?, keys)?,
        };
        match opened {
            Opened::Store(store) => sparse.push(Part::Store(store, None)),
            Opened::Listed(_) if SavedIds::find(&own[0], [0; 2], None, disk).is_some() => {
                let problem =
                    "ids lie beside it, and only a store's are joined with others; import it first";
                return Err(Error::invalid(&own[0], problem));
            }
            Opened::Listed(listed) => sparse.push(Part::Listed(listed.into())),
            values => dense.push((name_of(&own), values)),
        }
    }
    match (&sparse[..], &dense[..]) {
        (_, []) => Several::listed(&name, sparse, keys.reading).map(Opened::Listed),
        ([], _) if !are_tables.contains(&false) => as_one_table(),
        ([], _) if keys.fields.id.is_none() => Ok(Opened::Encoded(Arc::new(Stacked::new(dense)?))),
        (_, [(path, _), ..]) => {
            let problem = format!(
                "it is read as dense, unlike the inputs that it is listed with; say what they all \
                 are with {KIND}"
            );
            Err(Error::invalid(path, problem))
        }
    }
}

/// Whether a path is text, Parquet, or a folder of those.
fn is_table(path: &Path, keys: &Keys, disk: &Arc<Disk>) -> Result<bool> {
    let location = Location::of(path);
    if let Some(folder) = location.folder() {
        return Ok(Ogb::find(&folder, disk)?.is_none());
    }
    let file = disk.open(&location.path)?;
    Ok(matches!(Container::of(&file, keys)?, Container::Other) && !Market::claims(&file))
}

/// Opens a store with its ids, unless the path is something else or is wanted as dense.
fn store_at(path: &Path, keys: &Keys, disk: &Arc<Disk>) -> Option<(Store, Option<SavedIds>)> {
    let store = Store::at(path, disk).filter(|_| keys.reading.kind != Some(Kind::Dense))?;
    let ids = SavedIds::find(path, store.meta().shape, keys.records.as_deref(), disk);
    Some((store, ids))
}

/// Returns the keys that each part is opened with. Beside a `store`, tables are edges, and they have
/// ids in the way that it has.
fn of_parts(keys: &Keys, store: Option<&(Store, Option<SavedIds>)>, name: &Path) -> Result<Keys> {
    let mut keys = Keys { is_part: true, ..keys.clone() };
    let Some((_, ids)) = store else { return Ok(keys) };
    keys.reading.kind.get_or_insert(Kind::Sparse);
    let Some(ids) = ids else { return Ok(keys) };
    let conflicts = [
        (keys.nodes.iter().any(Option::is_some), "`source_ids` and `target_ids`"),
        (keys.reading.offset.is_some(), "\0--offset\0"),
        (keys.reading.first_id.is_some(), "\0--first_id\0"),
        (keys.reading.relabel == Relabel::Separate && !ids.is_per_axis(), "\0--relabel\0"),
        (keys.reading.undirected && ids.is_per_axis(), "\0--undirected\0"),
    ];
    if let Some((_, key)) = conflicts.into_iter().find(|(is_given, _)| *is_given) {
        let lists =
            if ids.is_per_axis() { "a list for each axis" } else { "one list for both axes" };
        let problem = format!("the store's ids, {lists}, give the nodes their numbers; drop {key}");
        return Err(Error::invalid(name, problem));
    }
    keys.reading.relabel = if ids.is_per_axis() { Relabel::Separate } else { Relabel::Together };
    Ok(keys)
}
