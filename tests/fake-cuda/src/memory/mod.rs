//! Device and pinned memory, and the record of who touched which bytes.

pub mod device;
mod footprint;
mod history;
mod mapping;
pub mod pinned;

use std::ops::Range;

/// Fills memory that holds nothing yet. As a float of any width it is a NaN, and as an index it
/// is out of bounds.
const POISON: u8 = 0xff;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

impl Access {
    fn verb(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
        }
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> Option<Range<usize>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|shared| !shared.is_empty())
}
