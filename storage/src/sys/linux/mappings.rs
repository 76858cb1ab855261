//! The files that the process has mapped: inputs, which can fail under it, and its own code.

#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_void},
    fs,
    io::{self, Write},
    mem,
    ops::Range,
    ptr,
    sync::Mutex,
};

/// The addresses and the path of the file that is mapped at `address`.
pub(super) fn file_at(address: usize) -> Option<(Range<usize>, String)> {
    String::from_utf8_lossy(&fs::read("/proc/self/maps").ok()?).lines().find_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&address).then_some((range, line[line.find('/')?..].into()))
    })
}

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
    let file = file_at(address).map_or("a mapped file".into(), |(_, path)| path);
    let problem = "was cut short while the job was reading it, or its disk failed; run the job again once it is whole";
    writeln!(io::stderr(), "error: {file} {problem}").ok();
    // SAFETY: it takes only an integer.
    unsafe { libc::_exit(1) }
}
