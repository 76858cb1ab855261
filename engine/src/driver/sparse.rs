//! What the operations on two sparse values share: their sizes, their types, and their schedules.

use spmill_matrix::{Dtype, SparseStats};
use spmill_planner::{
    job::Operand,
    schedule::{BudgetError, Forecast, Machine, SlabSchedule, SlabWork, Verdict},
};

use super::{Facts, Outline, Part, Scope, SparseFacts, Task, scope::Occasion, wiring::Destination};
use crate::{Result, data::graph::Graph};

/// A row that is cut by columns still keeps this many entries together, so that a run of parallel
/// entries has room.
const RUN: u64 = 32 << 10;

impl SparseFacts {
    /// The entries of its longest row. A guess must not refuse a job, and so is small.
    pub fn longest(&self) -> u64 {
        if self.exact { self.stats.max_degree } else { 1 }
    }

    /// The entries that a piece must hold, if rows may be cut.
    pub fn run(&self) -> u64 {
        self.longest().min(RUN)
    }

    /// The bytes that an entry takes in a slot, which are none if it can be read where it lies.
    pub fn entry_bytes(&self, real: Dtype) -> u64 {
        match self.stats.weights {
            weights if self.in_memory && weights.is_none_or(|stored| stored == real) => 0,
            weights => 4 + weights.map_or(0, |_| real.size() as u64),
        }
    }

    pub fn file_bytes(&self) -> u64 {
        if self.in_memory { 0 } else { self.bytes() }
    }

    /// Its shape, for a message.
    pub fn shape(&self) -> String {
        format!("{} x {}", self.stats.rows, self.stats.columns)
    }
}

impl Outline {
    /// Those of its one sparse result.
    pub fn stats(&self) -> &SparseStats {
        let Facts::Sparse(only) = &self.results[&Part::ONLY] else { unreachable!("it is sparse") };
        &only.stats
    }
}

/// What a schedule is to the report.
pub struct Sketch {
    pub name: &'static str,
    /// Its row and inner chunks.
    pub counts: [u64; 2],
    pub host_bytes: u64,
    /// The bytes of files that it reads.
    pub read: u64,
    pub nanoseconds: u64,
}

impl Scope<'_, '_> {
    /// The widest type among some sparse operands' weights, as they were before any view.
    pub fn widest(&self, operands: &[&Operand]) -> Result<Dtype> {
        operands.iter().try_fold(Dtype::F32, |widest, operand| {
            let weights = self.sparse(&operand.bare())?.stats.weights;
            Ok(weights.filter(|&stored| stored == Dtype::F64).unwrap_or(widest))
        })
    }

    /// The outline of a sparse result that is made in order, with its `stats` short of their type,
    /// and the type in which to compute it.
    pub fn rows_result(
        &self,
        operands: [&Operand; 2],
        stats: SparseStats,
    ) -> Result<(Outline, Dtype)> {
        let arrays = self.wired.results.values().find_map(|to| match to {
            Destination::Arrays { arrays, .. } => Some(arrays.dtype()),
            _ => None,
        });
        let widest = self.widest(&operands)?;
        let dtype = self.dtype().or(arrays).unwrap_or(widest);
        let shape_known =
            self.sparse(operands[0])?.shape_known || self.sparse(operands[1])?.shape_known;
        let facts = SparseFacts::estimated(SparseStats { weights: Some(dtype), ..stats });
        let mut outline = self.sparse_result(SparseFacts { shape_known, ..facts })?;
        outline.course.sorts = false;
        Ok((outline, if widest == Dtype::F64 { widest } else { dtype }))
    }

    /// Calls a planner with the given row and inner chunks. A mere check holds them only against
    /// statistics that are `exact`.
    pub fn fit<S>(
        &self,
        exact: bool,
        plan: impl FnOnce(&Machine, [Option<u64>; 2]) -> Result<S, BudgetError>,
    ) -> Result<S> {
        let given = self.chunks()?;
        let held = exact || self.occasion != Occasion::Checking;
        plan(&self.host().machine(), [given.rows, given.inner.filter(|_| held)])
            .map_err(|budget_error| self.host().budget_error(budget_error))
    }

    /// Plans a sweep, which reads so many bytes for each block, and adds it to the outline.
    pub fn sweep(
        &self,
        outline: &mut Outline,
        work: &SlabWork,
        exact: bool,
        read: u64,
    ) -> Result<SlabSchedule> {
        let schedule = self.fit(exact, |machine, given| work.plan(machine, given))?;
        let SlabSchedule { counts, host_bytes, .. } = schedule;
        let (read, nanoseconds) = (read.saturating_mul(counts[1]), work.nanoseconds);
        self.settle(outline, Sketch { name: "row sweep", counts, host_bytes, read, nanoseconds })?;
        Ok(schedule)
    }

    /// Adds a schedule to the outline, and says which given counts it does not have.
    pub fn settle(&self, outline: &mut Outline, sketch: Sketch) -> Result<()> {
        let Sketch { name, counts: [rows, inner], host_bytes, read, nanoseconds } = sketch;
        let (given, machine, chunks) = (self.chunks()?, self.host().machine(), [rows, 1, inner]);
        let axes = [("row", given.rows), ("column", given.columns), ("inner", given.inner)];
        for ((axis, given), used) in axes.into_iter().zip(chunks) {
            if let Some(given) = given.filter(|&given| given > used) {
                self.note(&format!(
                    "{given} {axis} chunks are more than this step has a use for; capped at {used}"
                ));
            }
        }
        let mut forecast = Forecast { host_bytes, ..Forecast::default() };
        forecast.add_arithmetic(&machine, nanoseconds as f64 / 1e9);
        forecast.add_transfer(&machine, read, outline.results.values().map(Facts::bytes).sum(), 0);
        let course = &mut outline.course;
        (course.schedule, course.chunks, course.forecast) = (Some(name), chunks, Some(forecast));
        course.verdict =
            Some(if given.inner.is_some() { Verdict::Given } else { Verdict::Preferred });
        Ok(())
    }

    /// A sparse operand's entries, if the user is being told what to expect, and they are at hand.
    pub fn sample(&self, operand: &Operand) -> Option<&Graph<'_>> {
        let as_it_is = |graph: &&Graph<'_>| !operand.transpose || graph.stats().symmetric;
        match self.session.values.get(self.wired.key(operand))? {
            super::Value::Graph(graph) if self.is_explaining() => Some(graph).filter(as_it_is),
            _ => None,
        }
    }

    /// The values in the caller's slice, if the result goes to one.
    pub fn room(&self) -> Option<u64> {
        self.wired.results.values().find_map(|to| match to {
            Destination::Memory(room) => Some((room.bytes.len() / room.dtype.size()) as u64),
            _ => None,
        })
    }
}

impl<'a> Task<'_, 'a> {
    /// Two sparse operands. An edge list has no size of its own: it takes the other's, and two of
    /// them take the larger.
    pub fn graphs(&mut self, [a, b]: [&Operand; 2]) -> Result<[Graph<'a>; 2]> {
        let sizes = match [self.scope().sparse(a)?, self.scope().sparse(b)?] {
            [left, _] if left.shape_known => {
                [None, Some(self.graph(&a.bare(), None)?.stats().columns)]
            }
            [_, right] if right.shape_known => {
                [Some(self.graph(&b.bare(), None)?.stats().rows), None]
            }
            _ => {
                let mut size = |operand: &Operand| {
                    self.graph(&operand.bare(), None).map(|graph| graph.stats().rows)
                };
                let [left, right] = [size(a)?, size(b)?];
                [(left < right).then_some(right), (right < left).then_some(left)]
            }
        };
        let mut fetch = |operand: &Operand, size| {
            self.graph(&operand.bare(), size).and_then(|_| self.graph(operand, size))
        };
        Ok([fetch(a, sizes[0])?, fetch(b, sizes[1])?])
    }
}
