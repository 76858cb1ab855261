//! What each option of a reading means, in every format, against a plain reference.

use std::collections::BTreeMap;

use proptest::prelude::*;
use spmill_matrix::{Codec, Dtype, Duplicates, Reading};
use spmill_storage::{IoContext, NoProgress, Result, Store};

use crate::{
    npz,
    rig::{self, Rig, Triple, assert_says, bytes_of, random, seeded, triples},
};

const UNDIRECTED: Reading = Reading {
    undirected: true,
    transpose: false,
    nodes: None,
    unweighted: false,
    duplicates: None,
    shape: None,
    offset: None,
    relabel: spmill_matrix::Relabel::Off,
    kind: None,
    unknown: None,
    first_id: None,
};

fn read(text: &str, reading: Reading) -> Result<Store> {
    let rig = Rig::new();
    rig.import(&rig.file("edges.txt", text), reading)
}

/// The entries that `listed` should become, or `None` for an error.
fn reference(listed: &[Triple], reading: Reading, sums_repeats: bool) -> Option<Vec<Triple>> {
    if sums_repeats && reading.duplicates.is_none() {
        let summed = Reading { duplicates: Some(Duplicates::Sum), ..Reading::default() };
        return reference(&reference(listed, summed, false)?, reading, false);
    }
    let mut places = BTreeMap::<_, Vec<f64>>::new();
    for &(row, column, weight) in listed {
        let weight = if reading.unweighted { 1.0 } else { weight };
        let place = if reading.transpose { (column, row) } else { (row, column) };
        places.entry(place).or_default().push(weight);
        if reading.undirected && row != column {
            places.entry((place.1, place.0)).or_default().push(weight);
        }
    }
    let mut entries = Vec::new();
    for ((row, column), weights) in places {
        let merged = match reading.duplicates {
            None if reading.undirected => {
                weights.iter().all(|&w| w == weights[0]).then(|| vec![weights[0]])?
            }
            Some(Duplicates::Sum) => vec![weights.iter().sum()],
            Some(Duplicates::First) => vec![weights[0]],
            Some(Duplicates::Max) => vec![weights.into_iter().fold(f64::MIN, f64::max)],
            Some(Duplicates::Error) if weights.len() > 1 => return None,
            _ => weights,
        };
        entries.extend(merged.into_iter().map(|weight| (row, column, weight)));
    }
    Some(entries)
}

fn readings() -> impl Strategy<Value = Reading> {
    use Duplicates::*;
    let rule =
        prop::option::weighted(0.6, prop::sample::select(vec![Sum, Keep, First, Max, Error]));
    (any::<[bool; 3]>(), rule).prop_map(|([undirected, transpose, unweighted], duplicates)| {
        Reading { undirected, transpose, nodes: Some(6), unweighted, duplicates, ..UNDIRECTED }
    })
}

fn as_text(listed: &[Triple]) -> String {
    let lines = listed.iter().map(|(row, column, weight)| format!("{column} {row} {weight}\n"));
    format!("source target weight\n{}", lines.collect::<String>())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn every_format_follows_the_reference(
        listed in prop::collection::vec((0..6u32, 0..6u32, prop::sample::select(vec![2.5, 0.0, 0.1, 16_777_216.0])), 0..12),
        reading in readings(),
    ) {
        let (rig, mut sorted) = (Rig::new(), listed.clone());
        sorted.sort_by_key(|&(row, column, _)| (row, column));
        let store = rig.store([6, 6], Some(Dtype::F64), Codec::Raw, &sorted);
        for (file, listed, sums_repeats) in [
            (rig.file("a.txt", as_text(&listed)), &listed, false),
            (rig.file("coo.npz", npz::coo([6, 6], &listed)), &listed, true),
            (rig.export(&store, "csr.npz", None).unwrap(), &sorted, true),
            (store.file().clone(), &sorted, false),
        ] {
            let found = rig.import(&file, reading).ok();
            prop_assert_eq!(found.as_ref().map(triples), reference(listed, reading, sums_repeats));
            if let Some(found) = found {
                found.verify(&NoProgress).unwrap();
                prop_assert!(found.stats().symmetric || !reading.undirected);
                if found.file().size() == file.size() {
                    continue;
                }
                let expected = rig::listed(&file, reading).unwrap().estimate();
                prop_assert_eq!(expected.weights.is_some(), found.stats().weights.is_some());
                prop_assert!(expected.nnz >= found.stats().nnz);
            }
        }
    }

    #[test]
    fn a_block_is_turned_then_placed_then_mirrored(
        places in prop::collection::btree_set((0..3u32, 0..5u32), 1..12),
        [down, right] in [0..4u32, 0..4u32],
        [transpose, undirected] in any::<[bool; 2]>(),
    ) {
        let rig = Rig::new();
        let listed: Vec<_> = places.into_iter().map(|(row, column)| (row, column, 2.5)).collect();
        let store = rig.store([3, 5], Some(Dtype::F32), Codec::Raw, &listed);
        let placed: Vec<_> = listed.iter().map(|&(row, column, weight)| match transpose {
            true => (column + down, row + right, weight),
            false => (row + down, column + right, weight),
        }).collect();
        let expected = reference(&placed, Reading { undirected, ..Reading::default() }, false).unwrap();
        let shape = if undirected { [9, 9] } else { [9, 11] };
        let offset = Some([down, right].map(u64::from));
        let reading = Reading { undirected, transpose, shape: Some(shape), offset, ..UNDIRECTED };
        let (text, npz) = (rig.file("a.txt", as_text(&listed)), rig.export(&store, "a.npz", None).unwrap());
        for file in [&text, &npz, store.file()] {
            let found = rig.import(file, reading).unwrap();
            prop_assert_eq!(&triples(&found), &expected);
            prop_assert_eq!([found.stats().rows, found.stats().columns], shape);
            prop_assert_eq!(&triples(&rig.import(file, Reading { shape: None, ..reading }).unwrap()), &expected);
        }
    }

    #[test]
    fn exports_read_back(
        places in prop::collection::btree_map((0..40u32, 0..40u32), any::<f64>(), 0..60),
        dtype in prop::sample::select(vec![None, Some(Dtype::F32), Some(Dtype::F64)]),
    ) {
        let rig = Rig::new();
        let entries: Vec<_> = places.into_iter().map(|((row, column), w)| (row, column, w)).collect();
        let store = rig.store([40, 40], dtype, Codec::Zstd, &entries);
        for name in ["a.csv", "a.npz"] {
            let file = rig.export(&store, name, None).unwrap();
            let back = rig.import(&file, Reading { nodes: Some(40), ..Reading::default() }).unwrap();
            prop_assert_eq!(triples(&back), triples(&store));
        }
        let pattern: Vec<_> = entries.iter().map(|&(row, column, _)| (row, column, 1.0)).collect();
        let back = rig.import(&rig.export(&store, "a.smtx", None).unwrap(), Reading::default());
        prop_assert_eq!(triples(&back.unwrap()), pattern);
    }
}

#[test]
fn a_graph_larger_than_memory_follows_the_reference() {
    let (rig, mut next) = (Rig::new(), random(3));
    let mut node = || (next() % 200 * (next() % 200)) as u32;
    let listed: Vec<_> = (0..300_000).map(|i| (node(), node(), f64::from(i % 9))).collect();
    let reading = Reading { duplicates: Some(Duplicates::First), ..UNDIRECTED };
    let store = rig.import(&rig.file("a.txt", as_text(&listed)), reading).unwrap();
    assert!(rig.disk.bytes_written() > 2 * store.file().size());
    let expected = reference(&listed, reading, false).unwrap();
    assert!(triples(&store) == expected);
    for name in ["a.npz", "a.csv"] {
        let back = rig.import(&rig.export(&store, name, None).unwrap(), Reading::default());
        assert!(triples(&back.unwrap()) == expected);
    }
}

#[test]
fn a_matrix_in_order_is_read_once_and_late_disorder_is_still_sorted() {
    let mut listed: Vec<_> = (0..400_000).map(|i| (i / 9, i % 9, f64::from(i))).collect();
    let (rig, shape) = (Rig::new(), [50_000, 9]);
    let store = rig.store(shape, Some(Dtype::F64), Codec::Raw, &listed);
    let (file, before) = (rig.export(&store, "a.npz", None).unwrap(), rig.disk.bytes_read());
    let back = rig.import(&file, Reading::default()).unwrap();
    assert!(rig.disk.bytes_read() - before < file.size() * 11 / 10);
    assert!(bytes_of(back.file()) == bytes_of(store.file()));

    listed.swap(399_998, 399_999);
    let back = rig.import(&rig.file("b.npz", npz::coo(shape, &listed)), Reading::default());
    assert!(bytes_of(back.unwrap().file()) == bytes_of(store.file()));
}

#[test]
fn features_flow_along_an_edge() {
    assert_eq!(triples(&read("0 1", Reading::default()).unwrap()), [(1, 0, 1.0)]);
    let transposed = Reading { transpose: true, ..Reading::default() };
    assert_eq!(triples(&read("0 1", transposed).unwrap()), [(0, 1, 1.0)]);
}

#[test]
fn repeated_edges_are_parallel_unless_undirected() {
    assert_eq!(triples(&read("0 1\n0 1", Reading::default()).unwrap()), [(1, 0, 1.0); 2]);
    let store = read("0 1 2.5\n1 0 2.5\n1 1 4", UNDIRECTED).unwrap();
    assert_eq!(triples(&store), [(0, 1, 2.5), (1, 0, 2.5), (1, 1, 4.0)]);
}

#[test]
fn conflicts_name_the_pair() {
    assert_says(read("3 7 2.5\n7 3 4", UNDIRECTED), &["3 and 7", "2.5 and 4", "--duplicates"]);
    for transpose in [false, true] {
        let reading =
            Reading { transpose, duplicates: Some(Duplicates::Error), ..Reading::default() };
        assert_says(read("3 7\n3 7", reading), &["edges.txt", "from 3 to 7"]);
    }
}

#[test]
fn sums_are_f32_only_where_that_is_exact() {
    let sum = Reading { duplicates: Some(Duplicates::Sum), ..Reading::default() };
    for (text, weight, dtype) in
        [("0 0\n0 0", 2.0, Dtype::F32), ("0 0 16777216\n0 0 1", 16_777_217.0, Dtype::F64)]
    {
        let store = read(text, sum).unwrap();
        assert_eq!((triples(&store), store.stats().weights), (vec![(0, 0, weight)], Some(dtype)));
    }
}

#[test]
fn a_type_that_is_asked_for_is_used_or_refused() {
    let rig = Rig::new();
    let file = rig.file("a.txt", "0 0 0.1");
    let import = |dtype| {
        let listed = rig::listed(&file, Reading::default())?;
        listed.import(None, rig.scratch(), Codec::Raw, dtype, rig.io(IoContext::FLOOR, 1))
    };
    let rounded = [(0, 0, 0.1f32.into())];
    assert_eq!(triples(&import(Some(Dtype::F32)).unwrap()), rounded);
    assert_says(import(Some(Dtype::F16)), &["f16", "--dtype"]);

    let store = import(None).unwrap();
    for name in ["a.csv", "a.npz"] {
        let file = rig.export(&store, name, Some(Dtype::F32)).unwrap();
        assert_eq!(triples(&rig.import(&file, Reading::default()).unwrap()), rounded);
    }
    assert_says(rig.export(&store, "a.txt", None), &[".smtx, .csv or", ".parquet"]);
}

#[test]
fn a_matrix_keeps_its_shape() {
    let rig = Rig::new();
    let store = rig.store([2, 3], None, Codec::Raw, &[(0, 2, 1.0)]);
    let flipped =
        rig.import(store.file(), Reading { transpose: true, ..Reading::default() }).unwrap();
    assert_eq!((flipped.stats().rows, triples(&flipped)), (3, vec![(2, 0, 1.0)]));
    assert_says(rig.import(store.file(), UNDIRECTED), &["--undirected", "2 x 3"]);
    let sized = Reading { nodes: Some(3), ..Reading::default() };
    assert_says(rig.import(store.file(), sized), &["--nodes", "2 x 3"]);
}
