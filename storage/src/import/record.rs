//! The records in which entries go through the sort, with weights or without.

use bytemuck::{Pod, Zeroable};

use crate::{entries::Entry, sort::Record};

pub(super) trait EntryRecord: Record {
    fn new(entry: Entry) -> Self;
    fn entry(self) -> Entry;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Unweighted(u64);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Weighted {
    pub key: u64,
    pub weight: f64,
}

impl Record for Unweighted {
    fn key(&self) -> u64 {
        self.0
    }
}

impl Record for Weighted {
    fn key(&self) -> u64 {
        self.key
    }
}

impl EntryRecord for Unweighted {
    fn new(entry: Entry) -> Self {
        Self(entry.key())
    }

    fn entry(self) -> Entry {
        Entry::at(self.0, 1.0)
    }
}

impl EntryRecord for Weighted {
    fn new(entry: Entry) -> Self {
        Self { key: entry.key(), weight: entry.weight }
    }

    fn entry(self) -> Entry {
        Entry::at(self.key, self.weight)
    }
}
