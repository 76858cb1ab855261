//! Times each task's copies and kernels by the GPU's own clock. It exists only while tracing, since
//! timed events slow a stream down.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use super::driver::{Context, Event, Stream};
use crate::{
    Result,
    observe::timing::{Lane, Recorder, Track},
};

/// The driver gives a time as an f32, which is true to two microseconds for this long.
const EPOCH: Duration = Duration::from_secs(16);

/// The intervals that may wait to be read: more than any ring has in flight.
const BACKLOG: usize = 1024;

pub struct Stopwatch<'r> {
    recorder: &'r Recorder,
    context: Arc<Context>,
    /// An event, and when it happened by the host's clock.
    origin: Option<(Event, Instant)>,
    /// The intervals that are yet to be read, oldest first.
    pending: VecDeque<(Lane, [Event; 2])>,
}

impl<'r> Stopwatch<'r> {
    pub fn new(recorder: &'r Recorder, context: &Arc<Context>) -> Self {
        Self { recorder, context: context.clone(), origin: None, pending: VecDeque::new() }
    }

    /// Times what `enqueue` puts on a stream, which is number `number` of its `track`.
    pub fn time(
        &mut self,
        stream: &Stream,
        (track, number): (Track, Option<usize>),
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.origin.as_ref().is_none_or(|(_, at)| at.elapsed() > EPOCH) {
            self.restart(stream)?;
        }
        let [start, end] = match self.pending.len() {
            BACKLOG.. => self.read_oldest()?.expect("there are many"),
            _ => [Event::timed(&self.context)?, Event::timed(&self.context)?],
        };
        stream.record(&start).and_then(|()| enqueue()).and_then(|()| stream.record(&end))?;
        let lane = Lane { gpu: Some(self.context.properties.number), track, number };
        self.pending.push_back((lane, [start, end]));
        Ok(())
    }

    /// Aligns the GPU's clock with the host's, once the GPU is idle.
    fn restart(&mut self, stream: &Stream) -> Result<()> {
        while self.read_oldest()?.is_some() {}
        let event = Event::timed(&self.context)?;
        stream.record(&event).and_then(|()| event.wait())?;
        self.origin = Some((event, Instant::now()));
        Ok(())
    }

    /// Records an interval, and returns its events.
    fn read_oldest(&mut self) -> Result<Option<[Event; 2]>> {
        let Some(((lane, [start, end]), (origin, at))) =
            self.pending.pop_front().zip(self.origin.as_ref())
        else {
            return Ok(None);
        };
        end.wait()?;
        let name = if lane.track == Track::Stream { "kernels" } else { lane.track.name() };
        self.recorder.slice(lane, name, *at + start.since(origin)?..*at + end.since(origin)?);
        Ok(Some([start, end]))
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        while let Ok(Some(_)) = self.read_oldest() {}
    }
}
