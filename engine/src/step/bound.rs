//! A step whose names are resolved: each operand to a value, and each wanted result to a destination.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use spmill_matrix::Dtype;
use spmill_planner::job::{Operand, ResultName, Role, Step};
use spmill_storage::dense::Dense;

use crate::{compute::spgemm::CsrSink, data::table::ValueKey};

/// The caller's memory for a dense result.
pub struct OutputBuffer<'a> {
    pub bytes: &'a mut [u8],
    pub dtype: Dtype,
    /// The axes that the result must have. A plain slice has none.
    pub axes: Option<Vec<u64>>,
}

impl OutputBuffer<'_> {
    /// Returns the number of values that it holds.
    pub fn count(&self) -> u64 {
        (self.bytes.len() / self.dtype.size()) as u64
    }
}

/// Allocates the caller's memory for a dense result, once its shape is known.
pub trait Allocator: Send + Sync + 'static {
    /// Returns the bytes for these axes and this type, or `None` if there is not so much memory.
    fn allocate(&mut self, axes: &[u64], dtype: Dtype) -> Option<&mut [u8]>;
}

/// Where a result goes.
pub enum Destination<'a> {
    File(PathBuf),
    Memory(OutputBuffer<'a>),
    Allocated(&'a mut dyn Allocator),
    /// The caller's sparse matrix. It is `passed_on` if later steps read the result too.
    Csr {
        arrays: &'a mut (dyn CsrSink + 'static),
        passed_on: bool,
    },
    /// Only later steps read the result.
    Scratch,
    /// The steps that are fused to this one take its rows, through a matrix that exists once they run.
    Chain(Option<Dense<'a>>),
}

pub struct BoundStep<'a> {
    /// The step's position in the job.
    pub index: usize,
    pub step: &'a Step,
    pub operands: Vec<(Operand, Role, ValueKey)>,
    /// The number of those that the step names itself. Fusion may lend it more.
    pub own_operands: usize,
    /// The later step whose choice of rows this one is limited to, if fusion has limited it.
    pub chooser: Option<usize>,
    /// The copies that stand for operands once those are matched by id. A later one replaces an earlier.
    pub matched: Vec<(Operand, ValueKey)>,
    /// The results that are wanted. There is at least one.
    pub results: BTreeMap<ResultName, Destination<'a>>,
    /// The step's `output`, if that is a folder with a file for each result.
    pub folder: Option<&'a Path>,
    /// Whether the result holds each row's largest entries, which a table lists by rank.
    pub is_ranked: bool,
}

impl BoundStep<'_> {
    /// Returns the value that one of the step's operands stands for, under any view.
    pub fn key(&self, operand: &Operand) -> &ValueKey {
        // A step that names both a value and its transpose matches each of them by itself.
        let is_own = |own: &Operand| {
            let is_named =
                || self.operands.iter().any(|(named, ..)| named.bare() == operand.bare());
            own.parts() == operand.parts() && (own.transpose == operand.transpose || !is_named())
        };
        let matched = self.matched.iter().rfind(|(own, _)| is_own(own));
        matched.map_or_else(|| self.named_key(operand), |(_, key)| key)
    }

    /// Returns a key for the next copy that is `matched`.
    pub fn unused_key(&self) -> ValueKey {
        ValueKey::Matched(self.index, self.matched.len())
    }

    /// Returns the input or the result that an operand names, whether or not it has been matched.
    pub fn named_key(&self, operand: &Operand) -> &ValueKey {
        let found = self.operands.iter().find(|(own, ..)| own.parts() == operand.parts());
        &found.expect("an operation's description lists all its operands").2
    }

    /// Lists the values that the step reads.
    pub fn keys(&self) -> impl Iterator<Item = &ValueKey> {
        self.operands.iter().map(|(.., key)| key)
    }

    pub fn reads(&self, key: &ValueKey) -> bool {
        self.keys().any(|own| own == key)
    }

    /// Returns whether the step reads a result of any of these `steps`.
    pub fn reads_result_of(&self, steps: &BTreeSet<usize>) -> bool {
        self.keys().any(|key| matches!(key, ValueKey::Result(step, _) if steps.contains(step)))
    }

    /// Lists the files that the step writes.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.results.values().filter_map(|to| match to {
            Destination::File(path) => Some(&**path),
            _ => None,
        })
    }
}
