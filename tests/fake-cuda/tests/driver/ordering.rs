//! Which accesses are races, under every seed.

use std::collections::HashSet;

use cuda::{Config, Kind, Result, Wait};

use crate::rig::{Rig, SEEDS, assert_caught, assert_violation, bytes_of, one_block};

/// Uploads four numbers, increments them on each of two streams, and downloads them.
fn pipeline(config: Config) -> Result<Vec<u8>> {
    let mut rig = Rig::new(config);
    let ([up, first, second], down) = (rig.streams, rig.create_stream());
    let (host, device) = (rig.pinned(32), rig.allocate(16)?);
    host.write(&bytes_of(0..4));
    rig.upload(device, host.0, 16, up)?;
    rig.order(up, first)?;
    rig.increment(4, [device, device, 1], first)?;
    rig.order(first, second)?;
    rig.increment(4, [device, device, 1], second)?;
    rig.order(second, down)?;
    rig.download(host.at(16).0, device, 16, down)?;
    rig.synchronize()?;
    Ok(host.at(16).read(16))
}

#[test]
fn a_pipeline_passes_with_its_waits_and_races_without_any_one() {
    for seed in SEEDS {
        let config = Config { seed, ..Config::default() };
        assert_eq!(pipeline(config), Ok(bytes_of(2..6)));
        for wait in [Wait::Upload, Wait::Kernel, Wait::Download] {
            let outcome = pipeline(Config { dropped_wait: Some(wait), ..config });
            assert_violation(outcome, Kind::Race, "bytes 0..16, in device allocation 0");
        }
    }
}

#[test]
fn kernels_may_share_reads_and_interleave_writes() {
    for mut rig in SEEDS.map(Rig::seeded) {
        let [a, b, c] = rig.streams;
        let (from, to) = (rig.put(&bytes_of(0..96)), rig.allocate(384).unwrap());
        for (stream, offset) in [(a, 0), (b, 4), (c, 8)] {
            rig.increment(32, [from, to + offset, 3], stream).unwrap();
        }
        assert_eq!(rig.get(to, 384), Ok(bytes_of((0..96).map(|i| i / 3 * 3 + 1))));
    }
}

#[test]
fn one_shared_byte_is_a_race() {
    assert_caught(Kind::Race, "bytes 123..124", |rig| {
        let [a, b, _] = rig.streams;
        let (host, device) = (rig.pinned(4), rig.allocate(256)?);
        rig.increment(32, [device, device, 2], a)?;
        rig.upload(device + 116, host.0, 4, b)?;
        rig.upload(device + 123, host.0, 4, b)
    });
}

#[test]
fn a_thread_may_not_read_what_another_writes() {
    assert_caught(Kind::Race, "two threads", |rig| {
        let device = rig.allocate(12)?;
        rig.increment(2, [device + 4, device, 1], rig.streams[0])
    });
}

#[test]
fn a_host_wait_orders_only_what_is_enqueued_after_it() {
    let program = |rig: &mut Rig, in_time: bool| {
        let ([a, b, _], device) = (rig.streams, rig.allocate(4)?);
        rig.increment(1, [device, device, 1], a)?;
        rig.synchronize_stream(if in_time { a } else { b })?;
        rig.increment(1, [device, device, 1], b)?;
        rig.synchronize_stream(a)?;
        rig.synchronize_stream(b)
    };
    assert!(SEEDS.map(Rig::seeded).all(|mut rig| program(&mut rig, true).is_ok()));
    assert_caught(Kind::Race, "bytes 0..4", |rig| program(rig, false));
}

#[test]
fn a_wait_does_not_follow_its_event_to_a_later_record() {
    assert_caught(Kind::Race, "increment", |rig| {
        let ([a, b, _], device, event) = (rig.streams, rig.allocate(4)?, rig.create_event(false));
        rig.record(event, a)?;
        rig.wait_event(b, event)?;
        rig.increment(1, [device, device, 1], a)?;
        rig.record(event, a)?;
        rig.increment(1, [device, device, 1], b)
    });
}

#[test]
fn order_passes_through_a_stream_with_no_work() {
    for mut rig in SEEDS.map(Rig::seeded) {
        let ([a, b, c], device) = (rig.streams, rig.put(&[0; 4]));
        rig.increment(1, [device, device, 1], a).unwrap();
        rig.order(a, b).and(rig.order(b, c)).unwrap();
        rig.increment(1, [device, device, 1], c).unwrap();
        assert_eq!(rig.get(device, 4), Ok(bytes_of([2])));
    }
}

#[test]
fn a_fault_that_a_race_causes_is_reported_as_the_race() {
    let chase = ".version 8.0 .entry chase(.param .u64 first) { .reg .b64 %a;
        ld.param.u64 %a, [first]; ld.global.u64 %a, [%a]; ld.global.u64 %a, [%a]; }";
    assert_caught(Kind::Race, "chase", |rig| {
        let ([a, b, _], host, device) = (rig.streams, rig.pinned(8), rig.allocate(8)?);
        host.write(&device.to_le_bytes());
        rig.upload(device, host.0, 8, a)?;
        rig.run((chase, "chase"), one_block(1), &[device], b)
    });
}

#[test]
fn polling_ends_and_the_seed_decides_when() {
    let polls = |seed| {
        let mut rig = Rig::seeded(seed);
        let (device, event) = (rig.allocate(12).unwrap(), rig.create_event(false));
        for i in 0..12 {
            let (word, stream) = (device + i % 3 * 4, rig.streams[i as usize % 3]);
            rig.increment(1, [word, word, 1], stream).unwrap();
        }
        let stream = rig.streams[0];
        rig.record(event, stream).unwrap();
        (0..=12).position(|_| rig.query(event).is_ok()).unwrap()
    };
    let counts: Vec<_> = SEEDS.map(polls).collect();
    assert_eq!(counts, SEEDS.map(polls).collect::<Vec<_>>());
    assert!(counts.iter().collect::<HashSet<_>>().len() > 3, "{counts:?}");
}
