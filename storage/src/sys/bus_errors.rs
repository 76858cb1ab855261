//! What the program does when a mapped input fails under it.

#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_void},
    io::{self, Write},
    mem, ptr,
    sync::Mutex,
};

use super::system::path_mapped_at;

/// A mapped file that is cut short, or whose disk fails, raises `SIGBUS` where it is next touched. This
/// makes that end the process with status 1, and a message that names the file. It is for the
/// program alone: a library must leave signals to its caller.
pub fn report_bus_errors() {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that its flag says.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (report as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
    }
}

/// A fault comes from the very instruction that touched the mapping, which is never inside the
/// allocator, so this may allocate. To the job, ending here is the same as a kill.
extern "C" fn report(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    static FIRST: Mutex<()> = Mutex::new(());
    let _first = FIRST.lock();
    // SAFETY: the system passes a valid description, and that of this signal has an address.
    let address = unsafe { (*info).si_addr() }.addr();
    let file = path_mapped_at(address).unwrap_or("a mapped file".into());
    let problem = "was cut short while the job was reading it, or its disk failed; run the job again once it is whole";
    writeln!(io::stderr(), "error: {file} {problem}").ok();
    // SAFETY: it takes only an integer.
    unsafe { libc::_exit(1) }
}
