//! A library to preload, which makes one of the unmodified program's calls go wrong. It counts each
//! write, cut, sync, rename and deletion of a file, and each large allocation. It makes no real sync.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `FAKE_DISK` | A folder for its own use, on the program's file system. `calls` in it gets the count. |
//! | `FAKE_DISK_FAULT` | A kind of fault and the number of its call, from 0, as in `power 17` |
//! | `FAKE_DISK_LACKS` | What the file system does not offer, with commas between: `folder-sync`, `range-sync` or `mapping` |
//!
//! | Kind | What happens |
//! |---|---|
//! | `error` | The call fails. A write is torn, and a sync loses what it should have saved. |
//! | `full` | So does every write and allocation from there on |
//! | `kill` | The process ends, with status 137. A write is torn. |
//! | `power` | So does the machine, with any share of what was not synced. Past the last call, that is at exit. |
//! | `stop` | The process stops, until it is sent `SIGCONT` |

#![allow(unsafe_code, clippy::missing_safety_doc, reason = "each is the C library's function")]

mod unsynced;

use std::{
    cell::Cell,
    env,
    ffi::{CStr, OsStr, c_char, c_int, c_long, c_uint, c_void},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex},
};

use libc::{AT_FDCWD, EINVAL, EIO, ENODEV, ENOMEM, ENOSPC, syscall};
use unsynced::{Unsynced, named};

struct Disk {
    folder: PathBuf,
    fault: Option<(String, u64)>,
    calls: u64,
    unsynced: Unsynced,
}

static DISK: LazyLock<Mutex<Disk>> = LazyLock::new(|| {
    let folder = PathBuf::from(env::var_os("FAKE_DISK").expect("FAKE_DISK names a folder"));
    let fault = env::var("FAKE_DISK_FAULT").ok().map(|fault| {
        let (kind, call) = fault.split_once(' ').expect("a kind and a number");
        (kind.into(), call.parse().expect("a number"))
    });
    // SAFETY: the function takes nothing, and this library is never unloaded.
    unsafe { libc::atexit(at_exit) };
    Mutex::new(Disk { unsynced: Unsynced::new(&folder), folder, fault, calls: 0 })
});

thread_local! {
    /// Our own calls pass through.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

extern "C" fn at_exit() {
    INSIDE.set(true);
    let mut disk = DISK.lock().unwrap();
    if let Some(&(_, call)) = disk.fault.as_ref().filter(|(kind, _)| kind == "power") {
        disk.unsynced.lose(call);
    }
    fs::write(disk.folder.join("calls"), disk.calls.to_string()).unwrap();
}

/// Counts a call, and has `act` make it: whole, or as one that fails with `errno`.
fn call(
    errno: c_int,
    real: impl Fn() -> c_long,
    act: impl FnOnce(&mut Unsynced, bool) -> c_long,
) -> c_long {
    if INSIDE.replace(true) {
        return real();
    }
    let disk = &mut *DISK.lock().unwrap();
    let due = |(kind, at): &&(String, u64)| {
        *at == disk.calls || *at < disk.calls && kind == "full" && errno != EIO
    };
    let kind = disk.fault.as_ref().filter(due).map_or("", |(kind, _)| kind);
    // SAFETY: these take only integers.
    unsafe {
        if kind == "stop" {
            libc::raise(libc::SIGSTOP);
        }
        let fails = !matches!(kind, "" | "stop");
        let outcome = act(&mut disk.unsynced, fails);
        if kind == "power" {
            disk.unsynced.lose(disk.calls);
        }
        if matches!(kind, "kill" | "power") {
            libc::_exit(137);
        }
        disk.calls += 1;
        INSIDE.set(false);
        if fails { refuse(errno) } else { outcome }
    }
}

/// One that does nothing if it fails, and that `note` is told of beforehand if it does not.
fn whole(errno: c_int, real: impl Fn() -> c_long, note: impl FnOnce(&mut Unsynced)) -> c_long {
    call(errno, &real, |unsynced, fails| {
        if fails {
            return -1;
        }
        note(unsynced);
        real()
    })
}

/// Whether the file system is said not to offer a feature.
fn lacks(feature: &str) -> bool {
    env::var("FAKE_DISK_LACKS").is_ok_and(|lacked| lacked.split(',').any(|each| each == feature))
}

/// Sets `errno`, and returns what a call that fails does. It counts nothing.
fn refuse(errno: c_int) -> c_long {
    // SAFETY: `errno` is this thread's.
    unsafe { *libc::__errno_location() = errno };
    -1
}

unsafe fn path<'a>(text: *const c_char) -> &'a Path {
    // SAFETY: the caller's.
    OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()).as_ref()
}

/// Declares the C library's functions. Each passes its caller's arguments to the system as they are.
macro_rules! interpose {
    ($(fn $name:ident($($argument:ident: $Type:ty),+) -> $Result:ty $body:block)+) => {$(
        #[doc = concat!("`", stringify!($name), "`.")]
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        pub unsafe extern "C" fn $name($($argument: $Type),+) -> $Result {
            // SAFETY: the caller's.
            (unsafe { $body }) as $Result
        }
    )+};
}

interpose! {
    fn pwrite64(fd: c_int, bytes: *const c_void, len: usize, at: i64) -> isize {
        let write = |len: usize| syscall(libc::SYS_pwrite64, fd, bytes, len, at);
        call(ENOSPC, || write(len), |unsynced, fails| {
            unsynced.write(fd, at as u64..at as u64 + len as u64);
            write(if fails { len / 2 } else { len })
        })
    }

    fn ftruncate64(fd: c_int, len: i64) -> c_int {
        whole(EIO, || syscall(libc::SYS_ftruncate, fd, len), |unsynced| unsynced.write(fd, len as u64..u64::MAX))
    }

    fn fsync(fd: c_int) -> c_int {
        if lacks("folder-sync") && named(fd).is_dir() {
            return refuse(EINVAL) as c_int;
        }
        call(EIO, || 0, |unsynced, fails| {
            unsynced.sync(fd, fails);
            0
        })
    }

    fn fdatasync(fd: c_int) -> c_int {
        fsync(fd)
    }

    fn sync_file_range(fd: c_int, _at: i64, _len: i64, _flags: c_uint) -> c_int {
        if lacks("range-sync") {
            return refuse(EINVAL) as c_int;
        }
        call(EIO, || 0, |unsynced, fails| {
            if fails {
                unsynced.sync(fd, true);
            }
            0
        })
    }

    fn rename(from: *const c_char, to: *const c_char) -> c_int {
        let real = || syscall(libc::SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
        whole(ENOSPC, real, |unsynced| unsynced.rebind(&[path(from), path(to)]))
    }

    fn unlink(name: *const c_char) -> c_int {
        whole(EIO, || syscall(libc::SYS_unlinkat, AT_FDCWD, name, 0), |unsynced| unsynced.rebind(&[path(name)]))
    }

    fn mmap64(at: *mut c_void, len: usize, access: c_int, flags: c_int, fd: c_int, offset: i64) -> *mut c_void {
        let real = || syscall(libc::SYS_mmap, at, len, access as c_long, flags as c_long, fd as c_long, offset);
        if fd != -1 && flags & libc::MAP_SHARED != 0 && lacks("mapping") {
            return refuse(ENODEV) as *mut c_void;
        }
        let is_slot = fd == -1 && flags & libc::MAP_STACK == 0 && len >= 128 << 10;
        if is_slot { whole(ENOMEM, real, |_| {}) } else { real() }
    }
}
