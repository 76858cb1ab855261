//! Keeps the lists of ids beside a sparse output true to it when the output is replaced.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use spmill_matrix::option;
use spmill_storage::{
    IdWriter, Ids, IoContext,
    input::extension,
    io::tree,
    read_ids,
    record::resolved,
    saved_ids::{BY_END, EXPLICIT, NAMINGS, SHARED, beside},
};

use super::outputs;
use crate::{
    Error, ErrorKind, Result,
    data::{
        ids::{AxisIds, ValueIds},
        input,
    },
    step::JobContext,
};

/// Some ids, and the file that they go to.
pub type IdFile = (Ids, PathBuf);

/// What publishing a matrix does to the lists beside it.
#[derive(Default)]
pub struct IdFileChanges {
    pub written: Vec<IdFile>,
    stale: Vec<PathBuf>,
}

impl IdFileChanges {
    /// Deletes the lists of the matrix that has just been replaced.
    pub fn remove_stale(&self, io: IoContext<'_>) -> Result<()> {
        for path in &self.stale {
            tree::remove_file(path)?;
            let path = path.display();
            io.progress.note(&format!("{path} held the ids of an earlier matrix, and is deleted"));
        }
        Ok(())
    }
}

/// What a job may do with the files beside its outputs.
pub struct IdFilePolicy<'s, 'a> {
    pub context: &'s JobContext<'a>,
    /// The files that the job's steps and relabelled inputs name.
    pub outputs: BTreeSet<&'s Path>,
    /// Whether the job may replace files that spmill did not write.
    pub overwrite: bool,
}

impl IdFilePolicy<'_, '_> {
    /// Finds what must change so that the lists beside a new `matrix` are its `ids` and no others.
    /// `relabelled` are the lists of `relabel` that the same step writes.
    pub fn changes(
        &self,
        matrix: &Path,
        ids: &ValueIds,
        relabelled: &[IdFile],
    ) -> Result<IdFileChanges> {
        let io = self.context.io();
        let mut endings = NAMINGS.concat();
        endings.dedup();
        let (taken, free): (Vec<_>, Vec<_>) = (endings.iter().map(|ending| beside(matrix, ending)))
            .partition(|path| self.outputs.contains(&**path) || self.is_input(path));

        let mut written = usual_files(matrix, ids, io)?;
        let mut any_misleads = false;
        for path in &taken {
            any_misleads |= self.misleads(path, &written, relabelled)?;
        }
        if any_misleads {
            let none = IdWriter::new(io)?.finish("id", true)?;
            let lists = ids.clone().map(|axis| axis.map_or(none.clone(), |axis| axis.ids));
            written =
                lists.into_iter().zip(EXPLICIT.map(|ending| beside(matrix, ending))).collect();
        } else if extension(matrix) != "spm" {
            written.clear();
        }
        written.retain(|(_, path)| free.contains(path));
        let stale = self.stale_files(matrix, free, &written)?;
        Ok(IdFileChanges { written, stale })
    }

    fn is_input(&self, path: &Path) -> bool {
        let mut paths = self.context.stamps.inputs.values().flat_map(|input| input::paths(input));
        paths.any(|input| resolved(&input) == resolved(path))
    }

    /// Returns whether a file that the job uses for something else would pass for the matrix's ids,
    /// though it does not hold the list that is `wanted` under its name.
    fn misleads(&self, path: &Path, wanted: &[IdFile], relabelled: &[IdFile]) -> Result<bool> {
        let io = self.context.io();
        let [wanted, relabelled] =
            [wanted, relabelled].map(|files| files.iter().find(|(_, own)| own == path));
        Ok(match (wanted, relabelled) {
            (Some((ids, _)), Some((other, _))) => !ids.equals(other, io)?,
            (Some((ids, _)), None) if path.is_file() && !self.is_input(path) => {
                !ids.equals(&read_ids(&io.disk.open(path)?, io)?, io)?
            }
            _ => true,
        })
    }

    /// Returns those of the `candidates` that hold an earlier matrix's ids and are to be deleted. Fails
    /// if a file that the job may not replace is in the way of one that is `written`.
    fn stale_files(
        &self,
        matrix: &Path,
        candidates: Vec<PathBuf>,
        written: &[IdFile],
    ) -> Result<Vec<PathBuf>> {
        let mut stale = Vec::new();
        for path in candidates.into_iter().filter(|path| path.is_file()) {
            let records = &self.context.records;
            let may_replace = outputs::may_replace(&path, records, self.overwrite)
                || records.author(&path).is_some();
            let (is_written, name) = (written.iter().any(|(_, own)| *own == path), path.display());
            match (may_replace, is_written) {
                (true, true) => {}
                (true, false) => stale.push(path),
                (false, true) => {
                    let way_out = option!("overwrite" = true);
                    let problem = format!(
                        "{name} is in the way; replace it with {way_out}, or choose another output"
                    );
                    return Err(Error::new(ErrorKind::Exists, problem).with_path(&path));
                }
                (false, false) => self.context.progress.note(&format!(
                    "{name} will be taken for the ids of {}; delete it if they are not",
                    matrix.display()
                )),
            }
        }
        Ok(stale)
    }
}

/// Returns one list if the rows and the columns have the same ids, and otherwise one for each.
fn usual_files(matrix: &Path, ids: &ValueIds, io: IoContext<'_>) -> Result<Vec<IdFile>> {
    if let [Some(rows), Some(columns)] = ids
        && rows.ids.equals(&columns.ids, io)?
    {
        return Ok(vec![(rows.ids.clone(), beside(matrix, SHARED[0]))]);
    }
    let file = |(axis, ending): (&Option<AxisIds>, &str)| {
        Some((axis.as_ref()?.ids.clone(), beside(matrix, ending)))
    };
    Ok(ids.iter().zip(BY_END).filter_map(file).collect())
}
