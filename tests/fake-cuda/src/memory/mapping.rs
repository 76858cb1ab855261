//! Pages that are mapped twice: once for the program, where ranges can be made to trap, and once
//! for the driver, where nothing does.
//!
//! The hardware protects whole pages. A fault inside a trap ends the process with its report; a
//! fault on a trap's neighbour opens that page, so a later early read there finds only poison. A
//! system call does not fault on a closed page, but fails with `EFAULT`.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{mem, ptr, slice};

use crate::Violation;

const OPEN: c_int = libc::PROT_READ | libc::PROT_WRITE;

pub struct Trap {
    pub bytes: Range<usize>,
    /// Written in advance, because a signal handler cannot allocate.
    pub report: String,
}

/// The program's side of a live [`Mapping`].
struct Watched {
    addresses: Range<usize>,
    traps: Vec<Trap>,
}

static WATCHED: Mutex<Vec<Watched>> = Mutex::new(Vec::new());
static EARLIER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

fn watched() -> MutexGuard<'static, Vec<Watched>> {
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Mapping {
    program: *mut c_void,
    driver: *mut c_void,
    len: usize,
}

// SAFETY: a mapping belongs to the process, not to the thread that made it.
unsafe impl Send for Mapping {}

impl Mapping {
    pub fn new(len: usize) -> Option<Self> {
        EARLIER_HANDLER.get_or_init(install_handler);
        // SAFETY: the system chooses both addresses, so nothing is replaced. Remapping none of a
        // shared mapping maps its pages a second time.
        let (program, driver) = unsafe {
            let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
            let program = libc::mmap(ptr::null_mut(), len, OPEN, flags, -1, 0);
            if program == libc::MAP_FAILED {
                return None;
            }
            let driver = libc::mremap(program, 0, len, libc::MREMAP_MAYMOVE);
            if driver == libc::MAP_FAILED {
                libc::munmap(program, len);
                return None;
            }
            (program, driver)
        };
        let start = program.expose_provenance();
        watched().push(Watched { addresses: start..start + len, traps: Vec::new() });
        Some(Self { program, driver, len })
    }

    /// Where the program finds the bytes.
    pub fn address(&self) -> *mut u8 {
        self.program.cast()
    }

    /// Bytes that the program has lent to the driver.
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the range is mapped, and a correct program does not write what it has lent.
        unsafe { slice::from_raw_parts(self.start_of(&range), range.len()) }
    }

    /// Bytes that the program has lent to the driver for writing.
    pub fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: the range is mapped, and a correct program does not touch what it has so lent.
        unsafe { slice::from_raw_parts_mut(self.start_of(&range), range.len()) }
    }

    /// Replaces the traps.
    pub fn set_traps(&mut self, traps: Vec<Trap>) {
        let (start, mut watched) = (self.program.addr(), watched());
        let ours = watched.iter_mut().find(|w| w.addresses.start == start).expect("it is live");
        for old in mem::replace(&mut ours.traps, traps) {
            ours.protect(&old.bytes, OPEN);
        }
        for new in &ours.traps {
            ours.protect(&new.bytes, libc::PROT_NONE);
        }
    }

    fn start_of(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len);
        self.driver.cast::<u8>().wrapping_add(range.start)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        watched().retain(|watched| watched.addresses.start != self.program.addr());
        // SAFETY: `new` made both mappings, and no slice of them outlives `self`.
        unsafe {
            libc::munmap(self.program, self.len);
            libc::munmap(self.driver, self.len);
        }
    }
}

impl Watched {
    /// Sets the protection of every page that holds one of `bytes`.
    fn protect(&self, bytes: &Range<usize>, protection: c_int) {
        // SAFETY: a mapping is live while it is watched. It starts on a page and holds `bytes`.
        let status = unsafe {
            let first = bytes.start - bytes.start % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let page = ptr::with_exposed_provenance_mut(self.addresses.start + first);
            libc::mprotect(page, bytes.end - first, protection)
        };
        assert_eq!(status, 0, "pinned pages cannot be protected");
    }
}

/// Installs [`on_fault`], and returns the handler that it replaces.
fn install_handler() -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`, and `on_fault` has the signature of `SA_SIGINFO`.
    unsafe {
        let [mut ours, mut earlier]: [libc::sigaction; 2] = mem::zeroed();
        ours.sa_sigaction = on_fault as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &ours, &mut earlier);
        earlier
    }
}

/// Returning from here tries the access again.
extern "C" fn on_fault(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the information for a `SIGSEGV` holds an address.
    let address = unsafe { info.si_addr() }.addr();
    // This thread cannot hold the lock already: no holder touches the program's side of a mapping.
    let watched = watched();
    let Some(mapping) = watched.iter().find(|w| w.addresses.contains(&address)) else {
        // A real crash, which belongs to whoever handled those before.
        // SAFETY: the system itself filled in this `sigaction`.
        unsafe { libc::sigaction(signal, EARLIER_HANDLER.wait(), ptr::null_mut()) };
        return;
    };
    let offset = address - mapping.addresses.start;
    match mapping.traps.iter().find(|trap| trap.bytes.contains(&offset)) {
        // SAFETY: the buffer is a live string, and both calls may be made in a signal handler.
        Some(Trap { report, .. }) => unsafe {
            libc::write(libc::STDERR_FILENO, report.as_ptr().cast(), report.len());
            libc::_exit(Violation::EXIT_STATUS)
        },
        None => mapping.protect(&(offset..offset + 1), OPEN),
    }
}
