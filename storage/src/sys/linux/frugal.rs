//! How the `spmill` program keeps its code and its heap small under a small budget.
//!
//! All of this acts on the whole process, so a library must not do it to its caller: unmapping code
//! loses breakpoints and patches, and the allocator's settings are the caller's to choose.

#![allow(unsafe_code)]

use std::{
    ffi::c_void,
    ops::Range,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::mappings::file_at;

/// The most code that touching one page brings in.
const PIECE: usize = 16 << 10;

static IS_PROGRAM: AtomicBool = AtomicBool::new(false);

/// The addresses of the program's code, once it has begun to economise.
static CODE: OnceLock<Range<usize>> = OnceLock::new();

/// Whether the size of the code and of the idle heap matters under a budget.
pub fn is_tight(budget: u64) -> bool {
    budget <= 512 << 20
}

/// Says that the process exists only to run the program. Without this, nothing else here has any effect.
pub fn claim_process() {
    IS_PROGRAM.store(true, Relaxed);
}

/// Makes the program take less memory from now on, at a small cost in page faults.
pub fn economise() {
    if IS_PROGRAM.load(Relaxed) {
        CODE.get_or_init(|| {
            let code = own_code().unwrap_or_default();
            split_mapping(&code);
            fix_allocator_thresholds();
            code
        });
        shed_code();
        trim_heap();
    }
}

/// Unmaps the code of earlier phases. Whatever is run again comes back.
pub fn shed_code() {
    if let Some(code) = CODE.get() {
        // SAFETY: the pages are a file's and are never written, so they come back as they were.
        unsafe { libc::madvise(code.start as *mut c_void, code.len(), libc::MADV_DONTNEED) };
    }
}

/// Gives back the free pages amid the heap, such as those that parsing or checking a long plan leaves.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    if CODE.get().is_some() {
        // SAFETY: it takes only an integer, and locks the arenas that it touches.
        unsafe { libc::malloc_trim(0) };
    }
}

/// Our executable segment, with the read-only one that linkers put just before it.
fn own_code() -> Option<Range<usize>> {
    let (code, path) = file_at(own_code as *const () as usize)?;
    let before = file_at(code.start - 1).filter(|(_, other)| *other == path);
    Some(before.map_or(code.start, |(before, _)| before.start)..code.end)
}

/// Around each page that is touched, the kernel maps from 64 KiB to 2 MiB more, but never past the end of
/// a mapping. A flag on every other piece makes each a mapping of its own. This flag changes nothing else,
/// since a core dump leaves out code anyway.
fn split_mapping(code: &Range<usize>) {
    let piece = PIECE.max(rustix::param::page_size());
    for start in code.clone().step_by(2 * piece).skip(1) {
        // SAFETY: this advice changes no byte.
        unsafe {
            libc::madvise(start as *mut c_void, piece.min(code.end - start), libc::MADV_DONTDUMP)
        };
    }
}

/// Once glibc has seen a large block freed, it raises these thresholds, and then keeps megabytes of freed
/// memory in each thread's arena. Setting them to their defaults stops that.
fn fix_allocator_thresholds() {
    #[cfg(target_env = "gnu")]
    for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it takes only integers, and locks the allocator.
        unsafe { libc::mallopt(threshold, 128 << 10) };
    }
}
