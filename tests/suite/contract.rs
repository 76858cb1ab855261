//! Values that users are promised, and the cases that other tools get wrong.

use std::{fs, os::unix::fs::FileExt};

use crate::support::{Array, Sandbox, Sparse};

const PLANS: [&str; 4] =
    ["", "--row-chunks 3", "--col-chunks 2 --threads 3", "--inner-chunks 3 --row-chunks 2"];

/// The result of `matmul` on a sparse file, which must be the same under every plan.
fn product(name: &str, a: impl AsRef<[u8]>, x: &Array, options: &str) -> Array {
    let sandbox = Sandbox::new();
    sandbox.write(name, a).write("x.npy", x.to_npy());
    let results = PLANS.map(|plan| {
        sandbox.run(&format!("matmul {name} x.npy -o y.npy --overwrite {options} {plan}"));
        sandbox.read("y.npy")
    });
    assert!(results.iter().all(|result| *result == results[0]));
    Array::from_npy(&results[0])
}

fn along(edges: &str, options: &str) -> Vec<f64> {
    product("edges.txt", edges, &Array::f32(&[2], [1.0, 10.0]), options).values
}

fn one_row_of_ones(len: usize) -> Vec<u8> {
    Sparse { columns: len, rows: vec![(0..len as u32).map(|column| (column, 1.0)).collect()] }
        .to_npz()
}

#[test]
fn the_table_of_reductions() {
    let a = Sparse::new(3, &[&[(0, 2.0), (2, 3.0)], &[], &[(0, 1.0), (1, -1.0), (2, 0.5)]]);
    let sandbox = Sandbox::new();
    sandbox
        .write("a.npz", a.to_npz())
        .write("x.npy", Array::f32(&[3, 2], [3., -1., -3., 4., 2., -2.]).to_npy());
    for (reduce, output, arg) in [
        ("sum", [12., -8., 0., 0., 7., -6.], None),
        ("add", [12., -8., 0., 0., 7., -6.], None),
        ("mean", [6., -4., 0., 0., 7. / 3., -2.], None),
        ("min", [6., -6., 0., 0., 1., -4.], Some([0., 1., 5., 5., 4., 3.])),
        ("max", [6., -2., 0., 0., 3., -1.], Some([0., 0., 5., 5., 2., 2.])),
    ] {
        let arg_output = if arg.is_some() { "--arg-output arg.npy" } else { "" };
        sandbox.run(&format!(
            "matmul a.npz x.npy -o y.npy --overwrite --reduce {reduce} {arg_output}"
        ));
        assert_eq!(
            sandbox.read("y.npy")[128..],
            Array::f32(&[3, 2], output).to_npy()[128..],
            "{reduce}"
        );
        arg.inspect(|&arg| assert_eq!(sandbox.array("arg.npy"), Array::new("<i8", &[3, 2], arg)));
    }
}

#[test]
fn the_table_of_recipes() {
    let (sandbox, x) = (Sandbox::new(), Array::f32(&[4], [1., 10., 100., 1000.]));
    sandbox.write("path.txt", "0 1\n1 2\n").write("x.npy", x.to_npy());
    for (recipe, hop, want) in [
        ("", 0, [1., 10., 100., 1000.]),
        ("", 1, [4.582483, 44.56641, 54.082478, 1000.]),
        ("--recipe sgc", 2, [20.485401, 38.805336, 45.235397, 1000.]),
        ("--recipe sign", 1, [7.071068, 71.417786, 7.071068, 0.]),
        ("--recipe sign", 2, [50.5, 10., 50.5, 0.]),
        ("--recipe mean", 1, [10., 50.5, 10., 0.]),
    ] {
        sandbox.run(&format!(
            "propagate path.txt x.npy -o out --hops 2 --keep 0-2 --undirected --overwrite {recipe}"
        ));
        let got = sandbox.array(&format!("out/hop_{hop}.npy"));
        assert_eq!(got.shape, [4]);
        assert!(
            got.values.iter().zip(want).all(|(got, want)| (got - want).abs() <= 1e-6 * want),
            "{recipe}: {got:?}"
        );
    }
}

#[test]
fn an_offset_past_2_to_the_31_values_reaches_the_last_row() {
    const ROWS: usize = (1 << 23) + 1;
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", Array::header("<f4", false, &[ROWS, 256]));
    let x = fs::File::options().write(true).open(sandbox.path("x.npy")).unwrap();
    x.write_all_at(bytemuck::cast_slice(&[7f32; 256]), 128 + (ROWS as u64 - 1) * 1024).unwrap();
    sandbox.write("a.npz", Sparse::new(ROWS, &[&[(ROWS as u32 - 1, 1.0)]]).to_npz());
    sandbox.run("matmul a.npz x.npy -o y.npy --memory 256MiB");
    assert_eq!(sandbox.array("y.npy"), Array::f32(&[1, 256], [7.0; 256]));
}

#[test]
fn long_sums_of_f16_ones_do_not_stall() {
    let ones = |len| Array::new("<f2", &[len], vec![1.0; len]);
    assert_eq!(
        product("a.npz", one_row_of_ones(3000), &ones(3000), ""),
        Array::new("<f2", &[1], [3000.0])
    );
    assert_eq!(product("a.npz", one_row_of_ones(5000), &ones(5000), "--reduce mean").values, [1.0]);
}

#[test]
fn the_mean_of_17_million_ones_is_1_in_a_budget_smaller_than_their_row() {
    const LEN: usize = 17_000_000;
    let sandbox = Sandbox::new();
    let ones = bytemuck::cast_slice(&[1f32]).repeat(LEN);
    sandbox
        .write("a.npz", one_row_of_ones(LEN))
        .write("x.npy", [Array::header("<f4", false, &[LEN]), ones].concat());
    sandbox.run("import a.npz -o a.spm --unweighted");
    for mib in [48, 120] {
        sandbox.run_within("matmul a.spm x.npy -o y.npy --reduce mean", mib);
        assert_eq!(sandbox.array("y.npy").values, [1.0]);
    }
}

#[test]
fn max_over_nothing_over_negatives_and_over_minus_infinity() {
    let a = Sparse::new(3, &[&[], &[(0, 1.0), (1, 1.0)], &[(2, 1.0)]]);
    let x = Array::f32(&[3], [-5.0, -2.0, f64::NEG_INFINITY]);
    assert_eq!(
        product("a.npz", a.to_npz(), &x, "--reduce max").values,
        [0.0, -2.0, f64::NEG_INFINITY]
    );
}

#[test]
fn nan_goes_through_every_reduction_as_one_pattern() {
    let x = Array::f32(&[3], [1.0, -f64::NAN, 2.0]);
    for reduce in ["sum", "mean", "min", "max"] {
        let y = product("a.npz", one_row_of_ones(3), &x, &format!("--reduce {reduce}"));
        assert_eq!(y.values[0].to_bits(), f64::NAN.to_bits(), "{reduce}");
    }
}

#[test]
fn a_negative_degree_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("edges.txt", "0 1 -3\n").write("x.npy", Array::f32(&[2], [1.0, 10.0]).to_npy());
    sandbox.spmill("propagate edges.txt x.npy -o out --hops 1 --undirected").fails(&[
        "edges.txt",
        "node 0",
        "degree -2",
    ]);
    assert!(!sandbox.path("out/hop_1.npy").exists());
}

#[test]
fn features_flow_along_edges_in_whatever_order_they_are_listed() {
    assert_eq!(along("0 1\n", ""), [0.0, 1.0]);
    assert_eq!(along("0 1\n", "--transpose"), [10.0, 0.0]);
    assert_eq!(along("0 1\n1 0\n", ""), [10.0, 1.0]);
    assert_eq!(along("0 1\n0 1\n", ""), [0.0, 2.0]);
    assert_eq!(along("0 1\n0 1\n", "--reduce mean"), [0.0, 1.0]);
    assert_eq!(along("0 1 2.5\n1 0 2.5\n", "--undirected"), [25.0, 2.5]);
}

#[test]
fn cancellation_has_the_same_bits_under_every_plan() {
    assert_eq!(
        product("a.npz", one_row_of_ones(3), &Array::f32(&[3], [1e8, 1.0, -1e8]), "").values,
        [0.0]
    );
}

#[test]
fn papers_that_share_an_author_never_meet_pairwise() {
    const PAPERS: usize = 50_000;
    let sandbox = Sandbox::new();
    sandbox
        .write("wrote.npz", one_row_of_ones(PAPERS))
        .write("x.npy", Array::f32(&[PAPERS, 2], vec![1.0; 2 * PAPERS]).to_npy());
    let plan = r#"
        inputs = { wrote = "wrote.npz", written_by = { path = "wrote.npz", transpose = true }, x = "x.npy" }
        step = [
            { name = "authors", op = "matmul", a = "wrote", b = "x", reduce = "mean" },
            { name = "papers", op = "matmul", a = "written_by", b = "authors", reduce = "mean", output = "y.npy" },
        ]"#;
    sandbox.write("plan.toml", plan).run("run plan.toml --memory 64MiB");
    assert!(sandbox.array("y.npy") == sandbox.array("x.npy"));
}

#[test]
fn raw_bytes_need_their_shape_and_type() {
    let sandbox = Sandbox::new();
    sandbox
        .write("x.npy", bytemuck::cast_slice(&[0f32, 1., 2., 3., 4., 5.]))
        .write("loops.txt", "0 0\n1 1\n");
    sandbox.spmill("matmul loops.txt x.npy -o y.npy").fails(&["x.npy", "shape", "dtype"]);
    let plan = r#"
        inputs = { a = "loops.txt", x = { path = "x.npy", shape = [2, 3], dtype = "f32" } }
        step = [{ name = "y", op = "matmul", a = "a", b = "x", output = "y.npy" }]"#;
    sandbox.write("plan.toml", plan).run("run plan.toml");
    assert_eq!(sandbox.array("y.npy"), Array::f32(&[2, 3], [0., 1., 2., 3., 4., 5.]));
}

#[test]
fn shapes_must_agree_but_may_be_empty() {
    let (sandbox, a) = (Sandbox::new(), Sparse::new(3, &[&[(2, 1.0)], &[]]).to_npz());
    for rows in [2, 4] {
        sandbox
            .write("a.npz", &a)
            .write("x.npy", Array::f32(&[rows, 5], vec![0.0; rows * 5]).to_npy());
        sandbox.spmill("matmul a.npz x.npy -o y.npy").fails(&["2 x 3", &format!("{rows} x 5")]);
    }
    assert_eq!(product("a.npz", a, &Array::f32(&[3, 0], []), "").shape, [2, 0]);
    assert_eq!(
        product("a.npz", Sparse::new(2, &[]).to_npz(), &Array::f32(&[2, 1], [1., 2.]), "").shape,
        [0, 1]
    );
    let no_columns = Sparse::new(0, &[&[], &[]]).to_npz();
    assert_eq!(
        product("a.npz", no_columns, &Array::f32(&[0, 1], []), "--reduce max"),
        Array::f32(&[2, 1], [0.0; 2])
    );
}

#[test]
fn one_column_takes_64_row_chunks_and_no_more_column_chunks_than_1() {
    let sandbox = Sandbox::new();
    sandbox.run("generate uniform --nodes 500 --edges 2000 -o g.spm");
    sandbox.run("generate normal --shape 500,1 -o x.npy");
    let outcome =
        sandbox.run("matmul g.spm x.npy -o y.npy --row-chunks 64 --col-chunks 64 --report r.json");
    let step = &sandbox.json("r.json")["steps"][0];
    assert_eq!([&step["row_chunks"], &step["col_chunks"], &step["inner_chunks"]], [64, 1, 1]);
    assert!(outcome.err.contains("capped at 1"));
}

#[test]
fn a_batch_and_fortran_order_mean_what_they_do_in_numpy() {
    let swap = Sparse::new(2, &[&[(1, 1.0)], &[(0, 2.0)], &[]]).to_npz();
    let batch = product("a.npz", &swap, &Array::f32(&[2, 2, 2], (1..=8).map(f64::from)), "");
    assert_eq!(batch, Array::f32(&[2, 3, 2], [3., 4., 2., 4., 0., 0., 7., 8., 10., 12., 0., 0.]));

    let sandbox = Sandbox::new();
    let by_columns = [
        Array::header("<f4", true, &[2, 3]),
        bytemuck::cast_slice(&[1f32, 4., 2., 5., 3., 6.]).into(),
    ];
    sandbox.write("a.npz", swap).write("x.npy", by_columns.concat());
    for plan in PLANS {
        sandbox.run(&format!("matmul a.npz x.npy -o y.npy --overwrite {plan}"));
        assert_eq!(
            sandbox.array("y.npy"),
            Array::f32(&[3, 3], [4., 5., 6., 2., 4., 6., 0., 0., 0.])
        );
    }
}
