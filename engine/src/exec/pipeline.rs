//! The one pipeline: readers fill slots, the back end computes on them in task order, writers empty
//! them, and they go round again.
//!
//! ```text
//!        free            loaded                submitted
//!   +-----------> read -----------> submit --------------> wait, write --+
//!   +--------------------------------------------------------------------+
//! ```
//!
//! Every channel has room for every slot, so no send blocks. A reader takes its slot and its task
//! together, so the earliest unfinished task always has one, and the ring cannot deadlock.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    thread,
};

use crossbeam::channel::{Receiver, Sender, TryRecvError, bounded, select_biased};
use spmill_matrix::lock;
use spmill_planner::schedule::Ring;
use spmill_storage::{Progress, sys};
use tracing::debug_span;

use super::{
    backend::{Backend, Call, Computer},
    slot::{Packer, SLACK, Slot},
    threads,
};
use crate::{
    Error, Result,
    observe::timing::{Recorder, Track},
};

/// One trip of some data through the pipeline. An operation is a series of these.
pub trait Pass: Sync {
    type Task: Send;
    /// What each reading thread keeps from task to task.
    type Reader;

    /// The tasks, lazily, in the order in which they must be computed.
    fn tasks(&self) -> impl Iterator<Item = Result<Self::Task>> + Send;

    fn reader(&self) -> Self::Reader;

    /// Fills a slot, and says what is to be done with it.
    fn load(
        &self,
        task: &Self::Task,
        reader: &mut Self::Reader,
        slot: Packer<'_>,
    ) -> Result<Call<'_>>;

    /// Puts the results of the call in their place, and returns the progress made. Tasks are stored
    /// in any order.
    fn store(&self, task: &Self::Task, call: &Call<'_>, slot: &Slot) -> Result<u64>;
}

/// A back end and its ring of slots.
pub struct Pipeline<'a> {
    slots: Vec<Slot>,
    backend: Box<dyn Backend + 'a>,
    ring: Ring,
    progress: &'a dyn Progress,
    recorder: &'a Recorder,
}

/// A task on its way round. Whatever the call has mapped is released by a writer, off the path
/// that the computing waits on.
type InFlight<'p> = (Call<'p>, Slot);

/// A pass whose types are hidden, so that the threads and the channels are compiled once for all passes.
/// Each task is known by the id of the slot that it travels in.
struct Stages<'s, 'p> {
    /// Gives the next task to a slot, unless none is left.
    assign: &'s mut (dyn FnMut(usize) -> Option<Result<()>> + Send),
    reader: &'s (dyn Fn() -> Reader<'s, 'p> + Sync),
    store: &'s (dyn Fn(&Call<'p>, &Slot) -> Result<u64> + Sync),
}

/// Fills a slot for its task.
type Reader<'s, 'p> = Box<dyn FnMut(&mut Slot) -> Result<Call<'p>> + 's>;

impl<'a> Pipeline<'a> {
    pub fn new(
        mut backend: Box<dyn Backend + 'a>,
        ring: Ring,
        progress: &'a dyn Progress,
        recorder: &'a Recorder,
    ) -> Result<Self> {
        let (bytes, on_gpu) =
            (ring.slot_bytes as usize, matches!(backend.computer(), Computer::Gpu(_)));
        let slack = if bytes >= 16 * SLACK && !on_gpu { SLACK } else { 0 };
        let slots = (0..ring.slots).map(|id| {
            let mut slot = backend.slot(id, bytes + slack)?;
            slot.slack = slack;
            Ok(slot)
        });
        Ok(Self { slots: slots.collect::<Result<_>>()?, backend, ring, progress, recorder })
    }

    pub fn computer(&self) -> Computer {
        self.backend.computer()
    }

    /// Runs a pass until all of it is stored. After an error, the pipeline is spent.
    pub fn run<P: Pass>(&mut self, pass: &P) -> Result<()> {
        let assigned = &Vec::from_iter(self.slots.iter().map(|_| Mutex::new(None)));
        let mut tasks = pass.tasks().fuse();
        self.run_stages(Stages {
            assign: &mut |id| Some(tasks.next()?.map(|task| *lock(&assigned[id]) = Some(task))),
            reader: &|| {
                let mut reader = pass.reader();
                Box::new(move |slot| {
                    let task = lock(&assigned[slot.id]);
                    pass.load(task.as_ref().expect("it has a task"), &mut reader, slot.pack())
                })
            },
            store: &|call, slot| {
                let task = lock(&assigned[slot.id]).take();
                pass.store(&task.expect("it has a task"), call, slot)
            },
        })
    }

    fn run_stages(&mut self, Stages { assign, reader, store }: Stages<'_, '_>) -> Result<()> {
        let Self { slots, backend, ring, progress, recorder } = self;
        let computer = backend.computer();
        let worker = |track, number, staff| recorder.worker(computer, track, number, staff);
        if let [slot] = &mut slots[..] {
            // Nothing can overlap, so no thread need start.
            let mut load = reader();
            let [mut reading, mut computing, mut writing] =
                [Track::Read, Track::Compute, Track::Write].map(|track| worker(track, 0, 1));
            while assign(slot.id).transpose()?.is_some() {
                let mut call = reading.work(|| load(slot))?;
                computing.work(|| backend.submit(&mut call, slot))?;
                writing.wait(|| slot.memory.wait())?;
                progress.advance(writing.work(|| store(&call, slot))?)?;
            }
            return Ok(());
        }
        let (free, to_fill) = bounded(ring.slots);
        let (loaded, to_submit) = bounded::<(usize, InFlight<'_>)>(ring.slots);
        let (submitted, to_store) = bounded::<InFlight<'_>>(ring.slots);
        slots.drain(..).for_each(|slot| drop(free.send(slot)));

        let (tasks, halt) = (Mutex::new((0.., assign)), Halt::new());
        let [readers, writers] = [ring.readers, ring.writers].map(|staff| staff.min(ring.slots));
        let read = |number, loaded: Sender<_>| {
            let (mut load, mut worker) = (reader(), worker(Track::Read, number, readers));
            while let Ok(mut tasks) = tasks.lock() {
                let Some(mut slot) = halt.recv(&to_fill) else { break };
                let Some((index, assigned)) = tasks.0.next().zip(tasks.1(slot.id)) else {
                    free.send(slot).ok();
                    break;
                };
                drop(tasks);
                assigned?;
                let _span = debug_span!("read", task = index).entered();
                let call = worker.work(|| load(&mut slot))?;
                loaded.send((index, (call, slot))).ok();
            }
            worker.retire(sys::runnable_time);
            Ok(())
        };
        let submit = |submitted: Sender<_>| {
            let (mut early, mut next) = (BTreeMap::new(), 0);
            let mut worker = worker(Track::Compute, 0, 1);
            while let Some((index, in_flight)) = halt.recv(&to_submit) {
                early.insert(index, in_flight);
                while let Some((mut call, mut slot)) = early.remove(&next) {
                    let _span = debug_span!("compute", task = next).entered();
                    progress.advance(0)?;
                    worker.work(|| backend.submit(&mut call, &mut slot))?;
                    submitted.send((call, slot)).ok();
                    next += 1;
                }
            }
            Ok(())
        };
        let write = |number| {
            let mut worker = worker(Track::Write, number, writers);
            while let Some((call, mut slot)) = halt.recv(&to_store) {
                worker.wait(|| slot.memory.wait())?;
                let _span = debug_span!("write").entered();
                let done = worker.work(|| store(&call, &slot).inspect(|_| drop(call)));
                progress.advance(done?)?;
                free.send(slot).ok();
            }
            Ok(())
        };

        thread::scope(|scope| {
            for number in 0..readers {
                let (read, loaded) = (&read, loaded.clone());
                halt.spawn(scope, "spmill-read", move || read(number, loaded));
            }
            drop(loaded);
            for number in 0..writers {
                halt.spawn(scope, "spmill-write", move || write(number));
            }
            let mut submit = submit;
            halt.guard(|| submit(submitted));
        });
        slots.extend(to_fill.try_iter());
        halt.outcome()
    }
}

/// Ends every stage as soon as one of them fails or panics.
struct Halt {
    /// Nothing is ever sent: dropping the sender is the signal.
    running: Mutex<Option<Sender<()>>>,
    halted: Receiver<()>,
    first_error: Mutex<Option<Error>>,
}

impl Halt {
    fn new() -> Self {
        let (running, halted) = bounded(0);
        Self { running: Mutex::new(Some(running)), halted, first_error: Mutex::new(None) }
    }

    /// The next item, unless the stage before has ended or the pass is halted.
    fn recv<T>(&self, channel: &Receiver<T>) -> Option<T> {
        if self.halted.try_recv() == Err(TryRecvError::Disconnected) {
            return None;
        }
        select_biased! {
            recv(channel) -> item => item.ok(),
            recv(self.halted) -> _ => None,
        }
    }

    fn guard(&self, stage: impl FnOnce() -> Result<()>) {
        struct OnPanic<'a>(&'a Halt);
        impl Drop for OnPanic<'_> {
            fn drop(&mut self) {
                if thread::panicking() {
                    self.0.signal();
                }
            }
        }
        let _on_panic = OnPanic(self);
        if let Err(error) = stage() {
            lock(&self.first_error).get_or_insert(error);
            self.signal();
        }
    }

    fn spawn<'scope>(
        &'scope self,
        scope: &'scope thread::Scope<'scope, '_>,
        name: &str,
        stage: impl FnOnce() -> Result<()> + Send + 'scope,
    ) {
        self.guard(|| threads::start(scope, name, move || self.guard(stage)).map(drop));
    }

    fn signal(&self) {
        lock(&self.running).take();
    }

    fn outcome(self) -> Result<()> {
        self.first_error.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        panic::{AssertUnwindSafe, catch_unwind},
        sync::Condvar,
        time::Duration,
    };

    use spmill_storage::NoProgress;

    use super::*;

    const TASKS: usize = 20;
    const STAGES: [&str; 4] = ["list", "load", "submit", "store"];

    /// Tells `visit` of each task at each stage.
    struct Probe<F>(F);

    impl<F: Fn(&str, usize) -> Result<()> + Sync> Pass for Probe<F> {
        type Task = usize;
        type Reader = ();

        fn tasks(&self) -> impl Iterator<Item = Result<usize>> + Send {
            (0..TASKS).map(|task| self.0("list", task).map(|()| task))
        }

        fn reader(&self) {}

        fn load(&self, &task: &usize, (): &mut (), mut slot: Packer<'_>) -> Result<Call<'_>> {
            slot.input(1).1[0] = task as u8;
            self.0("load", task).map(|()| Call::Nothing)
        }

        fn store(&self, &task: &usize, _: &Call<'_>, slot: &Slot) -> Result<u64> {
            assert_eq!(usize::from(slot.memory[0]), task);
            self.0("store", task).map(|()| 1)
        }
    }

    impl<F: Fn(&str, usize) -> Result<()> + Sync> Backend for &Probe<F> {
        fn submit(&mut self, _: &mut Call<'_>, slot: &mut Slot) -> Result<()> {
            self.0("submit", slot.memory[0].into())
        }
    }

    fn run(slots: usize, visit: impl Fn(&str, usize) -> Result<()> + Sync) -> Result<()> {
        let ring = Ring { slots, slot_bytes: 64, window_bytes: 0, readers: 3, writers: 2 };
        let probe = Probe(visit);
        Pipeline::new(Box::new(&probe), ring, &NoProgress, &Recorder::default())?.run(&probe)
    }

    #[test]
    fn tasks_are_submitted_in_order_however_they_are_loaded() {
        let order = Mutex::new(Vec::new());
        let visit = |stage: &str, task: usize| {
            match stage {
                "load" => thread::sleep(Duration::from_micros(700 * (task as u64 % 3))),
                "submit" => order.lock().unwrap().push(task),
                _ => {}
            }
            Ok(())
        };
        run(5, visit).unwrap();
        assert!(order.into_inner().unwrap().into_iter().eq(0..TASKS));
    }

    #[test]
    fn the_three_stages_work_at_once() {
        let (arrived, all_here) = (Mutex::new(0), Condvar::new());
        let visit = |stage: &str, task: usize| {
            if matches!((stage, task), ("store", 4) | ("submit", 5) | ("load", 6)) {
                *arrived.lock().unwrap() += 1;
                all_here.notify_all();
                let wait = all_here.wait_timeout_while(
                    arrived.lock().unwrap(),
                    Duration::from_secs(600),
                    |n| *n < 3,
                );
                assert!(!wait.unwrap().1.timed_out(), "{stage} ran alone");
            }
            Ok(())
        };
        run(4, visit).unwrap();
    }

    #[test]
    fn an_error_or_a_panic_anywhere_ends_every_stage() {
        for (failing, slots) in STAGES.into_iter().flat_map(|stage| [(stage, 1), (stage, 5)]) {
            for at in 0..TASKS {
                let fail = |stage: &str, task| match (stage, task) == (failing, at) {
                    true => Err(Error::job(format!("{stage} {task}"))),
                    false => Ok(()),
                };
                assert_eq!(run(slots, fail).unwrap_err().to_string(), format!("{failing} {at}"));
            }
            let panic = |stage: &str, task| match (stage, task) == (failing, 7) {
                true => std::panic::resume_unwind(Box::new(())),
                false => Ok(()),
            };
            assert!(catch_unwind(AssertUnwindSafe(|| run(slots, panic))).is_err());
        }
    }
}
