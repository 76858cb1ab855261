//! The command line. Every option is optional here, so that defaults live in the library and a plan's
//! settings stand unless they are overridden.

use std::{num::NonZero, path::PathBuf};

use clap::{ArgAction, Args, Parser, Subcommand};
use clap_complete::Shell;
use spmill::{Codec, Distribution, Dtype, HopWeights, Keep, Norm, Recipe, Reduce, SelfLoops};

use crate::{
    common::{Budget, Common, named_path},
    reading::{Matching, Reading},
    selecting::{MapEntriesArgs, SelectArgs, Selecting},
    solving::{PagerankArgs, SvdArgs},
};

/// Multiplies graphs that fit neither GPU memory nor RAM, within a stated memory budget.
#[derive(Parser)]
#[command(name = "spmill", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Show no progress and no notes
    #[arg(short, long, global = true, conflicts_with = "verbose", display_order = 100)]
    pub quiet: bool,

    /// Log each phase and hop; twice, each task too
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Multiply two matrices, each of them sparse or dense
    #[command(
        after_help = "Examples: spmill matmul edges.txt x.npy -o y.npy --reduce mean --memory 2GiB\n          \
                      spmill matmul users.npy items.npy --transpose-b --top-k 10 --exclude seen.spm -o best.csv"
    )]
    Matmul {
        /// The left matrix: edges, or any readable sparse or dense file
        a: PathBuf,
        /// The right matrix
        b: PathBuf,
        /// The result: .npy, .safetensors, .parquet or .csv; if it is sparse, .spm, .npz, .mtx or a table
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
        /// sum (or add), mean, min or max [default: sum]
        #[arg(long)]
        reduce: Option<Reduce>,
        /// Also write which entry gave each minimum or maximum, as int64 .npy
        #[arg(long, value_name = "FILE")]
        arg_output: Option<PathBuf>,
        /// Keep only these rows, in this order: a file of ids or a mask, or START:STOP
        #[arg(long, value_name = "FILE")]
        rows: Vec<PathBuf>,
        /// Multiply by the transpose of B, which compares the rows of A with the rows of B
        #[arg(long)]
        transpose_b: bool,
        #[command(flatten)]
        selecting: Selecting,
        #[command(flatten)]
        reading: Reading,
        #[command(flatten)]
        matching: Matching,
        #[command(flatten)]
        common: Common,
    },

    /// Spread features over a graph for some hops
    #[command(
        after_help = "Example: spmill propagate edges.txt x.npy -o hops --hops 3 --undirected"
    )]
    Propagate {
        /// The graph: edges (text, Parquet or an array), .npz, .mtx, .spm or an OGB folder
        graph: PathBuf,
        /// The features: an array or a table, with a row for each node
        x: PathBuf,
        /// The folder for hop_1.npy, hop_2.npy and so on
        #[arg(short, long, value_name = "DIR")]
        output: PathBuf,
        /// The number of hops or, with --tol, the most
        #[arg(long, value_name = "K")]
        hops: NonZero<u32>,
        /// sgc, sign, mean, appnp or label-prop [default: sgc]
        #[arg(long, value_name = "NAME")]
        recipe: Option<Recipe>,
        /// The hops to write: all, last, or a list such as 0-3 or 1,3 [default: all; last with a teleport]
        #[arg(long, value_name = "HOPS")]
        keep: Option<Keep>,
        /// none, sym, row, col, l2 or softmax; overrides the recipe
        #[arg(long)]
        norm: Option<Norm>,
        /// keep, add, fill, replace or remove; overrides the recipe
        #[arg(long, value_name = "RULE")]
        self_loops: Option<SelfLoops>,
        /// The share of X in each hop, from 0 to 1; overrides the recipe
        #[arg(long, value_name = "T")]
        teleport: Option<f64>,
        /// Cut each hop to these bounds; overrides the recipe
        #[arg(long, value_name = "LOW,HIGH", allow_hyphen_values = true, value_parser = bounds)]
        clamp: Option<[f64; 2]>,
        /// Reset these rows to X after each hop: a file of ids or a mask, or START:STOP
        #[arg(long, value_name = "FILE")]
        fixed: Vec<PathBuf>,
        /// Write sum.npy, the sum of hops 0 to K with these weights, or their `mean`
        #[arg(long, value_name = "W0,W1,...", allow_hyphen_values = true, value_parser = hop_weights)]
        weights: Option<HopWeights>,
        /// f16 or bf16: round each hop's operand to it, which halves what is held and moved
        #[arg(long, value_name = "TYPE")]
        hop_dtype: Option<Dtype>,
        /// Stop each column once a hop changes it by less than this in all, and write last.npy
        #[arg(long, value_name = "T")]
        tol: Option<f64>,
        /// Keep only these rows, in this order: a file of ids or a mask, or START:STOP
        #[arg(long, value_name = "FILE")]
        rows: Vec<PathBuf>,
        #[command(flatten)]
        reading: Reading,
        #[command(flatten)]
        matching: Matching,
        #[command(flatten)]
        common: Common,
    },

    /// Rank a graph's nodes by PageRank, plain or personalised
    #[command(after_help = "Example: spmill pagerank edges.txt -o ranks.npy --memory 2GiB")]
    Pagerank(PagerankArgs),

    /// Find a matrix's largest singular values, and their vectors
    #[command(after_help = "Example: spmill svd graph.spm -o factors --rank 64 --center")]
    Svd(SvdArgs),

    /// Add two sparse matrices, or two dense ones, broadcast as in NumPy
    #[command(after_help = "Example: spmill add cites.npz shares_author.npz -o related.npz")]
    Add(Pair),

    /// Multiply two sparse or two dense matrices value by value
    #[command(after_help = "Example: spmill mul x.npy scales.npy -o y.npy")]
    Mul(Pair),

    /// Give a sparse matrix's entries new weights, and keep some of them
    #[command(
        after_help = "Example: spmill map-entries graph.spm --expr 'value*scale[col]' --input scale=s.npy --top-k 32 -o scaled.spm"
    )]
    MapEntries(MapEntriesArgs),

    /// Take some rows and columns of a matrix
    #[command(
        after_help = "Example: spmill select graph.spm --sparse --rows train.npy --cols train.npy -o subgraph.spm"
    )]
    Select(SelectArgs),

    /// Run a TOML plan
    #[command(after_help = "Example: spmill run plan.toml --memory 8GiB")]
    Run(Plan),

    /// Show how a plan would run, and what it would cost
    #[command(after_help = "Example: spmill explain plan.toml --json")]
    Explain(Plan),

    /// Turn a sparse file into a store, which later jobs read without parsing or sorting
    #[command(after_help = "Example: spmill import edges.txt -o graph.spm --undirected")]
    Import {
        /// Any readable matrix. Several are joined, and a store that comes first is added to
        #[arg(required = true, value_name = "INPUT")]
        inputs: Vec<PathBuf>,
        /// The store: .spm
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
        /// raw, or zstd for a smaller file [default: raw]
        #[arg(long)]
        codec: Option<Codec>,
        #[command(flatten)]
        reading: Reading,
        #[command(flatten)]
        common: Common,
    },

    /// Write a matrix in the format that the output's name says
    #[command(after_help = "Example: spmill export graph.spm -o graph.npz")]
    Export {
        /// Any readable matrix
        input: PathBuf,
        /// .npz, .mtx, .smtx, .csv or .parquet for a sparse matrix; .npy, .safetensors, .parquet or .csv for a dense one
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
        #[command(flatten)]
        reading: Reading,
        #[command(flatten)]
        common: Common,
    },

    /// Make a random graph, or random features
    #[command(
        after_help = "Examples: spmill generate power-law --nodes 1000000 --edges 20000000 -o graph.spm\n          \
                            spmill generate normal --shape 1000000,128 -o x.npy"
    )]
    Generate {
        /// power-law, uniform or normal
        kind: Distribution,
        /// .spm, or any format that `export` writes
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
        /// A graph's nodes
        #[arg(long, value_name = "N", required_if_eq_any = [("kind", "power-law"), ("kind", "uniform")])]
        nodes: Option<u64>,
        /// A graph's entries
        #[arg(long, value_name = "E", required_if_eq_any = [("kind", "power-law"), ("kind", "uniform")])]
        edges: Option<u64>,
        /// The features' rows and columns
        #[arg(long, value_name = "R,C", value_delimiter = ',', required_if_eq("kind", "normal"))]
        shape: Option<Vec<u64>>,
        /// The seed [default: 0]
        #[arg(long, value_name = "S")]
        seed: Option<u64>,
        #[command(flatten)]
        common: Common,
    },

    /// Say what a file holds
    #[command(after_help = "Example: spmill info graph.spm --json")]
    Info {
        /// Any readable matrix
        path: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        reading: Reading,
        #[command(flatten)]
        budget: Budget,
    },

    /// Check a file: every checksum of a store
    #[command(after_help = "Example: spmill verify graph.spm")]
    Verify {
        /// Any readable matrix
        path: PathBuf,
        #[command(flatten)]
        reading: Reading,
        #[command(flatten)]
        budget: Budget,
    },

    /// List the processor and the GPUs
    #[command(after_help = "Example: spmill devices --json")]
    Devices {
        /// Check that each GPU gives the processor's bytes, and print what a bug report needs
        #[arg(long)]
        test: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },

    /// Time the disk, memory, the kernel and any GPU's link, and keep the rates for planning
    #[command(after_help = "Example: spmill calibrate /scratch")]
    Calibrate {
        /// A folder on the disk that jobs will use
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },

    /// Print the JSON Schema of plans, for an editor
    #[command(after_help = "Example: spmill schema > plan.schema.json")]
    Schema,

    /// Print a shell's completions for this program
    #[command(
        after_help = "Example: spmill completions fish > ~/.config/fish/completions/spmill.fish"
    )]
    Completions {
        /// The shell
        shell: Shell,
    },
}

#[derive(Args)]
pub struct Pair {
    /// The first matrix
    pub a: PathBuf,
    /// The second matrix
    pub b: PathBuf,
    /// The result
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Plan {
    /// The plan: a TOML file
    pub plan: PathBuf,
    /// Replace an input's path
    #[arg(long = "input", value_name = "NAME=PATH", value_parser = named_path)]
    pub inputs: Vec<(String, PathBuf)>,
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
