//! A step's results, from their first byte until they have their names.

use std::{collections::BTreeMap, path::Path};

use spmill_planner::job::{ResultName, Step};
use spmill_storage::{
    AxesIds, DenseFormat, Draft, File, Ids, IoContext, Store, Unit, checkpoint::CheckpointScope,
    dense::Dense, record::JobRecords,
};

use super::{
    bound::Destination,
    checkpoints,
    formats::{dense_format, extension},
};
use crate::{
    Error, ErrorKind, Result,
    compute::copy::in_scratch,
    data::{
        graph::Graph,
        ids::{ValueIds, fitted},
        meta::DenseMeta,
        value::Value,
    },
};

/// A step's results while they are written. Dropping them leaves only what the journal keeps.
pub struct Drafts<'a> {
    checkpoint: CheckpointScope,
    /// Whether a table of a sparse result lists each row by rank.
    is_ranked: bool,
    values: BTreeMap<ResultName, Value<'a>>,
    /// The results that are made in the very file that is published.
    in_place: Vec<ResultName>,
    files: Vec<Draft>,
    /// The dense results that go to files.
    dense: Vec<(ResultName, DenseFormat, Dense<'a>, File)>,
}

impl<'a> Drafts<'a> {
    pub fn new(checkpoint: CheckpointScope, is_ranked: bool) -> Self {
        let (values, in_place, files, dense) = Default::default();
        Self { checkpoint, is_ranked, values, in_place, files, dense }
    }

    /// Begins a dense result in C order, or takes it up where an earlier run left it.
    pub fn dense(
        &mut self,
        step: &Step,
        name: ResultName,
        to: Destination<'a>,
        meta: DenseMeta,
        io: IoContext<'_>,
    ) -> Result<Dense<'a>> {
        let DenseMeta { shape, place, nominal, .. } = meta;
        let scratch = checkpoints::result(&self.checkpoint, name);
        let in_scratch = |shape| in_scratch(&scratch, shape, place.dtype, io);
        let matrix = match to {
            Destination::Memory(buffer) => Dense::lent(buffer.bytes, shape, place.dtype),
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
            Destination::Csr { .. } => unreachable!("planning checked the destination"),
            Destination::Chain(rows) => rows
                .filter(|rows| *rows.shape() == shape)
                .expect("the chain was made for this result"),
            Destination::Scratch if place.in_memory => Dense::held(shape, place.dtype)?,
            Destination::Scratch => in_scratch(shape)?,
            Destination::File(path) => {
                let format = dense_format(step, &path)?;
                let file = match format.is_filled_in_place() {
                    true => self.resume(name, &path, io)?.1,
                    false => self.begin(&path, io)?,
                };
                let in_place = format.begin(&file, &step.name, &shape, place.dtype)?;
                let matrix = in_place.map_or_else(|| in_scratch(shape), Ok)?;
                self.dense.push((name, format, matrix.clone(), file));
                matrix
            }
        };
        self.values.insert(name, Value::Dense { matrix: matrix.clone(), nominal });
        Ok(matrix)
    }

    /// Takes a dense result that is already complete, in a format that is filled in place.
    pub fn adopt_dense(
        &mut self,
        step: &Step,
        name: ResultName,
        draft: Draft,
        meta: DenseMeta,
    ) -> Result<()> {
        let file = self.files.push_mut(draft).file();
        // The file has its header, so nothing is written.
        let format = dense_format(step, file.path())?;
        let matrix = format.begin(file, &step.name, &meta.shape, meta.place.dtype)?;
        let matrix = matrix.expect("the format is filled in place");
        self.in_place.push(name);
        self.values.insert(name, Value::Dense { matrix, nominal: meta.nominal });
        Ok(())
    }

    /// Has `make` write a store: the result itself, or scratch from which the result is exported.
    /// Its `ids` come with whether the rows' and the columns' were numbered apart.
    pub fn store(
        &mut self,
        step: &Step,
        to: &mut Destination<'_>,
        (ids, are_separate): (ValueIds, bool),
        make: impl FnOnce(File, IoContext<'_>) -> Result<Store>,
        io: IoContext<'_>,
    ) -> Result<()> {
        let store = match to {
            Destination::File(path) if extension(path) == "spm" => {
                let (checkpoint, file) = self.resume(ResultName::Main, path, io)?;
                Store::once(&checkpoint, file, io, |file, io| -> Result<Store> {
                    let store = make(file, io)?;
                    let ids = lists_of(ids, &store);
                    let add = if are_separate { Store::with_separate_ids } else { Store::with_ids };
                    Ok(add(store, &ids, io)?)
                })?
            }
            _ => {
                let checkpoint = checkpoints::result(&self.checkpoint, ResultName::Main);
                let store = Store::once(&checkpoint, checkpoint.file(io)?, io, make)?;
                return self.export(step, to, ids, store, io);
            }
        };
        self.values.insert(ResultName::Main, Graph::Stored(store).into());
        Ok(())
    }

    /// Writes a store in the format of the file or the arrays that it goes to.
    pub fn export(
        &mut self,
        step: &Step,
        to: &mut Destination<'_>,
        ids: ValueIds,
        store: Store,
        io: IoContext<'_>,
    ) -> Result<()> {
        let graph = Graph::Stored(store.clone());
        match to {
            Destination::File(path) => {
                let (ids, file) = (lists_of(ids, &store), self.begin(path, io)?);
                spmill_storage::export_with_ids(
                    &store,
                    &ids,
                    self.is_ranked,
                    &file,
                    step.dtype,
                    io,
                )?
            }
            Destination::Csr { arrays, .. } => {
                arrays.begin(store.stats());
                io.progress.begin("copying", store.stats().rows, Unit::Rows);
                graph.walk(true, io.progress, |segment| {
                    let row = segment.at.row as u32;
                    Ok(segment
                        .entries()
                        .try_for_each(|(column, weight)| arrays.push(row, column, weight))?)
                })?;
                arrays.end([store.stats().rows, store.stats().columns])?;
            }
            _ => {}
        }
        self.values.insert(ResultName::Main, graph.into());
        Ok(())
    }

    /// Writes a list of ids. It is published before the results, so that none is ever without its ids.
    pub fn ids(&mut self, ids: &Ids, path: &Path, io: IoContext<'_>) -> Result<()> {
        self.files.insert(0, Draft::begin(io.disk, path)?);
        Ok(spmill_storage::write_ids(ids, self.files[0].file(), io)?)
    }

    /// Lists each result, and whether it lies in the file that is published.
    pub fn results(&self) -> impl Iterator<Item = (ResultName, &Value<'a>, bool)> {
        self.values.iter().map(|(&name, value)| (name, value, self.in_place.contains(&name)))
    }

    /// Completes and syncs all the files, so that a full disk or a cancellation replaces none.
    /// `row_ids` is asked for the ids of each dense result, given its number of rows.
    pub fn finish<'i>(
        &self,
        step: &Step,
        row_ids: impl Fn(ResultName, u64) -> Option<&'i Ids>,
        io: IoContext<'_>,
    ) -> Result<()> {
        for (name, format, matrix, file) in &self.dense {
            format.finish(matrix, &step.name, row_ids(*name, matrix.shape().rows()), file, io)?;
        }
        self.files.iter().try_for_each(|draft| draft.sync().map(drop))?;
        Ok(io.progress.advance(0)?)
    }

    /// Gives the files their names, and returns the results.
    pub fn publish(
        self,
        records: &JobRecords,
        io: IoContext<'_>,
    ) -> Result<BTreeMap<ResultName, Value<'a>>> {
        // Publishing renames the drafts, so a checkpoint must first record that they are complete.
        if !self.files.is_empty() {
            self.checkpoint.commit()?;
        }
        records.publish(io.disk, self.files)?;
        self.checkpoint.child("drafts").clear();
        Ok(self.values)
    }

    /// Begins a file that is written in one pass, from its start.
    fn begin(&mut self, path: &Path, io: IoContext<'_>) -> Result<File> {
        Ok(self.files.push_mut(Draft::begin(io.disk, path)?).file().clone())
    }

    /// Opens the file in which a result is made in place, with what an earlier run wrote to it.
    fn resume(
        &mut self,
        name: ResultName,
        path: &Path,
        io: IoContext<'_>,
    ) -> Result<(CheckpointScope, File)> {
        self.in_place.push(name);
        let checkpoint = checkpoints::result(&self.checkpoint.child("drafts"), name);
        let file = self.files.push_mut(checkpoint.draft(path, io)?).file().clone();
        Ok((checkpoint, file))
    }
}

/// Returns those of the `ids` that can be a store's.
fn lists_of(ids: ValueIds, store: &Store) -> AxesIds {
    fitted(ids, [store.stats().rows, store.stats().columns]).map(|axis| Some(axis?.ids))
}
