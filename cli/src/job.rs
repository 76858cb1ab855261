//! Turns arguments into a job. Every command that computes is a short way to write a plan.

use std::{num::NonZero, path::PathBuf};

use spmill::{
    Chunks, Convert, Generate, Indices, Input, Job, MapEntries, Matmul, Op, Operand, Pagerank,
    Propagate, Resources, Select, Step, Svd, foreign::nearest,
};

use crate::{
    args::{Pair, Plan},
    common::{Budget, Common},
    failure::Failure,
    making::{ExportArgs, GenerateArgs, ImportArgs},
    multiplying::{MatmulArgs, PropagateArgs},
    reading::Matching,
    selecting::{MapEntriesArgs, SelectArgs},
    solving::{PagerankArgs, SvdArgs},
};

/// A job of one step, which is named after its operation.
fn single(
    op: impl Into<Op>,
    inputs: impl IntoIterator<Item = (impl Into<String>, Input)>,
    output: PathBuf,
) -> Job {
    let op = op.into();
    let job = Job::new().step(Step::new(op.name(), op).output(output));
    inputs.into_iter().fold(job, |job, (name, input)| job.input(name, input))
}

/// The rows that a flag lists. Each file among them joins `inputs`, under the flag's name.
fn indices(
    flag: &str,
    listed: Vec<PathBuf>,
    matching: &Matching,
    inputs: &mut Vec<(String, Input)>,
) -> Option<Indices> {
    let members = (1..).zip(listed).map(|(number, path)| {
        let is_range = |text: &&str| {
            text.contains(':') && text.bytes().all(|byte| matches!(byte, b'0'..=b':'))
        };
        if let Some(range) = path.to_str().filter(is_range) {
            return range.into();
        }
        let name = if number == 1 { flag.into() } else { format!("{flag}_{number}") };
        let member = Indices::from(name.as_str());
        inputs.push((name, matching.rows(path)));
        member
    });
    members.reduce(Indices::and)
}

impl MatmulArgs {
    pub fn job(self) -> (Job, Common) {
        let mut op = Matmul::new("a", Operand::new("b").transpose(self.transpose_b));
        (op.reduce, op.arg_output) = (self.reduce, self.arg_output);
        let (a, b) = (self.reading.input(self.a), self.matching.features(self.b));
        let mut inputs = vec![("a".into(), a), ("b".into(), b)];
        op.rows = indices("rows", self.rows, &self.matching, &mut inputs);
        self.selecting.apply(&mut op, &mut inputs);
        (single(op, inputs, self.output), self.common)
    }
}

impl PropagateArgs {
    pub fn job(self) -> (Job, Common) {
        let mut op = Propagate::new("graph", "x", self.hops.get());
        (op.recipe, op.norm, op.self_loops) = (self.recipe, self.norm, self.self_loops);
        (op.teleport, op.clamp, op.weights) = (self.teleport, self.clamp, self.weights);
        (op.keep, op.hop_dtype, op.tol) = (self.keep, self.hop_dtype, self.tol);
        let (graph, x) = (self.reading.input(self.graph), self.matching.features(self.x));
        let mut inputs = vec![("graph".into(), graph), ("x".into(), x)];
        op.rows = indices("rows", self.rows, &self.matching, &mut inputs);
        op.fixed = indices("fixed", self.fixed, &self.matching, &mut inputs);
        (single(op, inputs, self.output), self.common)
    }
}

impl ImportArgs {
    pub fn job(mut self) -> Result<(Job, Common), Failure> {
        if !self.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("spm")) {
            let problem =
                "import writes a store, whose name ends in .spm; export writes the other formats";
            return Err(Failure::Usage(problem.into()));
        }
        let mut op = Convert::new("x");
        op.codec = self.codec;
        let first = self.reading.input(self.inputs.remove(0));
        let joined = self.inputs.into_iter().fold(first, Input::and);
        Ok((single(op, [("x", joined)], self.output), self.common))
    }
}

impl ExportArgs {
    pub fn job(self) -> (Job, Common) {
        let inputs = [("x", self.reading.input(self.input))];
        (single(Convert::new("x"), inputs, self.output), self.common)
    }
}

impl GenerateArgs {
    pub fn job(self) -> (Job, Common) {
        let mut op = Generate::new(self.kind);
        (op.nodes, op.edges, op.shape, op.seed) = (self.nodes, self.edges, self.shape, self.seed);
        (single(op, None::<(&str, _)>, self.output), self.common)
    }
}

impl Pair {
    /// The job of an operation on `a` and `b`.
    pub fn job(self, op: impl Into<Op>) -> (Job, Common) {
        let inputs = [("a", self.reading.input(self.a)), ("b", Input::new(self.b))];
        (single(op, inputs, self.output), self.common)
    }
}

impl MapEntriesArgs {
    pub fn job(self) -> (Job, Common) {
        let mut name = String::from("a");
        while self.vectors.iter().any(|(taken, _)| *taken == name) {
            name.push('_');
        }
        let mut op = MapEntries::new(&*name);
        (op.expr, op.r#where, op.top_k) = (self.expr, self.condition, self.top_k);
        let vectors = self.vectors.into_iter().map(|(name, path)| (name, Input::new(path)));
        let inputs = vectors.chain([(name, self.reading.input(self.a))]);
        (single(op, inputs, self.output), self.common)
    }
}

impl SelectArgs {
    pub fn job(self) -> (Job, Common) {
        let mut inputs = vec![("x".into(), self.matching.with_id(self.reading.input(self.x)))];
        let mut op = Select::new("x");
        op.rows = indices("rows", self.rows, &self.matching, &mut inputs);
        op.columns = indices("columns", self.cols, &self.matching, &mut inputs);
        op.sparse = self.sparse.then_some(true);
        (single(op, inputs, self.output), self.common)
    }
}

impl PagerankArgs {
    pub fn job(self) -> (Job, Common) {
        let mut op = Pagerank::new("graph");
        (op.teleport, op.tol, op.hops) = (self.teleport, self.tol, self.hops.map(NonZero::get));
        let mut inputs = vec![("graph", self.reading.input(self.graph))];
        if let Some(path) = self.personalize {
            inputs.push(("personalize", self.matching.features(path)));
            op = op.personalize("personalize");
        }
        (single(op, inputs, self.output), self.common)
    }
}

impl SvdArgs {
    pub fn job(self) -> (Job, Common) {
        let mut op = Svd::new("a", self.rank.get());
        (op.center, op.tol, op.seed) = (self.center.then_some(true), self.tol, self.seed);
        (single(op, [("a", self.reading.input(self.a))], self.output), self.common)
    }
}

impl Plan {
    pub fn read(&self) -> Result<Job, Failure> {
        let mut job = spmill::read_plan(&self.plan)?;
        for (name, path) in &self.inputs {
            let known = Vec::from_iter(job.inputs.keys().map(String::as_str));
            let hint = match nearest(name, known.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("it has: {}", known.join(", ")),
            };
            let missing =
                || Failure::Usage(format!("{} has no input `{name}`; {hint}", self.plan.display()));
            let input = job.inputs.get_mut(name).ok_or_else(missing)?;
            (input.path, input.more_paths) = (path.clone(), Vec::new());
        }
        Ok(job)
    }
}

impl Budget {
    pub fn resources(&self) -> Resources {
        let mut given = Resources::new();
        (given.memory, given.page_cache) = (self.memory, self.page_cache);
        (given.threads, given.scratch) = (self.threads.map(NonZero::get), self.scratch.clone());
        given
    }
}

impl Common {
    /// The command line overrides the plan.
    pub fn over(&self, job: Job) -> Job {
        let (mut resources, mut chunks) = (self.budget.resources(), Chunks::new());
        (resources.device, resources.device_memory) = (self.device.clone(), self.device_memory);
        (resources.streams, resources.link_rate) = (self.streams.map(NonZero::get), self.link_rate);
        [chunks.rows, chunks.columns, chunks.inner] =
            [self.row_chunks, self.col_chunks, self.inner_chunks]
                .map(|count| count.map(NonZero::get));
        let job = job.under(resources, chunks, self.dtype, self.format);
        if self.with_ids { job.with_ids_in_outputs() } else { job }
    }
}
