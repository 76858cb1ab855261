//! Inputs that once broke a parser.

use spmill_matrix::{Dtype, Fields, Role};
use spmill_storage::{
    input::{Keys, Opened},
    npy::Header,
};

use crate::{
    rig::{Rig, assert_says},
    tables::decoded,
};

/// The rows that a table is said to have before it is read, if that is sure, and those that it has.
fn rows(text: &str) -> (Option<u64>, u64) {
    let (rig, fields) = (Rig::new(), Fields { id: Some("name".into()), ..Fields::default() });
    let keys = Keys { role: Role::Values, fields, ..Keys::default() };
    let opened = Opened::of(rig.file("x.csv", text), None, &keys).unwrap();
    let Opened::Encoded(decoder) = &opened else { panic!("it is not a table") };
    let sketch = decoder.sketch();
    (sketch.exact.then(|| sketch.shape.rows()), decoded(&rig, opened).unwrap().1[0])
}

#[test]
fn a_quote_after_another_separator_joins_no_rows() {
    for other in [' ', '\t', ';', '|'] {
        let text = format!("name,w\n5{other}\"a,1\n6{other}\"b,2\nc,3\nd,4\n");
        assert_eq!(rows(&text), (Some(4), 4), "{other:?}");
    }
}

#[test]
fn empty_quotes_leave_the_number_of_rows_open() {
    assert_eq!(rows("name\na\n\"\"\nb\n"), (None, 3));
    assert_eq!(rows("name,w\na,1\n\"\"\nb,2\n"), (None, 2));
}

#[test]
fn an_array_has_no_more_axes_than_numpy_allows() {
    let rig = Rig::new();
    let open = |axes: usize| {
        let bytes = [Header::new(Dtype::U8, &vec![1; axes]).to_bytes(), vec![7]].concat();
        Opened::of(rig.file("x.npy", bytes), None, &Keys::default()).map(drop)
    };
    open(64).unwrap();
    assert_says(open(65), &["65 axes", "limit of 64"]);
}
