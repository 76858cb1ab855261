//! Relabelling and node tables, against ordered maps in memory.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use proptest::prelude::*;
use spmill_matrix::{Codec, Fields, Reading, UnknownIds};
use spmill_storage::{
    IdWriter, Ids, IoContext, NoProgress, Positions, Result, Store,
    input::{self, Keys, Opened},
    saved_ids::SavedIds,
    write_ids,
};

use crate::{
    rig::{Rig, Triple, assert_says, bytes_of, random, seeded, triples},
    store::WITH_IDS,
};

fn texts(ids: &Ids) -> Vec<String> {
    (0..ids.count()).map(|row| String::from_utf8(ids.get(row).unwrap()).unwrap()).collect()
}

/// The entries, and the ids of their rows.
fn numbered(rig: &Rig, text: &str, keys: &Keys) -> Result<(Vec<Triple>, Ids)> {
    let Opened::Listed(edges) = Opened::of(rig.file("edges.csv", text), None, keys)? else {
        panic!("they are edges")
    };
    let io = rig.io(IoContext::FLOOR, 2);
    let edges = edges.numbered(io)?.expect("they have ids");
    let store = edges.import(None, rig.scratch(), Codec::Raw, None, io)?;
    Ok((triples(&store), edges.ids()[0].clone().unwrap()))
}

fn relabelled(text: &str) -> Result<(Vec<Triple>, Ids)> {
    let reading = Reading { relabel: true.into(), ..Reading::default() };
    numbered(&Rig::new(), text, &Keys { reading, ..Keys::default() })
}

fn joined(
    nodes: impl AsRef<[u8]>,
    edges: &str,
    unknown: Option<UnknownIds>,
) -> Result<(Vec<Triple>, Ids)> {
    let (rig, fields) = (Rig::new(), Fields { id: Some("id".into()), ..Fields::default() });
    let path = rig.file("nodes.csv", nodes).path().to_owned();
    let table =
        Some(Arc::new(input::nodes(&[path], &Keys { fields, ..Keys::default() }, &rig.disk)?));
    let reading = Reading { unknown, ..Reading::default() };
    numbered(&rig, edges, &Keys { reading, nodes: [table.clone(), table], ..Keys::default() })
}

#[test]
fn ids_sort_as_numbers_only_if_all_of_them_are() {
    for (text, want) in [
        ("10 9\n-3 18446744073709551615\n", &["-3", "9", "10", "18446744073709551615"][..]),
        (
            "a,b\n9007199254740993,9007199254740992\n7.0,7\n",
            &["7", "9007199254740992", "9007199254740993"],
        ),
        ("10 9\nx 9\n", &["10", "9", "x"]),
        ("007,7\n704.001,704.0010\n", &["007", "7", "704.001", "704.0010"]),
        ("%C3\tNew York\n\"Weird Al\" Y\tÉire\n", &["\"Weird Al\" Y", "%C3", "New York", "Éire"]),
        ("Links\nfrom,to\n\"a, \"\"b\"\"\",a|b\nNA,nan\n", &["NA", "a, \"b\"", "a|b", "nan"]),
        ("user item rating\nann tea 5\nbob tea 4\n", &["ann", "bob", "tea"]),
    ] {
        assert_eq!(texts(&relabelled(text).unwrap().1), want, "{text:?}");
    }
    assert_says(relabelled("a,b\n,c\n"), &["line 2", "source is missing"]);
    assert_says(relabelled("5,6\n1.23457E+15,7\n"), &["line 2", "rounded"]);
    assert_says(relabelled(&format!("a,{}\n", "b".repeat(20_000))), &["line 1", "limit"]);
}

#[test]
fn more_ids_than_fit_in_memory() {
    let mut next = random(4);
    // The first ids are integers, so the reading starts again when words come.
    let mut id = |at: usize| match next() % 400_000 {
        id if at < 50_000 => id.to_string(),
        id => format!("https://example.org/{}/{id}", id % 3),
    };
    let edges: Vec<_> = (0..200_000).map(|at| (id(at), id(at), at as f64)).collect();
    let text: String = edges
        .iter()
        .map(|(source, target, weight)| format!("{source}\t{target}\t{weight}\n"))
        .collect();
    let sorted: BTreeSet<_> = edges.iter().flat_map(|edge| [&*edge.0, &*edge.1]).collect();
    let sorted: Vec<_> = sorted.into_iter().collect();
    let entries = |number: &dyn Fn(usize) -> Option<usize>| {
        let number = |id: &str| Some(number(sorted.binary_search(&id).unwrap())? as u32);
        let mut entries: Vec<_> = edges
            .iter()
            .filter_map(|(from, to, weight)| Some((number(to)?, number(from)?, *weight)))
            .collect();
        entries.sort_by_key(|&(row, column, _)| (row, column));
        entries
    };
    let (found, ids) = relabelled(&text).unwrap();
    assert!(found == entries(&Some) && texts(&ids) == sorted);

    // A table of all but the first thousand, backwards.
    let table: String =
        ["id"].iter().chain(sorted[1000..].iter().rev()).flat_map(|id| [id, "\n"]).collect();
    let (found, _) = joined(&table, &text, Some(UnknownIds::Drop)).unwrap();
    assert!(found == entries(&|rank| (rank >= 1000).then(|| sorted.len() - 1 - rank)));
    let twice = format!("{table}{}\n", sorted[sorted.len() - 1]);
    assert_says(joined(twice, "a\tb\n", Some(UnknownIds::Drop)), &["nodes.csv", "rows 0 and"]);
}

#[test]
fn edges_follow_their_node_table() {
    assert_eq!(
        joined("id,x\n30,1\n10.0,2\n20,3\n", "10,20\n30.0,10\n", None).unwrap().0,
        [(1, 0, 1.0), (2, 1, 1.0)]
    );
    assert_says(
        joined("id\n1\n2\n", "1,2\n\n2,x\n", None),
        &["edges.csv", "line 3", "target `x`", "nodes.csv", "drop"],
    );
    assert_says(joined("id\na\nb\na\n", "a,b\n", None), &["nodes.csv", "rows 0 and 2", "`a`"]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn any_ids_stay_text_and_come_back(ids in prop::collection::btree_set("[-=+@'\"#%,; \t\na1é]{0,4}[a1é][ ']?", 1..12)) {
        let quoted = |id: &String| {
            let guard = if id.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t']) { "'" } else { "" };
            format!("\"{guard}{}\"", id.replace('"', "\"\""))
        };
        let edges: String = ids.iter().map(|id| format!("{},z\n", quoted(id))).collect();
        let edges = format!("source,target\n{edges}");
        let (entries, sorted) = relabelled(&edges).unwrap();
        let want: BTreeSet<_> = ids.iter().cloned().chain(["z".into()]).collect();
        prop_assert!(texts(&sorted).iter().eq(&want));

        let rig = Rig::new();
        let map = rig.scratch();
        write_ids(&sorted, &map, rig.io(IoContext::FLOOR, 1)).unwrap();
        let (again, read) = joined(bytes_of(&map), &edges, None).unwrap();
        prop_assert_eq!((again, texts(&read)), (entries, texts(&sorted)));
    }
}

fn list(rig: &Rig, ids: impl IntoIterator<Item: ToString>, name: &str, integers: bool) -> Ids {
    let mut list = IdWriter::new(rig.io(IoContext::FLOOR, 1)).unwrap();
    ids.into_iter().for_each(|id| list.push(id.to_string().as_bytes()).unwrap());
    list.finish(name, integers).unwrap()
}

fn saved(rig: &Rig, store: &Store) -> [Option<Ids>; 2] {
    let file = rig.file("saved.spm", bytes_of(store.file()));
    let saved = SavedIds::find(file.path(), [0; 2], None, &rig.disk).expect("it has ids");
    saved.ids(rig.io(IoContext::FLOOR, 1)).unwrap()
}

#[test]
fn version_2_is_read_and_written_as_it_was_released() {
    let rig = Rig::new();
    let store = Store::open(rig.file("v2.spm", WITH_IDS)).unwrap();
    let entries = [(0, 0, 2.0), (0, 2, 3.0), (1, 1, -1.0)];
    assert_eq!(triples(&store), entries);
    let [rows, columns] = saved(&rig, &store).map(Option::unwrap);
    assert_eq!((texts(&rows), rows.integers), (vec!["ann".into(), "bob".into()], false));
    assert_eq!(
        (texts(&columns), columns.integers),
        (vec!["-4".into(), "7".into(), "12".into()], true)
    );

    let again = rig.store([2, 3], Some(spmill_matrix::Dtype::F32), Codec::Raw, &entries);
    let again = again.with_ids(&[Some(rows), Some(columns)], rig.io(IoContext::FLOOR, 1)).unwrap();
    assert_eq!(bytes_of(again.file()), WITH_IDS);
}

#[test]
fn long_lists_of_ids_come_back_from_a_store() {
    let rig = Rig::new();
    let ids = list(&rig, (0..300).map(|id| format!("{id}-").repeat(1 + id * 13)), "node", false);
    for codec in [Codec::Raw, Codec::Zstd] {
        let store = rig.store([300, 400], None, codec, &[(0, 1, 1.0)]);
        let store =
            store.with_ids(&[None, Some(ids.clone())], rig.io(IoContext::FLOOR, 1)).unwrap();
        store.verify(&NoProgress).unwrap();
        let [None, Some(columns)] = saved(&rig, &store) else {
            panic!("only the columns have ids")
        };
        assert!(texts(&columns) == texts(&ids) && columns.name == "node");
    }
}

#[test]
fn lists_that_do_not_fit_the_memory_are_matched() {
    let (rig, mut next) = (Rig::new(), random(1));
    let id = |number: u64| format!("{number:060}");
    let among = Vec::from_iter((0..120_000).map(|at| id(at * 7919 % 120_000)));
    let wanted = Vec::from_iter((0..50_000).map(|_| id(next() % 130_000)));
    let places: HashMap<_, u32> = among.iter().zip(0..).collect();
    let expected = wanted.iter().map(|id| places.get(id).copied().unwrap_or(Positions::MISSING));

    let (io, wanted_ids) = (rig.io(IoContext::FLOOR, 2), list(&rig, &wanted, "id", false));
    let found =
        wanted_ids.positions_in(&list(&rig, &among, "id", false), "x".as_ref(), io).unwrap();
    assert!(found.iter().map(Result::unwrap).eq(expected));
    assert_eq!(
        found.first_missing,
        (0..).zip(&wanted).find(|(_, id)| !places.contains_key(id)).map(|(at, _)| at)
    );

    let repeating = list(&rig, among.iter().chain(&among[3..4]), "id", false);
    assert_says(wanted_ids.positions_in(&repeating, "x".as_ref(), io), &["rows 3 and 120000"]);
}
