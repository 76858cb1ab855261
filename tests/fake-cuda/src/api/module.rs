//! Entry points for loading kernels and launching them.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::{ptr, slice};

use super::IfFailing::{RunAnyway, Skip};
use super::{Out, Tally, call_in_context, call_on_stream, put, put_text, tally};
use crate::{Code, Error, Handle, Kind, Shape};

const CU_JIT_ERROR_LOG_BUFFER: c_uint = 5;
const CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: c_uint = 6;

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) -> Code {
    // SAFETY: the caller vouches for `image`, and there are no options to read.
    unsafe { cuModuleLoadDataEx(module, image, 0, ptr::null(), ptr::null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: *const c_char,
    count: c_uint,
    options: *const c_uint,
    values: *mut *mut c_void,
) -> Code {
    tally(Tally::Modules);
    call_in_context(Skip, |machine| {
        // SAFETY: a PTX image ends with a zero.
        let loaded = machine.load_module(&unsafe { CStr::from_ptr(image) }.to_string_lossy());
        let log = if let Err(Error::InvalidPtx(log)) = &loaded { log } else { "" };
        // SAFETY: both arrays have `count` elements, and the log's buffer has the size given.
        unsafe {
            let value_of = |option| {
                (0..count as usize).find(|&i| *options.add(i) == option).map(|i| values.add(i))
            };
            if let Some(buffer) = value_of(CU_JIT_ERROR_LOG_BUFFER)
                && let Some(size) = value_of(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            {
                *size =
                    ptr::without_provenance_mut(put_text((*buffer).cast(), (*size).addr(), log));
            }
        }
        put(module, loaded?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Code {
    call_in_context(RunAnyway, |machine| machine.unload_module(module))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Out<Handle>,
    module: Handle,
    name: *const c_char,
) -> Code {
    // SAFETY: the name ends with a zero.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    call_in_context(Skip, |machine| put(function, machine.function(module, &name)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    _shared_bytes: c_uint,
    stream: Handle,
    pointers: *const *const u8,
    extra: *const *const c_void,
) -> Code {
    call_on_stream(Skip, stream, |machine, stream| {
        let parameters = machine.parameters(function)?;
        if !extra.is_null() || pointers.is_null() && !parameters.is_empty() {
            return Err(Kind::Misuse.because("a kernel's arguments must come in kernelParams"));
        }
        let mut arguments = Vec::new();
        for (i, place) in parameters.iter().enumerate() {
            arguments.resize(place.start, 0);
            // SAFETY: the caller gives a pointer for each parameter, to a value of its size.
            arguments.extend(unsafe { slice::from_raw_parts(*pointers.add(i), place.len()) });
        }
        let shape = Shape { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z] };
        machine.launch(function, shape, arguments, stream)
    })
}
