//! The lists of ids that lie beside a matrix, as `graph.spm.ids.csv` does beside `graph.spm`.

use std::{
    cell::OnceCell,
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use spmill_planner::job::{Input, Op};
use spmill_storage::{
    IdWriter, Ids, IoContext, read_ids,
    record::{JobRecords, resolved},
};

use super::{
    Session,
    ids::{Label, Labels},
    output::extension,
    value::{Facts, Value},
    wiring::{Key, Wired},
};
use crate::{Error, ErrorKind, Result};

/// The endings of the files with a matrix's row ids and column ids. The first pair of which any file
/// exists is the one that counts.
const NAMINGS: [[&str; 2]; 3] = [EXPLICIT, SHARED, BY_END];
/// These are written only where the other names hold the lists of `relabel`, and those would mislead.
const EXPLICIT: [&str; 2] = ["row_ids.csv", "col_ids.csv"];
const SHARED: [&str; 2] = ["ids.csv"; 2];
const BY_END: [&str; 2] = ["target_ids.csv", "source_ids.csv"];

/// Some ids, and the file that they go to.
pub type IdFile = (Ids, PathBuf);

fn beside(matrix: &Path, ending: &str) -> PathBuf {
    matrix.with_added_extension(ending)
}

/// Whether this names a sparse matrix with a shape of its own, to which saved ids can belong.
pub fn may_have_ids(matrix: &Path) -> bool {
    matches!(&*extension(matrix), "spm" | "npz" | "mtx" | "smtx")
}

/// Where each relabelled input's sorted ids are saved: beside the first file that is made from it,
/// or in its folder of hops.
pub fn maps(steps: &[Wired<'_>], inputs: &BTreeMap<Key, Value<'_>>) -> BTreeMap<Key, Vec<PathBuf>> {
    let count = |value: &Value<'_>| if let Value::Listed(edges) = value { edges.maps() } else { 0 };
    let relabelled: Vec<_> = inputs.iter().filter(|(_, value)| count(value) > 0).collect();
    let paths = |&(key, value): &(&Key, &Value<'_>)| {
        let mut users = steps.iter().skip_while(|wired| wired.keys().all(|used| used != key));
        let (step, file) = users.find_map(|wired| Some((wired.step, wired.files().next()?)))?;
        let mut start = match step.op {
            Op::Propagate(_) => file.with_file_name("").into_os_string(),
            _ => [file.as_os_str(), ".".as_ref()].into_iter().collect(),
        };
        if let (Key::Input(name), 2..) = (key, relabelled.len()) {
            start.push(name.replace('/', "_") + ".");
        }
        let names: &[_] =
            if count(value) == 1 { &["ids.csv"] } else { &["source_ids.csv", "target_ids.csv"] };
        let path = |name: &&str| {
            [&*start, name.as_ref()].into_iter().collect::<std::ffi::OsString>().into()
        };
        Some((key.clone(), names.iter().map(path).collect()))
    };
    relabelled.iter().filter_map(paths).collect()
}

/// The ids that are saved beside an input. They are read when they are first needed.
pub struct SavedIds {
    matrix: PathBuf,
    /// The matrix's rows and columns, before any `transpose`.
    shape: [u64; 2],
    naming: [&'static str; 2],
    labels: OnceCell<Labels>,
}

impl SavedIds {
    /// Finds those of an input that is open, beside its path or beside the file that it links to.
    pub fn find(input: &Input, value: &Value<'_>) -> Option<Self> {
        let is_moved = input.reading.offset.is_some_and(|offset| offset != [0; 2]);
        let is_matrix = may_have_ids(&input.path) || matches!(value, Value::Graph(_));
        let mut shape = match value.facts() {
            _ if is_moved || !is_matrix || input.reading.relabel => return None,
            Facts::Sparse(a) => [a.stats.rows, a.stats.columns],
            Facts::Dense(x) => [x.shape.rows(), x.shape.columns()],
        };
        shape.rotate_left(input.reading.transpose.into());
        [input.path.clone(), resolved(&input.path)].into_iter().find_map(|matrix| {
            let exists =
                |naming: &[&str; 2]| naming.iter().any(|end| beside(&matrix, end).is_file());
            let naming = NAMINGS.into_iter().find(exists)?;
            Some(Self { matrix, shape, naming, labels: OnceCell::new() })
        })
    }

    /// Whether the rows and the columns have a list each.
    pub fn is_per_axis(&self) -> bool {
        self.naming != SHARED
    }

    /// The ids, or none if they were left by an earlier matrix of the same name.
    pub fn labels(&self, records: &JobRecords, io: IoContext<'_>) -> Result<Labels> {
        if let Some(labels) = self.labels.get() {
            return Ok(labels.clone());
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
        Ok(self.labels.get_or_init(|| found.unwrap_or_default()).clone())
    }

    /// The lists, if they can be those of a matrix of this shape.
    fn read(&self, paths: &[PathBuf; 2], io: IoContext<'_>) -> Result<Option<Labels>> {
        let read = |path: &PathBuf| -> Result<Option<Label>> {
            let file = path.is_file().then(|| io.disk.open(path)).transpose()?;
            let ids = file.map(|file| read_ids(&file, io)).transpose()?;
            Ok(ids.filter(|ids| ids.count() > 0).map(|ids| Label::new(ids, path.display(), false)))
        };
        let count = |label: &Option<Label>| label.as_ref().map_or(0, |label| label.ids.count());
        let fits = |labels: &Labels| (0..2).all(|axis| count(&labels[axis]) <= self.shape[axis]);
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
        let labels = self.shape.map(|length| rows.clone().filter(|_| count(&rows) == length));
        Ok(Some(labels).filter(|labels| labels.iter().any(Option::is_some)))
    }
}

/// What publishing a matrix does to the lists beside it.
#[derive(Default)]
pub struct Changes {
    pub written: Vec<IdFile>,
    stale: Vec<PathBuf>,
}

impl Changes {
    /// Deletes the lists of the matrix that has just been replaced.
    pub fn remove_stale(&self, io: IoContext<'_>) -> Result<()> {
        for path in &self.stale {
            match fs::remove_file(path) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    return Err(spmill_storage::Error::io("delete", path)(error).into());
                }
                _ => io.progress.note(&format!(
                    "{} held the ids of an earlier matrix, and is deleted",
                    path.display()
                )),
            }
        }
        Ok(())
    }
}

impl Session<'_> {
    /// Finds what must change so that the lists beside a new `matrix` are its `labels` and no others.
    /// `maps` are the lists of `relabel` that the same step writes.
    pub(super) fn id_changes(
        &self,
        matrix: &Path,
        labels: &Labels,
        maps: &[IdFile],
    ) -> Result<Changes> {
        let is_input = |path: &Path| {
            self.inputs.inputs.values().any(|input| resolved(&input.path) == resolved(path))
        };
        let mut all = NAMINGS.concat();
        all.dedup();
        let (taken, free): (Vec<_>, Vec<_>) = (all.iter().map(|ending| beside(matrix, ending)))
            .partition(|path| self.output_files.contains(path) || is_input(path));

        let mut written = self.usual_files(matrix, labels)?;
        let mut misleads = false;
        for path in &taken {
            let wanted = written.iter().find(|(_, own)| own == path);
            misleads |= match (wanted, maps.iter().find(|(_, own)| own == path)) {
                (Some((ids, _)), Some((map, _))) => !ids.equals(map, self.io())?,
                (Some((ids, _)), None) if path.is_file() && !is_input(path) => {
                    !ids.equals(&read_ids(&self.disk.open(path)?, self.io())?, self.io())?
                }
                _ => true,
            };
        }
        if misleads {
            let none = IdWriter::new(self.io())?.finish("id", true)?;
            let ids = labels.clone().map(|label| label.map_or(none.clone(), |label| label.ids));
            written = ids.into_iter().zip(EXPLICIT.map(|end| beside(matrix, end))).collect();
        } else if extension(matrix) != "spm" {
            written.clear();
        }
        written.retain(|(_, path)| free.contains(path));

        let mut stale = Vec::new();
        for path in free.into_iter().filter(|path| path.is_file()) {
            let may_replace = self.overwrites || self.records.author(&path).is_some();
            let (is_written, name) = (written.iter().any(|(_, own)| *own == path), path.display());
            match (may_replace, is_written) {
                (true, true) => {}
                (true, false) => stale.push(path),
                (false, true) => {
                    let problem =
                        "is in the way; replace it with --overwrite, or choose another output";
                    return Err(Error::new(ErrorKind::Exists, format!("{name} {problem}")));
                }
                (false, false) => self.progress.note(&format!(
                    "{name} will be taken for the ids of {}; delete it if they are not",
                    matrix.display()
                )),
            }
        }
        Ok(Changes { written, stale })
    }

    /// One list if the rows and the columns have the same ids, and otherwise one for each.
    fn usual_files(&self, matrix: &Path, labels: &Labels) -> Result<Vec<IdFile>> {
        if let [Some(rows), Some(columns)] = labels
            && rows.ids.equals(&columns.ids, self.io())?
        {
            return Ok(vec![(rows.ids.clone(), beside(matrix, SHARED[0]))]);
        }
        let file = |(label, ending): (&Option<Label>, &str)| {
            Some((label.as_ref()?.ids.clone(), beside(matrix, ending)))
        };
        Ok(labels.iter().zip(BY_END).filter_map(file).collect())
    }
}
