//! Bytes to tiles and back: the store, file formats, scratch, checkpoints and the external sort.
//!
//! The modules are layers, and each imports only those that are listed before it.
//!
//! | Module | What it holds |
//! |---|---|
//! | `sys` | Every call that is particular to an operating system |
//! | `io` | Files, buffers, the page-cache policy, atomic publication, errors and progress |
//! | `checkpoint` | The journal, its scopes, and the records of finished jobs |
//! | `sort` | The external sort, and the distribution of messages to buckets |
//! | `entries` | Streams of a sparse matrix's entries, which join the formats to the store |
//! | `store` | The `.spm` format |
//! | `dense` | Dense matrices in files or in memory |
//! | `text`, `table` | Rows, fields and cells of text and Parquet |
//! | `ids` | Lists of node ids: saving them, and matching two of them |
//! | `formats` | One module for each input format |
//! | `import`, `export` | Any source of entries to a store, and results to other programs' formats |
//! | `generate` | Random graphs and matrices |
//! | `input` | Opening a path, whatever its format |
//!
//! This crate is a part of `spmill`, and only what that crate re-exports is stable.

pub mod checkpoint;
pub mod dense;
mod entries;
mod export;
mod formats;
mod generate;
mod ids;
mod import;
pub mod input;
pub mod io;
mod sort;
mod store;
pub mod sys;
mod table;
mod text;

pub use checkpoint::{IoContext, job_record as record};
#[cfg(feature = "parquet")]
pub use export::write_id_table;
pub use export::{DenseFormat, EXPORTED, export, export_with_ids, write_ids};
pub use formats::npy;
pub use generate::{generate_graph, normal};
pub use ids::{
    AxesIds, IdLookup, IdReader, IdWriter, Ids, Nodes, Positions, read_ids, saved as saved_ids,
};
pub use import::{Listed, renumber, sparsify, transpose};
pub use io::{
    Buffer, Cursor, Disk, Draft, Error, File, NoProgress, Progress, Result, Unit, Window,
    congruent_padding, fingerprint, folder_of, reserve,
};
pub use sort::{Distributor, Messages, Record, Sorter};
pub use store::{Store, StoreReader, StoreWriter};
