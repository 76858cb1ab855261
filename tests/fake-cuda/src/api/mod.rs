//! The driver's C entry points, with the signatures of `cuda.h`. Each takes one lock on the whole
//! driver, and any work that it sets off runs on the caller's thread.
//!
//! A pointer to one result is an [`Out`], which the caller promises is null or writable. The
//! entry points that take other pointers are `unsafe`, and need what `cuda.h` asks for.

#![allow(unsafe_code)]

mod device;
mod driver;
mod memory;
mod module;
mod stream;

use std::cell::RefCell;
use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Code, Error, Handle, Kind, Machine, Result, Violation};
use driver::{Driver, Tally};

type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);

thread_local! {
    /// The devices whose contexts the thread has pushed. The last is current.
    static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

fn current() -> Option<usize> {
    CONTEXTS.try_with(|stack| stack.borrow().last().copied()).ok().flatten()
}

fn current_or_misuse() -> Result<usize> {
    current().ok_or_else(|| Kind::Misuse.because("the calling thread has no current context"))
}

/// What a call does when it is the one chosen to fail.
#[derive(PartialEq)]
enum IfFailing {
    Skip,
    /// For the calls that a program needs in order to clean up, and could not usefully repeat.
    RunAnyway,
}

fn lock() -> MutexGuard<'static, Option<Driver>> {
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes one counted call.
fn call(if_failing: IfFailing, body: impl FnOnce(&mut Driver) -> Result) -> Code {
    let mut driver = lock();
    let Some(driver) = driver.as_mut() else { return Code::NOT_INITIALIZED };
    let fails = driver.count_call();
    if fails && if_failing == IfFailing::Skip {
        return Code::UNKNOWN;
    }
    let code = conclude(body(driver));
    if fails { Code::UNKNOWN } else { code }
}

/// Makes one counted call on the thread's current context.
fn call_in_context(if_failing: IfFailing, body: impl FnOnce(&mut Machine) -> Result) -> Code {
    call(if_failing, |driver| body(driver.retained(current_or_misuse()?)?))
}

/// Makes one counted call on a stream, which may be the current context's default one.
fn call_on_stream(
    if_failing: IfFailing,
    stream: Handle,
    body: impl FnOnce(&mut Machine, Handle) -> Result,
) -> Code {
    call(if_failing, |driver| {
        let device = current_or_misuse()?;
        let stream = driver.stream(device, stream)?;
        body(driver.retained(device)?, stream)
    })
}

/// Adds one to a figure of the log.
fn tally(what: Tally) {
    lock().iter_mut().for_each(|driver| driver.tally(what));
}

/// The code for an outcome. A violation has none: a program could ignore it.
fn conclude(outcome: Result) -> Code {
    match outcome {
        Ok(()) => Code::SUCCESS,
        Err(Error::Refused(code)) => code,
        Err(Error::InvalidPtx(_)) => Code::INVALID_PTX,
        Err(Error::Violation(violation)) => {
            // One write keeps the line whole. If it fails, the status must tell the story.
            let _ = std::io::stderr().write_all(format!("{violation}\n").as_bytes());
            // SAFETY: it takes no pointers. `exit` would run handlers, which could call the driver.
            unsafe { libc::_exit(Violation::EXIT_STATUS) }
        }
    }
}

fn put<T>(out: Out<T>, value: T) -> Result {
    out.ok_or_else(|| Kind::Misuse.because("the pointer for a result is null"))?.write(value);
    Ok(())
}

/// Writes as much of `text` as fits, and then a zero. Returns the length without the zero.
///
/// # Safety
/// `buffer` must have room for `capacity` bytes.
unsafe fn put_text(buffer: *mut u8, capacity: usize, text: &str) -> usize {
    let Some(room) = capacity.checked_sub(1) else { return 0 };
    let len = text.len().min(room);
    // SAFETY: `len` is less than `capacity`.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr(), len);
        buffer.add(len).write(0);
    }
    len
}
