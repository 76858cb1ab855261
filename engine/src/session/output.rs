//! A step's results, from the check of their formats until they have their names.

use std::{collections::BTreeMap, path::Path};

use spmill_matrix::{Dtype, Shape, Split};
use spmill_planner::job::Step;
use spmill_storage::{File, Site, Staged, Store, dense::Dense, record::Ledger};

use super::{
    value::{DenseFacts, Value},
    wiring::{Destination, Part},
};
use crate::{Error, Result, graph::Graph};

/// Whether only a dense matrix can go there.
pub fn is_dense_only(_: &Step, to: &Destination<'_>) -> bool {
    match to {
        Destination::File(path) => extension(path) == "npy",
        Destination::Memory(_) => true,
        Destination::Scratch => false,
    }
}

/// Whether a sparse matrix that goes there is kept as a store.
pub fn is_store(to: &Destination<'_>) -> bool {
    !matches!(to, Destination::File(path) if extension(path) != "spm")
}

/// Fails unless a dense result of this shape and type can be written to `path`.
pub fn check_dense(_: &Step, path: &Path, _: &Shape, dtype: Dtype) -> Result<()> {
    match extension(path) == "npy" && dtype != Dtype::Bf16 {
        true => Ok(()),
        false => Err(Error::job(format!(
            "{}: a dense result is written as .npy; name it so",
            path.display()
        ))),
    }
}

/// Fails unless a sparse result can go there.
pub fn check_sparse(_: &Step, to: &Destination<'_>) -> Result<()> {
    match to {
        Destination::Scratch => Ok(()),
        Destination::File(path) if matches!(&*extension(path), "spm" | "npz" | "csv") => Ok(()),
        _ => {
            Err(Error::job("a sparse matrix is written as .spm, .npz or .csv; name the output so"))
        }
    }
}

/// A step's results while they are written. Dropping them leaves nothing behind.
#[derive(Default)]
pub struct Drafts<'a> {
    values: BTreeMap<Part, Value<'a>>,
    files: Vec<Staged>,
}

impl<'a> Drafts<'a> {
    /// Begins a dense result, in C order.
    pub fn dense(
        &mut self,
        _: &Step,
        part: Part,
        to: Destination<'a>,
        facts: DenseFacts,
        site: Site<'_>,
    ) -> Result<Dense<'a>> {
        let DenseFacts { shape, place, nominal, .. } = facts;
        let matrix = match to {
            Destination::Memory(room) => Dense::lent(room.bytes, shape, place.dtype),
            Destination::Scratch if place.in_memory => Dense::held(shape, place.dtype)?,
            Destination::Scratch => {
                let panels = Split::even(shape.columns(), shape.batch());
                Dense::scratch(site.scratch_file()?, shape, place.dtype, panels)
            }
            Destination::File(path) => Dense::create(self.begin(&path, site)?, shape, place.dtype)?,
        };
        self.values.insert(part, Value::Dense { matrix: matrix.clone(), nominal });
        Ok(matrix)
    }

    /// Has `make` write a store: the result itself, or scratch from which the result is exported.
    pub fn store(
        &mut self,
        step: &Step,
        to: &Destination<'_>,
        make: impl FnOnce(File, Site<'_>) -> Result<Store>,
        site: Site<'_>,
    ) -> Result<()> {
        let store = match to {
            Destination::File(path) if is_store(to) => make(self.begin(path, site)?, site)?,
            Destination::File(_) => {
                return self.export(step, to, make(site.scratch_file()?, site)?, site);
            }
            _ => make(site.scratch_file()?, site)?,
        };
        self.values.insert(Part::ONLY, Graph::Stored(store).into());
        Ok(())
    }

    /// Writes a store in the format of the file that it goes to.
    pub fn export(
        &mut self,
        step: &Step,
        to: &Destination<'_>,
        store: Store,
        site: Site<'_>,
    ) -> Result<()> {
        if let Destination::File(path) = to {
            spmill_storage::export(&store, &self.begin(path, site)?, step.dtype, site)?;
        }
        self.values.insert(Part::ONLY, Graph::Stored(store).into());
        Ok(())
    }

    /// Gives the files their names, and returns the results.
    pub fn publish(
        self,
        _: &Step,
        ledger: &Ledger,
        site: Site<'_>,
    ) -> Result<BTreeMap<Part, Value<'a>>> {
        // Sync them all first, so that a full disk or a cancellation replaces none.
        self.files.iter().try_for_each(|staged| staged.sync().map(drop))?;
        site.progress.advance(0)?;
        self.files
            .into_iter()
            .try_for_each(|staged| ledger.publish(site.disk, staged).map(drop))?;
        Ok(self.values)
    }

    fn begin(&mut self, path: &Path, site: Site<'_>) -> Result<File> {
        Ok(self.files.push_mut(Staged::begin(site.disk, path)?).file().clone())
    }
}

/// A path's extension, in lower case.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
