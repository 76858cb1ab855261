//! Starts the threads of a pipeline or of a group of devices.

use std::thread;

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
