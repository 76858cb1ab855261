//! Binary search over a range of numbers.

use std::{convert::Infallible, ops::Range};

/// Finds by binary search the first index in `range` at which a monotonic predicate holds. Returns
/// the range's end if it never does.
pub fn first_where(range: Range<u64>, holds: impl Fn(u64) -> bool) -> u64 {
    let Ok(first) = try_first_where(range, |at| Ok::<_, Infallible>(holds(at)));
    first
}

/// As [`first_where`], for a predicate that may fail.
pub fn try_first_where<E>(
    range: Range<u64>,
    mut holds: impl FnMut(u64) -> Result<bool, E>,
) -> Result<u64, E> {
    let (mut low, mut high) = (range.start, range.end);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if holds(middle)? { (low, middle) } else { (middle + 1, high) };
    }
    Ok(low)
}
