//! Passes a running job's notes and progress to Python, and Python's signals to the job.
//!
//! The job runs on the thread that called it, since starting another takes longer than a small
//! product does. Python's signal handlers, and its notebooks' output, need that same thread. So
//! events wait in a queue, and the calling thread delivers them when it next checks for cancellation.

use std::{
    mem,
    sync::{Mutex, MutexGuard, PoisonError},
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use pyo3::prelude::*;
use spmill::{Canceller, Event, Progress, Run, foreign::Foreign};

/// The least time between two deliveries.
const INTERVAL: Duration = Duration::from_millis(100);

/// Queues the events of all the job's threads, and delivers them on the calling thread.
pub struct EventRelay {
    listener: Py<PyAny>,
    caller: ThreadId,
    pending: Mutex<Pending>,
}

struct Pending {
    /// Each note or warning, after the name of the listener's method for it.
    notes: Vec<(&'static str, String)>,
    progress: Option<Progress>,
    delivered_at: Instant,
    /// The exception that a signal's handler or the listener raised.
    exception: Option<PyErr>,
}

impl EventRelay {
    pub fn new(listener: Py<PyAny>) -> Self {
        let pending = Pending {
            notes: Vec::new(),
            progress: None,
            delivered_at: Instant::now(),
            exception: None,
        };
        Self { listener, caller: thread::current().id(), pending: Mutex::new(pending) }
    }

    /// Has a run send its events here.
    pub fn listen_to<'a>(&'a self, run: Run<'a>) -> Run<'a> {
        let canceller = run.canceller();
        run.on_event(|event| self.record(event)).on_pulse(move || self.poll(&canceller))
    }

    fn record(&self, event: Event) {
        match event {
            Event::Note(note) => self.pending().notes.push(("note", note)),
            Event::Warning(warning) => self.pending().notes.push(("warn", warning)),
            Event::Progress(progress) => self.pending().progress = Some(progress),
            _ => {}
        }
    }

    /// Delivers what is pending, and cancels the job if Python raises, as it does on Ctrl-C.
    fn poll(&self, job: &Canceller) {
        if thread::current().id() != self.caller || self.pending().delivered_at.elapsed() < INTERVAL
        {
            return;
        }
        let outcome = Python::attach(|py| {
            py.check_signals()?;
            self.deliver_notes(py)?;
            let Some(progress) = self.pending().progress.take() else { return Ok(()) };
            let left = progress.remaining().map(|left| left.as_secs_f64());
            let status = (progress.phase, progress.done, progress.total, left);
            self.listener.call_method1(py, "progress", status).map(drop)
        });
        self.pending().delivered_at = Instant::now();
        if let Err(error) = outcome {
            self.pending().exception.get_or_insert(error);
            job.cancel();
        }
    }

    /// Raises what stopped the job, or else delivers its last notes.
    pub fn finish(&self, py: Python<'_>) -> PyResult<()> {
        let exception = self.pending().exception.take();
        exception.map_or_else(|| self.deliver_notes(py), Err)
    }

    fn deliver_notes(&self, py: Python<'_>) -> PyResult<()> {
        let notes = mem::take(&mut self.pending().notes);
        notes.into_iter().try_for_each(|(method, text)| {
            self.listener.call_method1(py, method, (text,)).map(drop)
        })
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
