//! The built library, loaded through cudarc by a child process, under each environment variable.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};
use std::{env, fs, ptr, thread};

use cudarc::driver::result::{self, DriverError, ctx, event, module, primary_ctx, stream};
use cudarc::driver::sys;
use serde_json::json;

use crate::rig::{INCREMENT, Pinned, bytes_of};

/// Runs one of the ignored tests below as a child.
fn run(program: &str, settings: &[(&str, &str)]) -> Output {
    let this = env::current_exe().unwrap();
    let mut child = Command::new(&this);
    child.args(["--exact", &format!("process::{program}"), "--ignored", "--nocapture"]);
    child.env_clear().env("LD_LIBRARY_PATH", this.parent().unwrap()).env("CHILD", "");
    child.envs(settings.iter().map(|(name, value)| (format!("FAKE_CUDA_{name}"), value)));
    child.output().unwrap()
}

#[track_caller]
fn assert_ends(output: &Output, status: i32, words: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && stderr.contains(words), "{output:?}");
}

#[test]
fn a_correct_program_passes_and_is_logged() {
    let log = tempfile::NamedTempFile::new().unwrap();
    for seed in ["0", "1", "2", "3"] {
        let settings = [("SEED", seed), ("BUDGET", "32"), ("LOG", log.path().to_str().unwrap())];
        assert_ends(&run("pipeline", &settings), 0, "Fake CUDA device");
        let counts: serde_json::Value = serde_json::from_slice(&fs::read(&log).unwrap()).unwrap();
        let mut expected = json!({
            "launches": 1, "bytes_uploaded": 16, "bytes_downloaded": 16, "peak_device_bytes": 32,
            "pinned_bytes": 32, "streams_used": 3, "leaked_allocations": 0,
        });
        expected["devices"] = json!([expected]);
        for (key, count) in [
            ("calls", CALLS),
            ("contexts", 1),
            ("modules", 1),
            ("streams", 3),
            ("device_allocations", 1),
            ("pinned_allocations", 1),
            ("host_waits", 1),
            ("context_waits", 0),
        ] {
            expected[key] = count.into();
        }
        assert_eq!(counts, expected);
    }
}

#[test]
fn threads_drive_devices_of_their_own_and_each_is_logged() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let (memory, path) = (("MEMORY", "100,300,200"), log.path().to_str().unwrap());
    for seed in ["0", "1", "2", "3"] {
        let settings = [("SEED", seed), memory, ("BUDGET", "4,8,12"), ("LOG", path)];
        assert_ends(&run("every_device", &settings), 0, "device 1 has 300 bytes free");
        let counts: serde_json::Value = serde_json::from_slice(&fs::read(&log).unwrap()).unwrap();
        for (key, each) in [
            ("launches", [ROUNDS; 3]),
            ("bytes_uploaded", [4, 8, 12].map(|bytes| bytes * ROUNDS)),
            ("bytes_downloaded", [4, 8, 12].map(|bytes| bytes * ROUNDS)),
            ("peak_device_bytes", [4, 8, 12]),
        ] {
            assert_eq!([0, 1, 2].map(|device| &counts["devices"][device][key]), each, "{key}");
            assert_eq!(counts[key], each.iter().sum::<u32>(), "{key}");
        }
    }

    assert_ends(&run("every_device", &[memory, ("BUDGET", "8")]), 86, "allowed on device 2");
    let short = run("every_device", &[memory, ("REAL_MEMORY", "4,7,12")]);
    assert_ends(&short, 101, "device 1 has 300 bytes free");
    assert_ends(&short, 101, "CUDA_ERROR_OUT_OF_MEMORY");
    assert_ends(&run("unportable", &[memory]), 86, "fake-cuda: wrong device: the unportable");
}

#[test]
fn violations_end_the_process() {
    for (setting, report) in [
        (("DROP_WAIT", "upload"), "fake-cuda: race: "),
        (("DROP_WAIT", "download"), "fake-cuda: race: "),
        (("DROP_WAIT", "host"), "fake-cuda: early reuse: the host touched"),
        (("DROP_WAIT", "some"), "fake-cuda: misuse: FAKE_CUDA_DROP_WAIT"),
        (("BUDGET", "31"), "fake-cuda: budget: "),
        (("BUDGET", "32,32"), "fake-cuda: misuse: FAKE_CUDA_BUDGET needs one size"),
        (("MEMORY", "32,"), "fake-cuda: misuse: FAKE_CUDA_MEMORY"),
    ] {
        assert_ends(&run("pipeline", &[setting]), 86, report);
    }
    assert_ends(
        &run("unbound_thread", &[]),
        86,
        "misuse: the calling thread has no current context",
    );
}

#[test]
fn refusals_reach_the_program() {
    assert_ends(&run("pipeline", &[("MEMORY", "31")]), 101, "CUDA_ERROR_OUT_OF_MEMORY");
    assert_ends(&run("pipeline", &[("INIT_ERROR", "100")]), 101, "CUDA_ERROR_NO_DEVICE");
    assert_ends(&run("bad_module", &[]), 0, "a module must begin");
}

#[test]
fn every_call_can_fail() {
    for n in 0..CALLS {
        assert_ends(&run("pipeline", &[("FAIL", &n.to_string())]), 101, "CUDA_ERROR_UNKNOWN");
    }
    assert_ends(&run("pipeline", &[("FAIL", &CALLS.to_string())]), 0, "");
}

#[test]
fn a_real_crash_is_still_a_crash() {
    assert_eq!(run("use_after_free", &[]).status.signal(), Some(libc::SIGSEGV));
}

type Outcome = Result<(), DriverError>;

/// Runs `program` with a current context, unless this is no child and the driver may be a real one.
fn as_child(program: impl FnOnce(sys::CUcontext) -> Outcome) {
    let with_context = || {
        result::init()?;
        let device = result::device::get(0)?;
        eprintln!("{}", result::device::get_name(device)?);
        // SAFETY: the context is used only between its retain and its release.
        unsafe {
            let context = primary_ctx::retain(device)?;
            ctx::set_current(context)?;
            program(context)?;
            primary_ctx::release(device)
        }
    };
    if env::var_os("CHILD").is_some() {
        with_context().unwrap();
    }
}

/// The calls that [`pipeline`] makes after `cuInit`.
const CALLS: usize = 34;

#[test]
#[ignore = "a child's program"]
fn pipeline() {
    // SAFETY: the handles are live, the copies are in bounds, and the arguments are the kernel's.
    as_child(|context| unsafe {
        let stage = || -> Result<_, DriverError> {
            let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING;
            Ok((stream::create(stream::StreamKind::NonBlocking)?, event::create(flags)?))
        };
        let wait = |stream, event| sys::cuStreamWaitEvent(stream, event, 0).result();
        let stages = [stage()?, stage()?, stage()?];
        let [(up, uploaded), (compute, computed), (down, downloaded)] = stages;
        let ptx = CString::new(INCREMENT).unwrap();
        let module = module::load_data(ptx.as_ptr().cast())?;
        let function = module::get_function(module, c"increment".into())?;
        let (host, device) = (Pinned(result::malloc_host(32, 0)?.cast()), result::malloc_sync(32)?);

        host.write(&bytes_of(0..4));
        sys::cuMemcpyHtoDAsync_v2(device, host.0.cast(), 16, up).result()?;
        event::record(uploaded, up)?;
        wait(compute, uploaded)?;
        let mut arguments = [device, device + 16, 1];
        let mut pointers = arguments.each_mut().map(|word| ptr::from_mut(word).cast());
        result::launch_kernel(function, (1, 1, 1), (4, 1, 1), 0, compute, &mut pointers)?;
        event::record(computed, compute)?;
        wait(down, computed)?;
        sys::cuMemcpyDtoHAsync_v2(host.at(16).0.cast(), device + 16, 16, down).result()?;
        event::record(downloaded, down)?;

        let (context, downloaded, answer) =
            (context as usize, downloaded as usize, host.0 as usize);
        let writer = thread::spawn(move || {
            ctx::set_current(context as _)?;
            event::synchronize(downloaded as _).map(|()| Pinned(answer as _).at(16).read(16))
        });
        assert_eq!(writer.join().unwrap()?, bytes_of(1..5));

        for (stream, event) in stages {
            stream::destroy(stream)?;
            event::destroy(event)?;
        }
        module::unload(module)?;
        result::free_sync(device)?;
        result::free_host(host.0.cast())
    });
}

/// The times that each device of [`every_device`] adds one to its numbers.
const ROUNDS: u32 = 50;

/// Device `n` counts up `n + 1` numbers, in its own part of the first context's pinned memory.
fn count_on_every_device(flags: u32) -> Outcome {
    // SAFETY: the handles are live, the copies are in bounds, and the arguments are the kernel's.
    let count_on = |ordinal: i32, host: Pinned| unsafe {
        let (device, numbers) = (result::device::get(ordinal)?, ordinal as u32 + 1);
        ctx::set_current(primary_ctx::retain(device)?)?;
        eprintln!("device {ordinal} has {} bytes free", result::mem_get_info()?.0);
        let ptx = CString::new(INCREMENT).unwrap();
        let module = module::load_data(ptx.as_ptr().cast())?;
        let function = module::get_function(module, c"increment".into())?;
        let (len, stream) =
            (4 * numbers as usize, stream::create(stream::StreamKind::NonBlocking)?);
        let buffer = result::malloc_sync(len)?;
        let mut arguments = [buffer, buffer, 1];
        let mut pointers = arguments.each_mut().map(|word| ptr::from_mut(word).cast());

        for round in 0..ROUNDS {
            host.write(&bytes_of((0..numbers).map(|_| round)));
            sys::cuMemcpyHtoDAsync_v2(buffer, host.0.cast(), len, stream).result()?;
            result::launch_kernel(function, (1, 1, 1), (numbers, 1, 1), 0, stream, &mut pointers)?;
            sys::cuMemcpyDtoHAsync_v2(host.0.cast(), buffer, len, stream).result()?;
            ctx::synchronize()?;
            assert_eq!(host.read(len), bytes_of((0..numbers).map(|_| round + 1)));
        }
        primary_ctx::release(device)
    };
    let devices = result::device::get_count()?;
    // SAFETY: nothing reads it before it is written.
    let host = unsafe { result::malloc_host(64 * devices as usize, flags) }? as usize;
    thread::scope(|scope| {
        let start = |n| scope.spawn(move || count_on(n, Pinned(host as _).at(64 * n as usize)));
        let threads: Vec<_> = (0..devices).map(start).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
#[ignore = "a child's program"]
fn every_device() {
    as_child(|_| count_on_every_device(sys::CU_MEMHOSTALLOC_PORTABLE));
}

#[test]
#[ignore = "a child's program"]
fn unportable() {
    as_child(|_| count_on_every_device(0));
}

#[test]
#[ignore = "a child's program"]
fn unbound_thread() {
    as_child(|_| thread::spawn(ctx::synchronize).join().unwrap());
}

#[test]
#[ignore = "a child's program"]
fn bad_module() {
    use sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    as_child(|_| {
        let (mut module, mut log) = (ptr::null_mut(), [1_u8; 20]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
        let (image, options, values) = (c"no".as_ptr(), options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: there are two options, with a value each.
        let code =
            unsafe { sys::cuModuleLoadDataEx(&mut module, image.cast(), 2, options, values) };
        assert_eq!(code, sys::CUresult::CUDA_ERROR_INVALID_PTX);
        eprintln!("{:?}", CStr::from_bytes_with_nul(&log).unwrap());
        Ok(())
    });
}

#[test]
#[ignore = "a child's program"]
fn use_after_free() {
    // SAFETY: the write is volatile and to an unmapped page, so it only faults, and leaves no core.
    as_child(|_| unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        let host = result::malloc_host(1, 0)?;
        result::free_host(host)?;
        host.cast::<u8>().write_volatile(1);
        Ok(())
    });
}
