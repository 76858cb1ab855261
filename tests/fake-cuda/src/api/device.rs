//! Entry points for starting up, naming errors, describing devices and binding their contexts.

use std::ffi::{c_char, c_int, c_uint};

use super::IfFailing::{RunAnyway, Skip};
use super::{
    CONTEXTS, DRIVER, Driver, Out, Tally, call, call_in_context, conclude, current,
    current_or_misuse, lock, put, put_text, tally,
};
use crate::{Code, Machine, Shape};

/// A `CUdevice`. C's is signed; unsigned, a negative ordinal is just one that is too large.
type Ordinal = c_uint;

/// A `CUcontext` is this plus the ordinal of its device.
const FIRST_CONTEXT: usize = 0x100;

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: c_uint) -> Code {
    let mut driver = lock();
    if driver.is_some() {
        return Code::SUCCESS;
    }
    conclude(Driver::from_environment().map(|started| {
        *driver = Some(started);
        // SAFETY: the function takes nothing, and the C library calls it before this one is unloaded.
        unsafe { libc::atexit(fakeCudaWriteLog) };
    }))
}

/// Fills the log with the counts so far. A real driver has no such function.
#[unsafe(no_mangle)]
extern "C" fn fakeCudaWriteLog() {
    // A process may exit while another of its threads is in a call.
    if let Ok(driver) = DRIVER.try_lock() {
        conclude(driver.as_ref().map_or(Ok(()), Driver::write_counts));
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> Code {
    const CUDA_12_0: c_int = 12_000;
    // Alone among the counted calls, it also works before `cuInit`.
    if lock().is_none() {
        return conclude(put(version, CUDA_12_0));
    }
    call(Skip, |_| put(version, CUDA_12_0))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: Code, name: Out<*const c_char>) -> Code {
    let text = code.describe().map_or(c"CUDA_ERROR_UNLISTED", |(name, _)| name);
    conclude(put(name, text.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: Code, meaning: Out<*const c_char>) -> Code {
    let text =
        code.describe().map_or(c"an error that the stand-in does not list", |(_, text)| text);
    conclude(put(meaning, text.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> Code {
    call(Skip, |driver| put(count, driver.device_count() as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<Ordinal>, ordinal: Ordinal) -> Code {
    call(Skip, |driver| {
        driver.device(ordinal as usize)?;
        put(device, ordinal)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut u8, capacity: c_int, device: Ordinal) -> Code {
    call(Skip, |driver| {
        driver.device(device as usize)?;
        let capacity = usize::try_from(capacity).map_err(|_| Code::INVALID_VALUE)?;
        // SAFETY: the caller gives the capacity of its own buffer.
        unsafe { put_text(name, capacity, "Fake CUDA device") };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: Ordinal) -> Code {
    call(Skip, |driver| {
        driver.device(device as usize)?;
        put(uuid, (u128::from(device) + 1).to_be_bytes())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: Ordinal) -> Code {
    call(Skip, |driver| put(bytes, driver.device(device as usize)?.total_memory()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<c_uint>, attribute: c_uint, device: Ordinal) -> Code {
    call(Skip, |driver| {
        driver.device(device as usize)?;
        // The numbers are `CUdevice_attribute`s, and the answers are an A100's.
        let answer = match attribute as usize {
            1 => 1024,                            // MAX_THREADS_PER_BLOCK
            n @ 2..=4 => Shape::MAX.block[n - 2], // MAX_BLOCK_DIM_X, _Y and _Z
            n @ 5..=7 => Shape::MAX.grid[n - 5],  // MAX_GRID_DIM_X, _Y and _Z
            10 => 32,                             // WARP_SIZE
            15 | 31 | 41 => 1, // GPU_OVERLAP, CONCURRENT_KERNELS, UNIFIED_ADDRESSING
            16 => 108,         // MULTIPROCESSOR_COUNT
            38 => 40 << 20,    // L2_CACHE_SIZE
            39 => 2048,        // MAX_THREADS_PER_MULTIPROCESSOR
            40 => 3,           // ASYNC_ENGINE_COUNT
            75 => 8,           // COMPUTE_CAPABILITY_MAJOR
            _ => 0,            // COMPUTE_CAPABILITY_MINOR, and features it lacks
        };
        put(value, answer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<usize>, device: Ordinal) -> Code {
    call(Skip, |driver| {
        driver.retain(device as usize)?;
        put(context, FIRST_CONTEXT + device as usize)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: Ordinal) -> Code {
    call(RunAnyway, |driver| driver.release(device as usize))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> Code {
    call(RunAnyway, |driver| {
        let device = (context != 0).then(|| context.wrapping_sub(FIRST_CONTEXT));
        if let Some(device) = device {
            driver.retained(device)?;
        }
        CONTEXTS.with_borrow_mut(|stack| {
            stack.pop();
            stack.extend(device);
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: usize) -> Code {
    call(Skip, |driver| {
        let device = context.wrapping_sub(FIRST_CONTEXT);
        driver.retained(device)?;
        CONTEXTS.with_borrow_mut(|stack| stack.push(device));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: Out<usize>) -> Code {
    call(RunAnyway, |_| {
        let device = current_or_misuse()?;
        CONTEXTS.with_borrow_mut(Vec::pop);
        context.map_or(Ok(()), |context| put(Some(context), FIRST_CONTEXT + device))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(device: Out<Ordinal>) -> Code {
    call(Skip, |_| put(device, current().ok_or(Code::INVALID_CONTEXT)? as Ordinal))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<usize>) -> Code {
    call(Skip, |_| put(context, current().map_or(0, |device| FIRST_CONTEXT + device)))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Code {
    tally(Tally::HostWaits);
    tally(Tally::ContextWaits);
    call_in_context(RunAnyway, Machine::synchronize)
}
