//! Streams: queues of deferred work, and the seeded choice of what runs next.
//!
//! Recording an event and waiting for one queue nothing; they only copy and join clocks. The host
//! has a single clock, so a wait on any thread orders whatever any thread enqueues afterwards.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crate::clock::{Clock, Operation};
use crate::memory::{device, pinned};
use crate::ptx::Launch;
use crate::{Config, Wait};

pub enum Work {
    Upload(pinned::Span, device::Span),
    Launch(Launch),
    Download(device::Span, pinned::Span),
}

#[derive(Clone, Copy)]
enum Stage {
    Upload,
    Kernel,
    Download,
}

/// A point in a stream, as an event records it.
#[derive(Clone, Default)]
pub struct Mark {
    pub clock: Clock,
    follows: Option<Stage>,
}

#[derive(Default)]
struct Stream {
    device: usize,
    /// The point after the last operation enqueued.
    end: Mark,
    /// Waits made since then. Whether one is dropped depends on the work that comes next.
    waits: Vec<Mark>,
    queue: VecDeque<(Arc<Operation>, Work)>,
    /// When each of its operations ended.
    finished: Vec<Instant>,
}

pub struct Schedule {
    streams: Vec<Stream>,
    /// What has run.
    done: Clock,
    /// What the host has waited for.
    known: Clock,
    dropped_wait: Option<Wait>,
    /// The chance, in quarters, that work runs though nobody waits for it.
    eagerness: usize,
    random: SplitMix,
}

impl Schedule {
    pub fn new(config: &Config) -> Self {
        Self {
            streams: Vec::new(),
            done: Clock::default(),
            known: Clock::default(),
            dropped_wait: config.dropped_wait,
            eagerness: (config.seed % 4) as usize,
            random: SplitMix(config.seed),
        }
    }

    pub fn add_stream(&mut self, device: usize) -> usize {
        self.streams.push(Stream { device, ..Stream::default() });
        self.streams.len() - 1
    }

    pub fn is_unused(&self, stream: usize) -> bool {
        self.streams[stream].end.follows.is_none()
    }

    pub fn enqueue(&mut self, stream: usize, work: Work) -> Arc<Operation> {
        let (stage, name) = match &work {
            Work::Upload(..) => (Stage::Upload, "upload"),
            Work::Launch(launch) => (Stage::Kernel, launch.name()),
            Work::Download(..) => (Stage::Download, "download"),
        };
        let Stream { device, end, waits, queue, .. } = &mut self.streams[stream];
        end.clock.join(&self.known);
        for wait in waits.drain(..) {
            let dropped = matches!(
                (self.dropped_wait, wait.follows, stage),
                (Some(Wait::Upload), Some(Stage::Upload), _)
                    | (Some(Wait::Kernel), Some(Stage::Kernel), Stage::Kernel)
                    | (Some(Wait::Download), Some(Stage::Kernel), Stage::Download)
            );
            if !dropped {
                end.clock.join(&wait.clock);
            }
        }
        let (name, after) = (name.into(), end.clock.clone());
        let operation = Arc::new(Operation { name, stream, device: *device, after });
        end.clock.tick(stream);
        end.follows = Some(stage);
        queue.push_back((operation.clone(), work));
        operation
    }

    /// The point that `stream` reaches when all that it was given so far is over.
    pub fn mark(&self, stream: usize) -> Mark {
        let Stream { end, waits, .. } = &self.streams[stream];
        let mut mark = end.clone();
        mark.clock.join(&self.known);
        waits.iter().for_each(|wait| mark.clock.join(&wait.clock));
        mark
    }

    /// What is over once all of a device's streams are, even those that were destroyed.
    pub fn end_of(&self, device: usize) -> Clock {
        let mut end = Clock::default();
        let own = (0..self.streams.len()).filter(|&stream| self.streams[stream].device == device);
        own.for_each(|stream| end.join(&self.mark(stream).clock));
        end
    }

    pub fn wait(&mut self, stream: usize, mark: Mark) {
        self.streams[stream].waits.push(mark);
    }

    /// Takes one operation that is free to start, which the caller must run at once and finish.
    pub fn next(&mut self) -> Option<(Arc<Operation>, Work)> {
        let ready = self.heads().filter(|head| self.done.covers(&head.after));
        let ready: Vec<_> = ready.map(|head| head.stream).collect();
        if ready.is_empty() {
            return None;
        }
        let stream = ready[self.random.below(ready.len())];
        self.streams[stream].queue.pop_front()
    }

    pub fn finish(&mut self, operation: &Operation) {
        self.done.tick(operation.stream);
        self.streams[operation.stream].finished.push(Instant::now());
    }

    /// For each stream, when the last of its operations in `clock` ended, if it has.
    pub fn finish_times(&self, clock: &Clock) -> impl Iterator<Item = Instant> {
        self.streams.iter().enumerate().filter_map(|(number, stream)| {
            stream.finished.get(clock.of(number).checked_sub(1)? as usize).copied()
        })
    }

    /// Draws whether to run an operation now, though nobody waits for it.
    pub fn is_eager(&mut self) -> bool {
        self.random.below(4) < self.eagerness
    }

    /// Tells the host that everything in `clock`, which has run, is over.
    pub fn reveal(&mut self, clock: &Clock) {
        self.known.join(clock);
    }

    pub fn done(&self) -> &Clock {
        &self.done
    }

    pub fn known(&self) -> &Clock {
        &self.known
    }

    /// What precedes all the work that has yet to run, and so can race with none of it.
    pub fn settled(&self) -> Clock {
        let mut settled = self.known.clone();
        self.heads().for_each(|head| settled.meet(&head.after));
        settled
    }

    fn heads(&self) -> impl Iterator<Item = &Operation> {
        self.streams.iter().filter_map(|stream| Some(&*stream.queue.front()?.0))
    }
}

/// The SplitMix64 generator, which gives unrelated sequences from consecutive seeds.
struct SplitMix(u64);

impl SplitMix {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (z ^ (z >> 31)) as usize % bound
    }
}
