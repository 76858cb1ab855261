//! A job that runs on tokio.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::{sync::mpsc, task::JoinHandle};

use crate::{Canceller, Error, ErrorKind, Event, Report, Result, Run};

impl Run<'static> {
    /// Starts the job on the current tokio runtime's pool for blocking work.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn spawn(self) -> Running {
        let (sender, events) = mpsc::channel(BACKLOG);
        let canceller = self.canceller();
        let run = self.on_event(move |event| {
            if !matches!(event, Event::Progress(_)) || sender.capacity() > BACKLOG / 2 {
                sender.try_send(event).ok();
            }
        });
        let span = tracing::Span::current();
        let task = tokio::task::spawn_blocking(move || span.in_scope(|| run.run()));
        Running { task, events, canceller }
    }
}

/// The events that may wait to be read. Progress may take only half, which leaves room for notes.
const BACKLOG: usize = 1024;

/// A job that is running. Await it for its report. Dropping it cancels the job.
#[derive(Debug)]
#[must_use = "dropping it cancels the job"]
pub struct Running {
    task: JoinHandle<Result<Report>>,
    events: mpsc::Receiver<Event>,
    canceller: Canceller,
}

impl Running {
    /// The next event, or `None` once the job has ended. The job never waits for events to be read:
    /// if hundreds pile up, it drops the later ones.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// Asks the job to stop. Await it to know that it has.
    pub fn cancel(&self) {
        self.canceller.cancel();
    }
}

impl Future for Running {
    type Output = Result<Report>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(match ready!(Pin::new(&mut self.task).poll(context)) {
            Ok(outcome) => outcome,
            Err(error) => match error.try_into_panic() {
                Ok(panic) => std::panic::resume_unwind(panic),
                Err(_) => Err(Error::new(ErrorKind::Cancelled, "the runtime shut down")),
            },
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cancel();
    }
}
