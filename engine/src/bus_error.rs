//! A mapped file that is cut short, or whose disk fails, raises `SIGBUS` where it is next touched.
//! The program turns that into an error. A library must leave signals to its caller.

#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_void},
    fs,
    io::{self, Write},
    mem, ptr,
    sync::Mutex,
};

/// Makes a fault in a mapped file end the process with status 1, and a message that names the file.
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
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let file = maps.lines().find_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&address).then_some(&line[line.find('/')?..])
    });
    let problem = "was cut short while the job was reading it, or its disk failed; run the job again once it is whole";
    writeln!(io::stderr(), "error: {} {problem}", file.unwrap_or("a mapped file")).ok();
    // SAFETY: it takes only an integer.
    unsafe { libc::_exit(1) }
}
