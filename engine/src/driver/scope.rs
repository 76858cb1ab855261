//! What an operation is told before it runs, and what it answers.

use std::collections::BTreeMap;

use spmill_matrix::{Dtype, LINE, Shape, SparseStats};
use spmill_planner::{
    job::{Chunks, Operand},
    schedule::{self, DenseLocation, Forecast, Machine, Problem, Summary, Verdict},
};
use spmill_storage::dense::Dense;

use super::{
    Session, output,
    value::{DenseFacts, Facts, SparseFacts, Types, Value},
    wiring::{Destination, Key, Part, Room, Wired},
};
use crate::{
    Error, Result, Shard,
    exec::host::{Host, Placement},
    ops,
};

/// Why a step is outlined.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// To find mistakes early. Nothing is said aloud.
    Checking,
    Explaining,
    /// To explain under another budget, in silence.
    Supposing,
    Performing,
}

/// One step's view of the job.
pub struct Scope<'s, 'a> {
    pub(super) session: &'s Session<'a>,
    pub(super) wired: &'s Wired<'a>,
    pub(super) occasion: Occasion,
    /// The results of earlier steps that have not run.
    pub(super) foreseen: &'s BTreeMap<Key, Facts>,
    /// The operands that the step has fetched.
    pub(super) fetched: &'s [(Operand, Value<'a>)],
}

/// What a step will make, and how.
pub struct Outline {
    pub results: BTreeMap<Part, Facts>,
    pub course: Course,
}

/// How a step runs.
#[derive(Clone, Copy)]
pub struct Course {
    pub machine: Machine,
    /// The name of a product's schedule.
    pub schedule: Option<&'static str>,
    /// Why it was chosen, if the job is being explained.
    pub verdict: Option<Verdict>,
    /// Its row, column and inner chunks.
    pub chunks: [u64; 3],
    /// Its cost. Without one, it reads its operands and writes its results once.
    pub forecast: Option<Forecast>,
    /// Whether it sorts, which takes all the memory that it can use.
    pub sorts: bool,
}

impl<S> From<&Placement<S>> for Course {
    fn from(placement: &Placement<S>) -> Self {
        let (Summary { name, chunks, sorts, forecast }, machine) =
            (placement.summary, placement.machine);
        let (schedule, verdict) = (Some(name), placement.verdict);
        Self { machine, schedule, verdict, chunks, forecast: Some(forecast), sorts }
    }
}

impl Course {
    /// One pass, on the CPU.
    pub fn plain(host: &Host) -> Self {
        Self {
            machine: host.machine(),
            schedule: None,
            verdict: None,
            chunks: [1; 3],
            forecast: None,
            sorts: false,
        }
    }
}

impl<'a> Scope<'_, 'a> {
    /// What is known of an operand, as its view shows it.
    pub fn facts(&self, operand: &Operand) -> Result<Facts> {
        if let Some((_, value)) = self.fetched.iter().rfind(|(fetched, _)| fetched == operand) {
            return Ok(value.facts());
        }
        let key = self.wired.key(operand);
        let facts =
            self.foreseen.get(key).cloned().unwrap_or_else(|| self.session.values[key].facts());
        facts
            .through(operand)
            .map_err(|problem| Error::job(format!("{} {problem}", self.name(operand))))
    }

    /// An operand that must be dense. A sparse one is read as if it were.
    pub fn dense(&self, operand: &Operand) -> Result<DenseFacts> {
        match self.facts(operand)? {
            Facts::Dense(x) => Ok(x),
            Facts::Sparse(SparseFacts {
                stats: SparseStats { rows, columns, weights, .. },
                ..
            }) => {
                let shape = Shape::new(&[rows, columns]).map_err(Error::job)?;
                Ok(DenseFacts::in_scratch(shape, weights.unwrap_or(Dtype::F32)))
            }
        }
    }

    /// An operand that must be sparse.
    pub fn sparse(&self, operand: &Operand) -> Result<SparseFacts> {
        match self.facts(operand)? {
            Facts::Sparse(a) => Ok(a),
            Facts::Dense(_) => Err(Error::job(format!(
                "{} is dense, but a graph is wanted here: an edge list, .npz, .mtx or .spm",
                self.name(operand)
            ))),
        }
    }

    /// What messages call an operand: its file, or else its name.
    pub fn name(&self, operand: &Operand) -> String {
        match self.wired.key(operand) {
            Key::Input(name) if let Some(input) = self.session.job.inputs.get(name) => {
                input.path.display().to_string()
            }
            _ => format!("`{operand}`"),
        }
    }

    /// The type that the step asks for.
    pub fn dtype(&self) -> Option<Dtype> {
        self.wired.step.dtype
    }

    /// The chunk counts that the step is given.
    pub fn chunks(&self) -> Result<Chunks> {
        let given @ Chunks { rows, columns, inner, .. } =
            self.wired.step.chunks.or(self.session.job.chunks);
        match [rows, columns, inner].contains(&Some(0)) {
            true => Err(Error::job("a chunk count is at least 1")),
            false => Ok(given),
        }
    }

    /// A dense operand's values, if they exist already.
    pub fn peek(&self, operand: &Operand) -> Option<&Dense<'a>> {
        match self.session.values.get(self.wired.key(operand))? {
            Value::Dense { matrix, .. } => Some(matrix),
            _ => None,
        }
    }

    /// The shard that the run is, if the step is divided among shards.
    pub fn shard(&self) -> Option<Shard> {
        self.session.shard.filter(|_| ops::of(&self.wired.step.op).is_divisible(self))
    }

    /// Whether the job keeps checkpoints when it runs.
    pub fn is_resumable(&self) -> bool {
        !self.session.borrows
    }

    pub fn host(&self) -> &Host {
        &self.session.host
    }

    /// Tells the user something, once.
    pub fn note(&self, text: &str) {
        if matches!(self.occasion, Occasion::Explaining | Occasion::Performing) {
            self.session.progress.note(text);
        }
    }

    /// The same, of a forecast alone.
    pub(super) fn tell(&self, text: &str) {
        if self.is_explaining() {
            self.note(text);
        }
    }

    pub fn is_explaining(&self) -> bool {
        matches!(self.occasion, Occasion::Explaining | Occasion::Supposing)
    }

    /// Whether an operand is an input that is not there yet.
    pub fn is_described(&self, operand: &Operand) -> bool {
        self.session.described.contains_key(self.wired.key(operand))
    }

    /// Whether the one result goes where only a dense matrix can.
    pub fn wants_dense(&self) -> bool {
        self.wired.results.values().any(|to| output::is_dense_only(self.wired.step, to))
    }

    /// Whether the one result goes where only a sparse matrix can.
    pub fn wants_sparse(&self) -> bool {
        self.wired.results.values().any(|to| output::is_sparse_only(self.wired.step, to))
    }

    /// Whether the one result is kept as a store.
    pub fn writes_store(&self) -> bool {
        self.wired.results.values().all(output::is_store)
    }

    /// The outline of a step whose wanted results all have this shape, and which makes one pass.
    pub fn dense_result(&self, shape: &Shape, types: Types) -> Result<Outline> {
        let step = self.wired.step;
        if let Some(asked) = step.dtype.filter(|&asked| !asked.is_float() && asked != types.nominal)
        {
            return Err(Error::job(format!("a result is f16, bf16, f32 or f64, not {asked}")));
        }
        let result = |(&part, destination): (&Part, &Destination<'_>)| {
            let asked = if part == Part::Arg { Some(Dtype::I64) } else { step.dtype };
            let nominal = asked.unwrap_or(types.nominal);
            let (dtype, nominal) = match destination {
                Destination::File(path) => {
                    output::check_dense(step, path, shape, nominal).map(|()| (nominal, nominal))?
                }
                Destination::Scratch if nominal == Dtype::F64 || part == Part::Arg => {
                    (nominal, nominal)
                }
                Destination::Scratch if nominal.is_float() => (types.exact.real(), nominal),
                Destination::Scratch => (types.exact, nominal),
                Destination::Arrays { .. } => {
                    return Err(Error::job(
                        "the result is dense; give it a slice, with `result_into`",
                    ));
                }
                Destination::Allocated(_) => (nominal, nominal),
                Destination::Memory(Room { axes: Some(axes), .. }) if axes != shape.axes() => {
                    return Err(Error::job(format!(
                        "the result has the shape {:?}, but `out` has {axes:?}",
                        shape.axes()
                    )));
                }
                Destination::Memory(room) if !room.dtype.is_float() && room.dtype != nominal => {
                    return Err(Error::job(format!(
                        "the result is of {nominal}, but `out` is of {}",
                        room.dtype
                    )));
                }
                Destination::Memory(room) => {
                    let (dtype, len) = (room.dtype, room.bytes.len() / room.dtype.size());
                    if len as u64 != shape.count() || asked.is_some_and(|asked| asked != dtype) {
                        let wanted = asked.unwrap_or(dtype);
                        return Err(Error::job(format!(
                            "the result is {shape} of {wanted}, but its slice has {len} of {dtype}"
                        )));
                    }
                    (dtype, dtype)
                }
            };
            let in_memory = match destination {
                // Where nothing may stay in memory, an empty result must not either: shards and
                // later runs find only files.
                Destination::Scratch => {
                    (shape.count() * dtype.size() as u64).max(1) <= self.session.small
                }
                _ => !matches!(destination, Destination::File(_)),
            };
            let (place, row_major) = (DenseLocation { dtype, in_memory }, shape.batch() <= 1);
            Ok((
                part,
                Facts::Dense(DenseFacts {
                    shape: shape.clone(),
                    place,
                    nominal,
                    row_major,
                    alignment: LINE,
                }),
            ))
        };
        let results = self.wired.results.iter().map(result).collect::<Result<_>>()?;
        Ok(Outline { results, course: Course::plain(self.host()) })
    }

    /// The outline of a step that sorts entries into one sparse result.
    pub fn sparse_result(&self, a: SparseFacts) -> Result<Outline> {
        self.wired.results.values().try_for_each(|to| output::check_sparse(self.wired.step, to))?;
        if self.dtype().is_some_and(|asked| asked != asked.real()) {
            return Err(Error::job("weights are f32 or f64"));
        }
        let facts = SparseFacts { shape_known: a.shape_known, ..SparseFacts::estimated(a.stats) };
        let course = Course { sorts: true, ..Course::plain(self.host()) };
        Ok(Outline { results: [(Part::ONLY, Facts::Sparse(facts))].into(), course })
    }

    /// Chooses the device and schedule of a product, and says what was chosen. A mere check
    /// holds given counts only against statistics that are `exact`.
    pub fn place<P: Problem>(&self, work: &P, exact: bool) -> Result<Placement<P::Schedule>> {
        let asked = self.chunks()?;
        let given =
            if exact || self.occasion != Occasion::Checking { asked } else { Chunks::new() };
        let mut placement = self.host().place(work, given)?;
        while self.occasion == Occasion::Performing && !self.host().confirm(&placement)? {
            self.note("a GPU has less free memory than it said, so the step is planned again");
            placement = self.host().place(work, given)?;
        }
        let Placement { machine, summary, verdict, .. } = &mut placement;
        *verdict = self.is_explaining().then(|| schedule::verdict(work, machine, given, summary));
        // Once the statistics are counted, another schedule may win.
        if !exact {
            let sure = &mut summary.forecast.sure_scratch_bytes;
            *sure = if given == asked { *sure / 2 } else { 0 };
        }
        placement.reason.iter().for_each(|reason| self.note(reason));
        let counts = [("row", given.rows), ("column", given.columns), ("inner", given.inner)];
        for ((axis, given), used) in counts.into_iter().zip(placement.summary.chunks) {
            if let Some(given) = given.filter(|&given| given != used) {
                self.note(&format!(
                    "{given} {axis} chunks are more than the axis holds; capped at {used}"
                ));
            }
        }
        Ok(placement)
    }
}
