//! Starts and joins the engine's own threads.

use std::{panic, thread};

use tracing::Span;

use crate::{Error, ErrorKind, Result};

/// Starts a thread that logs in the current span.
pub fn start<'scope, T: Send + 'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<thread::ScopedJoinHandle<'scope, T>> {
    let (span, thread) = (Span::current(), thread::Builder::new().name(name.into()));
    let started = thread.spawn_scoped(scope, move || span.in_scope(work));
    started.map_err(|e| Error::new(ErrorKind::Memory, format!("cannot start a thread: {e}")))
}

/// Waits for a thread, and passes on its panic.
pub fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Has `work` take each item on a thread of its own, and the last on this one.
pub fn run_each<T: Send>(
    name: &str,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let mut items: Vec<T> = items.into_iter().collect();
    let Some(own) = items.pop() else { return Ok(()) };
    if items.is_empty() {
        return work(own);
    }
    thread::scope(|scope| {
        let (work, mut others) = (&work, Vec::new());
        for item in items {
            others.push(start(scope, name, move || work(item))?);
        }
        others.into_iter().fold(work(own), |outcome, other| outcome.and(join(other)))
    })
}
