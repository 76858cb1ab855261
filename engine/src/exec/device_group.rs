//! The pipelines of a step, one for each device, and how they share its work.

use std::sync::Mutex;

use spmill_matrix::lock;

use super::{pipeline::Pipeline, threads};
use crate::Result;

pub struct DeviceGroup<'p, 'a>(pub &'p mut [Pipeline<'a>]);

/// One pipeline's view of the shared queue: the item that it was dealt, and then any that are left.
pub struct Share<'q, T> {
    first: Mutex<Option<Result<T>>>,
    rest: &'q (dyn Fn() -> Option<Result<T>> + Sync),
}

impl<'a> DeviceGroup<'_, 'a> {
    /// Has each pipeline `work` on its share. Each is dealt one item, and takes more when it is free.
    pub fn share<T: Send>(
        &mut self,
        mut items: impl Iterator<Item = Result<T>> + Send,
        work: impl Fn(&mut Pipeline<'a>, &Share<'_, T>) -> Result<()> + Sync,
    ) -> Result<()> {
        let dealt: Vec<_> = self.0.iter_mut().zip(&mut items).collect();
        // The queue is emptied once any pipeline fails.
        let queue = Mutex::new(Some(items));
        let rest = &|| lock(&queue).as_mut()?.next();
        let run = &|(pipeline, first)| {
            let outcome = work(pipeline, &Share { first: Mutex::new(Some(first)), rest });
            outcome.inspect_err(|_| *lock(&queue) = None)
        };
        threads::run_each("spmill-device", dealt, run)
    }
}

impl<T: Send> Share<'_, T> {
    /// Returns the pipeline's items. Each is taken from the queue only when it is asked for.
    pub fn items(&self) -> impl Iterator<Item = Result<T>> + Send {
        let first = lock(&self.first).take();
        first.into_iter().chain(std::iter::from_fn(self.rest))
    }

    /// Expands each of the pipeline's items into its tasks.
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
