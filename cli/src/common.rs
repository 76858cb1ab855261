//! The options that commands share: resources, chunks and outputs.

use std::{num::NonZero, path::PathBuf};

use clap::Args;
use spmill::{Bytes, Device, Dtype, Format, Shard};

#[derive(Args)]
#[command(next_help_heading = "Resources")]
pub struct Budget {
    /// Peak resident memory of the whole process, such as 2GiB [default: half of what is free]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Bytes>,
    /// How much of the system's file cache to count on and fill [default: what is free]
    #[arg(long, value_name = "SIZE")]
    pub page_cache: Option<Bytes>,
    /// Threads that compute [default: one a core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZero<usize>>,
    /// The folder for scratch and the job's record [default: .spmill beside the output]
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
}

/// What every command that computes takes.
#[derive(Args)]
pub struct Common {
    #[command(flatten)]
    pub budget: Budget,
    /// auto, cpu, cuda for every GPU, or a list such as cuda:0,1 [default: auto]
    #[arg(long, help_heading = "Resources")]
    pub device: Option<Device>,
    /// The most GPU memory to allocate [default: nearly all that is free]
    #[arg(long, value_name = "SIZE", help_heading = "Resources")]
    pub device_memory: Option<Bytes>,
    /// What a GPU's link carries each way, such as 25GB/s. With --device-memory, it stands in for a GPU under --explain
    #[arg(long, value_name = "RATE", help_heading = "Resources", value_parser = rate)]
    pub link_rate: Option<Bytes>,
    /// CUDA streams that run kernels [default: 4]
    #[arg(long, value_name = "N", help_heading = "Resources")]
    pub streams: Option<NonZero<usize>>,

    /// Row blocks of the left matrix
    #[arg(long, value_name = "N", help_heading = "Chunks (chosen by cost unless given)")]
    pub row_chunks: Option<NonZero<u64>>,
    /// Panels of the right matrix's columns
    #[arg(long, value_name = "N", help_heading = "Chunks (chosen by cost unless given)")]
    pub col_chunks: Option<NonZero<u64>>,
    /// Blocks of the shared dimension
    #[arg(long, value_name = "N", help_heading = "Chunks (chosen by cost unless given)")]
    pub inner_chunks: Option<NonZero<u64>>,

    /// The type of the result: f16, bf16, f32 or f64 [default: that of the input]
    #[arg(long, value_name = "TYPE", help_heading = "Output")]
    pub dtype: Option<Dtype>,
    /// raw, for a dense result's values in C order with no header [default: as the name says]
    #[arg(long, help_heading = "Output")]
    pub format: Option<Format>,
    /// Do one share of the job, as the I-th of N processes that see the same files, from 0
    #[arg(long, value_name = "I/N", help_heading = "Resources")]
    pub shard: Option<Shard>,
    /// Replace another job's result, and start afresh
    #[arg(long, help_heading = "Output")]
    pub overwrite: bool,
    /// Replace a result whose job or inputs have changed, but resume this job's own work
    #[arg(long, help_heading = "Output", conflicts_with = "overwrite")]
    pub update: bool,
    /// Write a store's ids in a table of results, and any ids in a CSV file of edges
    #[arg(long, help_heading = "Output")]
    pub with_ids: bool,
    /// Write the time, memory, traffic, chunks and busy stages of the run as JSON
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub report: Option<PathBuf>,
    /// Write a JSON trace that Perfetto opens, with a lane for each stage, worker and CUDA stream
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub trace: Option<PathBuf>,
    /// Draw the tiling and the timeline as SVG
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub picture: Option<PathBuf>,
    /// Print the schedule and its cost, and stop
    #[arg(long, help_heading = "Output")]
    pub explain: bool,
    /// Print the explanation, or the report, as JSON
    #[arg(long, help_heading = "Output")]
    pub json: bool,
    /// Print the job as a TOML plan, and stop
    #[arg(long, help_heading = "Output", conflicts_with = "explain")]
    pub print_plan: bool,
}

fn rate(text: &str) -> Result<Bytes, &'static str> {
    let rate = text.trim_end_matches("/s").parse().ok();
    rate.filter(|&Bytes(rate)| rate > 0).ok_or("write a rate such as 25GB/s")
}

/// Reads `NAME=PATH`.
pub fn named_path(text: &str) -> Result<(String, PathBuf), &'static str> {
    text.split_once('=')
        .map(|(name, path)| (name.into(), path.into()))
        .ok_or("write it as NAME=PATH")
}
