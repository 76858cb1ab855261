//! Does one step, and publishes its results.

use std::{collections::BTreeMap, time::Instant};

use spmill_matrix::{Bytes, Codec, Dtype, Norm, Reading, Reduce, SelfLoops};
use spmill_planner::job::{Op, Step};
use spmill_storage::{File, Site, Staged, Store, Unit, dense::Dense};

use super::{
    Session,
    outline::{Outline, outline},
    value::{Facts, Value, extension},
    wiring::{Destination, Key, Part, Wired},
};
use crate::{
    Result, StepReport,
    copy::{copy, densify, fill_normal},
    graph::Graph,
    host::Placement,
    product::{Operator, Product, without_loops},
};

/// A step's results while they are written. Dropping them leaves nothing behind.
#[derive(Default)]
struct Drafts<'a> {
    values: BTreeMap<Part, Value<'a>>,
    files: Vec<Staged>,
}

impl<'a> Drafts<'a> {
    fn dense(&self, part: Part) -> Option<Dense<'a>> {
        if let Value::Dense { matrix, .. } = self.values.get(&part)? {
            Some(matrix.clone())
        } else {
            None
        }
    }
}

impl<'a> Session<'a> {
    pub(super) fn perform(&mut self, index: usize, wired: Wired<'a>) -> Result<StepReport> {
        let (step, began) = (wired.step, Instant::now());
        let mut drafts = Drafts::default();
        let placement = match step.op {
            Op::Matmul(_) | Op::Propagate(_) => self.multiply(wired, &mut drafts)?,
            _ => self.make(wired, &mut drafts).map(|()| None)?,
        };
        // Sync them all first, so that a full disk or a cancellation replaces none.
        drafts.files.iter().try_for_each(|staged| staged.sync().map(drop))?;
        self.progress.advance(0)?;
        drafts
            .files
            .into_iter()
            .try_for_each(|staged| self.ledger.publish(&self.disk, staged).map(drop))?;
        self.values.extend(
            drafts.values.into_iter().map(|(part, value)| (Key::Result(index, part), value)),
        );
        Ok(self.report(step, placement.as_ref(), began.elapsed().as_secs_f64()))
    }

    fn multiply(&mut self, wired: Wired<'a>, drafts: &mut Drafts<'a>) -> Result<Option<Placement>> {
        let (step, [a_key, x_key]) =
            (wired.step, [0, 1].map(|position| wired.operands[position].clone()));
        let (x_value, name) = (self.values[&x_key].clone(), self.describe(&a_key));
        let Value::Dense { matrix: x, .. } = &x_value else {
            unreachable!("the outline was checked")
        };
        let (reduce, (loops, norm)) = match &step.op {
            Op::Propagate(op) => (Reduce::Sum, op.operator()),
            Op::Matmul(op) => (op.reduce.unwrap_or_default(), (SelfLoops::Keep, Norm::None)),
            _ => unreachable!("only these multiply"),
        };
        let mut graph = self.graph(&a_key, Some(x.shape().rows()))?;
        if matches!(loops, SelfLoops::Remove | SelfLoops::Replace) {
            graph = without_loops(graph, self.site())?;
        }
        if norm == Norm::Sym && !graph.stats().symmetric {
            self.progress.note(&format!(
                "{name} is not symmetric, and is scaled as if it were; did you mean --undirected?"
            ));
        }

        let operands = [
            (Value::Graph(graph.clone()).facts(), name.clone()),
            (x_value.facts(), self.describe(&x_key)),
        ];
        let Outline { results, work } = outline(&wired, &operands)?;
        let placed = work
            .map(|work| self.place(step, &work, true).map(|placement| (work, placement)))
            .transpose()?;
        self.draft_dense(wired, results, drafts)?;
        let machine =
            placed.as_ref().map_or(self.host.machine(), |(_, placement)| placement.machine);
        let shop = self.host.workshop(machine, self.site());

        if let Some((work, Placement { schedule, .. })) = &placed {
            tracing::debug!("{schedule:?}");
            let operator = Operator::new(&graph, &name, loops, norm, work.real(), shop.site)?;
            let results = (1..=work.hops)
                .filter_map(|hop| Some((hop, drafts.dense(Part::Hop(hop as u32))?)))
                .collect();
            Product {
                graph,
                operator,
                reduce,
                x: x.clone(),
                results,
                arg: drafts.dense(Part::Arg),
            }
            .run(work, schedule, &shop)?;
        }
        if let Some(hop_0) = drafts.dense(Part::Hop(0)) {
            copy(&shop, "copying hop 0", x, None, &hop_0)?;
        }
        Ok(placed.map(|(_, placement)| placement))
    }

    /// Converts or generates.
    fn make(&mut self, wired: Wired<'a>, drafts: &mut Drafts<'a>) -> Result<()> {
        let (step, key) = (wired.step, wired.operands.first().cloned());
        let outlined = |session: &Self, source: &Option<Value<'a>>| {
            let operand =
                source.iter().zip(&key).map(|(value, key)| (value.facts(), session.describe(key)));
            outline(&wired, &operand.collect::<Vec<_>>()).map(|outline| outline.results)
        };
        let mut source = key.as_ref().map(|key| self.values[key].clone());
        if let Facts::Sparse(_) = outlined(self, &source)?[&Part::Hop(1)] {
            return self.make_sparse(step, source, &wired.results[&Part::Hop(1)], drafts);
        }
        if let (Some(Value::Listed { .. }), Some(key)) = (&source, &key) {
            source = Some(Value::Graph(self.graph(key, None)?));
        }
        let results = outlined(self, &source)?;
        self.draft_dense(wired, results, drafts)?;
        let (shop, to) = (
            self.host.workshop(self.host.machine(), self.site()),
            drafts.dense(Part::Hop(1)).expect("just drafted"),
        );
        match (&source, &step.op) {
            (Some(Value::Dense { matrix, .. }), _) => copy(&shop, "converting", matrix, None, &to),
            (Some(Value::Graph(graph)), _) => densify(&shop, graph, &to),
            (_, Op::Generate(op)) => fill_normal(&shop, op.seed.unwrap_or(0), &to),
            _ => unreachable!("a listed file was imported above"),
        }
    }

    /// Makes a store: the result itself, or scratch from which the result is exported.
    fn make_sparse(
        &self,
        step: &Step,
        source: Option<Value<'a>>,
        to: &Destination<'_>,
        drafts: &mut Drafts<'a>,
    ) -> Result<()> {
        let (site, file) = (self.site(), self.draft_file(to, drafts)?);
        let exported = matches!(to, Destination::File(path) if extension(path) != "spm");
        let store_file = || if exported { site.scratch_file() } else { Ok(file.clone()) };
        let codec =
            if let Op::Convert(op) = &step.op { op.codec.unwrap_or_default() } else { Codec::Raw };
        let store: Store = match (source, &step.op) {
            (Some(Value::Listed { file, reading, .. }), _) => {
                spmill_storage::import(&file, &reading, store_file()?, codec, step.dtype, site)?
            }
            (Some(Value::Graph(Graph::Stored(store))), _) if exported && step.dtype.is_none() => {
                store
            }
            (Some(Value::Graph(graph)), _) => {
                site.progress.begin("converting", graph.stats().rows, Unit::Rows);
                let weights: Option<Dtype> =
                    graph.stats().weights.map(|stored| step.dtype.unwrap_or(stored));
                graph.write(store_file()?, codec, weights, |_, _| true, site.progress)?
            }
            (_, Op::Generate(op)) => {
                let [nodes, edges, seed] =
                    [op.nodes, op.edges, op.seed].map(Option::unwrap_or_default);
                spmill_storage::generate_graph(
                    op.kind,
                    nodes,
                    edges,
                    seed,
                    store_file()?,
                    codec,
                    site,
                )?
            }
            _ => unreachable!("the outline was checked"),
        };
        if exported {
            spmill_storage::export(&store, &file, step.dtype, site)?;
        }
        drafts.values.insert(Part::Hop(1), Value::Graph(Graph::Stored(store)));
        Ok(())
    }

    /// A sparse value, imported if it has not been. An edge list takes its size from `features`.
    fn graph(&mut self, key: &Key, features: Option<u64>) -> Result<Graph<'a>> {
        let (file, reading, survey) = match &self.values[key] {
            Value::Graph(graph) => return Ok(graph.clone()),
            Value::Listed { file, reading, survey } => (file, reading, survey),
            Value::Dense { .. } => unreachable!("the outline was checked"),
        };
        let nodes = if survey.shape_known { reading.nodes } else { features };
        if let Some(imported) = self.imports.get(&(key.clone(), nodes)) {
            return Ok(Graph::Stored(imported.clone()));
        }
        let (site, reading) = (self.site(), Reading { nodes, ..*reading });
        let store =
            spmill_storage::import(file, &reading, site.scratch_file()?, Codec::Raw, None, site)?;
        self.imports.insert((key.clone(), nodes), store.clone());
        Ok(Graph::Stored(store))
    }

    fn draft_dense(
        &self,
        wired: Wired<'a>,
        mut results: BTreeMap<Part, Facts>,
        drafts: &mut Drafts<'a>,
    ) -> Result<()> {
        for (part, destination) in wired.results {
            let Some(Facts::Dense(facts)) = results.remove(&part) else {
                unreachable!("the outline is dense")
            };
            let (shape, dtype) = (facts.shape, facts.place.dtype);
            let matrix = match destination {
                Destination::Memory(room) => Dense::lent(room.bytes, shape, dtype),
                to => Dense::create(self.draft_file(&to, drafts)?, shape, dtype)?,
            };
            drafts.values.insert(part, Value::Dense { matrix, nominal: facts.nominal });
        }
        Ok(())
    }

    fn draft_file(&self, destination: &Destination<'_>, drafts: &mut Drafts<'a>) -> Result<File> {
        let Destination::File(path) = destination else { return Ok(self.site().scratch_file()?) };
        let staged = Staged::begin(&self.disk, path)?;
        let file = staged.file().clone();
        drafts.files.push(staged);
        Ok(file)
    }

    /// A site with the whole budget.
    fn site(&self) -> Site<'_> {
        let machine = self.host.machine();
        Site {
            disk: &self.disk,
            scratch: &self.scratch,
            memory: Bytes(machine.spare()),
            threads: machine.threads,
            progress: self.progress,
        }
    }
}
