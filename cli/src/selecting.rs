//! The options and the commands that keep a part of a matrix.

use std::path::PathBuf;

use clap::Args;
use spmill::{Diagonal, Input, Matmul, Operand};

use crate::{
    common::{Common, named_path},
    reading::{Matching, Reading},
};

#[derive(Args)]
#[command(next_help_heading = "Keeping a part of a product of two sparse or two dense matrices")]
pub struct Selecting {
    /// Compute only the entries that this sparse matrix has
    #[arg(long, value_name = "FILE")]
    mask: Option<PathBuf>,
    /// Leave out the positions that this sparse matrix has
    #[arg(long, value_name = "FILE")]
    exclude: Option<PathBuf>,
    /// drop: leave out the diagonal; only: write the diagonal alone, as a dense vector
    #[arg(long, value_name = "RULE")]
    diagonal: Option<Diagonal>,
    /// Keep only the values of at least T, and NaN
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    threshold: Option<f64>,
    /// Keep only each row's K largest entries
    #[arg(long, value_name = "K")]
    top_k: Option<u64>,
}

impl Selecting {
    /// Sets the keys of `op`. Each file joins `inputs`, under its flag's name.
    pub fn apply(self, op: &mut Matmul, inputs: &mut Vec<(String, Input)>) {
        let mut add = |name: &str, path| {
            inputs.push((name.into(), Input::new(path)));
            Operand::new(name)
        };
        op.mask = self.mask.map(|path| add("mask", path));
        op.exclude = self.exclude.map(|path| add("exclude", path));
        (op.diagonal, op.threshold, op.top_k) = (self.diagonal, self.threshold, self.top_k);
    }
}

#[derive(Args)]
pub struct MapEntriesArgs {
    /// The sparse matrix
    pub a: PathBuf,
    /// The result: .spm, or any sparse format that `export` writes
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// The new weight, from `value`, `row`, `col`, `NAME[row]` and `NAME[col]` [default: value]
    #[arg(long, allow_hyphen_values = true)]
    pub expr: Option<String>,
    /// Keep only the entries for which this holds. It sees the old weight
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    pub condition: Option<String>,
    /// Keep only each row's K largest new weights
    #[arg(long, value_name = "K")]
    pub top_k: Option<u64>,
    /// A vector that the expressions read
    #[arg(long = "input", value_name = "NAME=PATH", value_parser = named_path)]
    pub vectors: Vec<(String, PathBuf)>,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct SelectArgs {
    /// The matrix
    pub x: PathBuf,
    /// The result
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// Keep only these rows, in this order: a file of ids or a mask, or START:STOP
    #[arg(long, value_name = "FILE")]
    pub rows: Vec<PathBuf>,
    /// Keep only these columns of the matrix, likewise
    #[arg(long, value_name = "FILE")]
    pub cols: Vec<PathBuf>,
    /// Keep a sparse matrix sparse
    #[arg(long)]
    pub sparse: bool,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub matching: Matching,
    #[command(flatten)]
    pub common: Common,
}
