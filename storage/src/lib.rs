//! Bytes to tiles and back: the store, file formats, scratch, publishing and the external sort.
//!
//! This crate is a part of `spmill`, and only what that crate re-exports is stable.

mod array;
mod buffer;
mod cache;
pub mod checkpoint;
mod context;
pub mod dense;
mod entries;
mod envelope;
mod error;
mod file;
mod generate;
mod ids;
pub mod input;
pub mod npy;
mod output;
mod publish;
pub mod record;
mod sort;
mod sparse;
mod store;
mod table;
mod text;
mod worker_pool;

pub use buffer::{Buffer, reserve};
pub use context::{IoContext, NoProgress, Progress, Unit};
pub use error::{Error, Result};
pub use file::{Cursor, Disk, File, Window, free_bytes};
pub use generate::{generate_graph, normal};
pub use ids::{IdReader, IdWriter, Ids, Nodes, read_ids};
pub use output::{DenseFormat, EXPORTED, export, write_ids};
pub use publish::{Draft, folder_of};
pub use sort::{Record, Sorter};
pub use sparse::{Listed, sparsify, transpose};
pub use store::{Store, StoreReader, StoreWriter};

/// A short name for a long one.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}
