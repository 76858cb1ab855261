//! Vector clocks: what is certain to have finished before something else starts.
//!
//! A stream runs its operations in order, so any set of finished operations is a count for each
//! stream. An operation's clock is fixed when it is enqueued, by the waits that the program made.
//! It never depends on the order in which work happens to run.

use std::fmt;

/// How many operations of each stream have finished.
#[derive(Clone, Debug, Default)]
pub struct Clock(Vec<u64>);

impl Clock {
    pub fn of(&self, stream: usize) -> u64 {
        self.0.get(stream).copied().unwrap_or(0)
    }

    pub fn tick(&mut self, stream: usize) {
        self.widen(stream + 1);
        self.0[stream] += 1;
    }

    /// Adds whatever `other` holds.
    pub fn join(&mut self, other: &Self) {
        self.widen(other.0.len());
        for (ours, &theirs) in self.0.iter_mut().zip(&other.0) {
            *ours = theirs.max(*ours);
        }
    }

    /// Keeps only what `other` holds too.
    pub fn meet(&mut self, other: &Self) {
        for (stream, ours) in self.0.iter_mut().enumerate() {
            *ours = other.of(stream).min(*ours);
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().enumerate().all(|(stream, &theirs)| theirs <= self.of(stream))
    }

    pub fn includes(&self, operation: &Operation) -> bool {
        operation.index() < self.of(operation.stream)
    }

    fn widen(&mut self, streams: usize) {
        self.0.resize(streams.max(self.0.len()), 0);
    }
}

/// A copy or launch, and its place in the order of things.
#[derive(Debug)]
pub struct Operation {
    pub name: String,
    /// Streams are numbered from 0 as they are created, on any device.
    pub stream: usize,
    pub device: usize,
    /// What must finish before it starts.
    pub after: Clock,
}

impl Operation {
    fn index(&self) -> u64 {
        self.after.of(self.stream)
    }

    pub fn is_ordered_with(&self, other: &Self) -> bool {
        self.after.includes(other) || other.after.includes(self)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, stream, device, .. } = self;
        write!(f, "{name} (operation {} of stream {stream}, on device {device})", self.index())
    }
}
