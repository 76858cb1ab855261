//! Streams and events. Anyone may wait for any of them, but an event marks only its own context's.

use std::time::Instant;

use super::Machine;
use crate::schedule::Mark;
use crate::{Code, Error, Handle, Result, Wait};

pub(super) struct Event {
    timed: bool,
    /// Its latest record, and when the host made that.
    record: Option<(Mark, Instant)>,
}

impl Machine {
    /// Creates a stream.
    pub fn create_stream(&mut self) -> Handle {
        self.streams.insert(self.current, self.schedule.add_stream(self.current))
    }

    /// Destroys a stream. Its queued work still runs.
    pub fn destroy_stream(&mut self, stream: Handle) -> Result {
        self.streams.remove(stream).map(drop)
    }

    /// Makes the host wait for a stream.
    pub fn synchronize_stream(&mut self, stream: Handle) -> Result {
        let (stream, _) = self.stream(stream)?;
        self.wait_for(&self.schedule.mark(stream).clock)
    }

    /// Makes a stream's later work wait for the event's latest record, if it has one.
    pub fn wait_event(&mut self, stream: Handle, event: Handle) -> Result {
        let (stream, _) = self.stream(stream)?;
        self.schedule.wait(stream, self.mark(event)?);
        Ok(())
    }

    /// Creates an event. Only `timed` ones serve for [`Self::elapsed_ms`].
    pub fn create_event(&mut self, timed: bool) -> Handle {
        self.events.insert(self.current, Event { timed, record: None })
    }

    /// Destroys an event. Waits that were made on it still hold.
    pub fn destroy_event(&mut self, event: Handle) -> Result {
        self.events.remove(event).map(drop)
    }

    /// Points an event at the present end of a stream.
    pub fn record(&mut self, event: Handle, stream: Handle) -> Result {
        let (stream, device) = self.stream(stream)?;
        self.events.check_owner(event, device, "recorded on a stream")?;
        let mark = self.schedule.mark(stream);
        self.events.get_mut(event)?.record = Some((mark, Instant::now()));
        Ok(())
    }

    /// Makes the host wait for an event.
    pub fn synchronize_event(&mut self, event: Handle) -> Result {
        let mark = self.mark(event)?;
        if self.drops_host_waits() { Ok(()) } else { self.wait_for(&mark.clock) }
    }

    /// Counts as a wait if the event is over, and is refused with `NOT_READY` if not.
    pub fn query(&mut self, event: Handle) -> Result {
        let mark = self.mark(event)?;
        if self.schedule.done().covers(&mark.clock) {
            return self.wait_for(&mark.clock);
        }
        // A step for each poll, so that polling ends.
        self.run_next()?;
        Err(Code::NOT_READY.into())
    }

    /// The wall-clock time from when one event's stream reached it to when another's did. Each is
    /// `NOT_READY` until the host has waited for it, since a device may be as slow as it likes.
    pub fn elapsed_ms(&self, start: Handle, end: Handle) -> Result<f32> {
        self.events.check_owner(start, self.events.owner(end)?, "timed against an event")?;
        let record = |event| match self.events.get(event)? {
            Event { timed: true, record: Some(record) } => Ok(record),
            _ => Err(Error::from(Code::INVALID_HANDLE)),
        };
        let reached = |(Mark { clock, .. }, recorded): &(Mark, Instant)| {
            // A refusal here would hide the harm that a dropped wait is meant to show.
            let over = self.schedule.known().covers(clock) || self.drops_host_waits();
            over.then(|| self.schedule.finish_times(clock).fold(*recorded, Instant::max))
        };
        let (start, end) = (record(start)?, record(end)?);
        let (start, end) = reached(start).zip(reached(end)).ok_or(Code::NOT_READY)?;
        // One of the two differences saturates at zero.
        Ok(1e3 * ((end - start).as_secs_f32() - (start - end).as_secs_f32()))
    }

    fn mark(&self, event: Handle) -> Result<Mark> {
        let record = self.events.get(event)?.record.as_ref();
        Ok(record.map(|(mark, _)| mark.clone()).unwrap_or_default())
    }

    fn drops_host_waits(&self) -> bool {
        self.config.dropped_wait == Some(Wait::Host)
    }
}
