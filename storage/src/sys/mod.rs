//! Every call that is particular to an operating system, behind functions with portable meanings.
//!
//! `posix`, `machine` and `bus_errors` have what every supported system shares. The rest has two twins
//! with the same functions: `linux`, and `portable`, which serves macOS. Building with `SPMILL_SYS=portable`
//! forces the second on Linux, so that it can be tested there.
//! This layer knows nothing of the crate's own types.
//!
//! Syncing needs no twin. On macOS the standard library's `sync_all` and `sync_data` both ask for
//! `F_FULLFSYNC`, which empties the drive's own cache too, as `fsync` there does not.

mod bus_errors;
#[cfg(not(portable))]
mod linux;
mod machine;
#[cfg(portable)]
mod portable;
mod posix;

#[cfg(not(portable))]
use linux as system;
#[cfg(portable)]
use portable as system;

pub use self::{bus_errors::*, machine::*, posix::*, system::*};
