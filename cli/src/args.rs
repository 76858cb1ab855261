//! The command line. Every option is optional here, so that defaults live in the library and a plan's
//! settings stand unless they are overridden.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand};
use clap_complete::Shell;

use crate::{
    common::{Budget, Common, named_path},
    making::{ExportArgs, GenerateArgs, ImportArgs},
    multiplying::{MatmulArgs, PropagateArgs},
    reading::Reading,
    selecting::{MapEntriesArgs, SelectArgs},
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
    Matmul(MatmulArgs),

    /// Spread features over a graph for some hops
    #[command(
        after_help = "Example: spmill propagate edges.txt x.npy -o hops --hops 3 --undirected"
    )]
    Propagate(PropagateArgs),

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
    Import(ImportArgs),

    /// Write a matrix in the format that the output's name says
    #[command(after_help = "Example: spmill export graph.spm -o graph.npz")]
    Export(ExportArgs),

    /// Make a random graph, or random features
    #[command(
        after_help = "Examples: spmill generate power-law --nodes 1000000 --edges 20000000 -o graph.spm\n          \
                            spmill generate normal --shape 1000000,128 -o x.npy"
    )]
    Generate(GenerateArgs),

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
