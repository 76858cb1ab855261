//! The speed of memory, which NumPy is too slow to measure.

#![allow(unsafe_code)]

use std::{hint::black_box, slice, thread};

/// Reads `len` words once, in order, on `threads` threads: the fastest that memory can be read.
///
/// # Safety
/// There are `len` words at `words`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spmill_scan(words: *const u64, len: usize, threads: usize) {
    // SAFETY: the caller's.
    let words = unsafe { slice::from_raw_parts(words, len) };
    thread::scope(|scope| {
        for share in words.chunks(len.div_ceil(threads)) {
            scope.spawn(|| black_box(share.iter().fold(0, |sum: u64, word| sum ^ word)));
        }
    });
}
