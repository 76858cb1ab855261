//! Checks a job's names, and finds which results are wanted and where each goes. It opens no file.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use spmill_matrix::{Dtype, Reduce, unknown};
use spmill_planner::job::{Job, Keep, Op, Operand, Propagate, Role, Step};

use super::{
    Bindings,
    output::{extension, hop_extension},
};
use crate::{Error, Result, api::foreign::Allocator, compute::spgemm::Arrays};

/// More hops than this are surely a slip.
const MOST_HOPS: u32 = 100_000;

/// One of a step's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Hop(u32),
    /// The weighted sum of the hops.
    Sum,
    Arg,
}

impl Part {
    /// The result of an operation that has no hops.
    pub const ONLY: Self = Self::Hop(1);
}

/// What an operand refers to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Input(String),
    /// A step, by its index.
    Result(usize, Part),
}

/// The caller's room for a result.
pub struct Room<'a> {
    pub bytes: &'a mut [u8],
    pub dtype: Dtype,
    /// Its axes, if it has any of its own.
    pub axes: Option<Vec<u64>>,
}

pub enum Destination<'a> {
    File(PathBuf),
    Memory(Room<'a>),
    /// Room that the caller makes once the result's shape is known.
    Allocated(&'a mut dyn Allocator),
    /// The caller's sparse matrix, and whether later steps read it too.
    Arrays {
        arrays: &'a mut (dyn Arrays + 'static),
        passed_on: bool,
    },
    /// Only later steps read it.
    Scratch,
}

/// A step, and what it is joined to.
pub struct Wired<'a> {
    pub step: &'a Step,
    pub operands: Vec<(Operand, Role, Key)>,
    pub results: BTreeMap<Part, Destination<'a>>,
}

impl Wired<'_> {
    /// What one of its operands refers to, under any view.
    pub fn key(&self, operand: &Operand) -> &Key {
        let found = self.operands.iter().find(|(own, ..)| own.parts() == operand.parts());
        &found.expect("each operation lists its own operands").2
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.operands.iter().map(|(.., key)| key)
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.results
            .values()
            .filter_map(|to| if let Destination::File(path) = to { Some(&**path) } else { None })
    }
}

pub fn wire<'a>(job: &'a Job, bindings: &mut Bindings<'a>) -> Result<Vec<Wired<'a>>> {
    if job.steps.is_empty() {
        return Err(Error::job("the job has no steps; add a [[step]]"));
    }
    let inputs: BTreeSet<&str> =
        job.inputs.keys().chain(bindings.inputs.keys()).map(String::as_str).collect();
    let mut steps: Vec<Wired<'a>> = Vec::new();
    for step in &job.steps {
        let wired = || {
            if inputs.contains(&*step.name)
                || steps.iter().any(|earlier| earlier.step.name == step.name)
            {
                return Err(Error::job(
                    "an input or an earlier step has this name too; rename one",
                ));
            }
            let operands = step.op.operands()?.into_iter().map(|(operand, role)| {
                let key = resolve(&operand, &inputs, &steps).map_err(|error| match &step.op {
                    Op::Map(op) => Error::job(op.point_at(&operand, error.to_string())),
                    _ => error,
                });
                let key = key.map_err(|error| error.naming(&operand.to_string()))?;
                Ok((operand, role, key))
            });
            let operands = operands.collect::<Result<_>>()?;
            let files =
                files(step)?.into_iter().map(|(part, path)| (part, Destination::File(path)));
            Ok(Wired { step, operands, results: files.collect() })
        };
        steps.push(wired().map_err(|error| error.in_step(&step.name))?);
    }

    for (result, to) in bindings.results.drain(..) {
        let Key::Result(index, part) = resolve(&result, &BTreeSet::new(), &steps)? else {
            unreachable!("there were no inputs to find")
        };
        if steps[index].results.insert(part, to).is_some() {
            return Err(Error::job(format!(
                "`{result}` has two places to go; give it a file or a slice"
            )));
        }
    }
    for key in steps.iter().flat_map(Wired::keys).cloned().collect::<Vec<_>>() {
        if let Key::Result(index, part) = key
            && let Destination::Arrays { passed_on, .. } =
                steps[index].results.entry(part).or_insert(Destination::Scratch)
        {
            *passed_on = true;
        }
    }
    for Wired { step, results, .. } in &steps {
        let compares = matches!(&step.op, Op::Matmul(op) if matches!(op.reduce, Some(Reduce::Min | Reduce::Max)));
        let problem = match results.contains_key(&Part::Arg) {
            true if !compares => "only a minimum or a maximum has an arg; use --reduce min or max",
            false if results.is_empty() => "nothing uses its result; give it an `output`",
            _ => continue,
        };
        return Err(Error::job(problem).in_step(&step.name));
    }
    Ok(steps)
}

fn resolve(operand: &Operand, inputs: &BTreeSet<&str>, earlier: &[Wired<'_>]) -> Result<Key> {
    let (name, hop) = operand.parts();
    let find = |name: &str| earlier.iter().position(|wired| wired.step.name == name);
    let found = find(name);
    match (found.map(|index| (index, &earlier[index].step.op)), hop) {
        (Some((index, Op::Propagate(op))), None) if op.weights.is_some() => {
            Ok(Key::Result(index, Part::Sum))
        }
        (Some((index, Op::Propagate(op))), hop) if hop.is_none_or(|hop| hop <= op.hops) => {
            Ok(Key::Result(index, Part::Hop(hop.unwrap_or(op.hops))))
        }
        (Some((index, _)), None) => Ok(Key::Result(index, Part::ONLY)),
        (None, None) if inputs.contains(name) => Ok(Key::Input(name.into())),
        (None, None) if let Some(index) = name.strip_suffix(".arg").and_then(find) => {
            Ok(Key::Result(index, Part::Arg))
        }
        _ if found.is_some() || inputs.contains(name) => {
            Err(Error::job(format!("`{operand}` asks for a hop that `{name}` does not have")))
        }
        _ => {
            let names: Vec<&str> = inputs
                .iter()
                .copied()
                .chain(earlier.iter().map(|wired| &*wired.step.name))
                .collect();
            Err(Error::job(unknown("input or earlier step", name, &names)))
        }
    }
}

/// The files that a step writes.
pub fn files(step: &Step) -> Result<BTreeMap<Part, PathBuf>> {
    let mut files = BTreeMap::new();
    let Op::Propagate(op) = &step.op else {
        files.extend(step.output.clone().map(|path| (Part::ONLY, path)));
        if let Op::Matmul(op) = &step.op {
            files.extend(op.arg_output.clone().map(|path| (Part::Arg, path)));
        }
        return Ok(files);
    };
    let (kept, ending) = (kept(op)?, hop_extension(step));
    if let Some(folder) = step.output.as_ref().filter(|path| extension(path) == "npy") {
        let problem = format!(
            "{} names a file, but hops go to a folder, as hop_1.npy and so on",
            folder.display()
        );
        return Err(Error::job(problem));
    }
    let file = |part| {
        let stem = if let Part::Hop(hop) = part { format!("hop_{hop}") } else { "sum".into() };
        Some((part, step.output.as_ref()?.join(format!("{stem}.{ending}"))))
    };
    Ok(kept.into_iter().filter_map(file).collect())
}

/// The results that a `propagate` keeps.
pub fn kept(op: &Propagate) -> Result<BTreeSet<Part>> {
    if !(1..=MOST_HOPS).contains(&op.hops) {
        return Err(Error::job(format!("hops must be from 1 to {MOST_HOPS}, not {}", op.hops)));
    }
    let keep = match &op.keep {
        Some(keep) => keep.clone(),
        None if op.weights.is_some() => Keep::from_iter([]),
        None if op.rule().teleport != 0.0 => Keep::Last,
        None => Keep::All,
    };
    let mut parts = BTreeSet::from_iter(op.weights.as_ref().map(|_| Part::Sum));
    for kept in keep.ranges(op.hops) {
        if *kept.end() > op.hops {
            return Err(Error::job(format!(
                "hop {} cannot be kept: there are {} hops",
                kept.end(),
                op.hops
            )));
        }
        parts.extend(kept.map(Part::Hop));
    }
    Ok(parts)
}
