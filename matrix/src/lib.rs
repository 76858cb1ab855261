//! The types that spmill's crates share: element types, sizes, splits and tile views.
//!
//! This crate is a part of `spmill`, and only what that crate re-exports is stable.

#![forbid(unsafe_code)]

mod block;
mod bytes;
mod csr;
mod element;
pub mod footprint;
mod formula;
mod front_end;
mod names;
mod options;
mod reading;
mod search;
mod shape;
mod slab;
mod split;
mod stats;
mod tile;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use block::{Block, BlockMut};
pub use bytes::Bytes;
pub use csr::{Csr, Offset, Offsets};
pub use element::{Element, Number, Real};
pub use formula::{Formula, Node, Register};
pub use front_end::FrontEnd;
pub use half::{bf16, f16};
pub use names::{nearest, unknown};
pub use options::{Codec, Distribution, Dtype, Duplicates, Norm, Reduce, SelfLoops};
pub use reading::{Column, Fields, Kind, Reading, Relabel, Role, UnknownIds};
pub use search::{first_where, try_first_where};
pub use shape::Shape;
pub use slab::{Listing, Slab};
pub use split::Split;
pub use stats::{SparseStats, StatsBuilder, mix};
pub use tile::{Entries, Runs, long_rows, segments_of};

/// A row is cut every this many entries from its start, and each segment is summed on its own.
/// It is part of the result's definition: changing it changes the bits.
pub const SEGMENT: usize = 256;

/// The most rows or columns that a matrix can have.
pub const MAX_AXIS: u64 = u32::MAX as u64;

/// Bytes in a cache line, the unit in which memory is gathered.
pub const LINE: usize = 64;

/// Locks a mutex and ignores poisoning. The panic that poisoned it reaches the caller when its
/// thread is joined.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The number of segments, and so of accumulators, in a row of `degree` entries. An empty row has
/// one.
pub fn segments(degree: u64) -> u64 {
    degree.div_ceil(SEGMENT as u64).max(1)
}
