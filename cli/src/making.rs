//! The commands that make a matrix: from a file of another format, or from nothing.

use std::path::PathBuf;

use clap::Args;
use spmill::{Codec, Distribution};

use crate::{common::Common, reading::Reading};

#[derive(Args)]
pub struct ImportArgs {
    /// Any readable matrix. Several are joined, and a store that comes first is added to
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// The store: .spm
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// raw, or zstd for a smaller file [default: raw]
    #[arg(long)]
    pub codec: Option<Codec>,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct ExportArgs {
    /// Any readable matrix
    pub input: PathBuf,
    /// .npz, .mtx, .smtx, .csv or .parquet for a sparse matrix; .npy, .safetensors, .parquet or .csv for a dense one
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct GenerateArgs {
    /// power-law, uniform or normal
    pub kind: Distribution,
    /// .spm, or any format that `export` writes
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// A graph's nodes
    #[arg(long, value_name = "N", required_if_eq_any = [("kind", "power-law"), ("kind", "uniform")])]
    pub nodes: Option<u64>,
    /// A graph's entries
    #[arg(long, value_name = "E", required_if_eq_any = [("kind", "power-law"), ("kind", "uniform")])]
    pub edges: Option<u64>,
    /// The features' rows and columns
    #[arg(long, value_name = "R,C", value_delimiter = ',', required_if_eq("kind", "normal"))]
    pub shape: Option<Vec<u64>>,
    /// The seed [default: 0]
    #[arg(long, value_name = "S")]
    pub seed: Option<u64>,
    #[command(flatten)]
    pub common: Common,
}
