//! The commands that multiply: once, or for some hops.

use std::{num::NonZero, path::PathBuf};

use clap::Args;
use spmill::{Dtype, HopWeights, Keep, Norm, Recipe, Reduce, SelfLoops};

use crate::{
    common::Common,
    reading::{Matching, Reading},
    selecting::Selecting,
};

#[derive(Args)]
pub struct MatmulArgs {
    /// The left matrix: edges, or any readable sparse or dense file
    pub a: PathBuf,
    /// The right matrix
    pub b: PathBuf,
    /// The result: .npy, .safetensors, .parquet or .csv; if it is sparse, .spm, .npz, .mtx or a table
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// sum (or add), mean, min or max [default: sum]
    #[arg(long)]
    pub reduce: Option<Reduce>,
    /// Also write which entry gave each minimum or maximum, as int64 .npy
    #[arg(long, value_name = "FILE")]
    pub arg_output: Option<PathBuf>,
    /// Keep only these rows, in this order: a file of ids or a mask, or START:STOP
    #[arg(long, value_name = "FILE")]
    pub rows: Vec<PathBuf>,
    /// Multiply by the transpose of B, which compares the rows of A with the rows of B
    #[arg(long)]
    pub transpose_b: bool,
    #[command(flatten)]
    pub selecting: Selecting,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub matching: Matching,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct PropagateArgs {
    /// The graph: edges (text, Parquet or an array), .npz, .mtx, .spm or an OGB folder
    pub graph: PathBuf,
    /// The features: an array or a table, with a row for each node
    pub x: PathBuf,
    /// The folder for hop_1.npy, hop_2.npy and so on
    #[arg(short, long, value_name = "DIR")]
    pub output: PathBuf,
    /// The number of hops or, with --tol, the most
    #[arg(long, value_name = "K")]
    pub hops: NonZero<u32>,
    /// sgc, sign, mean, appnp or label-prop [default: sgc]
    #[arg(long, value_name = "NAME")]
    pub recipe: Option<Recipe>,
    /// The hops to write: all, last, or a list such as 0-3 or 1,3 [default: all; last with a teleport]
    #[arg(long, value_name = "HOPS")]
    pub keep: Option<Keep>,
    /// none, sym, row, col, l2 or softmax; overrides the recipe
    #[arg(long)]
    pub norm: Option<Norm>,
    /// keep, add, fill, replace or remove; overrides the recipe
    #[arg(long, value_name = "RULE")]
    pub self_loops: Option<SelfLoops>,
    /// The share of X in each hop, from 0 to 1; overrides the recipe
    #[arg(long, value_name = "T")]
    pub teleport: Option<f64>,
    /// Cut each hop to these bounds; overrides the recipe
    #[arg(long, value_name = "LOW,HIGH", allow_hyphen_values = true, value_parser = bounds)]
    pub clamp: Option<[f64; 2]>,
    /// Reset these rows to X after each hop: a file of ids or a mask, or START:STOP
    #[arg(long, value_name = "FILE")]
    pub fixed: Vec<PathBuf>,
    /// Write sum.npy, the sum of hops 0 to K with these weights, or their `mean`
    #[arg(long, value_name = "W0,W1,...", allow_hyphen_values = true, value_parser = hop_weights)]
    pub weights: Option<HopWeights>,
    /// f16 or bf16: round each hop's operand to it, which halves what is held and moved
    #[arg(long, value_name = "TYPE")]
    pub hop_dtype: Option<Dtype>,
    /// Stop each column once a hop changes it by less than this in all, and write last.npy
    #[arg(long, value_name = "T")]
    pub tol: Option<f64>,
    /// Keep only these rows, in this order: a file of ids or a mask, or START:STOP
    #[arg(long, value_name = "FILE")]
    pub rows: Vec<PathBuf>,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub matching: Matching,
    #[command(flatten)]
    pub common: Common,
}

fn numbers(text: &str) -> Option<Vec<f64>> {
    text.split(',').map(|number| number.trim().parse().ok()).collect()
}

fn bounds(text: &str) -> Result<[f64; 2], &'static str> {
    numbers(text).and_then(|bounds| bounds.try_into().ok()).ok_or("write two numbers, such as 0,1")
}

fn hop_weights(text: &str) -> Result<HopWeights, &'static str> {
    let mean = (text == "mean").then_some(HopWeights::Mean);
    mean.or_else(|| numbers(text).map(Into::into))
        .ok_or("write `mean`, or a number for each hop from 0")
}
