//! The store: what goes in comes out, and nothing damaged does.

use proptest::prelude::*;
use spmill_matrix::{Codec, Dtype, SparseStats};
use spmill_storage::{NoProgress, Store, StoreWriter};

use crate::rig::{Rig, Triple, assert_says, bytes_of, random, seeded, triples};

const RAW: &[u8] = include_bytes!("../fixtures/v1-raw.spm");
const ZSTD: &[u8] = include_bytes!("../fixtures/v1-zstd.spm");
pub const WITH_IDS: &[u8] = include_bytes!("../fixtures/v2.spm");

/// Sorted entries, with empty rows, parallel entries, and a third of them all in one row.
fn entries(seed: u64, [rows, columns]: [u64; 2], nnz: usize) -> Vec<Triple> {
    let mut next = random(seed);
    let mut entry = |index| {
        let row = if index % 3 == 0 { rows / 2 } else { next() % rows };
        (row as u32, (next() % columns) as u32, (next() % 2001) as f64 / 7.0 - 100.0)
    };
    let mut entries: Vec<_> = (0..nnz).map(&mut entry).collect();
    entries.sort_by_key(|&(row, column, _)| (row, column));
    entries
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn any_range_reads_back(
        seed: u64,
        rows in prop_oneof![1..20u64, 8190..8194u64, 1..40_000u64],
        columns in prop::sample::select(vec![1, 1000, u64::from(u32::MAX)]),
        nnz in prop_oneof![0..3usize, 16_383..16_386usize, 0..300_000usize],
        dtype in prop::sample::select(vec![None, Some(Dtype::F32), Some(Dtype::F64)]),
        codec in prop::sample::select(vec![Codec::Raw, Codec::Zstd]),
    ) {
        let mut entries = entries(seed, [rows, columns], nnz);
        let store = Rig::new().store([rows, columns], dtype, codec, &entries);
        for (_, _, weight) in &mut entries {
            *weight = dtype.map_or(1.0, |d| if d == Dtype::F32 { (*weight as f32).into() } else { *weight });
        }
        store.verify(&NoProgress).unwrap();
        prop_assert_eq!(store.codec(), codec);
        prop_assert!(triples(&store) == entries);

        let (mut next, mut reader) = (random(seed), store.reader());
        let mut range = |len: usize| {
            let start = next() as usize % (len + 1);
            start..start + next() as usize % (len - start + 1)
        };
        for _ in 0..6 {
            let some = range(nnz);
            let (mut columns, mut weights) = (vec![0; some.len()], vec![0f32; some.len()]);
            let room = bytemuck::cast_slice_mut(&mut weights);
            reader.entries(some.start as u64, &mut columns, room, Dtype::F32).unwrap();
            let expected = entries[some].iter().map(|&(_, column, weight)| (column, weight as f32));
            prop_assert!(columns.into_iter().zip(weights).eq(expected));

            let some = range(rows as usize + 1);
            let mut offsets = vec![0; some.len()];
            reader.offsets(some.start as u64, &mut offsets).unwrap();
            let expected = some.map(|row| entries.partition_point(|e| (e.0 as usize) < row) as u64);
            prop_assert!(offsets.into_iter().eq(expected));
        }
    }
}

#[test]
fn a_table_of_several_pages_is_read() {
    let (rig, len) = (Rig::new(), 17_000_000);
    let mut writer = StoreWriter::new(rig.scratch(), [len; 2], None, Codec::Zstd).unwrap();
    (0..len as u32).for_each(|node| writer.push(node, node, 1.0).unwrap());
    let store = writer.finish().unwrap();
    store.verify(&NoProgress).unwrap();
    let (first, mut offsets, mut columns) = ((1 << 24) - 2, [0; 4], [0; 4]);
    store.reader().offsets(first, &mut offsets).unwrap();
    store.reader().entries(first, &mut columns, &mut [], Dtype::F32).unwrap();
    assert!(offsets.into_iter().eq(first..first + 4));
    assert_eq!(columns.map(u64::from), offsets);
}

#[test]
fn a_matrix_may_have_no_rows() {
    let store = Rig::new().store([0, 5], Some(Dtype::F32), Codec::Zstd, &[]);
    store.verify(&NoProgress).unwrap();
    assert_eq!(triples(&store), []);
}

#[test]
fn version_1_files_read_for_ever() {
    let rig = Rig::new();
    let raw = Store::open(rig.file("raw.spm", RAW)).unwrap();
    assert_eq!(triples(&raw), [(0, 0, 2.0), (0, 2, 3.0), (2, 0, 1.0), (2, 1, -1.0), (2, 2, 0.5)]);
    let stats = SparseStats {
        segments: 3,
        max_degree: 3,
        loops: 2,
        symmetric: false,
        ..SparseStats::estimate(3, 3, 5, Some(Dtype::F32))
    };
    assert_eq!((raw.stats(), raw.codec()), (&stats, Codec::Raw));

    let zstd = Store::open(rig.file("zstd.spm", ZSTD)).unwrap();
    let band = (0..20_000)
        .map(|entry| (entry / 2, entry / 2 + entry % 2 * 300, [0.1, -2.0][entry as usize % 2]));
    assert!(triples(&zstd).into_iter().eq(band));
    assert_eq!(
        (zstd.stats().rows, zstd.stats().columns, zstd.codec()),
        (10_000, 10_300, Codec::Zstd)
    );
}

#[test]
fn every_flipped_byte_and_every_cut_is_noticed() {
    let rig = Rig::new();
    let check = |bytes: &[u8]| Store::open(rig.file("a.spm", bytes))?.verify(&NoProgress);
    for sound in [RAW, ZSTD, WITH_IDS] {
        check(sound).unwrap();
        for at in 0..sound.len() {
            let mut flipped = sound.to_vec();
            flipped[at] ^= 1 << (at % 8);
            assert_says(check(&flipped), &["a.spm"]);
            // Without its ids, the rest of a store still says that it has some.
            assert_says(check(&sound[..at]), &[if at < 8 { "not a .spm" } else { "cut off" }]);
        }
    }
}

#[test]
fn damage_is_named() {
    let rig = Rig::new();
    let store = rig.store([9, 9], None, Codec::Raw, &entries(1, [9, 9], 40_000));
    let mut bytes = bytes_of(store.file());
    bytes[100_000] ^= 1;
    let store = Store::open(rig.file("a.spm", &bytes)).unwrap();
    assert_says(store.verify(&NoProgress), &["block 1 of the columns", "checksum"]);
    bytes[8] = 3;
    assert_says(Store::open(rig.file("a.spm", &bytes)), &["version 3", "newer"]);
}

/// The raw fixture with one value changed, under checksums that are right for it.
fn altered(block: std::ops::Range<usize>, at: usize, byte: u8) -> Vec<u8> {
    let mut bytes = RAW.to_vec();
    bytes[at] = byte;
    let page = block.end..block.end + 24;
    let listed = 156 + 71 + 32 * usize::from(block.start > 12) + 24;
    for (covered, at) in [(block, page.end - 8), (page, listed), (156..323, 323)] {
        let checksum = twox_hash::XxHash3_64::oneshot(&bytes[covered]);
        bytes[at..at + 8].copy_from_slice(&checksum.to_le_bytes());
    }
    bytes
}

#[test]
fn wrong_values_under_right_checksums_are_refused() {
    let rig = Rig::new();
    for (bytes, words) in [
        (altered(68..88, 84, 3), "entry 4 lies past its 3 columns"),
        (altered(68..88, 76, 2), "row 2 is out of order"),
        (altered(68..88, 68, 1), "statistics"),
        (altered(12..44, 28, 1), "row offsets"),
        (altered(12..44, 36, 6), "row offsets"),
    ] {
        let store = Store::open(rig.file("a.spm", bytes)).unwrap();
        assert_says(store.verify(&NoProgress), &[words]);
    }
}

#[test]
fn the_writer_refuses_misplaced_entries() {
    let mut writer = StoreWriter::new(Rig::new().scratch(), [3, 4], None, Codec::Raw).unwrap();
    writer.push(1, 2, 1.0).unwrap();
    for (row, column) in [(1, 1), (0, 3), (3, 0), (2, 4)] {
        assert_says(writer.push(row, column, 1.0), &["3 x 4"]);
    }
}
