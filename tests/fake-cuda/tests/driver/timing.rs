//! The time between events.

use std::thread;
use std::time::{Duration, Instant};

use cuda::{Code, Handle};

use crate::rig::Rig;

const PAUSE_MS: f32 = 5.0;

fn pause() {
    thread::sleep(Duration::from_secs_f32(PAUSE_MS / 1e3));
}

fn recorded(rig: &mut Rig, stream: Handle) -> Handle {
    let event = rig.create_event(true);
    rig.record(event, stream).unwrap();
    event
}

#[test]
fn an_event_takes_the_instant_at_which_its_stream_reaches_it() {
    let (mut rig, began) = (Rig::seeded(0), Instant::now());
    let ([busy, waiting, idle], device) = (rig.streams, rig.allocate(4).unwrap());
    let start = recorded(&mut rig, busy);
    rig.increment(1, [device, device, 1], busy).and(rig.order(busy, waiting)).unwrap();
    let [end, after_wait, at_once] = [busy, waiting, idle].map(|stream| recorded(&mut rig, stream));

    // Under this seed, the kernel runs only when the host waits.
    pause();
    rig.synchronize().unwrap();
    let most = began.elapsed().as_secs_f32() * 1e3;
    pause();
    let later = recorded(&mut rig, busy);

    let ms = |start, end| rig.elapsed_ms(start, end).unwrap();
    assert!((PAUSE_MS..=most).contains(&ms(start, end)));
    assert!(ms(at_once, end) >= PAUSE_MS && ms(end, later) >= PAUSE_MS);
    assert_eq!((ms(end, after_wait), ms(end, start)), (0.0, -ms(start, end)));
}

#[test]
fn timing_needs_timed_events_that_are_recorded_and_waited_for() {
    let mut rig = Rig::seeded(3);
    let (stream, device) = (rig.streams[0], rig.allocate(4).unwrap());
    let [unrecorded, untimed] = [true, false].map(|timed| rig.create_event(timed));
    let start = recorded(&mut rig, stream);
    rig.increment(1, [device, device, 1], stream).and(rig.record(untimed, stream)).unwrap();
    let end = recorded(&mut rig, stream);

    assert_eq!(rig.elapsed_ms(start, end), Err(Code::NOT_READY.into()));
    assert_eq!(rig.elapsed_ms(end, untimed), Err(Code::INVALID_HANDLE.into()));
    assert_eq!(rig.elapsed_ms(unrecorded, end), Err(Code::INVALID_HANDLE.into()));
    rig.synchronize_event(end).unwrap();
    assert!(rig.elapsed_ms(start, end).unwrap() > 0.0);
}
