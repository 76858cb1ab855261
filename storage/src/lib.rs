//! Bytes to tiles and back: the store, file formats, scratch, publishing and the external sort.
//!
//! This crate is a part of `spmill`, and only what that crate re-exports is stable.

mod buffer;
mod error;
mod file;
pub mod npy;
mod publish;
mod site;

pub use buffer::Buffer;
pub use error::{Error, Result};
pub use file::{Cursor, Disk, File, Window};
pub use publish::{Staged, folder_of};
pub use site::{Progress, Site, Unit, Unwatched};
