//! What an operation declares about itself, without seeing any data: the values that it reads, the
//! results that it makes, and the files that they go to.

use std::{collections::BTreeSet, path::Path};

use spmill_matrix::{Dtype, Role};

use super::{JobError, indices::Indices};
use crate::operand::Operand;

/// One of a step's results. Their order is that of the files in a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResultName {
    /// The result that has no name but its step's.
    Main,
    /// One of a numbered series, which later steps read as `step[2]`.
    Hop(u32),
    /// A result with a lower-case name of its own, which later steps read as `step.name`.
    Named(&'static str),
}

/// The results that later steps, or the caller, can ask a step for.
#[derive(Clone, Copy, Debug)]
pub struct Results {
    /// What the step's bare name stands for, if anything.
    pub default: Option<ResultName>,
    /// The last hop, if `step[0]` to `step[hops]` exist.
    pub hops: Option<u32>,
    /// The names that may follow `step.`.
    pub named: &'static [&'static str],
}

impl Results {
    /// One result, under the step's own name.
    pub const SINGLE: Self = Self { default: Some(ResultName::Main), hops: None, named: &[] };
}

/// What a step's `output` is.
#[derive(Debug)]
pub enum Outputs {
    /// A file for the main result.
    File,
    /// A folder with a file for each of these results, such as `hop_2.npy` or `sum.npy`.
    Folder(BTreeSet<ResultName>),
}

/// The values that an operation reads, each with its role. The role decides how a file is read when
/// its name does not say what it holds.
#[derive(Debug, Default)]
pub struct OperandList(pub Vec<(Operand, Role)>);

impl OperandList {
    /// Adds operands that are expected to be sparse.
    pub fn graphs<'o>(self, operands: impl IntoIterator<Item = &'o Operand>) -> Self {
        self.with(operands, Role::Graph)
    }

    /// Adds operands that are expected to be dense.
    pub fn values<'o>(self, operands: impl IntoIterator<Item = &'o Operand>) -> Self {
        self.with(operands, Role::Values)
    }

    /// Adds operands that are expected to be classes, as numbers or as words.
    pub fn labels<'o>(self, operands: impl IntoIterator<Item = &'o Operand>) -> Self {
        self.with(operands, Role::Labels)
    }

    /// Adds the lists and masks that a choice of rows or columns names.
    pub fn indices(self, indices: &Option<Indices>) -> Self {
        self.with(indices.iter().flat_map(Indices::operands), Role::Indices)
    }

    fn with<'o>(mut self, operands: impl IntoIterator<Item = &'o Operand>, role: Role) -> Self {
        self.0.extend(operands.into_iter().map(|operand| (operand.clone(), role)));
        self
    }
}

/// An operation's place in a job. The defaults describe one result that goes to one file.
pub trait Description {
    /// Lists the values that it reads.
    fn operands(&self) -> Result<OperandList, JobError>;

    /// Lists the results that it can make. It makes only those that are read or written.
    fn results(&self) -> Results {
        Results::SINGLE
    }

    /// Says which results go to the step's `output`.
    fn outputs(&self) -> Result<Outputs, JobError> {
        Ok(Outputs::File)
    }

    /// Returns a result that one of the operation's own keys gives a file to.
    fn extra_output(&self) -> Option<(ResultName, &Path)> {
        None
    }

    /// Fails if a result is wanted that these settings do not produce.
    fn check_wanted(&self, _result: ResultName) -> Result<(), JobError> {
        Ok(())
    }

    /// Returns the type of a result that the step's `dtype` does not apply to.
    fn fixed_dtype(&self, _result: ResultName) -> Option<Dtype> {
        None
    }

    /// Returns the operand whose type the files of an output folder take. It decides their format.
    fn dtype_source(&self) -> Option<&Operand> {
        None
    }

    /// Returns whether its result holds each row's largest entries, which a table then lists by rank.
    /// `is_ranked` says that of an operand.
    fn is_ranked(&self, _is_ranked: &dyn Fn(&Operand) -> bool) -> bool {
        false
    }

    /// Says how to do without a dense copy of a large sparse operand.
    fn sparse_way(&self) -> &'static str {
        "`map_entries`, `matmul`, `add`, `mul` and `select` with `sparse = true` keep a matrix sparse"
    }

    /// Adds to a problem with an operand's name the place where that name is written.
    fn point_at(&self, _operand: &Operand, problem: String) -> String {
        problem
    }
}
