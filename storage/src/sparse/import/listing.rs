//! Entries on their way through the sort, with weights or without.

use bytemuck::{Pod, Zeroable};

use crate::{Record, entries::Entry};

pub(super) trait Listing: Record {
    fn new(entry: Entry) -> Self;
    fn entry(self) -> Entry;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Plain(u64);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Weighted(pub u64, pub f64);

impl Record for Plain {
    fn key(&self) -> u64 {
        self.0
    }
}

impl Record for Weighted {
    fn key(&self) -> u64 {
        self.0
    }
}

impl Listing for Plain {
    fn new(entry: Entry) -> Self {
        Self(entry.key())
    }

    fn entry(self) -> Entry {
        Entry::at(self.0, 1.0)
    }
}

impl Listing for Weighted {
    fn new(entry: Entry) -> Self {
        Self(entry.key(), entry.weight)
    }

    fn entry(self) -> Entry {
        Entry::at(self.0, self.1)
    }
}
