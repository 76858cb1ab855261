//! Every call that is particular to an operating system, behind functions with portable meanings.
//!
//! `posix` and `machine` have what every supported system shares. `linux` has the rest, and a port to
//! another system is a twin of that module with the same functions. Most of them are hints, which a
//! twin may implement by doing nothing. This layer knows nothing of the crate's own types.

mod linux;
mod machine;
mod posix;

pub use self::{linux::*, machine::*, posix::*};
