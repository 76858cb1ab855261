//! `measure FILE COMMAND...` runs a command, and writes to a file what the kernel says that it used: its
//! peak resident memory in bytes, and its processor time in microseconds.
//!
//! A process starts with its parent's peak, so a test, which may hold gigabytes, cannot ask this itself.

use std::{
    env, fs, io, mem,
    os::unix::process::ExitStatusExt,
    process::{Command, ExitCode},
};

fn main() -> io::Result<ExitCode> {
    let arguments = Vec::from_iter(env::args_os());
    let [_, file, program, arguments @ ..] = &arguments[..] else {
        return Err(io::Error::other("usage: measure FILE COMMAND..."));
    };
    let status = Command::new(program).args(arguments).status()?;

    #[allow(unsafe_code)]
    // SAFETY: zeros are a valid `rusage`, and the call writes to nothing else.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let [user, system] =
        [usage.ru_utime, usage.ru_stime].map(|time| time.tv_sec * 1_000_000 + time.tv_usec);
    fs::write(file, format!("{} {}", usage.ru_maxrss << 10, user + system))?;

    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}
