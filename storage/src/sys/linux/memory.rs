//! Hints about the process's memory mappings.

#![allow(unsafe_code)]

use std::io;

use memmap2::{Advice, Mmap, MmapMut};
use rustix::mm::{Advice::LinuxHugepage, madvise};

/// Hints that an anonymous mapping should be backed by huge pages.
pub fn prefer_huge_pages(map: &MmapMut) {
    map.advise(Advice::HugePage).ok();
}

/// Hints that all of a vector's capacity should be backed by huge pages.
pub fn prefer_huge_pages_for_vec<T>(values: &mut Vec<T>) {
    let start = values.as_mut_ptr().cast::<u8>();
    let len = values.capacity() * size_of::<T>();
    // The advice covers the whole first page, so that the allocator's mapping stays in one piece.
    let before = start.addr() % rustix::param::page_size();
    // SAFETY: this advice changes no byte, and the pages are mapped.
    unsafe { madvise(start.wrapping_sub(before).cast(), before + len, LinuxHugepage) }.ok();
}

/// Reads in all the pages of a mapped file now, so that a failed read is an error and not a signal.
/// Where the system cannot do that, the pages come in as they are touched.
pub fn populate(map: &Mmap) -> io::Result<()> {
    match map.advise(Advice::PopulateRead) {
        // Linux has had this advice since 5.14.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        outcome => outcome,
    }
}
