//! A step's results, from their first byte until they have their names.

use std::{collections::BTreeMap, path::Path};

use spmill_planner::job::Step;
use spmill_storage::{
    DenseFormat, Draft, File, Ids, IoContext, Store, Unit, checkpoint::CheckpointScope,
    dense::Dense, record::JobRecords,
};

use super::{
    output::{dense_format, extension},
    value::{DenseFacts, Facts, Value},
    wiring::{Destination, Part},
};
use crate::{Error, ErrorKind, Result, compute::copy::in_scratch, data::graph::Graph};

/// A step's results while they are written. Dropping them leaves only what the journal keeps.
pub struct Drafts<'a> {
    checkpoint: CheckpointScope,
    values: BTreeMap<Part, Value<'a>>,
    /// The results that are made in the very file that is published.
    in_place: Vec<Part>,
    files: Vec<Draft>,
    /// The dense results that go to files.
    dense: Vec<(DenseFormat, Dense<'a>, File)>,
}

impl<'a> Drafts<'a> {
    pub fn new(checkpoint: CheckpointScope) -> Self {
        let (values, in_place, files, dense) = Default::default();
        Self { checkpoint, values, in_place, files, dense }
    }

    /// Begins a dense result in C order, or takes it up where an earlier run left it.
    pub fn dense(
        &mut self,
        step: &Step,
        part: Part,
        to: Destination<'a>,
        facts: DenseFacts,
        io: IoContext<'_>,
    ) -> Result<Dense<'a>> {
        let DenseFacts { shape, place, nominal, .. } = facts;
        let scratch = part.on(&self.checkpoint);
        let in_scratch = |shape| in_scratch(&scratch, shape, place.dtype, io);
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
                let format = dense_format(step, &path)?;
                let file = match format.is_filled_in_place() {
                    true => self.resume(part, &path, io)?.1,
                    false => self.begin(&path, io)?,
                };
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
        make: impl FnOnce(File, IoContext<'_>) -> Result<Store>,
        io: IoContext<'_>,
    ) -> Result<()> {
        let store = match to {
            Destination::File(path) if extension(path) == "spm" => {
                let (checkpoint, file) = self.resume(Part::ONLY, path, io)?;
                Store::once(&checkpoint, file, io, make)?
            }
            _ => {
                let checkpoint = Part::ONLY.on(&self.checkpoint);
                return self.export(
                    step,
                    to,
                    Store::once(&checkpoint, checkpoint.file(io)?, io, make)?,
                    io,
                );
            }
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
        io: IoContext<'_>,
    ) -> Result<()> {
        let graph = Graph::Stored(store.clone());
        match to {
            Destination::File(path) => {
                spmill_storage::export(&store, &self.begin(path, io)?, step.dtype, io)?
            }
            Destination::Arrays { arrays, .. } => {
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
        self.values.insert(Part::ONLY, graph.into());
        Ok(())
    }

    /// Writes a list of ids. It is published before the results, so that none is ever without its ids.
    pub fn ids(&mut self, ids: &Ids, path: &Path, io: IoContext<'_>) -> Result<()> {
        self.files.insert(0, Draft::begin(io.disk, path)?);
        Ok(spmill_storage::write_ids(ids, self.files[0].file(), io)?)
    }

    /// What is known of the first result. They all have one shape.
    pub fn facts(&self) -> Option<Facts> {
        self.values.values().next().map(Value::facts)
    }

    /// Each result, and whether it lies in the file that is published.
    pub fn results(&self) -> impl Iterator<Item = (Part, &Value<'a>, bool)> {
        self.values.iter().map(|(&part, value)| (part, value, self.in_place.contains(&part)))
    }

    /// Completes and syncs all the files, so that a full disk or a cancellation replaces none.
    pub fn finish(&self, step: &Step, ids: Option<&Ids>, io: IoContext<'_>) -> Result<()> {
        self.dense
            .iter()
            .try_for_each(|(format, matrix, to)| format.finish(matrix, &step.name, ids, to, io))?;
        self.files.iter().try_for_each(|staged| staged.sync().map(drop))?;
        Ok(io.progress.advance(0)?)
    }

    /// Gives the files their names, and returns the results.
    pub fn publish(
        self,
        records: &JobRecords,
        io: IoContext<'_>,
    ) -> Result<BTreeMap<Part, Value<'a>>> {
        // Once a draft has gone, only the checkpoint can say what it has become.
        if !self.files.is_empty() {
            self.checkpoint.commit()?;
        }
        records.publish(io.disk, self.files)?;
        self.checkpoint.child("drafts").clear();
        Ok(self.values)
    }

    /// A file that is written in one pass, from its start.
    fn begin(&mut self, path: &Path, io: IoContext<'_>) -> Result<File> {
        Ok(self.files.push_mut(Draft::begin(io.disk, path)?).file().clone())
    }

    /// A file in which a result is made, with what an earlier run wrote to it.
    fn resume(
        &mut self,
        part: Part,
        path: &Path,
        io: IoContext<'_>,
    ) -> Result<(CheckpointScope, File)> {
        self.in_place.push(part);
        let checkpoint = part.on(&self.checkpoint.child("drafts"));
        let file = self.files.push_mut(checkpoint.draft(path, io)?).file().clone();
        Ok((checkpoint, file))
    }
}
