//! Entry points for allocating and copying. Host pointers are only looked up among the pinned
//! allocations, never followed, so none of these needs to trust its caller.

use std::ffi::c_uint;

use super::IfFailing::{RunAnyway, Skip};
use super::{Out, Tally, call, call_in_context, call_on_stream, put, tally};
use crate::{Code, Handle, Kind};

const CU_MEMHOSTALLOC_PORTABLE: c_uint = 1;
const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_uint = 9;

#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttribute(value: Out<c_uint>, attribute: c_uint, address: u64) -> Code {
    call(Skip, |driver| {
        if attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL {
            return Err(Kind::Misuse.because("the stand-in knows only a pointer's device"));
        }
        put(value, driver.device(0)?.owner_of(address).ok_or(Code::INVALID_VALUE)? as c_uint)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Code {
    call_in_context(Skip, |machine| {
        put(free, machine.free_memory())?;
        put(total, machine.total_memory())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) -> Code {
    tally(Tally::DeviceAllocations);
    call_in_context(Skip, |machine| put(address, machine.allocate(bytes)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Code {
    call_in_context(RunAnyway, |machine| machine.free(address))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<*mut u8>, bytes: usize, flags: c_uint) -> Code {
    tally(Tally::PinnedAllocations);
    let portable = flags & CU_MEMHOSTALLOC_PORTABLE != 0;
    call_in_context(Skip, |machine| put(address, machine.allocate_pinned(bytes, portable)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: *mut u8) -> Code {
    call_in_context(RunAnyway, |machine| machine.free_pinned(address))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: Handle) -> Code {
    call_on_stream(Skip, stream, |machine, stream| machine.upload(to, from, bytes, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: Handle) -> Code {
    call_on_stream(Skip, stream, |machine, stream| machine.download(to, from, bytes, stream))
}
