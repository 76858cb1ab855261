//! The lists of ids that lie beside a matrix, as `graph.spm.ids.csv` does beside `graph.spm`.

use std::{
    cell::OnceCell,
    path::{Path, PathBuf},
};

use spmill_planner::job::Input;
use spmill_storage::{
    IoContext,
    input::extension,
    read_ids,
    record::{JobRecords, resolved},
};

use super::{
    ids::{AxisIds, ValueIds},
    meta::ValueMeta,
    value::Value,
};
use crate::Result;

/// The endings of the files with a matrix's row ids and column ids. The first pair of which any file
/// exists is the one that counts.
pub const NAMINGS: [[&str; 2]; 3] = [EXPLICIT, SHARED, BY_END];
/// These are written only where the other names hold the lists of `relabel`, and those would mislead.
pub const EXPLICIT: [&str; 2] = ["row_ids.csv", "col_ids.csv"];
pub const SHARED: [&str; 2] = ["ids.csv"; 2];
pub const BY_END: [&str; 2] = ["target_ids.csv", "source_ids.csv"];

/// Returns the path of the list with this `ending` that belongs to a matrix.
pub fn beside(matrix: &Path, ending: &str) -> PathBuf {
    matrix.with_added_extension(ending)
}

/// Returns whether a path names a sparse matrix with a shape of its own, to which saved ids can belong.
pub fn may_have_ids(matrix: &Path) -> bool {
    matches!(&*extension(matrix), "spm" | "npz" | "mtx" | "smtx")
}

/// The ids that are saved beside an input. They are read when they are first needed.
pub struct SavedIds {
    matrix: PathBuf,
    /// The matrix's rows and columns, before any `transpose`.
    shape: [u64; 2],
    naming: [&'static str; 2],
    lists: OnceCell<ValueIds>,
}

impl SavedIds {
    /// Finds the lists of an input that is open, beside its path or beside the file that it links to.
    pub fn find(input: &Input, value: &Value<'_>) -> Option<Self> {
        let is_moved = input.reading.offset.is_some_and(|offset| offset != [0; 2]);
        let is_matrix = may_have_ids(&input.path) || matches!(value, Value::Graph(_));
        let mut shape = match value.meta() {
            _ if is_moved || !is_matrix || input.reading.relabel => return None,
            ValueMeta::Sparse(a) => [a.stats.rows, a.stats.columns],
            ValueMeta::Dense(x) => [x.shape.rows(), x.shape.columns()],
        };
        shape.rotate_left(input.reading.transpose.into());
        [input.path.clone(), resolved(&input.path)].into_iter().find_map(|matrix| {
            let exists =
                |naming: &[&str; 2]| naming.iter().any(|end| beside(&matrix, end).is_file());
            let naming = NAMINGS.into_iter().find(exists)?;
            Some(Self { matrix, shape, naming, lists: OnceCell::new() })
        })
    }

    /// Whether the rows and the columns have a list each.
    pub fn is_per_axis(&self) -> bool {
        self.naming != SHARED
    }

    /// Returns the ids, or none if they were left by an earlier matrix of the same name.
    pub fn ids(&self, records: &JobRecords, io: IoContext<'_>) -> Result<ValueIds> {
        if let Some(lists) = self.lists.get() {
            return Ok(lists.clone());
        }
        let paths = self.naming.map(|ending| beside(&self.matrix, ending));
        let author = records.author(&self.matrix);
        let is_foreign = |path: &PathBuf| {
            author.as_ref().zip(records.author(path)).is_some_and(|(ours, theirs)| *ours != theirs)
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
        Ok(self.lists.get_or_init(|| found.unwrap_or_default()).clone())
    }

    /// Reads the lists, if they can be those of a matrix of this shape.
    fn read(&self, paths: &[PathBuf; 2], io: IoContext<'_>) -> Result<Option<ValueIds>> {
        let read = |path: &PathBuf| -> Result<Option<AxisIds>> {
            let file = path.is_file().then(|| io.disk.open(path)).transpose()?;
            let ids = file.map(|file| read_ids(&file, io)).transpose()?;
            Ok(ids
                .filter(|ids| ids.count() > 0)
                .map(|ids| AxisIds::new(ids, path.display(), false)))
        };
        let count = |list: &Option<AxisIds>| list.as_ref().map_or(0, |list| list.ids.count());
        let fits = |lists: &ValueIds| (0..2).all(|axis| count(&lists[axis]) <= self.shape[axis]);
        let rows = read(&paths[0])?;
        if self.is_per_axis() {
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
