//! Arrays in every form, the keys that say how to read them, and the formats of dense results.

use proptest::prelude::*;

use crate::{
    public_data::python,
    support::{Array, Sandbox, Sparse, seeded},
};

/// Runs one of the checks in `arrays.py`.
fn against(module: &str, check: &str) {
    let (Some(python), sandbox) = (python(module), Sandbox::new()) else { return };
    let call = sandbox.write("check.py", include_str!("arrays.py")).spmill("");
    python(&sandbox, &["check.py", call.0.get_program().to_str().unwrap(), check]);
}

#[test]
fn numpy_arrays_of_any_type_order_and_version() {
    against("scipy", "dense");
}

#[test]
fn large_members_are_used_where_they_lie() {
    against("scipy", "in_place");
}

#[test]
fn zip64_archives() {
    against("scipy", "zip64");
}

#[test]
fn edge_arrays_of_any_type_and_order() {
    against("scipy", "edges");
}

#[test]
fn scipy_matrices_in_and_out() {
    against("scipy", "sparse");
}

#[test]
fn dense_to_sparse_and_back() {
    against("scipy", "zeros");
}

#[test]
fn safetensors_in_and_out() {
    against("scipy, safetensors", "tensors");
}

proptest! {
    #![proptest_config(seeded(25))]

    #[test]
    fn dense_formats_give_back_every_bit(
        shape in prop::collection::vec(0..7usize, 1..4),
        (dtype, size) in prop::sample::select(vec![("f16", 2), ("bf16", 2), ("f32", 4), ("f64", 8), ("i8", 1), ("u32", 4), ("i64", 8)]),
        bytes in prop::collection::vec(any::<u8>(), 8 * 216),
    ) {
        // A float's top exponent bit is cleared, since only one NaN is ever written.
        let mut bytes = bytes[..size * shape.iter().product::<usize>()].to_vec();
        bytes.chunks_mut(size).for_each(|value| value[size - 1] &= 0xbf);
        let axes = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        let sandbox = Sandbox::new();
        sandbox.write("a.bin", &bytes);
        for name in ["b.safetensors", "b.npy"].into_iter().take(if dtype == "bf16" { 1 } else { 2 }) {
            sandbox.run(&format!("export a.bin --shape {axes} --raw {dtype} --kind dense -o {name}"));
            sandbox.run(&format!("export {name} --kind dense --format raw -o {name}.bin"));
            prop_assert_eq!(&sandbox.read(&format!("{name}.bin")), &bytes);
            let info = sandbox.run(&format!("info {name} --kind dense --json")).out;
            let info: serde_json::Value = serde_json::from_str(&info).unwrap();
            prop_assert_eq!((&info["shape"], &info["dtype"]), (&shape.clone().into(), &dtype.into()));
        }
    }
}

fn pairs(shape: &[usize], ids: &[i32]) -> Vec<u8> {
    Array::new("<i8", shape, ids.iter().map(|&id| id.into())).to_npy()
}

#[test]
fn pairs_are_edges_only_where_a_graph_is_expected() {
    let sandbox = Sandbox::new();
    sandbox.write("p.npy", pairs(&[2, 2], &[0, 0, 1, 1]));
    let outcome = sandbox.run("matmul p.npy p.npy -o y.npy --reduce mean --transpose");
    assert!(outcome.err.contains("a row of sources"));
    assert_eq!(sandbox.array("y.npy").values, [1.0, 1.0, 0.0, 0.0]);
    assert!(sandbox.run("info p.npy").out.contains("sparse (array of edges)"));
    assert!(sandbox.run("info p.npy --kind dense").out.contains("dense (array)"));
}

#[test]
fn hops_are_named_for_their_format() {
    let sandbox = Sandbox::new();
    sandbox.write("e.txt", "0 1\n").write("x.npy", Array::f32(&[2], [1.0, 10.0]).to_npy());
    let job = "propagate e.txt x.npy --hops 1 --recipe mean";
    sandbox.run(&format!("{job} -o raw --format raw"));
    assert_eq!(sandbox.read("raw/hop_1.bin"), [0f32, 1.0].map(f32::to_le_bytes).concat());
    sandbox.run(&format!("{job} -o half --dtype bf16"));
    assert!(sandbox.read("half/hop_1.safetensors").ends_with(&[0, 0, 0x80, 0x3f]));
}

#[test]
fn a_member_is_part_of_a_job_and_is_not_written_over() {
    let sandbox = Sandbox::new();
    sandbox.write("a.npz", Sparse::new(3, &[&[(2, 1.0)]]).to_npz());
    sandbox.run("export a.npz:indptr -o y.npy");
    assert!(sandbox.run("export ./a.npz:indptr -o y.npy").err.contains("nothing to do"));
    sandbox.spmill("export a.npz:data -o y.npy").fails(&["--overwrite"]);
    sandbox.spmill("export a.npz:data -o a.npz --overwrite").fails(&["is an input"]);
}

#[test]
fn what_cannot_be_read_or_written_is_refused() {
    let sandbox = Sandbox::new();
    let with_type = |descr| [Array::header(descr, false, &[1]), vec![0; 8]].concat();
    let tensor = |json: &str, values: usize| {
        [&(json.len() as u64).to_le_bytes(), json.as_bytes(), &vec![0; values]].concat()
    };
    let two = r#"{"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]},
                  "b":{"dtype":"F8_E4M3","shape":[4],"data_offsets":[4,8]},
                  "c":{"dtype":"F32","shape":[4000000000],"data_offsets":[0,4]}}"#;
    sandbox
        .write("x.npy", Array::f32(&[2, 2], [1.0; 4]).to_npy())
        .write("batch.npy", Array::f32(&[1, 2, 2], [1.0; 4]).to_npy())
        .write("e.npy", pairs(&[3, 2], &[0, 1, 2, 1, 1, 7]))
        .write("minus.npy", pairs(&[2, 3], &[0, 1, 2, 1, -4, 0]))
        .write("a.npz", Sparse::new(3, &[&[(2, 1.0)]]).to_npz())
        .write("complex.npy", with_type("<c8"))
        .write("object.npy", with_type("|O"))
        .write("text.npy", with_type("<U2"))
        .write("raw.npy", [0; 24])
        .write("two.safetensors", tensor(two, 8))
        .write("cut.safetensors", tensor(two, 7))
        .write("long.safetensors", [0xff; 24]);
    for (arguments, words) in [
        ("complex.npy", &["complex.npy", "complex numbers"][..]),
        ("object.npy", &["Python objects"]),
        ("text.npy", &["strings"]),
        ("raw.npy", &["`shape` and `dtype`"]),
        ("raw.npy --shape 2,4 --raw f32", &["byte 32", "byte 24"]),
        ("minus.npy", &["minus.npy", "target -4 at [1, 1]", "negative"]),
        ("e.npy --nodes 7", &["target 7 at [2, 1]", "7 nodes"]),
        ("e.npy --shape 8,2", &["source 2 at [1, 0]"]),
        ("e.npy --shape 8,2 --transpose", &["target 7 at [2, 1]"]),
        ("e.npy --nodes 8 --offset 1,0", &["target 7"]),
        ("e.npy --nodes 8 --offset 9,0", &["offset"]),
        ("e.npy --shape 8,9 --undirected", &["square"]),
        ("e.npy --shape 8,9 --nodes 8", &["disagree"]),
        ("e.npy --weight w", &["`weight`"]),
        ("x.npy --kind edges", &["integers", "2 x 2 of f32"]),
        ("x.npy --undirected", &["dense", "--undirected"]),
        ("x.npy --shape 2,2", &["--raw"]),
        ("x.npy:a", &["member"]),
        ("batch.npy --transpose", &["batch"]),
        ("batch.npy --kind sparse", &["batch"]),
        ("a.npz --kind edges", &["matrix"]),
        ("a.npz --relabel", &["--relabel"]),
        ("a.npz --shape 2,3", &["1 x 3", "--offset"]),
        ("a.npz --shape 2,3 --offset 0,1", &["1 x 4"]),
        ("a.npz:dat", &["`dat`", "`data`"]),
        ("two.safetensors", &["`a`, `b`", "two.safetensors:NAME"]),
        ("two.safetensors:b", &["F8_E4M3"]),
        ("two.safetensors:c", &["two.safetensors:c", "4000000000"]),
        ("cut.safetensors:a", &["cut off"]),
        ("long.safetensors", &["header claims"]),
    ] {
        sandbox.spmill(&format!("verify {arguments}")).fails(words);
        sandbox.spmill(&format!("export {arguments} -o y.npy")).fails(words);
    }
    for (arguments, words) in [
        ("export x.npy -o y.npy --dtype bf16", &["y.npy", ".safetensors"][..]),
        ("export batch.npy -o y.mtx", &["batch"]),
        ("matmul a.npz e.npy -o y.npz", &["y.npz", "dense"]),
        ("generate uniform --nodes 2 --edges 2 -o y.npz --format raw", &["sparse"]),
    ] {
        sandbox.spmill(arguments).fails(words);
    }
}
