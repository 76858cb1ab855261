//! What several devices share, and what they do not.

use cuda::{Capacity, Code, Config, Handle, Kind, Result};

use crate::rig::{INCREMENT, Pinned, Rig, SEEDS, assert_violation, bytes_of, one_block};

/// A stream and four bytes of one device.
#[derive(Clone, Copy)]
struct Side {
    stream: Handle,
    buffer: u64,
}

/// Two devices, of which the second is current, and four portable bytes of the first.
fn pair(seed: u64) -> (Rig, [Side; 2], Pinned) {
    let config = Config { seed, ..Config::default() };
    let mut rig = Rig::with_devices(config, &[Capacity::default(); 2]);
    let host = Pinned(rig.allocate_pinned(4, true).unwrap());
    let sides = [0, 1].map(|device| {
        let stream = rig.on(device).create_stream();
        Side { stream, buffer: rig.allocate(4).unwrap() }
    });
    (rig, sides, host)
}

/// Passes a number through both devices, which each add one, with `between` between them.
fn relay(seed: u64, between: impl Fn(&mut Rig, [Side; 2]) -> Result) -> Result<Vec<u8>> {
    let (mut rig, sides, host) = pair(seed);
    host.write(&bytes_of([5]));
    for (device, Side { stream, buffer }) in sides.into_iter().enumerate() {
        rig.on(device).upload(buffer, host.0, 4, stream)?;
        rig.increment(1, [buffer, buffer, 1], stream)?;
        rig.download(host.0, buffer, 4, stream)?;
        if device == 0 { between(&mut rig, sides) } else { rig.synchronize() }?;
    }
    Ok(host.read(4))
}

#[test]
fn portable_memory_passes_between_devices_after_a_wait() {
    for seed in SEEDS {
        assert_eq!(relay(seed, |rig, [a, b]| rig.order(a.stream, b.stream)), Ok(bytes_of([7])));
        assert_eq!(relay(seed, |rig, _| rig.on(0).synchronize()), Ok(bytes_of([7])));
    }
}

#[test]
fn it_races_with_no_wait_or_one_for_the_other_device() {
    for seed in SEEDS {
        assert_violation(relay(seed, |_, _| Ok(())), Kind::Race, "pinned allocation 0");
        assert_violation(relay(seed, |rig, _| rig.on(1).synchronize()), Kind::Race, "on device 1");
    }
}

#[test]
fn memory_stays_with_its_device() {
    let words = "4 bytes, of device 0, is used on a stream of device 1";
    let (mut rig, [a, b], host) = pair(0);
    assert_violation(rig.upload(a.buffer, host.0, 4, b.stream), Kind::WrongDevice, words);
    assert_violation(rig.download(host.0, a.buffer, 4, b.stream), Kind::WrongDevice, words);
    let unportable = rig.on(0).allocate_pinned(4, false).unwrap();
    assert_violation(rig.upload(b.buffer, unportable, 4, b.stream), Kind::WrongDevice, words);

    for [from, to] in [[0, 1], [1, 0]] {
        let (mut rig, sides, _) = pair(0);
        rig.increment(1, [sides[from].buffer, sides[to].buffer, 1], sides[1].stream).unwrap();
        assert_violation(rig.synchronize(), Kind::WrongDevice, words);
    }
}

#[test]
fn functions_and_events_stay_with_their_context() {
    let (mut rig, [a, b], _) = pair(0);
    let (module, event) = (rig.load_module(INCREMENT).unwrap(), rig.create_event(true));
    let (function, other) =
        (rig.function(module, "increment").unwrap(), rig.on(0).create_event(true));
    let mut launch = |stream| rig.launch(function, one_block(1), vec![0; 24], stream);
    for (outcome, words) in [
        (launch(a.stream), "launched on a stream"),
        (launch(b.stream), "given a kernel from the context"),
        (rig.unload_module(module), "unloaded from the context"),
        (rig.record(event, a.stream), "recorded on a stream"),
        (rig.elapsed_ms(event, other).map(drop), "timed against an event"),
    ] {
        assert_violation(outcome, Kind::WrongDevice, &format!("device 1, is {words} of device 0"));
    }
}

#[test]
fn a_reset_destroys_only_its_own() {
    let (mut rig, [a, b], host) = pair(0);
    rig.upload(a.buffer, host.0, 4, a.stream).unwrap();
    rig.on(1).reset().unwrap();
    assert_violation(rig.synchronize_stream(b.stream), Kind::Misuse, "not a live stream");
    assert_violation(rig.free(b.buffer), Kind::Misuse, "not a live allocation");
    assert_violation(rig.free(a.buffer), Kind::EarlyReuse, "no wait for upload");
    rig.on(0).reset().unwrap();
    assert_eq!([0, 1].map(|device| rig.counts()[device].leaked_allocations), [2, 1]);
}

#[test]
fn portable_memory_ends_with_its_context() {
    let (mut rig, [_, b], host) = pair(0);
    rig.upload(b.buffer, host.0, 4, b.stream).unwrap();
    assert_violation(rig.on(0).reset(), Kind::EarlyReuse, "on device 1");
}

#[test]
fn each_device_has_its_own_limits() {
    let honest = Capacity { memory: 100, real_memory: None, budget: Some(150) };
    let crowded = Capacity { memory: 1000, real_memory: Some(200), budget: None };
    let mut rig = Rig::with_devices(Config::default(), &[honest, crowded]);
    rig.on(0).allocate(100).unwrap();
    assert_violation(rig.allocate(51), Kind::Budget, "on device 0");

    let first = rig.on(1).allocate(160).unwrap();
    assert_eq!(rig.allocate(41), Err(Code::OUT_OF_MEMORY.into()));
    assert_eq!((rig.total_memory(), rig.free_memory()), (1000, 840));
    rig.free(first).and(rig.allocate(200)).unwrap();
    assert_eq!([0, 1].map(|device| rig.counts()[device].peak_device_bytes), [100, 200]);
}
