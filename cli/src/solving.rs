//! The commands that repeat a product until they have an answer.

use std::{num::NonZero, path::PathBuf};

use clap::Args;

use crate::{
    common::Common,
    reading::{Matching, Reading},
};

#[derive(Args)]
pub struct PagerankArgs {
    /// The graph: edges (text, Parquet or an array), .npz, .mtx, .spm or an OGB folder
    pub graph: PathBuf,
    /// The ranks: .npy, .safetensors, .parquet or .csv
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// Weights for the nodes that teleports lead to. Each column gives a column of ranks
    #[arg(long, value_name = "X")]
    pub personalize: Option<PathBuf>,
    /// The chance of a teleport at each hop, which is 1 less the damping factor [default: 0.15]
    #[arg(long, value_name = "T")]
    pub teleport: Option<f64>,
    /// Stop each column once a hop changes it by less than this in all [default: 1e-8]
    #[arg(long, value_name = "T")]
    pub tol: Option<f64>,
    /// The most hops [default: 1000]
    #[arg(long, value_name = "K")]
    pub hops: Option<NonZero<u32>>,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub matching: Matching,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct SvdArgs {
    /// The matrix: edges, or any readable sparse or dense file
    pub a: PathBuf,
    /// The folder for u.npy, s.npy and vt.npy
    #[arg(short, long, value_name = "DIR")]
    pub output: PathBuf,
    /// The number of singular values
    #[arg(long, value_name = "K")]
    pub rank: NonZero<u64>,
    /// Take each column's mean off first, as in PCA. A sparse matrix stays sparse
    #[arg(long)]
    pub center: bool,
    /// The relative error of the singular values [default: 1e-4]
    #[arg(long, value_name = "T")]
    pub tol: Option<f64>,
    /// The seed of the random start [default: 0]
    #[arg(long, value_name = "S")]
    pub seed: Option<u64>,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub common: Common,
}
