//! Jobs that are right though a first look misjudges them, and what the user is told about others.

use std::fmt::Write;

use spmill::SparseView;

use crate::support::{Array, Sandbox, Sparse};

fn write_plan(sandbox: &Sandbox, inputs: &str, steps: &[&str]) {
    let steps: String = steps.iter().map(|step| format!("[[step]]\n{step}\n")).collect();
    sandbox.write("p.toml", format!("[inputs]\n{inputs}\n{steps}").replace(';', "\n"));
}

#[test]
fn a_gradient_is_as_long_as_the_entries_that_remain() {
    let sandbox = Sandbox::new();
    sandbox.write("a.npz", Sparse::new(2, &[&[(1, 1.0), (1, 1.0)], &[(0, 1.0)]]).to_npz());
    sandbox.write("x.npy", Array::f32(&[2, 2], [1.0; 4]).to_npy());
    sandbox.write("v.npy", Array::f32(&[2], [1.0; 2]).to_npy());
    let steps = [
        "name = 'd'; op = 'gradient'; of = 'matmul'; wrt = 'a'; a = 'a'; b = 'x'; upstream = 'x'",
        "name = 'y'; op = 'map'; expr = 'v - d'; output = 'y.npy'",
    ];
    write_plan(&sandbox, "a = 'a.npz'; x = 'x.npy'; v = 'v.npy'", &steps);
    assert!(sandbox.run("explain p.toml").err.contains("leaves out step `y`"));
    sandbox.run("run p.toml");
    assert_eq!(sandbox.array("y.npy").values, [-1.0; 2]);

    sandbox.write("v.npy", Array::f32(&[4], [1.0; 4]).to_npy());
    sandbox.spmill("run p.toml --overwrite").fails(&["a vector of 4", "a vector of 2"]);
}

#[test]
fn edges_are_as_large_as_their_last_line_says() {
    let (sandbox, mut edges) = (Sandbox::new(), String::new());
    (0..2000).for_each(|at| writeln!(edges, "{} {}", at % 3, at % 2).unwrap());
    sandbox.write("e.txt", edges + "9 9\n");
    let inputs = "e = { path = 'e.txt', duplicates = 'first' }";
    for step in ["op = 'select'; x = 'e'", "op = 'matmul'; a = 'e'; b = 'e'"] {
        let last = format!("name = 'last'; {step}; rows = 9");
        write_plan(
            &sandbox,
            inputs,
            &[&last, "name = 'y'; op = 'convert'; x = 'last'; output = 'y.npy'"],
        );
        sandbox.run("run p.toml --overwrite");
        assert_eq!(sandbox.array("y.npy").values, [[0.0; 9].as_slice(), &[1.0]].concat());
    }
}

#[test]
fn a_view_with_a_norm_or_loops_makes_a_table_edges() {
    let sandbox = Sandbox::new();
    sandbox.write("e.csv", "0,1\n1,1\n");
    for (view, values) in
        [("norm = 'row'", [0.0, 0.0, 0.5, 0.5]), ("self_loops = 'add'", [1.0, 0.0, 1.0, 2.0])]
    {
        let step =
            format!("name = 'y'; op = 'select'; x = {{ from = 'e', {view} }}; output = 'y.npy'");
        write_plan(&sandbox, "e = 'e.csv'", &[&step]);
        sandbox.run("run p.toml --overwrite");
        assert_eq!(sandbox.array("y.npy").values, values);
    }
}

#[test]
fn only_the_transpose_is_taken_for_it() {
    let view =
        |weights| SparseView::new::<f32>([2, 2], &[0u32, 2, 4], &[0, 1, 0, 1], weights).unwrap();
    assert!(view(&[2.0, 1.0, 0.0, 3.0]).with_transpose(view(&[2.0, -0.0, 1.0, 3.0])).is_ok());
    for (matrix, other) in [
        (&[2.0, 1.0, 0.0, 3.0], &[9.0, 0.0, 1.0, 7.0]),
        (&[2.0, 1.0, 0.0, 3.0], &[3.0, 0.0, 1.0, 2.0]),
        (&[2.0, 1.0, 1.0, 3.0], &[2.0, 5.0, 5.0, 3.0]),
    ] {
        assert!(view(matrix).with_transpose(view(other)).is_err(), "{other:?}");
    }
}

#[test]
fn a_folder_of_hops_that_is_named_like_a_file_gets_a_note() {
    let sandbox = Sandbox::new();
    sandbox.write("e.txt", "0 1\n1 0\n").write("x.txt", "1\n2\n");
    for (name, is_noted) in [("o.parquet", true), ("o.h5", true), ("o", false), ("o.v2", false)] {
        let said = sandbox.run(&format!("propagate e.txt x.txt --hops 1 -o {name}")).err;
        assert_eq!(said.contains("is a folder"), is_noted, "{said}");
        assert_eq!(sandbox.array(&format!("{name}/hop_1.npy")).shape, [2, 1]);
    }
}

#[test]
fn a_gpu_is_advised_only_where_there_is_one() {
    let sandbox = Sandbox::new();
    let described = "[resources]\ndevice = 'cpu'\nmemory = '64GiB'\n[inputs]\n\
        x = { path = 'x.npy', shape = [20000, 20000], dtype = 'f32' }\n\
        [[step]]\nname = 'y'\nop = 'matmul'\na = 'x'\nb = 'x'\noutput = 'y.npy'";
    sandbox.write("p.toml", described);
    let advises = |flags| sandbox.run(&format!("explain p.toml {flags}")).out.contains("try a GPU");
    assert!(advises("--device-memory 16GiB --link-rate 20GB"));
    let has_gpu = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|path| std::fs::exists(path).unwrap());
    assert_eq!(advises(""), has_gpu);
}
