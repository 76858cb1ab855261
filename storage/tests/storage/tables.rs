//! Tables as values, compressed, and in parts.

use std::{fs, io::Write};

use proptest::prelude::*;
use spmill_matrix::{Block, Dtype, Fields, Number, Role, Shape, with_number};
use spmill_storage::{
    DenseFormat, IoContext, Result,
    dense::Dense,
    input::{self, Decoded, Keys, Opened},
};

use crate::rig::{Rig, assert_says, bytes_of, gzip, seeded, triples};

/// The type, the axes and the values in C order.
pub type Matrix = (Dtype, Vec<u64>, Vec<f64>);

pub fn decoded(rig: &Rig, opened: Opened) -> Result<Matrix> {
    let Opened::Encoded(decoder) = opened else { panic!("it is not a table") };
    let Decoded { matrix, .. } = decoder.decode(rig.io(IoContext::FLOOR, 2))?;
    let (shape, dtype) = (matrix.shape(), matrix.dtype());
    let mut words = vec![0u64; shape.count() as usize];
    let size = [shape.rows() as usize, shape.columns() as usize];
    let mut block = Block::packed(bytemuck::cast_slice_mut(&mut words), dtype, size);
    matrix.read([0, 0], &mut block)?;
    let values =
        with_number!(dtype, T => block.values_mut::<T>().iter().map(|x| x.widen()).collect());
    Ok((dtype, shape.axes().into(), values))
}

fn values(role: Role, fields: Fields, text: impl AsRef<[u8]>) -> Result<Matrix> {
    let (rig, keys) = (Rig::new(), Keys { role, fields, ..Keys::default() });
    decoded(&rig, Opened::of(rig.file("x.csv", text), None, &keys)?)
}

fn plain(text: impl AsRef<[u8]>) -> Result<Matrix> {
    values(Role::Values, Fields::default(), text)
}

#[test]
fn features_as_programs_save_them() {
    let want = (Dtype::F32, vec![2, 2], vec![1.5, -2.0, 3000.0, 0.25]);
    for text in [
        "1.5,-2\n3000,0.25",
        "# a b\n1.500000000000000000e+00 -2.000000000000000000e+00\n3e3 2.5e-01\n",
        "\u{feff}a;b\r\n1,5;-2\r\n;\r\n3000;0,25\r\n",
        "Features of 2024,\n\na,b\n1.5,-2\n3000,.25\n",
        ",0,1\n0,1.5,-2.0\n1,3000.0,0.25\n",
        ",a,b\nann,1.5,-2.0\nbob,3000.0,0.25\n",
        "Unnamed: 0,a,b\n0,1.5,-2.0\n1,3000.0,0.25\n",
        "\"\",\"V1\",\"V2\"\n\"1\",1.5,-2\n\"2\",3000,0.25\n",
        "\"V1\" \"V2\"\n\"1\" 1.5 -2\n\"2\" 3000 0.25\n",
        "\"first\nlength\",\"b, c\"\n\"1.5\",\"-2\"\n\"3000\",\"0.25\"\n",
        "   1.5    -2\n  3000  0.25\n",
    ] {
        assert_eq!(
            plain(text).unwrap_or_else(|error| panic!("{text:?}: {error}")),
            want,
            "{text:?}"
        );
    }
    let named = |id: Option<&str>, columns: Option<&[&str]>| Fields {
        id: id.map(Into::into),
        columns: columns.map(|names| names.iter().map(|&name| name.into()).collect()),
        ..Fields::default()
    };
    for (fields, text) in [
        (named(Some("city"), None), "city,2023,2024\nNew York,1.5,-2\nSan Luis Obispo,3000,0.25\n"),
        (named(Some("0"), None), "Route 6 1\t1.5\t-2\nRoute 7 1\t3000\t0.25\n"),
        (named(None, Some(&["b", "A"])), "a;note;b\n-2;x, y;1,5\n0,25;;3000\n"),
    ] {
        assert_eq!(values(Role::Values, fields, text).unwrap(), want, "{text:?}");
    }
    let counted = plain("0,1,2\n".to_owned() + &"0.5,1.0,2.0\n".repeat(4)).unwrap();
    assert_eq!(counted.1, [4, 3]);
    assert_eq!(plain("0,1,2\n3,4,5\n".repeat(4)).unwrap().1, [8, 3]);
}

#[test]
fn ids_labels_and_masks() {
    let ids = (Dtype::I64, vec![2, 1], vec![16_777_217.0, 0.0]);
    for text in [
        "16777217\n0\n",
        "node id\r\n16777217\r\n0",
        ",0\n0,16777217\n1,0\n",
        "\"x\"\n\"1\" 16777217\n\"2\" 0\n",
    ] {
        assert_eq!(plain(text).unwrap(), ids, "{text:?}");
    }
    assert_eq!(values(Role::Indices, Fields::default(), "1.6777217e+07\n0.0\n").unwrap(), ids);
    assert_eq!(plain("train\nTRUE\nfalse\n").unwrap(), (Dtype::Bool, vec![2, 1], vec![1.0, 0.0]));
    assert_says(
        values(Role::Indices, Fields::default(), "1\n2.5\n"),
        &["line 2", "`2.5`", "whole"],
    );
}

#[test]
fn a_late_row_may_widen_the_type() {
    let (dtype, _, found) = plain("true\n".repeat(600) + &"7\n".repeat(200_000) + "0.5\n").unwrap();
    assert_eq!((dtype, found[0], found[600], found[200_600]), (Dtype::F32, 1.0, 7.0, 0.5));
}

#[test]
fn rows_may_be_longer_than_a_block() {
    let row = vec!["1.250000000000000000e+00"; 20_000].join(" ") + "\n";
    assert_eq!(plain(row.repeat(7)).unwrap(), (Dtype::F32, vec![7, 20_000], vec![1.25; 140_000]));
    assert_says(plain("1,".repeat(100_001)), &["line 1", "100000"]);
}

#[test]
fn bad_values_are_named() {
    for (text, words) in [
        ("a,b\n1,2\n3,\n", &["line 3", "column `b`", "missing"][..]),
        ("x\n1.5\n\"\"\n2\n", &["line 3", "missing"]),
        ("NA\n1\n", &["line 1", "missing"]),
        ("name,a\nann,1\nbob,2\n", &["line 2", "`ann`", "`columns`", "`id`"]),
        ("1,2\n3\n", &["line 2", "1 field"]),
        ("1\t0.5\n1,234\t2\n", &["line 2", "thousands"]),
    ] {
        assert_says(plain(text), &[&["x.csv"], words].concat());
    }
    let fields = Fields { id: Some("nmae".into()), ..Fields::default() };
    assert_says(values(Role::Values, fields, "name,a\nann,1\n"), &["`id`", "did you mean `name`"]);
}

#[test]
fn compressed_members_are_joined_and_cut_ones_refused() {
    type Packer = fn(&[u8]) -> Vec<u8>;
    let packers: [Packer; 3] = [
        |text| gzip(text),
        |text| {
            let mut out = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::best());
            out.write_all(text).and_then(|()| out.finish()).unwrap()
        },
        |text| zstd::encode_all(text, 3).unwrap(),
    ];
    let text: String = (0..60_000).map(|row| format!("{row},{}\n", row % 7)).collect();
    let (want, (one, other)) = (plain(&text).unwrap(), text.as_bytes().split_at(1001));
    for pack in packers {
        let packed = [pack(one), pack(other)].concat();
        assert!(plain(&packed).unwrap() == want);
        for len in [20, packed.len() / 2, packed.len() - 1] {
            assert_says(plain(&packed[..len]), &["x.csv", "compressed data"]);
        }
    }
}

#[test]
fn quoted_line_breaks_never_part_a_row() {
    let rig = Rig::new();
    let rows = (0..40_000)
        .map(|row| format!("{row},\"a\n1,2,3\r\n\"\"{}\",{}\n", "\n".repeat(row % 5), row % 9));
    let file = rig.file("edges.csv", "from,note,to\n".to_owned() + &rows.collect::<String>());
    let mut want: Vec<_> = (0..40_000).map(|row| (row % 9, row, 1.0)).collect();
    want.sort_by_key(|&(row, column, _)| (row, column));
    assert!(triples(&rig.import(&file, Default::default()).unwrap()) == want);
}

#[test]
fn a_folder_of_parts_is_one_table() {
    let rig = Rig::new();
    let folder = rig.path("parts");
    fs::create_dir(&folder).unwrap();
    let write = |name: &str, text: &str| fs::write(folder.join(name), text).unwrap();
    for (name, text) in [
        ("_SUCCESS", ""),
        (".part-2.csv.crc", "crc\0"),
        ("README.md", "Our table"),
        ("part-0.csv", ""),
        ("part-1.csv", "a,b\n"),
        ("part-2.csv", "a,b\n1,2\n3,4"),
        ("part-10.csv", "\u{feff}a,b\r\n5,6\r\n"),
    ] {
        write(name, text);
    }
    let open = |keys| input::open(&folder, &keys, &rig.disk);
    let dense = || decoded(&rig, open(Keys { role: Role::Values, ..Keys::default() })?);
    assert_eq!(dense().unwrap(), (Dtype::I64, vec![3, 2], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    let store = rig.imported(open(Keys::default()).unwrap());
    assert_eq!(triples(&store.unwrap()), [(2, 1, 1.0), (4, 3, 1.0), (6, 5, 1.0)]);

    write("part-11.csv", "b,a\n8,7\n");
    assert_says(dense(), &["part-11.csv", "line 1", "differs"]);
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn tables_read_back_as_they_were_written(
        dtype in prop::sample::select(&[Dtype::F16, Dtype::F32, Dtype::F64, Dtype::I64, Dtype::U8, Dtype::Bool][..]),
        width in 1..5usize,
        mut bits in prop::collection::vec(any::<u64>(), 4..40),
    ) {
        let (rig, rows) = (Rig::new(), bits.len() / width);
        let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(&mut bits)[..rows * width * dtype.size()];
        bytes.iter_mut().filter(|_| dtype == Dtype::Bool).for_each(|byte| *byte &= 1);
        let shape = Shape::new(&[rows as u64, width as u64]).unwrap();
        let want: Vec<f64> = with_number!(dtype, T => bytemuck::cast_slice::<_, T>(bytes).iter().map(|x| x.widen()).collect());
        for name in ["y.csv", "y.parquet"] {
            let Ok(format) = DenseFormat::of(name.as_ref()) else { continue };
            let (to, matrix) = (rig.scratch(), Dense::borrowed(bytes, shape.clone(), dtype));
            format.finish(&matrix, "y", None, &to, rig.io(IoContext::FLOOR, 2)).unwrap();
            let keys = Keys { role: Role::Values, wide: dtype == Dtype::F64, ..Keys::default() };
            let opened = Opened::of(rig.file(name, bytes_of(&to)), None, &keys).unwrap();
            let (_, axes, found) = decoded(&rig, opened).unwrap();
            prop_assert_eq!((&axes[..], format!("{found:?}")), (shape.axes(), format!("{want:?}")));
        }
    }
}
