//! Races between operations: two that nothing orders share a byte, and one of them writes it.
//!
//! The test is symmetric, so it does not matter which of the two is recorded first.

use std::ops::Range;
use std::sync::Arc;

use super::{Access, overlap};
use crate::clock::{Clock, Operation};
use crate::{Kind, Result};

/// The bytes of one allocation that an operation reads, or those that it writes.
pub struct Use {
    pub operation: Arc<Operation>,
    pub access: Access,
    /// Ascending and disjoint.
    pub ranges: Vec<Range<usize>>,
}

/// The uses of one allocation that could still race with something.
#[derive(Default)]
pub struct History(Vec<Use>);

impl History {
    /// Checks and remembers `new`, and forgets the operations in `settled`.
    pub fn record(&mut self, new: Use, settled: &Clock) -> Result {
        self.0.retain(|old| !settled.includes(&old.operation));
        for old in &self.0 {
            let harmless = (old.access, new.access) == (Access::Read, Access::Read)
                || Arc::ptr_eq(&old.operation, &new.operation)
                || old.operation.is_ordered_with(&new.operation);
            if !harmless && let Some(bytes) = first_overlap(&old.ranges, &new.ranges) {
                let [old, new] =
                    [old, &new].map(|u| format!("{} {}", u.operation, u.access.verb()));
                let details = format!("in either order, {old} and {new} bytes {bytes:?}");
                return Err(Kind::Race.because(details));
            }
        }
        self.0.push(new);
        Ok(())
    }

    /// An operation that used the allocation and is not in `known`.
    pub fn in_flight(&self, known: &Clock) -> Option<&Operation> {
        self.0.iter().map(|old| &*old.operation).find(|operation| !known.includes(operation))
    }
}

fn first_overlap(mut a: &[Range<usize>], mut b: &[Range<usize>]) -> Option<Range<usize>> {
    loop {
        let (x, y) = (a.first()?, b.first()?);
        match overlap(x, y) {
            Some(bytes) => return Some(bytes),
            None if x.end <= y.start => a = &a[1..],
            None => b = &b[1..],
        }
    }
}
