//! The opaque names by which a program holds streams, events, modules and functions.
//!
//! No handle is issued twice in a process, so one that is stale or of the wrong sort is never
//! mistaken for a live one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::wrong_device;
use crate::{Error, Kind, Result};

/// A `CUstream`, `CUevent`, `CUmodule` or `CUfunction`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl Handle {
    /// Whether it is null, `CU_STREAM_LEGACY` or `CU_STREAM_PER_THREAD`.
    pub(crate) fn is_default_stream(self) -> bool {
        self.0 <= 2
    }
}

/// The live objects of one sort, each with the device that owns it.
pub struct Table<T> {
    sort: &'static str,
    live: HashMap<Handle, (usize, T)>,
}

impl<T> Table<T> {
    pub fn new(sort: &'static str) -> Self {
        Self { sort, live: HashMap::new() }
    }

    pub fn insert(&mut self, owner: usize, object: T) -> Handle {
        // Small numbers name the default streams.
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let handle = Handle(NEXT.fetch_add(0x10, Ordering::Relaxed));
        self.live.insert(handle, (owner, object));
        handle
    }

    pub fn get(&self, handle: Handle) -> Result<&T> {
        self.live.get(&handle).map(|(_, object)| object).ok_or_else(|| dead(self.sort, handle))
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T> {
        self.live.get_mut(&handle).map(|(_, object)| object).ok_or_else(|| dead(self.sort, handle))
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.live.remove(&handle).map(|(_, object)| object).ok_or_else(|| dead(self.sort, handle))
    }

    pub fn remove_all(&mut self, device: usize) {
        self.live.retain(|_, (owner, _)| *owner != device);
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub fn owner(&self, handle: Handle) -> Result<usize> {
        self.live.get(&handle).map(|&(owner, _)| owner).ok_or_else(|| dead(self.sort, handle))
    }

    /// Only `device`'s own objects may be `used`, such as "launched on a stream", of that device.
    pub fn check_owner(&self, handle: Handle, device: usize, used: &str) -> Result {
        match self.owner(handle)? {
            owner if owner == device => Ok(()),
            owner => {
                Err(wrong_device(format!("{} {:#x}", self.sort, handle.0), owner, used, device))
            }
        }
    }
}

fn dead(sort: &str, handle: Handle) -> Error {
    Kind::Misuse.because(format!("{:#x} is not a live {sort}", handle.0))
}
