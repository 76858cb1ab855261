//! A step's results, from the check of their formats until they have their names.

use std::{collections::BTreeMap, path::Path};

use spmill_matrix::{Dtype, Shape, Split};
use spmill_planner::job::{Op, Step};
pub use spmill_storage::input::extension;
use spmill_storage::{
    DenseFormat, EXPORTED, File, Ids, Site, Staged, Store, Unit, dense::Dense, record::Ledger,
};

use super::{
    value::{DenseFacts, Facts, Value},
    wiring::{Destination, Key, Part, Wired},
};
use crate::{Error, ErrorKind, Result, graph::Graph};

/// The format in which a step writes a dense result to `path`.
fn dense_format(step: &Step, path: &Path) -> Result<DenseFormat> {
    match step.format {
        Some(_) => Ok(DenseFormat::Raw),
        None => DenseFormat::of(path).map_err(|problem| refuse(path, problem)),
    }
}

fn refuse(path: &Path, problem: &str) -> Error {
    Error::job(format!("{}: {problem}", path.display()))
}

/// Whether only a dense matrix can go there.
pub fn is_dense_only(step: &Step, to: &Destination<'_>) -> bool {
    match to {
        Destination::File(path) => {
            dense_format(step, path).is_ok() && check_sparse(step, to).is_err()
        }
        Destination::Memory(_) | Destination::Allocated(_) => true,
        Destination::Arrays { .. } | Destination::Scratch => false,
    }
}

/// Whether only a sparse matrix can go there.
pub fn is_sparse_only(step: &Step, to: &Destination<'_>) -> bool {
    match to {
        Destination::File(path) => {
            dense_format(step, path).is_err() && check_sparse(step, to).is_ok()
        }
        _ => matches!(to, Destination::Arrays { .. }),
    }
}

/// Whether a step may write a table, which would carry ids.
pub fn writes_table(wired: &Wired<'_>) -> bool {
    wired.files().any(|path| dense_format(wired.step, path).is_ok_and(DenseFormat::is_table))
}

/// Whether a sparse matrix that goes there is kept as a store.
pub fn is_store(to: &Destination<'_>) -> bool {
    !matches!(to, Destination::File(path) if extension(path) != "spm")
}

/// Fails unless a dense result of this shape and type can be written to `path`.
pub fn check_dense(step: &Step, path: &Path, shape: &Shape, dtype: Dtype) -> Result<()> {
    dense_format(step, path)?.check(shape, dtype).map_err(|problem| refuse(path, problem))
}

/// Fails unless a sparse result can go there.
pub fn check_sparse(step: &Step, to: &Destination<'_>) -> Result<()> {
    match to {
        Destination::Arrays { arrays, .. }
            if step.dtype.is_some_and(|asked| asked != arrays.dtype()) =>
        {
            Err(Error::job(format!("its `dtype` is not that of its matrix, {}", arrays.dtype())))
        }
        Destination::Arrays { .. } | Destination::Scratch => Ok(()),
        Destination::Memory(_) | Destination::Allocated(_) => {
            Err(Error::job("the result is sparse; give it a matrix, with `sparse_into`"))
        }
        Destination::File(path) if step.format.is_some() => {
            Err(refuse(path, "this result is sparse, and only a dense one is written raw"))
        }
        Destination::File(path) if is_store(to) || EXPORTED.contains(&&*extension(path)) => Ok(()),
        _ => Err(Error::job(
            "a sparse matrix is written as .spm, .npz, .mtx, .smtx or .csv; name the output so",
        )),
    }
}

/// The extension of the files that a step writes to a folder, unless it takes bf16 from its input.
pub fn hop_extension(step: &Step) -> &'static str {
    match (step.format, step.dtype) {
        (Some(_), _) => "bin",
        (_, Some(Dtype::Bf16)) => "safetensors",
        _ => "npy",
    }
}

/// Renames the hops of features that are a bf16 input, since `.npy` could not hold them.
pub fn follow_bf16(wired: &mut Wired<'_>, inputs: &BTreeMap<Key, Value<'_>>) {
    if let Step { op: Op::Propagate(op), dtype: None, format: None, .. } = wired.step
        && let Some(Facts::Dense(x)) = inputs.get(wired.key(&op.x)).map(Value::facts)
        && x.nominal == Dtype::Bf16
    {
        for to in wired.results.values_mut() {
            if let Destination::File(path) = to {
                path.set_extension("safetensors");
            }
        }
    }
}

/// A step's results while they are written. Dropping them leaves nothing behind.
#[derive(Default)]
pub struct Drafts<'a> {
    values: BTreeMap<Part, Value<'a>>,
    files: Vec<Staged>,
    /// The dense results that go to files.
    dense: Vec<(DenseFormat, Dense<'a>, File)>,
}

impl<'a> Drafts<'a> {
    /// Begins a dense result, in C order.
    pub fn dense(
        &mut self,
        step: &Step,
        part: Part,
        to: Destination<'a>,
        facts: DenseFacts,
        site: Site<'_>,
    ) -> Result<Dense<'a>> {
        let DenseFacts { shape, place, nominal, .. } = facts;
        let in_scratch = |shape: Shape| -> Result<Dense<'a>> {
            let panels = Split::even(shape.columns(), shape.batch());
            Ok(Dense::scratch(site.scratch_file()?, shape, place.dtype, panels))
        };
        let matrix = match to {
            Destination::Memory(room) => Dense::lent(room.bytes, shape, place.dtype),
            Destination::Allocated(allocator) => {
                let refused = || {
                    Error::new(
                        ErrorKind::Memory,
                        format!("there is no memory for a result of {shape}; write it to a file"),
                    )
                };
                let bytes = allocator.allocate(shape.axes(), place.dtype).ok_or_else(refused)?;
                Dense::lent(bytes, shape, place.dtype)
            }
            Destination::Arrays { .. } => unreachable!("the outline was checked"),
            Destination::Scratch if place.in_memory => Dense::held(shape, place.dtype)?,
            Destination::Scratch => in_scratch(shape)?,
            Destination::File(path) => {
                let (format, file) = (dense_format(step, &path)?, self.begin(&path, site)?);
                let in_place = format.begin(&file, &step.name, &shape, place.dtype)?;
                let matrix = in_place.map_or_else(|| in_scratch(shape), Ok)?;
                self.dense.push((format, matrix.clone(), file));
                matrix
            }
        };
        self.values.insert(part, Value::Dense { matrix: matrix.clone(), nominal });
        Ok(matrix)
    }

    /// Has `make` write a store: the result itself, or scratch from which the result is exported.
    pub fn store(
        &mut self,
        step: &Step,
        to: &mut Destination<'_>,
        make: impl FnOnce(File, Site<'_>) -> Result<Store>,
        site: Site<'_>,
    ) -> Result<()> {
        let store = match to {
            Destination::File(path) if extension(path) == "spm" => {
                make(self.begin(path, site)?, site)?
            }
            _ => return self.export(step, to, make(site.scratch_file()?, site)?, site),
        };
        self.values.insert(Part::ONLY, Graph::Stored(store).into());
        Ok(())
    }

    /// Writes a store in the format of the file or the arrays that it goes to.
    pub fn export(
        &mut self,
        step: &Step,
        to: &mut Destination<'_>,
        store: Store,
        site: Site<'_>,
    ) -> Result<()> {
        let graph = Graph::Stored(store.clone());
        match to {
            Destination::File(path) => {
                spmill_storage::export(&store, &self.begin(path, site)?, step.dtype, site)?
            }
            Destination::Arrays { arrays, .. } => {
                arrays.begin(store.stats());
                site.progress.begin("copying", store.stats().rows, Unit::Rows);
                graph.walk(true, site.progress, |segment| {
                    let row = segment.at.row as u32;
                    Ok(segment
                        .entries()
                        .try_for_each(|(column, weight)| arrays.push(row, column, weight))?)
                })?;
                arrays.end([store.stats().rows, store.stats().columns])?;
            }
            _ => {}
        }
        self.values.insert(Part::ONLY, graph.into());
        Ok(())
    }

    /// Writes a list of ids, to be published with the results.
    pub fn ids(&mut self, ids: &Ids, path: &Path, site: Site<'_>) -> Result<()> {
        Ok(spmill_storage::write_ids(ids, &self.begin(path, site)?, site)?)
    }

    /// The rows of each result.
    pub fn rows(&self) -> u64 {
        self.values.values().next().map_or(0, |value| value.facts().rows())
    }

    /// Completes the files, gives them their names, and returns the results.
    pub fn publish(
        self,
        step: &Step,
        ids: Option<&Ids>,
        ledger: &Ledger,
        site: Site<'_>,
    ) -> Result<BTreeMap<Part, Value<'a>>> {
        self.dense.iter().try_for_each(|(format, matrix, to)| {
            format.finish(matrix, &step.name, ids, to, site)
        })?;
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
