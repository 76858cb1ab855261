//! Runs two phases that wait on different resources side by side.

use std::{sync::Mutex, thread};

use spmill_matrix::{Bytes, lock};
use spmill_storage::{IoContext, Progress, Unit};

use super::threads::{join, start};
use crate::Result;

/// With less memory than this, phases run in turn, since each needs all of it.
pub const LEAST_TO_OVERLAP: Bytes = Bytes::mib(96);

/// Runs `background` on a thread of its own, within `io`, and `foreground` on this one. The user sees
/// the foreground's progress while that lasts, and then the background's.
pub fn overlap<B: Send, F>(
    io: IoContext<'_>,
    background: impl FnOnce(IoContext<'_>) -> Result<B> + Send,
    foreground: impl FnOnce() -> Result<F>,
) -> Result<(B, F)> {
    let progress = Deferred { inner: io.progress, state: Mutex::new(State::Hidden(None)) };
    let io = IoContext { progress: &progress, ..io };
    thread::scope(|scope| {
        let thread = start(scope, "spmill-overlap", move || background(io))?;
        let own = foreground();
        progress.take_over(own.is_ok());
        let other = join(thread);
        // The foreground's error comes first, since it is what stopped the background.
        let own = own?;
        Ok((other?, own))
    })
}

/// Keeps a phase's progress to itself until it is told to show it.
struct Deferred<'a> {
    inner: &'a dyn Progress,
    state: Mutex<State>,
}

enum State {
    Hidden(Option<HiddenPhase>),
    Shown,
    /// The foreground has failed, so the background is to stop.
    Abandoned,
}

struct HiddenPhase {
    name: String,
    total: u64,
    unit: Unit,
    done: u64,
}

impl Deferred<'_> {
    fn take_over(&self, goes_on: bool) {
        let mut state = lock(&self.state);
        if let State::Hidden(Some(phase)) = &*state
            && goes_on
            && phase.done < phase.total
        {
            self.inner.begin(&phase.name, phase.total, phase.unit);
            // A cancellation is seen again at the background's next step.
            self.inner.advance(phase.done).ok();
        }
        *state = if goes_on { State::Shown } else { State::Abandoned };
    }
}

impl Progress for Deferred<'_> {
    fn begin(&self, name: &str, total: u64, unit: Unit) {
        match &mut *lock(&self.state) {
            State::Hidden(phase) => {
                tracing::info!("{name}");
                *phase = Some(HiddenPhase { name: name.into(), total, unit, done: 0 });
            }
            State::Shown => self.inner.begin(name, total, unit),
            State::Abandoned => {}
        }
    }

    fn advance(&self, done: u64) -> spmill_storage::Result<()> {
        let shown = match &mut *lock(&self.state) {
            State::Hidden(phase) => {
                phase.iter_mut().for_each(|phase| phase.done += done);
                0
            }
            State::Shown => done,
            State::Abandoned => return Err(spmill_storage::Error::Cancelled),
        };
        self.inner.advance(shown)
    }

    fn note(&self, text: &str) {
        self.inner.note(text);
    }
}
