//! Bounds, lifetimes and limits of device and pinned memory.

use cuda::{Capacity, Code, Config, Handle, Kind};

use crate::rig::{Rig, SEEDS, assert_caught, assert_violation};

#[test]
fn changing_the_source_of_an_upload_is_early_reuse() {
    assert_caught(Kind::EarlyReuse, "wrote within bytes 0..16", |rig| {
        let ([a, b, _], host, device) = (rig.streams, rig.pinned(32), rig.allocate(16)?);
        rig.upload(device, host.0, 16, a)?;
        rig.synchronize_stream(b)?;
        host.at(15).write(&[1]);
        Ok(())
    });
}

#[test]
fn the_bytes_beside_a_copy_stay_the_hosts() {
    for mut rig in SEEDS.map(Rig::seeded) {
        let (stream, host, device) = (rig.streams[0], rig.pinned(4), rig.allocate(1).unwrap());
        host.write(&[1]);
        rig.upload(device, host.0, 1, stream).unwrap();
        rig.download(host.at(2).0, device, 1, stream).unwrap();
        host.at(1).write(&[7]);
        host.at(3).write(&[9]);
        rig.synchronize().unwrap();
        assert_eq!(host.read(4), [1, 7, 1, 9]);
    }
}

#[test]
fn a_download_whose_page_was_opened_is_still_poisoned_and_checked() {
    let mut rig = Rig::seeded(0);
    let (stream, host, device) = (rig.streams[0], rig.pinned(2), rig.put(&[5]));
    host.write(&[0, 0]);
    rig.download(host.0, device, 1, stream).unwrap();
    host.at(1).write(&[1]);
    assert_eq!(host.read(1), [0xff]);
    host.write(&[1]);
    assert_violation(rig.synchronize(), Kind::EarlyReuse, "download");
}

#[test]
fn copies_of_the_same_pinned_bytes_need_an_order() {
    let swap = |rig: &mut Rig, [a, b]: [usize; 2]| {
        let (host, old, new) = (rig.pinned(1), rig.put(&[2]), rig.allocate(1)?);
        let (a, b) = (rig.streams[a], rig.streams[b]);
        host.write(&[1]);
        rig.upload(new, host.0, 1, a)?;
        rig.download(host.0, old, 1, b)?;
        Ok([rig.get(new, 1)?, host.read(1)].concat())
    };
    assert!(SEEDS.map(Rig::seeded).all(|mut rig| swap(&mut rig, [0, 0]) == Ok(vec![1, 2])));
    assert_caught(Kind::Race, "pinned allocation 0", |rig| swap(rig, [0, 1]).map(drop));
}

#[test]
fn freeing_memory_in_flight_is_early_reuse() {
    assert_caught(Kind::EarlyReuse, "no wait for increment", |rig| {
        let (from, to) = (rig.allocate(4)?, rig.allocate(4)?);
        rig.increment(1, [from, to, 1], rig.streams[0])?;
        rig.free(from)
    });
    assert_caught(Kind::EarlyReuse, "no wait for upload", |rig| {
        let (stream, host, device) = (rig.streams[0], rig.pinned(4), rig.allocate(4)?);
        rig.upload(device, host.0, 4, stream)?;
        rig.free_pinned(host.0)
    });
}

#[test]
fn overruns_and_stale_pointers_are_stray() {
    let mut rig = Rig::seeded(0);
    let (stream, host, device) = (rig.streams[0], rig.pinned(8), rig.allocate(8).unwrap());
    assert_violation(
        rig.upload(device + 1, host.0, 8, stream),
        Kind::StrayAccess,
        "1..9 of device",
    );
    let overrun = rig.download(host.at(1).0, device, 8, stream);
    assert_violation(overrun, Kind::StrayAccess, "1..9 of pinned");

    assert_caught(Kind::StrayAccess, "0x0 is not", |rig| rig.increment(1, [0; 3], rig.streams[0]));
    assert_caught(Kind::StrayAccess, "freed", |rig| {
        let device = rig.allocate(4)?;
        rig.free(device)?;
        rig.allocate(4)?;
        rig.increment(1, [device, device, 1], rig.streams[0])
    });
}

#[test]
fn careless_calls_are_misuse() {
    let mut rig = Rig::seeded(0);
    let (stream, host, device) = (rig.streams[0], rig.pinned(8), rig.allocate(8).unwrap());
    assert_violation(rig.allocate(0), Kind::Misuse, "no bytes");
    assert_violation(rig.allocate_pinned(0, false), Kind::Misuse, "no bytes");
    assert_violation(rig.upload(device, [0; 8].as_ptr(), 8, stream), Kind::Misuse, "not pinned");
    assert_violation(rig.upload(device, host.0, 8, Handle(0)), Kind::Misuse, "default stream");
    assert_violation(rig.free(device + 1), Kind::Misuse, "not a live allocation");
    assert_violation(rig.synchronize_event(stream), Kind::Misuse, "not a live event");
    rig.destroy_stream(stream).unwrap();
    assert_violation(rig.synchronize_stream(stream), Kind::Misuse, "not a live stream");
}

#[test]
fn memory_runs_out_and_a_budget_is_enforced() {
    let capacity = Capacity { memory: 100, real_memory: None, budget: Some(200) };
    let mut rig = Rig::with_devices(Config::default(), &[capacity]);
    let first = rig.allocate(60).unwrap();
    assert_eq!(rig.allocate(41), Err(Code::OUT_OF_MEMORY.into()));
    assert_violation(rig.allocate(141), Kind::Budget, "makes 201");
    rig.free(first).unwrap();
    let second = rig.allocate(100).unwrap();
    assert_eq!(rig.get(second, 100), Ok(vec![0xff; 100]));

    rig.reset().unwrap();
    let counts = rig.counts()[0];
    assert_eq!((counts.peak_device_bytes, counts.leaked_allocations), (100, 2));
}
