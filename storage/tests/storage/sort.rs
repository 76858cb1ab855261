//! The external sort, against the standard library's stable one, and the distribution of messages.

use bytemuck::{Pod, Zeroable};
use proptest::prelude::*;
use spmill_matrix::Bytes;
use spmill_storage::{Distributor, Error, Record, Sorter};

use crate::rig::{Rig, random, seeded};

/// Twelve bytes, aligned to four.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Numbered {
    key: [u32; 2],
    position: u32,
}

impl Record for Numbered {
    fn key(&self) -> u64 {
        u64::from(self.key[1]) << 32 | u64::from(self.key[0])
    }
}

fn numbered(len: u32, mut key: impl FnMut(u32) -> u64) -> Vec<Numbered> {
    (0..len).map(|position| Numbered { key: bytemuck::cast(key(position)), position }).collect()
}

fn assert_sorts(sorter: &mut Sorter<'_, Numbered>, mut records: Vec<Numbered>) {
    let (singly, together) = records.split_at(records.len() / 3);
    singly.iter().for_each(|&record| sorter.push(record).unwrap());
    sorter.extend(together).unwrap();
    assert_eq!(sorter.count(), records.len() as u64);
    let mut sorted = Vec::new();
    sorter
        .drain(|batch| {
            sorted.extend_from_slice(batch);
            Ok(())
        })
        .unwrap();
    records.sort_by_key(Record::key);
    assert!(sorted == records);
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_keys_come_out_in_stable_order(
        seed: u64,
        len in prop_oneof![0..100u32, 0..400_000u32],
        mask in prop::sample::select(vec![0, 1, 0xfff, 0xfff0_0000, 0xf_ffff_000f_ffff, 1 << 63 | 3, u64::MAX]),
        base in prop::sample::select(vec![0, 0x7fff_fff0, u64::MAX - 7]),
        skewed: bool,
        mib in prop::sample::select(vec![2, 5, 16]),
        threads in 1..4usize,
    ) {
        let (rig, mut next) = (Rig::new(), random(seed));
        let mut sorter = Sorter::new(rig.io(Bytes::mib(mib), threads)).unwrap();
        for len in [len, len / 7] {
            let mut key = |_| (next() >> if skewed { next() % 64 } else { 0 } & mask).wrapping_add(base);
            assert_sorts(&mut sorter, numbered(len, &mut key));
        }
    }
}

#[test]
fn many_runs_take_several_passes() {
    let (rig, mut next) = (Rig::new(), random(7));
    let mut sorter = Sorter::new(rig.io(Bytes::mib(2), 2)).unwrap();
    assert_sorts(&mut sorter, numbered(2_000_000, |_| next() % 50_000));
    assert_eq!(rig.disk.bytes_written(), 2 * 12 * 2_000_000);
    assert_sorts(&mut sorter, numbered(300_000, u64::from));
    assert_sorts(&mut sorter, numbered(300_000, |position| u64::from(!position / 3)));
}

#[test]
fn parted_runs_are_written_once_unless_the_buckets_cut_them_badly() {
    const LEN: u32 = 2_500_000;
    let hub = |position: u32, bits: u64| {
        if position.is_multiple_of(3) { (1 << 40) | (bits % 99) } else { bits >> 20 }
    };
    let keys: [(&dyn Fn(u32, u64) -> u64, _); 5] = [
        (&|_, bits| bits & 0xf_ffff_000f_ffff, 100..=100),
        (&|_, bits| bits % 700, 100..=100),
        (
            &|position, bits| if position < 700_000 { (bits >> 2) + (1 << 60) } else { bits / 3 },
            100..=130,
        ),
        (&hub, 130..=140),
        (&|position, bits| u64::from(position) + bits % 999, 130..=180),
    ];
    for (key, percent) in keys {
        let (rig, mut next) = (Rig::new(), random(7));
        let mut sorter = Sorter::new(rig.io(Bytes::mib(14), 3)).unwrap();
        assert_sorts(&mut sorter, numbered(LEN, |position| key(position, next())));
        let written = 100 * rig.disk.bytes_written() / (12 * u64::from(LEN));
        assert!(percent.contains(&written), "{written}% is not in {percent:?}");
    }
}

#[test]
fn records_that_fit_touch_no_file() {
    let (rig, mut next) = (Rig::new(), random(7));
    let mut sorter = Sorter::new(rig.io(Bytes::mib(2), 2)).unwrap();
    assert_sorts(&mut sorter, numbered(70_000, |_| next()));
    assert_eq!(rig.disk.bytes_written(), 0);
}

#[test]
fn cancelling_stops_it() {
    let mut rig = Rig::new();
    rig.cancelled = true;
    let mut sorter = Sorter::new(rig.io(Bytes::mib(2), 1)).unwrap();
    assert!(matches!(sorter.extend(&numbered(200_000, u64::from)), Err(Error::Cancelled)));
}

/// The smallest memory has two queues, so the messages are distributed up to six times. Some span pages.
#[test]
fn each_bucket_gets_its_messages_in_order() {
    let (rig, mut random) = (Rig::new(), random(7));
    for (buckets, kib) in [(1, 8), (2, 8), (37, 8), (37, 200), (37, 4096), (900, 256)] {
        let mut distributor = Distributor::new(buckets, rig.io(Bytes::kib(kib), 1)).unwrap();
        let mut sent = vec![Vec::new(); buckets as usize];
        for _ in 0..1500 {
            let len = [0, 1, 2, 7, 40, 510, 511, 1300][random() as usize % 8];
            let message = Vec::from_iter((0..len).map(|_| random()));
            // The product leaves some buckets empty, and others crowded.
            let bucket = ((random() % 40) * (random() % 40)) as u32 % buckets;
            distributor.push(bucket, &message).unwrap();
            sent[bucket as usize].push(message);
        }
        let mut received = Vec::new();
        let drained = distributor.drain(Bytes::kib(kib / 2), &mut |bucket, messages| {
            assert_eq!(bucket as usize, received.len());
            let mut own = Vec::new();
            while let Some(message) = messages.take()? {
                own.push(message.to_vec());
            }
            received.push(own);
            Ok::<_, Error>(())
        });
        assert!(drained.is_ok() && received == sent, "{buckets} buckets in {kib} KiB");
    }
}
