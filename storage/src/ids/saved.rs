//! The ids that were saved with a matrix: in its store, or beside it, as `graph.npz.ids.csv` is
//! beside `graph.npz`.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use super::{AxesIds, Ids, read_ids};
use crate::{
    checkpoint::{IoContext, job_record::JobRecords},
    io::{Disk, Result, extension, resolved},
    store::Store,
};

/// The endings of the files with a matrix's row ids and column ids. The first pair of which any file
/// exists is the one that counts.
pub const NAMINGS: [[&str; 2]; 3] = [EXPLICIT, SHARED, BY_END];
/// These are written only where the other names hold the lists of `relabel`, and those would mislead.
pub const EXPLICIT: [&str; 2] = ["row_ids.csv", "col_ids.csv"];
/// One list names both the rows and the columns.
pub const SHARED: [&str; 2] = ["ids.csv"; 2];
/// The rows are the targets of edges, and the columns their sources.
pub const BY_END: [&str; 2] = ["target_ids.csv", "source_ids.csv"];

/// Returns the path of the list with this `ending` that belongs to a matrix.
pub fn beside(matrix: &Path, ending: &str) -> PathBuf {
    matrix.with_added_extension(ending)
}

/// Returns whether a path names a sparse matrix with a shape of its own, to which saved ids can belong.
pub fn may_have_ids(matrix: &Path) -> bool {
    matches!(&*extension(matrix), "spm" | "npz" | "mtx" | "smtx")
}

/// The ids that were saved with a matrix. They are read when they are first needed.
pub struct SavedIds {
    place: Place,
    lists: OnceLock<AxesIds>,
}

enum Place {
    Store(Store),
    Beside(IdFiles),
}

/// The files of ids beside a matrix.
struct IdFiles {
    matrix: PathBuf,
    shape: [u64; 2],
    naming: [&'static str; 2],
    records: JobRecords,
}

impl SavedIds {
    /// Finds the ids of the matrix at `path`, whose file has this `shape`. A store's own come first,
    /// and then those beside the path or beside the file that it links to. `records` is the folder
    /// of the jobs' records, if it is not the usual one.
    pub fn find(
        path: &Path,
        shape: [u64; 2],
        records: Option<&Path>,
        disk: &Arc<Disk>,
    ) -> Option<Self> {
        let place = match Store::at(path, disk) {
            Some(store) if (0..2).any(|axis| store.stored_ids(axis).is_some()) => {
                Place::Store(store)
            }
            None if !may_have_ids(path) => return None,
            _ => Place::Beside(IdFiles::find(path, shape, records)?),
        };
        Some(Self { place, lists: OnceLock::new() })
    }

    /// Whether the rows and the columns do not share one list.
    pub fn is_per_axis(&self) -> bool {
        match &self.place {
            Place::Store(store) => !store.shares_ids(),
            Place::Beside(files) => files.naming != SHARED || files.shape[0] != files.shape[1],
        }
    }

    /// Whether the rows, and whether the columns, may have ids. No list is read to answer.
    pub fn axes(&self) -> [bool; 2] {
        match &self.place {
            Place::Store(store) => [0, 1].map(|axis| store.stored_ids(axis).is_some()),
            Place::Beside(_) => [true; 2],
        }
    }

    /// As [`axes`](Self::axes), but sure. Only lists that lie beside the matrix are read to answer.
    pub fn ids_of_axes(&self, io: IoContext<'_>) -> Result<[bool; 2]> {
        match self.place {
            Place::Store(_) => Ok(self.axes()),
            Place::Beside(_) => Ok(self.ids(io)?.map(|ids| ids.is_some())),
        }
    }

    /// Returns the ids, or none if they were left by an earlier matrix of the same name.
    pub fn ids(&self, io: IoContext<'_>) -> Result<AxesIds> {
        if let Some(lists) = self.lists.get() {
            return Ok(lists.clone());
        }
        let lists = match &self.place {
            Place::Store(store) => store.own_ids(io)?,
            Place::Beside(files) => files.ids(io)?,
        };
        Ok(self.lists.get_or_init(|| lists).clone())
    }
}

impl IdFiles {
    fn find(path: &Path, shape: [u64; 2], records: Option<&Path>) -> Option<Self> {
        [path.into(), resolved(path)].into_iter().find_map(|matrix: PathBuf| {
            let exists =
                |naming: &[&str; 2]| naming.iter().any(|end| beside(&matrix, end).is_file());
            let naming = NAMINGS.into_iter().find(exists)?;
            Some(Self { matrix, shape, naming, records: JobRecords::new(records.map(Into::into)) })
        })
    }

    fn ids(&self, io: IoContext<'_>) -> Result<AxesIds> {
        let paths = self.naming.map(|ending| beside(&self.matrix, ending));
        let author = self.records.author(&self.matrix);
        let is_foreign = |path: &PathBuf| {
            let authors = author.as_ref().zip(self.records.author(path));
            authors.is_some_and(|(ours, theirs)| *ours != theirs)
        };
        let found = if paths.iter().any(is_foreign) { None } else { self.read(&paths, io)? };
        if found.is_none() {
            let path = paths.iter().find(|path| path.is_file()).unwrap_or(&paths[0]);
            io.progress.note(&format!(
                "{} was saved for another matrix than {}, and is passed over",
                path.display(),
                self.matrix.display()
            ));
        }
        Ok(found.unwrap_or_default())
    }

    /// Reads the lists, if they can be those of a matrix of this shape.
    fn read(&self, paths: &[PathBuf; 2], io: IoContext<'_>) -> Result<Option<AxesIds>> {
        let read = |path: &PathBuf| -> Result<Option<Ids>> {
            let file = path.is_file().then(|| io.disk.open(path)).transpose()?;
            let ids = file.map(|file| read_ids(&file, io)).transpose()?;
            Ok(ids.filter(|ids| ids.count() > 0))
        };
        let count = |list: &Option<Ids>| list.as_ref().map_or(0, Ids::count);
        let fits = |lists: &AxesIds| (0..2).all(|axis| count(&lists[axis]) <= self.shape[axis]);
        let rows = read(&paths[0])?;
        if self.naming != SHARED {
            // The ends of edges that were imported with `transpose` have changed places.
            let columns = read(&paths[1])?;
            return Ok([[rows.clone(), columns.clone()], [columns, rows]].into_iter().find(fits));
        }
        if self.shape[0] == self.shape[1] {
            return Ok(Some([rows.clone(), rows]).filter(fits));
        }
        // One list beside a rectangular matrix belongs to the axis that is as long.
        let lists = self.shape.map(|length| rows.clone().filter(|_| count(&rows) == length));
        Ok(Some(lists).filter(|lists| lists.iter().any(Option::is_some)))
    }
}
