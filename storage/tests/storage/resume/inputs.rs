//! Imports and decodings, of each kind of input.

use std::{fs, path::Path, sync::Arc};

use spmill_matrix::{
    Block, Codec, Distribution, Dtype, Duplicates, Fields, Kind, Reading, Role, Shape, UnknownIds,
};
use spmill_storage::{
    DenseFormat, File, IoContext, Result, Store,
    dense::Dense,
    generate_graph,
    input::{self, Keys, Opened},
    npy::Header,
};

use super::job::{Job, Reports};
use crate::{
    npz::{array, coo, zip},
    rig::{Rig, Triple, bytes_of, gzip, random},
};

const NODES: u64 = 3000;

/// Entries in no order, with repeats. Sums of their weights depend on their order.
fn entries(len: usize) -> Vec<Triple> {
    let mut next = random(len as u64);
    let mut node = move || (next() % NODES * (next() % NODES) / NODES) as u32;
    (0..len).map(|_| (node(), node(), f64::from(node()) / 10.0)).collect()
}

fn lines(entries: &[Triple], line: impl Fn(Triple) -> String) -> String {
    entries.iter().map(|&entry| line(entry)).collect()
}

fn edge((row, column, weight): Triple) -> String {
    format!("{column},{row},{weight}\n")
}

fn read_as(reading: Reading) -> Keys {
    Keys { reading, ..Keys::default() }
}

fn kind(kind: Kind) -> Keys {
    read_as(Reading { kind: Some(kind), ..Reading::default() })
}

fn npy(rig: &Rig, shape: &[u64], ids: &[u32]) -> File {
    let header = Header::new(Dtype::U32, shape).to_bytes();
    rig.file("a.npy", [&header, bytemuck::cast_slice(ids)].concat())
}

/// The bytes of a store that `make` writes to a kept file.
fn stored(
    io: IoContext<'_>,
    make: impl Fn(File, IoContext<'_>) -> Result<Store>,
) -> Result<Vec<u8>> {
    let store = make(
        io.checkpoint.file(io)?,
        IoContext { checkpoint: &io.checkpoint.child("work"), ..io },
    )?;
    Ok(bytes_of(store.file()))
}

/// The bytes of the store or of the values that an input gives.
fn read(path: &Path, keys: &Keys, io: IoContext<'_>) -> Result<Vec<u8>> {
    match input::open(path, keys, io.disk)? {
        Opened::Listed(listed) => {
            stored(io, |to, io| listed.import(None, to, Codec::Raw, None, io))
        }
        Opened::Encoded(decoder) => {
            let matrix = decoder.decode(io)?.matrix;
            let shape = [matrix.shape().rows(), matrix.shape().columns()].map(|axis| axis as usize);
            let mut bytes = vec![0u64; shape[0] * shape[1]];
            let block =
                &mut Block::packed(bytemuck::cast_slice_mut(&mut bytes), matrix.dtype(), shape);
            matrix.read([0, 0], block).map(|()| bytemuck::cast_slice(&bytes).to_vec())
        }
        _ => panic!("it is used as it lies"),
    }
}

#[track_caller]
fn assert_resumes(path: &Path, keys: &Keys) {
    Job::new((8, 1), |io| read(path, keys, io)).assert_resumes(&[(8, 1), (24, 2), (9, 3)]);
}

#[test]
fn text_of_any_encoding_is_not_parsed_twice() {
    let (rig, edges) = (Rig::new(), lines(&entries(200_000), edge));
    let summed = read_as(Reading { duplicates: Some(Duplicates::Sum), ..Reading::default() });
    let text = format!("\u{feff}source,target,weight\n{edges}").replace('\n', "\r\n");
    let mut spoiled = text.clone();
    spoiled.replace_range(200_000..200_100, &"?".repeat(100));
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for encode in [|text: &str| text.into(), utf16, |text| gzip(text)] as [fn(&str) -> Vec<u8>; 3] {
        let file = rig.file("edges.csv", encode(&text));
        let job = Job::new((8, 1), |io| read(file.path(), &summed, io));
        assert!(!job.run_for((8, 2), 35));
        rig.file("edges.csv", encode(&spoiled));
        job.run((24, 3), Reports::ENDLESS);
    }
}

#[test]
fn an_error_has_its_line() {
    let line = |entry: Triple| {
        if entry.0 == 7 { format!("# note\n\n{}", edge(entry)) } else { edge(entry) }
    };
    let (rig, text) = (Rig::new(), lines(&entries(400_000), line) + "1,x,1\n");
    let file = rig.file("edges.csv", &text);
    let job = Job::new((8, 1), |io| read(file.path(), &Keys::default(), io));
    assert!(
        String::from_utf8_lossy(&job.clean).contains(&format!("line {}:", text.lines().count()))
    );
    job.assert_resumes(&[(8, 1), (16, 2)]);
}

#[test]
fn folders() {
    let (folder, entries) = (tempfile::tempdir().unwrap(), entries(160_000));
    let write = |name: &str, text: String| fs::write(folder.path().join(name), text).unwrap();
    let plain = |(row, column, _)| format!("{column},{row}\n");
    for (at, part) in entries.chunks(50_000).enumerate() {
        write(&format!("part-{at}.csv"), format!("src,dst\n{}", lines(part, plain)));
    }
    assert_resumes(folder.path(), &read_as(Reading { undirected: true, ..Reading::default() }));

    write("edge.csv", lines(&entries, plain));
    write("num-node-list.csv", format!("{NODES}\n5\n").repeat(16));
    write("num-edge-list.csv", "10000\n0\n".repeat(16));
    assert_resumes(folder.path(), &Keys::default());
}

#[test]
fn matrices_in_order_and_out_of_it() {
    let (rig, mut entries) = (Rig::new(), entries(250_000));
    let market = |field: &str, body: String| {
        let banner = format!("%%MatrixMarket matrix coordinate {field}\n{NODES} {NODES} 250000\n");
        rig.file("a.mtx", banner + &body)
    };
    // A pattern with repeats is read twice, and its sums are written twice.
    let body = lines(&entries, |(row, column, _)| format!("{} {}\n", row + 1, column + 1));
    assert_resumes(market("pattern symmetric", body).path(), &Keys::default());
    assert_resumes(rig.file("a.npz", coo([NODES; 2], &entries)).path(), &Keys::default());

    entries.sort_by_key(|entry| (entry.0, entry.1));
    entries.dedup_by_key(|entry| (entry.0, entry.1));
    let store = rig.store([NODES; 2], Some(Dtype::F64), Codec::Zstd, &entries);
    for name in ["a.npz", "a.smtx", "a.mtx"] {
        let bytes = bytes_of(&rig.export(&store, name, None).unwrap());
        assert_resumes(rig.file(name, bytes).path(), &Keys::default());
    }
    let turned = read_as(Reading { transpose: true, ..Reading::default() });
    assert_resumes(rig.file("a.spm", bytes_of(store.file())).path(), &turned);
}

#[test]
fn arrays() {
    let (rig, entries) = (Rig::new(), entries(300_000));
    let ids: Vec<u32> = entries.iter().flat_map(|entry| [entry.0, entry.1]).collect();
    let npy = |shape: &[u64]| npy(&rig, shape, &ids);
    assert_resumes(npy(&[2, 300_000]).path(), &kind(Kind::Edges));
    assert_resumes(npy(&[300_000, 2]).path(), &kind(Kind::Edges));
    assert_resumes(npy(&[20, 30_000]).path(), &kind(Kind::Sparse));
    assert_resumes(
        rig.file("a.npz", zip(&[array("x", "<u2", bytemuck::cast_slice::<_, u16>(&ids))])).path(),
        &kind(Kind::Dense),
    );
}

#[test]
fn tables() {
    let (rig, entries) = (Rig::new(), entries(300_000));
    let values = Keys { role: Role::Values, ..Keys::default() };
    // It proves to need floats only after its sample.
    let whole = lines(&entries[..5000], |(row, column, _)| edge((row, column, 1.0)));
    assert_resumes(rig.file("x.csv", whole + &lines(&entries, edge).repeat(5)).path(), &values);

    let Ok(format) = DenseFormat::of("x.parquet".as_ref()) else { return };
    let ids: Vec<u32> = entries.iter().flat_map(|entry| [entry.0, entry.1]).collect();
    let shape = Shape::new(&[600_000]).unwrap();
    let (to, matrix) =
        (rig.scratch(), Dense::borrowed(bytemuck::cast_slice(&ids), shape, Dtype::U32));
    format.finish(&matrix, "x", None, &to, rig.io(IoContext::FLOOR, 1)).unwrap();
    let file = rig.file("x.parquet", bytes_of(&to));
    let fields = Fields { columns: Some(vec!["0".into(); 2]), ..Fields::default() };
    assert_resumes(file.path(), &Keys { fields, ..values });
    let fields = Fields { source: Some("0".into()), target: Some("0".into()), ..Fields::default() };
    assert_resumes(file.path(), &Keys { fields, ..Keys::default() });
}

#[test]
fn ids() {
    let (rig, mut next) = (Rig::new(), random(5));
    let mut id = || format!("node-{}", next() % 250_000);
    let text: String = (0..200_000).map(|_| format!("{},{}\n", id(), id())).collect();
    let file = rig.file("edges.csv", format!("from,to\n{text}"));
    let relabel = read_as(Reading { relabel: true.into(), ..Reading::default() });
    // The first dictionary holds more than the second can.
    Job::new((8, 1), |io| read(file.path(), &relabel, io)).assert_resumes(&[
        (64, 1),
        (64, 2),
        (8, 1),
    ]);

    let table: String = (0..150_000).rev().map(|id| format!("node-{id}\n")).collect();
    let by_id =
        Keys { fields: Fields { id: Some("id".into()), ..Fields::default() }, ..Keys::default() };
    let table = rig.file("nodes.csv", format!("id\n{table}"));
    let table = Some(Arc::new(input::nodes(&[table.path().into()], &by_id, &rig.disk).unwrap()));
    let reading = Reading { unknown: Some(UnknownIds::Drop), ..Reading::default() };
    assert_resumes(file.path(), &Keys { nodes: [table.clone(), table], ..read_as(reading) });
}

fn graph(edges: u64, io: IoContext<'_>) -> Result<Vec<u8>> {
    stored(io, |to, io| {
        generate_graph(Distribution::PowerLaw, 1 << 16, edges, 1, to, Codec::Raw, io)
    })
}

#[test]
fn parted_runs_under_larger_and_smaller_budgets() {
    let job = Job::new((20, 1), |io| graph(4_000_000, io));
    // So few checkpoints pass that the first run fills its memory.
    for (percent, means) in [(20, (40, 1)), (20, (8, 1)), (60, (8, 1))] {
        job.reset();
        assert!(!job.run_for((20, 1), percent));
        let resumed = job.run(means, Reports::ENDLESS).unwrap();
        assert!(resumed.work < job.whole.work, "{resumed:?} of {:?}", job.whole);
    }
}

#[test]
fn a_pass_over_too_many_runs() {
    Job::new((8, 1), |io| graph(7_000_000, io)).assert_creeps((8, 1));
}

#[test]
fn parted_runs_that_turn_to_sorted_ones() {
    let (rig, mut next) = (Rig::new(), random(3));
    let drifting =
        (0..4_000_000).flat_map(|at| [next() as u32 % 9999, at / 8 + next() as u32 % 99]);
    let file = npy(&rig, &[4_000_000, 2], &drifting.collect::<Vec<_>>());
    Job::new((20, 1), |io| read(file.path(), &kind(Kind::Edges), io)).assert_creeps((20, 1));
}
