//! The pipelines of a step, one for each device, and how they share its work.

use std::{sync::Mutex, thread};

use spmill_matrix::lock;
use tracing::Span;

use super::pipeline::Pipeline;
use crate::{Error, ErrorKind, Result};

pub struct DeviceGroup<'p, 'a>(pub &'p mut [Pipeline<'a>]);

/// One pipeline's way to the work that all share.
pub struct Share<'q, T> {
    first: Mutex<Option<Result<T>>>,
    rest: &'q (dyn Fn() -> Option<Result<T>> + Sync),
}

impl<'a> DeviceGroup<'_, 'a> {
    /// Has each pipeline `work` on its share. It is dealt one item, and takes more as it is free.
    pub fn share<T: Send>(
        &mut self,
        mut items: impl Iterator<Item = Result<T>> + Send,
        work: impl Fn(&mut Pipeline<'a>, &Share<'_, T>) -> Result<()> + Sync,
    ) -> Result<()> {
        let mut dealt: Vec<_> = self.0.iter_mut().zip(&mut items).collect();
        // It is emptied once any pipeline fails.
        let queue = Mutex::new(Some(items));
        let rest = &|| lock(&queue).as_mut()?.next();
        let run = &|(pipeline, first)| {
            let outcome = work(pipeline, &Share { first: Mutex::new(Some(first)), rest });
            outcome.inspect_err(|_| *lock(&queue) = None)
        };
        let Some(own) = dealt.pop() else { return Ok(()) };
        if dealt.is_empty() {
            return run(own);
        }
        thread::scope(|scope| {
            let start = |dealt| start(scope, "spmill-device", move || run(dealt));
            let others = dealt.into_iter().map(start).collect::<Result<Vec<_>>>()?;
            others.into_iter().fold(run(own), |outcome, other| {
                outcome.and(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
        })
    }
}

impl<T: Send> Share<'_, T> {
    /// Its items, each taken only when it is asked for.
    pub fn items(&self) -> impl Iterator<Item = Result<T>> + Send {
        let first = lock(&self.first).take();
        first.into_iter().chain(std::iter::from_fn(self.rest))
    }

    /// The tasks of each of its items.
    pub fn tasks<U: Send, I: Iterator<Item = Result<U>> + Send>(
        &self,
        mut of: impl FnMut(T) -> I + Send,
    ) -> impl Iterator<Item = Result<U>> + Send {
        self.items().flat_map(move |item| {
            let (tasks, failure) =
                item.map_or_else(|error| (None, Some(Err(error))), |item| (Some(of(item)), None));
            tasks.into_iter().flatten().chain(failure)
        })
    }
}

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
