//! A step while it runs: it fetches its operands, drafts its results, and publishes them.

use std::{collections::BTreeMap, time::Instant};

use spmill_matrix::{Codec, Dtype, Norm, SelfLoops, Shape};
use spmill_planner::job::Operand;
use spmill_storage::{
    File, IoContext, Store, StoreWriter, checkpoint::CheckpointScope, dense::Dense,
};

use super::{
    Session,
    drafts::Drafts,
    id_files,
    scope::{Course, Occasion, Outline, Scope},
    sharing::Sharing,
    value::{Facts, Value},
    wiring::{Destination, Key, Part, Wired},
};
use crate::{
    Error, Result, StepReport,
    compute::{
        copy::{densify, in_scratch},
        spgemm::{Sink, Stored},
        spmm::formed,
    },
    data::graph::Graph,
    exec::host::ExecContext,
    ops::{self, Operation},
};

/// A value in a form that took work to make, and that later steps may want too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// Imported, at the size that the features gave it.
    Imported(Option<u64>),
    /// That, transposed.
    Transposed(Option<u64>),
    /// With its zeros written out, transposed or not.
    Filled(bool),
}

pub struct Task<'s, 'a> {
    pub(super) session: &'s mut Session<'a>,
    pub(super) wired: Wired<'a>,
    pub(super) fetched: Vec<(Operand, Value<'a>)>,
    drafts: Drafts<'a>,
    /// Where the operation may keep its work, until the step ends.
    pub checkpoint: CheckpointScope,
    pub(super) step_checkpoint: CheckpointScope,
    pub(super) course: Course,
    /// Its part in a shared job, if the step is divided.
    pub(super) sharing: Option<&'s mut Sharing>,
    /// Where its drafts go while it makes a shard's part of them.
    pub(super) portion: Option<CheckpointScope>,
}

impl<'a> Session<'a> {
    /// Does a step or, in a shard, as much of it as it can.
    pub(super) fn perform(
        &mut self,
        index: usize,
        wired: Wired<'a>,
        mut sharing: Option<&mut Sharing>,
    ) -> Result<StepReport> {
        let (step, began, course) = (wired.step, Instant::now(), Course::plain(&self.host));
        let (op, checkpoint) = (ops::of(&step.op), self.step_checkpoint(index));
        let divides = self.scope(&wired, &[]).shard().is_some();
        if let Some(sharing) = sharing.as_mut().filter(|_| !divides)
            && !sharing.take_turn(&checkpoint)?
        {
            return Ok(self.report(step, &course, 0.0));
        }
        self.prepare(&wired)?;
        for own in wired.results.keys().map(|part| part.on(&checkpoint)) {
            own.overlook();
            own.child("done").clear();
        }
        let mut task = Task {
            session: self,
            wired,
            fetched: Vec::new(),
            drafts: Drafts::new(checkpoint.clone()),
            checkpoint: checkpoint.child("work"),
            step_checkpoint: checkpoint.clone(),
            course,
            sharing: sharing.filter(|_| divides),
            portion: None,
        };
        if task.session.unchecked.contains(&index) {
            task.check_late()?;
        }
        task.check_alignment()?;
        op.perform(&mut task)?;
        if task.sharing.as_ref().is_some_and(|sharing| sharing.missing.is_some()) {
            return Ok(task.session.report(step, &task.course, began.elapsed().as_secs_f64()));
        }
        let labels = task.result_labels(task.drafts.facts())?;
        let Task { mut drafts, course, wired, .. } = task;
        let mut maps = Vec::new();
        for key in wired.keys() {
            if let (Some(paths), Value::Listed(edges)) = (self.maps.remove(key), &self.values[key])
            {
                maps.extend(edges.sorted_ids().iter().cloned().zip(paths));
            }
        }
        let changes = match wired.files().find(|path| id_files::may_have_ids(path)) {
            Some(matrix) => self.id_changes(matrix, &labels, &maps)?,
            None => id_files::Changes::default(),
        };
        for (ids, path) in maps.iter().chain(&changes.written) {
            drafts.ids(ids, path, self.io())?;
        }
        for (part, value, published) in drafts.results() {
            self.remember(index, part, value, &labels, published)?;
        }
        let shown = labels[0].as_ref().filter(|rows| rows.origin.is_shown);
        drafts.finish(step, shown.map(|rows| &rows.ids), self.io())?;
        self.inputs.check()?;
        drafts.results().try_for_each(|(part, ..)| part.on(&checkpoint).share())?;
        let results = drafts.publish(&self.records, self.io())?;
        changes.remove_stale(self.io())?;
        ["work", "shards"].iter().for_each(|name| checkpoint.child(name).withdraw());
        self.labels.extend(results.keys().map(|&part| (Key::Result(index, part), labels.clone())));
        self.values
            .extend(results.into_iter().map(|(part, value)| (Key::Result(index, part), value)));
        Ok(self.report(step, &course, began.elapsed().as_secs_f64()))
    }

    fn scope<'s>(
        &'s self,
        wired: &'s Wired<'a>,
        fetched: &'s [(Operand, Value<'a>)],
    ) -> Scope<'s, 'a> {
        let (occasion, foreseen) = (Occasion::Performing, const { &BTreeMap::new() });
        Scope { session: self, wired, occasion, foreseen, fetched }
    }
}

impl<'a> Task<'_, 'a> {
    pub fn scope(&self) -> Scope<'_, 'a> {
        self.session.scope(&self.wired, &self.fetched)
    }

    /// A site with the whole budget.
    pub fn io(&self) -> IoContext<'_> {
        self.session.io()
    }

    /// The device that the drafted outline chose, or until then the CPU.
    pub fn exec(&self) -> ExecContext<'_> {
        self.session.host.exec_context(self.course.machine, self.io())
    }

    /// A sparse operand, as its view shows it. An edge list takes its size from `features`.
    pub fn graph(&mut self, operand: &Operand, features: Option<u64>) -> Result<Graph<'a>> {
        let key = self.wired.key(operand).clone();
        let (mut graph, nodes) = match self.session.values[&key].clone() {
            Value::Graph(graph) => (graph, None),
            Value::Listed(listed) => {
                let nodes = features.filter(|_| !listed.shape_known());
                let import =
                    |to, io: IoContext<'_>| Ok(listed.import(nodes, to, Codec::Raw, None, io)?);
                (self.once(&key, Form::Imported(nodes), import)?, nodes)
            }
            _ => unreachable!("the outline was checked"),
        };
        if operand.transpose && !graph.stats().symmetric {
            graph = self.once(&key, Form::Transposed(nodes), |to, io| graph.transpose(to, io))?;
        }
        let (loops, norm) =
            (operand.self_loops.unwrap_or(SelfLoops::Keep), operand.norm.unwrap_or(Norm::None));
        let graph = formed(graph, &self.scope().name(operand), loops, norm, self.io())?;
        self.substitute(operand, graph.clone().into());
        Ok(graph)
    }

    /// A dense operand, as its view shows it. A sparse one has its zeros written out.
    pub fn dense(&mut self, operand: &Operand) -> Result<Dense<'a>> {
        let key = self.wired.key(operand).clone();
        let (matrix, nominal) = match self.session.values[&key].clone() {
            Value::Dense { matrix, nominal } if operand.transpose => (matrix.transposed(), nominal),
            Value::Dense { matrix, nominal } => (matrix, nominal),
            _ => self.filled(&key, operand).map(|matrix| (matrix.clone(), matrix.dtype()))?,
        };
        self.substitute(operand, Value::Dense { matrix: matrix.clone(), nominal });
        Ok(matrix)
    }

    fn filled(&mut self, key: &Key, operand: &Operand) -> Result<Dense<'a>> {
        let form = (key.clone(), Form::Filled(operand.transpose));
        if let Some(Value::Dense { matrix, .. }) =
            self.session.forms.get(&form).filter(|_| *operand == operand.bare())
        {
            return Ok(matrix.clone());
        }
        let graph = self.graph(operand, None)?;
        let shape = Shape::new(&[graph.stats().rows, graph.stats().columns]).map_err(Error::job)?;
        let matrix = self.exec().scratch(shape, graph.stats().weights.unwrap_or(Dtype::F32))?;
        densify(&self.exec(), &graph, &matrix)?;
        if *operand == operand.bare() {
            self.session.forms.insert(form, Value::dense(matrix.clone()));
        }
        Ok(matrix)
    }

    /// Lets the scope see `value` where the step says `operand`.
    pub fn substitute(&mut self, operand: &Operand, value: Value<'a>) {
        self.fetched.push((operand.clone(), value));
    }

    /// A form of a graph, which `make` writes to a file if no earlier step or run has.
    fn once(
        &mut self,
        key: &Key,
        form: Form,
        make: impl FnOnce(File, IoContext<'_>) -> Result<Store>,
    ) -> Result<Graph<'a>> {
        let checkpoint = self.session.forms_checkpoint(key).child(format_args!("{form:?}"));
        let form = (key.clone(), form);
        if !self.session.forms.contains_key(&form) {
            let made = Store::once(&checkpoint, checkpoint.file(self.io())?, self.io(), make)?;
            self.session.inputs.check()?;
            checkpoint.share()?;
            self.session.forms.insert(form.clone(), Graph::Stored(made).into());
        }
        Ok(self.session.forms[&form].clone().into_graph())
    }

    /// Begins the dense results of an outline, and settles on its course.
    pub fn draft(
        &mut self,
        Outline { results, course }: Outline,
    ) -> Result<BTreeMap<Part, Dense<'a>>> {
        self.course = course;
        let drafts = results.into_iter().map(|(part, facts)| {
            let (Facts::Dense(facts), io) = (facts, self.session.io()) else {
                unreachable!("the outline is dense")
            };
            let draft = match &self.portion {
                Some(checkpoint) => {
                    in_scratch(&part.on(checkpoint), facts.shape, facts.place.dtype, io)
                }
                None => {
                    let to = self
                        .wired
                        .results
                        .remove(&part)
                        .expect("the outline has the results that are wanted");
                    self.drafts.dense(self.wired.step, part, to, facts, io)
                }
            };
            Ok((part, draft?))
        });
        drafts.collect()
    }

    /// Outlines an operation whose operands are fetched, and begins its one dense result.
    pub fn draft_one(&mut self, op: &impl Operation) -> Result<Dense<'a>> {
        let outline = op.outline(&self.scope())?;
        Ok(self.draft(outline)?.remove(&Part::ONLY).expect("an unwanted result is refused"))
    }

    /// Makes the one result the store that `make` writes to an empty file.
    pub fn draft_store(
        &mut self,
        make: impl FnOnce(File, IoContext<'_>) -> Result<Store>,
    ) -> Result<()> {
        let to = self.wired.results.get_mut(&Part::ONLY).expect("an unwanted result is refused");
        self.drafts.store(self.wired.step, to, make, self.session.io())
    }

    /// Makes an outline's sparse result of the entries that `make` hands over in order.
    pub fn draft_rows(
        &mut self,
        outline: Outline,
        make: impl FnOnce(&mut dyn Sink, &ExecContext<'_>) -> Result<()>,
    ) -> Result<()> {
        self.course = outline.course;
        let (stats, io) = (outline.stats(), self.session.io());
        let (shape, exec) =
            ([stats.rows, stats.columns], self.session.host.exec_context(self.course.machine, io));
        match self.wired.results.get_mut(&Part::ONLY).expect("an unwanted result is refused") {
            Destination::Arrays { arrays, passed_on: false } => {
                arrays.begin(stats);
                make(*arrays, &exec)?;
                Ok(arrays.end(shape)?)
            }
            to => {
                let write = |file, io: IoContext<'_>| {
                    let (writer, row) =
                        StoreWriter::resume(file, shape, stats.weights, Codec::Raw, io)?;
                    let mut sink = Stored { writer, first_row: row.unwrap_or(0), io };
                    make(&mut sink, &exec)?;
                    Ok(sink.writer.finish()?)
                };
                self.drafts.store(self.wired.step, to, write, io)
            }
        }
    }

    /// Makes the one result, which is not kept as a store, of a store that exists.
    pub fn export(&mut self, store: Store) -> Result<()> {
        let to = self.wired.results.get_mut(&Part::ONLY).expect("an unwanted result is refused");
        self.drafts.export(self.wired.step, to, store, self.session.io())
    }

    /// If the operand is a file that has still to be imported, imports it straight into the result.
    pub fn import_as_result(&mut self, operand: &Operand, codec: Codec) -> Result<bool> {
        let listed = match &self.session.values[self.wired.key(operand)] {
            Value::Listed(listed) if *operand == operand.bare().transpose(false) => listed.clone(),
            _ => return Ok(false),
        };
        let dtype = self.wired.step.dtype;
        self.draft_store(|to, io| Ok(listed.import(None, to, codec, dtype, io)?)).map(|()| true)
    }
}
