//! Keeps the interpreter in touch with a running job.
//!
//! The job runs on the thread that called it, since starting another takes longer than a small
//! product does. Python's signal handlers, and its notebooks' output, want that same thread. So
//! events wait in a queue, and the calling thread visits the interpreter when it next has a pulse.

use std::{
    mem,
    sync::{Mutex, MutexGuard, PoisonError},
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use pyo3::prelude::*;
use spmill::{Canceller, Event, Progress};

/// The time between visits.
const EVERY: Duration = Duration::from_millis(100);

pub struct Watch {
    listener: Py<PyAny>,
    caller: ThreadId,
    news: Mutex<News>,
}

struct News {
    notes: Vec<String>,
    progress: Option<Progress>,
    visited: Instant,
    /// What a signal's handler, or the listener, raised.
    raised: Option<PyErr>,
}

impl Watch {
    pub fn new(listener: Py<PyAny>) -> Self {
        let news =
            News { notes: Vec::new(), progress: None, visited: Instant::now(), raised: None };
        Self { listener, caller: thread::current().id(), news: Mutex::new(news) }
    }

    pub fn hear(&self, event: Event) {
        match event {
            Event::Note(note) => self.news().notes.push(note),
            Event::Progress(progress) => self.news().progress = Some(progress),
            _ => {}
        }
    }

    pub fn pulse(&self, job: &Canceller) {
        if thread::current().id() != self.caller || self.news().visited.elapsed() < EVERY {
            return;
        }
        let outcome = Python::attach(|py| {
            py.check_signals()?;
            self.tell_notes(py)?;
            let Some(progress) = self.news().progress.take() else { return Ok(()) };
            let left = progress.remaining().map(|left| left.as_secs_f64());
            let status = (progress.phase, progress.done, progress.total, left);
            self.listener.call_method1(py, "progress", status).map(drop)
        });
        self.news().visited = Instant::now();
        if let Err(error) = outcome {
            self.news().raised.get_or_insert(error);
            job.cancel();
        }
    }

    /// Raises what stopped the job, or else tells its last notes.
    pub fn end(&self, py: Python<'_>) -> PyResult<()> {
        let raised = self.news().raised.take();
        raised.map_or_else(|| self.tell_notes(py), Err)
    }

    fn tell_notes(&self, py: Python<'_>) -> PyResult<()> {
        let notes = mem::take(&mut self.news().notes);
        notes
            .into_iter()
            .try_for_each(|note| self.listener.call_method1(py, "note", (note,)).map(drop))
    }

    fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
