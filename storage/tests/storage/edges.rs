//! Edge lists as people save them: the clean file's result, or an error that says why not.

use spmill_matrix::{Dtype, Reading};
use spmill_storage::{Error, Result, Store};

use crate::rig::{Rig, Triple, assert_says, listed, triples};

fn read(text: impl AsRef<[u8]>) -> Result<Store> {
    let rig = Rig::new();
    rig.import(&rig.file("edges.txt", text), Reading::default())
}

const WEIGHTED: [Triple; 3] = [(0, 2, 1000.0), (1, 0, 2.5), (12, 1, -1.0)];

#[test]
fn weighted_spellings_read_alike() {
    let clean = "source,target,weight\r\n0,1,2.5\r\n1,12,-1\r\n2,0,1e3\r\n";
    let utf16: Vec<u8> =
        "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    assert_eq!(triples(&read(utf16).unwrap()), WEIGHTED);
    for text in [
        clean,
        "0 1 2.5\n1 12 -1\n2 0 1000",
        "0\t1\t2.5\r1\t12\t-1\r2\t0\t1000\r",
        "\u{feff}0,1,2.5\n1,12,-1\n2,0,+1000\n",
        "# a comment\n%\n% another\n\n  0   1\t2.5 \n%% more\n 1  12\t-1\n\n2 0 1000\n#",
        "0|1|2.5\n1|12|-1\n2|0|1000\n",
        "From;To;Value\n0;1;2,5\n;;\n1;12;-1\n2;0;1000,000\n",
        "0;1;2.5\n1;12;-1.000\n2;0;1000\n",
        "0\t1\t2,5\n1\t12\t-1,000\n2\t0\t1000\n",
        "\"0\",\"1\",\"2,5\"\n\"1\",\"12\",\"-1\"\n\"2\",\"0\",\"1000\"\n",
        "0.000e+00 1.000e+00 2.500e+00\n1.0 12.000 -1.0\n2. 0.0 1.0E3\n",
        "Edges of 2024,,\n,,\nsrc, dst, w\n0, 1, 2.5\n1, 12, -1\n2, 0, 1000\n",
        "Edges from 12 to 2024\nsource target weight\n0 1 2.5\n1 12 -1\n2 0 1000\n",
        "sep=;\n0;1;2,5\n1;12;-1\n2;0;1000\n",
        "weight,TARGET,source\n2.5,1,0\n-1,12,1\n1000,0,2\n",
        ",a,b,weight\n0,0,1,2.5\n1,1,12,-1\n2,2,0,1000\n",
        "\"from\" \"to\" \"w\"\n\"1\" 0 1 2.5\n\"2\" 1 12 -1\n\"3\" 2 0 1000\n",
        "from to w\n1 0 1 2.5\n2 1 12 -1\n3 2 0 1000\n",
        "kind,from,to,w,note\na,0,1,2.5,\nb,1,12,-1,\"x, \"\"y\"\"\"\nc,2,0,1000,5\" wide\n",
        "from,to,w,note\n0,1,2.5,\"two\n5,5,5,lines\"\n# a \"comment\n1,12,-1,\n2,0,1000,\"\"\"\"\n",
        ",0,1,2.5,\n,1,12,-1,\n,2,0,1000,\n",
        "0,1,2.5,1289241911\n1,12,-1,1289241941\n2,0,1000,1289243140\n",
    ] {
        let store = read(text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
        assert_eq!(triples(&store), WEIGHTED, "{text:?}");
        assert_eq!((store.stats().rows, store.stats().weights), (13, Some(Dtype::F32)));
    }
}

#[test]
fn a_third_column_under_a_header_is_unused_and_noted() {
    for (text, note) in [
        ("source,target,time\n0,1,7\n2,0,8\n", "unused columns: `time`"),
        ("id_1,id_2,x\n0,1,7\n2,0,8\n", "`id_1` is taken for the source"),
        (",0,1,2\n0,0,1,7\n1,2,0,8\n", "unused columns: `2`"),
        ("My graph\n0,1\n2,0\n", "line 1, `My graph`, is taken for a title"),
        ("# target source\n0 1\n2 0\n", "line 1 is a comment"),
    ] {
        let rig = Rig::new();
        let store = rig.import(&rig.file("edges.csv", text), Reading::default()).unwrap();
        assert_eq!(triples(&store), [(0, 2, 1.0), (1, 0, 1.0)], "{text:?}");
        assert_eq!(store.stats().weights, None);
        let notes = rig.notes.lock().unwrap();
        assert!(notes.iter().any(|found| found.contains(note)), "{notes:?}");
    }
}

#[test]
fn bad_lines_are_named() {
    for (text, words) in [
        ("0 1\n-1 2\n", &["line 2", "source `-1`", "negative"][..]),
        ("0 1.5\n", &["line 1", "target `1.5`", "whole"]),
        ("0 4294967295\n", &["line 1", "4294967294"]),
        ("0 1\n1 nan\n", &["line 2", "`nan`"]),
        ("0 1\n\n1 2 3\n", &["line 3", "3 fields"]),
        ("0,1,2\n1,2\n", &["line 2", "2 fields"]),
        ("0,1,2\n1,,3\n", &["line 2", "target is missing"]),
        ("0,1,2\n1,2,\n", &["line 2", "weight is missing", "--unweighted"]),
        ("0 1 {}\n1 2 {}\n", &["line 1", "`{}`", "--unweighted"]),
        ("0,x\n1,2\n", &["line 1", "`x`"]),
        ("0,1\n#N/A,2\n", &["line 2", "`#N/A`"]),
        ("a,b\nn/a,1\n1,2\n", &["line 2", "`n/a`"]),
        ("x,1\n1,2\n", &["line 1", "`x`"]),
        ("ann bob\nbob cy\n1 2\n", &["line 1", "`ann`"]),
        ("source,target\nann,bob\n1,2\n", &["line 2", "`ann`"]),
        ("target source\n0 1 5\n0 2 6\n", &["line 2", "3 fields"]),
        ("3\n0 1\n1 2\n", &["line 1", "no column for the target"]),
        ("from,to,w,W\n0,1,2,3\n", &["line 1", "`w`"]),
        ("0;1;1.234\n", &["line 1", "`1.234`", "thousands"]),
        ("0\t1\t0.5\n0\t1,000\t2\n", &["line 2", "`1,000`", "thousands"]),
        ("from,to,note\n0,1,a\n1,2,\"b\n3,4,c\n", &["line 3", "quote"]),
        ("from,to,note\n0,1,\"a\n2,3,\"b\"\n", &["line 2", "quote"]),
        ("from,to,note\n0,1,\"a\r\nb\"\n1,x,c\n", &["line 4", "`x`", "--relabel"]),
        ("0 1\n1\0\0\0", &["line 2", "binary"]),
        (&format!("0 1\n{}", "7".repeat(5 << 20)), &["line 2", "longer than"]),
    ] {
        assert_says(read(text), &[&["edges.txt"], words].concat());
    }
}

#[test]
fn a_fault_deep_in_a_file_has_its_line() {
    let rig = Rig::new();
    for ending in ["\n", "\r\n", "\r"] {
        let lines = (0..200_000).map(|line| match line {
            170_000 | 190_000 => format!("7 1000{ending}"),
            _ if line % 1000 == 5 => format!("# comment{ending}"),
            _ => format!("{} {}{ending}", line % 1000, line % 7),
        });
        let file = rig.file("edges.txt", lines.collect::<String>());
        assert_eq!(rig.import(&file, Reading::default()).unwrap().stats().nnz, 199_800);
        let result = rig.import(&file, Reading { nodes: Some(1000), ..Reading::default() });
        assert_says(result, &["line 170001", "`1000`", "--nodes", "features"]);
    }
}

#[test]
fn other_formats_are_not_taken_for_text() {
    let rig = Rig::new();
    for (name, bytes, word) in [
        ("a.csv.gz", &b"\x1f\x8b\x08\x08"[..], "cut off"),
        ("a.csv.gz", b"", "empty"),
        ("a.csv.xz", b"\xfd7zXZ\0", "xz"),
        ("a.txt", b"\x28\xb5\x2f\xfd", "cut off"),
        ("a.MTX", b"2 2 1\n1 1 1\n", "banner"),
        ("a.bin", b"\x93NUMPY\x01\x00", ".npy"),
        ("a.parquet", b"PAR1", "Parquet"),
        ("a.spm", b"0 1\n", "not a .spm"),
        ("a.NPZ", b"0 1\n", "not a zip"),
    ] {
        assert_says(rig.import(&rig.file(name, bytes), Reading::default()), &[name, word]);
    }
}

#[test]
fn weights_stay_exact() {
    let store = read("0 1 0.5\n".repeat(1000) + "1 0 0.1\n").unwrap();
    assert_eq!((store.stats().weights, triples(&store)[0]), (Some(Dtype::F64), (0, 1, 0.1)));
}

#[test]
fn a_file_may_have_no_edges() {
    for text in ["", "# nothing\n", "source,target,weight\n"] {
        assert_eq!(read(text).unwrap().stats().rows, 0);
    }
}

#[test]
fn a_survey_estimates_from_the_start() {
    let rig = Rig::new();
    let file = rig.file("edges.txt", "10 20 0.5\n".repeat(5000));
    let found = listed(&file, Reading { undirected: true, ..Reading::default() }).unwrap();
    assert_eq!((found.format, found.shape_known()), ("edge list", false));
    assert_eq!(
        (found.estimate().rows, found.estimate().nnz, found.estimate().weights),
        (21, 10_000, Some(Dtype::F32))
    );
    let found = listed(&file, Reading { nodes: Some(99), ..Reading::default() }).unwrap();
    assert_eq!((found.estimate().columns, found.shape_known()), (99, true));
}

#[test]
fn cancelling_is_not_a_read_error() {
    let mut rig = Rig::new();
    rig.cancelled = true;
    let result = rig.import(&rig.file("edges.txt", "0 1\n"), Reading::default());
    assert!(matches!(result, Err(Error::Cancelled)));
}
