//! SciPy's archives, made here member by member.

use std::io::Write;

use flate2::{Compression, write::DeflateEncoder};
use rawzip::{CompressionMethod, ZipArchiveWriter};
use spmill_matrix::{Dtype, Reading, f16};
use spmill_storage::{Result, Store, npy::Header};

use crate::rig::{Rig, Triple, assert_says, bytes_of, triples};

pub type Member = (&'static str, Vec<u8>);

pub fn array<T: bytemuck::Pod>(name: &'static str, descr: &str, values: &[T]) -> Member {
    let header =
        Header { descr: descr.into(), fortran_order: false, shape: vec![values.len() as u64] };
    (name, [&header.to_bytes(), bytemuck::cast_slice(values)].concat())
}

pub fn format(name: &[u8; 3]) -> Member {
    array("format", "|S3", &[*name])
}

/// Deflates the members. Of two with one name, the later is kept.
pub fn zip(members: &[Member]) -> Vec<u8> {
    let mut zip = ZipArchiveWriter::new(Vec::new());
    for (name, bytes) in members.iter().cloned().collect::<std::collections::BTreeMap<_, _>>() {
        let name = format!("{name}.npy");
        let file = zip.new_file(name.as_str()).compression_method(CompressionMethod::DEFLATE);
        let (mut entry, config) = file.start().unwrap();
        let mut out = config.wrap(DeflateEncoder::new(&mut entry, Compression::fast()));
        out.write_all(&bytes).unwrap();
        let (encoder, descriptor) = out.finish().unwrap();
        encoder.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    zip.finish().unwrap()
}

pub fn coo(shape: [u64; 2], entries: &[Triple]) -> Vec<u8> {
    let (rows, columns, weights): (Vec<_>, Vec<_>, Vec<_>) = entries.iter().copied().collect();
    zip(&[
        format(b"coo"),
        array("shape", "<i8", &shape),
        array("row", "<i4", &rows),
        array("col", "<i4", &columns),
        array("data", "<f8", &weights),
    ])
}

/// Reads [[1, 0, 2], [0, 0, 0], [0, 3, 0]] with some of its members changed.
fn read(changes: &[Member]) -> Result<Store> {
    let matrix = [
        format(b"csr"),
        array("shape", "<i8", &[3i64, 3]),
        array("indptr", "<i4", &[0, 2, 2, 3]),
        array("indices", "<i4", &[0, 2, 1]),
        array("data", "<f4", &[1f32, 2.0, 3.0]),
    ];
    let rig = Rig::new();
    rig.import(&rig.file("a.npz", zip(&[&matrix, changes].concat())), Reading::default())
}

const MATRIX: [Triple; 3] = [(0, 0, 1.0), (0, 2, 2.0), (2, 1, 3.0)];

#[test]
fn any_real_type_is_read() {
    for (member, dtype) in [
        (array("data", "<f8", &[1f64, 2.0, 3.0]), Dtype::F64),
        (array("data", ">f4", &[1f32, 2.0, 3.0].map(f32::to_be_bytes)), Dtype::F32),
        (array("data", "<f2", &[1.0, 2.0, 3.0].map(f16::from_f32)), Dtype::F32),
        (array("data", "|u1", &[1u8, 2, 3]), Dtype::F32),
        (array("data", "<i8", &[1i64, 2, 3]), Dtype::F32),
        (array("indices", ">i8", &[0i64, 2, 1].map(i64::to_be_bytes)), Dtype::F32),
        (array("indptr", "<u2", &[0u16, 2, 2, 3]), Dtype::F32),
        (array("format", "<U3", &[['c', 's', 'r'].map(u32::from)]), Dtype::F32),
    ] {
        let store = read(&[member]).unwrap();
        assert_eq!((triples(&store), store.stats().weights), (MATRIX.into(), Some(dtype)));
    }
    let store = read(&[array("data", "<i4", &[1, -16_777_217, 3])]).unwrap();
    assert_eq!((triples(&store)[1].2, store.stats().weights), (-16_777_217.0, Some(Dtype::F64)));
}

#[test]
fn rows_are_sorted_repeats_summed_and_zeros_kept() {
    let unsorted = [array("indices", "<i4", &[2, 0, 1]), array("data", "<f4", &[2f32, 0.0, 3.0])];
    assert_eq!(triples(&read(&unsorted).unwrap()), [(0, 0, 0.0), (0, 2, 2.0), (2, 1, 3.0)]);
    let repeated = array("indices", "<i4", &[2, 2, 1]);
    assert_eq!(triples(&read(std::slice::from_ref(&repeated)).unwrap())[0], (0, 2, 3.0));
    assert_eq!(
        triples(&read(&[repeated, array("data", "|b1", &[1u8; 3])]).unwrap())[0],
        (0, 2, 1.0)
    );
}

#[test]
fn csc_is_read_by_columns() {
    let store = read(&[format(b"csc"), array("shape", "<i8", &[4i64, 3])]).unwrap();
    assert_eq!(
        (store.stats().rows, triples(&store)),
        (4, vec![(0, 0, 1.0), (1, 2, 3.0), (2, 0, 2.0)])
    );
}

#[test]
fn impossible_matrices_are_refused() {
    let mut boastful = Header::new(Dtype::F32, &[1 << 50]).to_bytes();
    boastful.extend([0; 12]);
    for (member, words) in [
        (array("indices", "<i4", &[0, 3, 1]), &[":indices: [1] is 3", "3 x 3"][..]),
        (array("indices", "<i4", &[0, 2, -1]), &[":indices: [2] is -1"]),
        (array("indices", "<i4", &[0, 2]), &[":indices: it has 2"]),
        (array("indices", "<f4", &[0f32, 2.0, 1.0]), &["integers"]),
        (array("indptr", "<i4", &[1, 2, 2, 3]), &[":indptr", "offset 0"]),
        (array("indptr", "<i4", &[0, 2, 1, 3]), &[":indptr", "offset 2"]),
        (array("indptr", "<i4", &[0, 2, 2, 2]), &[":indptr", "offset 3"]),
        (array("shape", "<i8", &[3i64, 1 << 32]), &["4294967295"]),
        (array("data", "<c8", &[0u64; 3]), &["complex"]),
        (array("data", "|O", &[0u64; 3]), &["objects"]),
        (("data", boastful), &["damaged"]),
        (format(b"bsr"), &["`bsr`", "tocsr"]),
    ] {
        assert_says(read(&[member]), &[&["a.npz"], words].concat());
    }
    let rig = Rig::new();
    let dense =
        rig.file("a.npz", zip(&["features", "labels"].map(|name| array(name, "<f4", &[0f32]))));
    assert_says(rig.import(&dense, Reading::default()), &["`features`", "save_npz"]);
}

#[test]
fn damage_is_an_error_or_harmless() {
    let rig = Rig::new();
    let store = read(&[]).unwrap();
    for sound in [bytes_of(&rig.export(&store, "b.npz", None).unwrap()), coo([3, 3], &MATRIX)] {
        for at in 0..sound.len() {
            let mut flipped = sound.clone();
            flipped[at] ^= 1 << (at % 8);
            if let Ok(store) = rig.import(&rig.file("a.npz", flipped), Reading::default()) {
                assert_eq!(
                    (store.stats().columns, triples(&store)),
                    (3, MATRIX.into()),
                    "byte {at}"
                );
            }
            assert_says(
                rig.import(&rig.file("a.npz", &sound[..at]), Reading::default()),
                &["cut off"],
            );
        }
    }
}

#[test]
fn coordinates_may_be_stacked_in_either_order() {
    // There are more entries than one batch holds.
    let want: Vec<Triple> = (0..40_000).map(|at| (at / 3, at % 3, f64::from(at))).collect();
    let (rows, columns, weights): (Vec<_>, Vec<_>, Vec<_>) = want.iter().copied().collect();
    let pairs: Vec<_> = want.iter().flat_map(|&(row, column, _)| [row, column]).collect();
    let read = |fortran_order, coords: &[u32], other: Member| {
        let header = Header { descr: "<i4".into(), fortran_order, shape: vec![2, 40_000] };
        let members = [
            array("shape", "<i8", &[20_000i64, 3]),
            array("data", "<f8", &weights),
            ("coords", [&header.to_bytes(), bytemuck::cast_slice(coords)].concat()),
            other,
        ];
        let rig = Rig::new();
        rig.import(&rig.file("a.npz", zip(&members)), Reading::default())
    };
    assert!(triples(&read(false, &[rows, columns].concat(), format(b"coo")).unwrap()) == want);
    assert!(triples(&read(true, &pairs, format(b"coo")).unwrap()) == want);
    assert!(triples(&read(true, &pairs, array("fill_value", "<f8", &[0.0])).unwrap()) == want);
    assert_says(read(true, &pairs, array("fill_value", "<f8", &[1.0])), &["fill value"]);
}
