//! Entry points for streams and events.

use std::ffi::c_uint;

use super::IfFailing::{RunAnyway, Skip};
use super::{Out, call_in_context, put};
use crate::{Code, Handle};

const CU_EVENT_DISABLE_TIMING: c_uint = 2;

/// The flags say only how the stream meets the default one, which may not be used.
#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, _flags: c_uint) -> Code {
    call_in_context(Skip, |context| put(stream, context.create_stream()))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Code {
    call_in_context(RunAnyway, |context| context.destroy_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Code {
    call_in_context(RunAnyway, |context| context.synchronize_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: c_uint) -> Code {
    call_in_context(Skip, |context| context.wait_event(stream, event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: c_uint) -> Code {
    let timed = flags & CU_EVENT_DISABLE_TIMING == 0;
    call_in_context(Skip, |context| put(event, context.create_event(timed)))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Code {
    call_in_context(RunAnyway, |context| context.destroy_event(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Code {
    call_in_context(Skip, |context| context.record(event, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Code {
    call_in_context(RunAnyway, |context| context.synchronize_event(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> Code {
    call_in_context(Skip, |context| context.query(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(ms: Out<f32>, start: Handle, end: Handle) -> Code {
    call_in_context(Skip, |context| put(ms, context.elapsed_ms(start, end)?))
}
