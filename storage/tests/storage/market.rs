//! Matrix Market, and OGB's folders.

use std::fs;

use spmill_matrix::{Dtype, Reading};
use spmill_storage::{
    Result,
    input::{self, Keys, Opened},
};

use crate::{
    rig::{Rig, Triple, assert_says, triples},
    tables::{Matrix, decoded},
};

fn sparse(text: &str) -> Result<(Vec<Triple>, Option<Dtype>)> {
    let rig = Rig::new();
    let store = rig.import(&rig.file("a.mtx", text), Reading::default())?;
    Ok((triples(&store), store.stats().weights))
}

fn dense(text: &str) -> Result<Matrix> {
    let rig = Rig::new();
    decoded(&rig, Opened::of(rig.file("a.txt", text), None, &Keys::default())?)
}

#[test]
fn coordinates_in_every_form() {
    let one = [(0, 1, 150.0)];
    let forms: [(&str, &[Triple]); 9] = [
        ("%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 1.5D+02\n", &one),
        (
            "\n  %%matrixmarket MATRIX Coordinate Double General\r%c\r\r2 2 1\r%\r\r 1\t2  0.15+003 ",
            &one,
        ),
        ("%%MatrixMarket matrix coordinate integer general\n2 2 2\n1 2 100\n1 2 50\n", &one),
        ("%%MatrixMarket vector coordinate real general\n3 1\n3 7\n", &[(2, 0, 7.0)]),
        (
            "%%MatrixMarket matrix coordinate real hermitian\n2 2 2\n2 1 5\n2 2 7\n",
            &[(0, 1, 5.0), (1, 0, 5.0), (1, 1, 7.0)],
        ),
        (
            "%%MatrixMarket matrix coordinate real skew-symmetric\n2 2 2\n2 1 5\n2 2 7\n",
            &[(0, 1, -5.0), (1, 0, 5.0), (1, 1, 7.0)],
        ),
        (
            "%%MatrixMarket matrix coordinate pattern skew-symmetric\n2 2 1\n2 1\n",
            &[(0, 1, -1.0), (1, 0, 1.0)],
        ),
        (
            "%%MatrixMarket matrix coordinate pattern general\n2 2 3\n1 2\n2 2\n1 2\n",
            &[(0, 1, 2.0), (1, 1, 1.0)],
        ),
        ("%%MatrixMarket matrix coordinate real general\n2 2 0", &[]),
    ];
    for (text, want) in forms {
        assert_eq!(
            sparse(text).unwrap_or_else(|error| panic!("{text:?}: {error}")).0,
            want,
            "{text:?}"
        );
    }
    let pattern = sparse("%%MatrixMarket matrix coordinate pattern symmetric\n2 2 1\n2 1\n");
    assert_eq!(pattern.unwrap(), (vec![(0, 1, 1.0), (1, 0, 1.0)], None));
}

#[test]
fn broken_coordinates_are_named() {
    for (rest, words) in [
        ("complex general\n1 1 1\n1 1 1 0\n", &["line 1", "complex"][..]),
        ("real symmetric\n2 3 0\n", &["line 2", "not square"]),
        ("real general\n5000000000 1 0\n", &["line 2", "limit"]),
        ("real general\n2 2 999999999999\n1 1 1\n", &["999999999999", "cut off"]),
        ("real general\n2 2 2\n1 1 1\n", &["2 entries", "after 1"]),
        ("real general\n2 2 1\n1 1 1\n2 2 1\n", &["more follow"]),
        ("real general\n2 2 2\n1 1 1\n0 1 1\n", &["line 4", "row `0`"]),
        ("real general\n2 2 1\n1 1.5 1\n", &["line 3", "column `1.5`"]),
        ("real general\n2 2 2\n1 2-3\n1 1 1.0000\n", &["line 3"]),
        ("real general\n2 2 1\n1 1 1 0\n", &["line 3", "3 numbers"]),
        ("real general\n2 2 1\n1 1 1,5\n", &["line 3", "`1,5`"]),
    ] {
        assert_says(sparse(&format!("%%MatrixMarket matrix coordinate {rest}")), words);
    }
}

#[test]
fn arrays_are_dense_and_triangles_are_mirrored() {
    let pairs = dense("%%MatrixMarket matrix array integer general\n3 2\n1\n2\n3\n4\n5\n6\n");
    assert_eq!(pairs.unwrap(), (Dtype::I64, vec![3, 2], vec![1.0, 4.0, 2.0, 5.0, 3.0, 6.0]));
    assert_eq!(dense("%%MatrixMarket vector array real general\n2\n1\n2\n").unwrap().1, [2]);
    for (size, (symmetry, sign)) in
        [(1, ("skew-symmetric", -1)), (300, ("skew-symmetric", -1)), (300, ("symmetric", 1))]
    {
        let lower = |row: i32, column: i32| 1000 * row + column;
        let listed = (0..size)
            .flat_map(|column| (column + i32::from(sign < 0)..size).map(move |row| (row, column)));
        let lines: String =
            listed.map(|(row, column)| format!("{}\n", lower(row, column))).collect();
        let found =
            dense(&format!("%%MatrixMarket matrix array real {symmetry}\n{size} {size}\n{lines}"));
        let want = (0..size * size).map(|at| match (at / size, at % size) {
            (row, column) if row == column && sign < 0 => 0,
            (row, column) if row >= column => lower(row, column),
            (row, column) => sign * lower(column, row),
        });
        assert!(found.unwrap().2.into_iter().eq(want.map(f64::from)), "{size} {symmetry}");
    }
}

#[test]
fn an_ogb_folder_is_the_union_of_its_graphs() {
    let rig = Rig::new();
    let root = rig.path("ogbg");
    fs::create_dir_all(root.join("raw")).unwrap();
    let read = |files: [&str; 3]| {
        for (name, text) in ["edge", "num-node-list", "num-edge-list"].into_iter().zip(files) {
            fs::write(root.join(format!("raw/{name}.csv")), text).unwrap();
        }
        rig.imported(input::open(&root, &Keys::default(), &rig.disk)?)
    };
    let store = read(["0,1\n2,0\n0,1\n", "2\n1\n4\n", "1\n0\n2\n"]).unwrap();
    assert_eq!(
        (store.stats().rows, triples(&store)),
        (7, vec![(1, 0, 1.0), (3, 5, 1.0), (4, 3, 1.0)])
    );
    assert_says(read(["0,1\n2,0\n", "2\n2\n", "1\n1\n"]), &["from 2 to 0", "graph 1"]);
    assert_says(read(["0,1\n", "2\n", "2\n"]), &["2 edges", "there are 1"]);
    assert_says(read(["0,1\n1,0\n", "2\n", "1\n"]), &["there are more"]);
    assert_says(read(["0,1\n", "2\n2\n", "1\n"]), &["numbers of graphs"]);
}
