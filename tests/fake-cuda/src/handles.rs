//! The opaque names by which a program holds streams, events, modules and functions.
//!
//! No handle is issued twice in a process, so one that is stale, of the wrong sort or from another
//! context is never mistaken for a live one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Error, Kind, Result};

/// A `CUstream`, `CUevent`, `CUmodule` or `CUfunction`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

/// The live objects of one sort.
pub struct Table<T> {
    sort: &'static str,
    live: HashMap<Handle, T>,
}

impl<T> Table<T> {
    pub fn new(sort: &'static str) -> Self {
        Self { sort, live: HashMap::new() }
    }

    pub fn insert(&mut self, object: T) -> Handle {
        // Small numbers name the default streams.
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let handle = Handle(NEXT.fetch_add(0x10, Ordering::Relaxed));
        self.live.insert(handle, object);
        handle
    }

    pub fn get(&self, handle: Handle) -> Result<&T> {
        self.live.get(&handle).ok_or_else(|| dead(self.sort, handle))
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T> {
        self.live.get_mut(&handle).ok_or_else(|| dead(self.sort, handle))
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.live.remove(&handle).ok_or_else(|| dead(self.sort, handle))
    }
}

fn dead(sort: &str, handle: Handle) -> Error {
    Kind::Misuse.because(format!("{:#x} is not a live {sort}", handle.0))
}
