//! Files, buffers and threads: positioned reads and writes, the page-cache policy, atomic
//! publication, and the errors and progress reports that all the layers above share.

mod buffer;
mod cache;
mod coverage;
mod disk_rates;
pub(crate) mod envelope;
mod error;
mod file;
pub(crate) mod file_lock;
mod listing;
mod path;
mod progress;
pub(crate) mod publish;
mod read_ahead;
pub mod tree;
pub(crate) mod worker_pool;

pub use self::{
    buffer::{Buffer, reserve},
    disk_rates::FileRates,
    error::{Error, Result},
    file::{Cursor, Disk, File, TRANSIT, Window, congruent_padding},
    path::{extension, fingerprint, folder_of, resolved},
    progress::{NoProgress, Progress, Unit},
    publish::Draft,
};
pub(crate) use self::{
    coverage::Coverage,
    file::{Congruent, SECTOR, WriteObserver},
    listing::FolderListing,
    read_ahead::ReadAhead,
    worker_pool::WorkerPool,
};
