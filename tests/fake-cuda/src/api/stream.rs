//! Entry points for streams and events.

use std::ffi::c_uint;

use super::IfFailing::{RunAnyway, Skip};
use super::{Out, Tally, call_in_context, call_on_stream, put, tally};
use crate::{Code, Handle};

const CU_EVENT_DISABLE_TIMING: c_uint = 2;

/// The flags say only how the stream meets the default one, and here it never does.
#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, _flags: c_uint) -> Code {
    tally(Tally::Streams);
    call_in_context(Skip, |machine| put(stream, machine.create_stream()))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Code {
    call_in_context(RunAnyway, |machine| machine.destroy_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Code {
    tally(Tally::HostWaits);
    call_on_stream(RunAnyway, stream, |machine, stream| machine.synchronize_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: c_uint) -> Code {
    call_on_stream(Skip, stream, |machine, stream| machine.wait_event(stream, event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: c_uint) -> Code {
    let timed = flags & CU_EVENT_DISABLE_TIMING == 0;
    call_in_context(Skip, |machine| put(event, machine.create_event(timed)))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Code {
    call_in_context(RunAnyway, |machine| machine.destroy_event(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Code {
    call_on_stream(Skip, stream, |machine, stream| machine.record(event, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Code {
    tally(Tally::HostWaits);
    call_in_context(RunAnyway, |machine| machine.synchronize_event(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> Code {
    call_in_context(Skip, |machine| machine.query(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(ms: Out<f32>, start: Handle, end: Handle) -> Code {
    call_in_context(Skip, |machine| put(ms, machine.elapsed_ms(start, end)?))
}
