//! `matmul` with a dense left operand. Small whole numbers make every sum exact, in any order.

use proptest::{collection::vec, option, prelude::*, sample::select};

use crate::support::{
    Array, Sandbox, Sparse,
    dense::{Stored, assert_close, plan, stored},
    seeded,
};

/// Matrices, vectors and batches, with sides that are empty, odd, or past a block or a segment.
fn operands(longest: usize) -> impl Strategy<Value = (Stored, Stored)> {
    let side = || prop_oneof![1 => 0..2usize, 8 => 1..20usize];
    let sides = (vec(side(), 3), 0..5usize, 120..longest).prop_map(|(mut sides, long, len)| {
        sides.get_mut(long).into_iter().for_each(|side| *side = len);
        sides
    });
    let batches = select(vec![
        [&[][..], &[]],
        [&[], &[]],
        [&[], &[]],
        [&[2, 2], &[]],
        [&[], &[2]],
        [&[2, 1], &[2]],
    ]);
    (sides, batches, 0..8, 0..8).prop_flat_map(|(sides, [left, right], x_rank, w_rank)| {
        let shape = |rank, batch: &[usize], last: &[usize]| match rank {
            0 => vec![sides[1]],
            _ => [batch, last].concat(),
        };
        (
            stored(shape(x_rank, left, &sides[..2]), true),
            stored(shape(w_rank, right, &sides[1..]), true),
        )
    })
}

/// Flags for some of the three counts.
fn counts() -> impl Strategy<Value = String> {
    vec(option::of(1..4u8), 3).prop_map(|counts| {
        let flag = |(axis, count): (_, Option<u8>)| Some(format!("--{axis}-chunks {} ", count?));
        ["row", "col", "inner"].into_iter().zip(counts).filter_map(flag).collect()
    })
}

fn saved(x: &Stored, w: &Stored) -> Sandbox {
    let sandbox = Sandbox::new();
    x.save(&sandbox, "x");
    w.save(&sandbox, "w");
    sandbox
}

/// An f16 holds the sums of these tests only roughly.
#[track_caller]
fn assert_product(got: &Array, want: &Array) {
    assert_close(got, want, if got.descr == "<f2" { 5e-4 } else { 0.0 });
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn by_dense_is_numpys(
        (x, w) in operands(600), counts in counts(), isa in select(spmill::devices().cpu.instruction_sets),
    ) {
        let sandbox = saved(&x, &w);
        sandbox.spmill(&format!("matmul x.npy w.npy -o y.npy --kind dense {counts}")).env("SPMILL_ISA", isa).succeeds();
        assert_product(&sandbox.array("y.npy"), &x.array.matmul(&w.array));
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn by_dense_is_numpys_on_the_gpu((x, w) in operands(280), counts in counts(), streams in 1..4, seed in 0..99u64) {
        let sandbox = saved(&x, &w);
        sandbox.spmill(&format!("matmul x.npy w.npy -o y.npy --kind dense {counts} --streams {streams}")).on_gpu(seed).succeeds();
        assert_product(&sandbox.array("y.npy"), &x.array.matmul(&w.array));
    }

    #[test]
    fn by_sparse_is_numpys((x, w) in operands(600), counts in counts(), on_gpu: bool) {
        let (depth, width) = (*x.array.shape.last().unwrap(), w.array.values.len().min(9));
        let w = Array::from_fn(&[depth, width], |at| w.array.values[(7 * at[0] + at[1]) % w.array.values.len()].max(0.0));
        let entries = |row| (0..width).map(|at| (at as u32, w.at(&[row, at]))).filter(|entry| entry.1 != 0.0).collect();
        // A NaN would spread through the zeros that the reference has and a sparse matrix has not.
        let values = x.array.values.iter().map(|value| value.max(-3.0));
        let x = Stored { array: Array::new(&x.array.descr, &x.array.shape, values), ..x };
        let sandbox = saved(&x, &x);
        sandbox.write("w.npz", Sparse { rows: (0..depth).map(entries).collect(), columns: width }.to_npz());
        let call = sandbox.spmill(&format!("matmul x.npy w.npz -o y.npy --kind dense {counts}"));
        if on_gpu { call.on_gpu(1) } else { call }.succeeds();
        assert_product(&sandbox.array("y.npy"), &x.array.matmul(&w));
    }
}

#[test]
fn views_and_chosen_rows() {
    let (sandbox, x) =
        (Sandbox::new(), Array::from_fn(&[3, 2], |at| (1 + 2 * at[0] + at[1]) as f64));
    sandbox
        .write("x.npy", x.to_npy())
        .write("g.npz", Sparse::new(2, &[&[(0, 1.0), (1, 3.0)], &[]]).to_npz());
    for (keys, shape, values) in [
        (
            "b = { from = 'x', transpose = true }\nrows = [2, 0, 2]",
            [3, 3],
            &[17., 39., 61., 5., 11., 17., 17., 39., 61.][..],
        ),
        ("b = { from = 'g', transpose = true }\nrows = '1:'", [2, 2], &[15.0, 0.0, 23.0, 0.0]),
        ("b = { from = 'g', norm = 'row', self_loops = 'fill' }\nrows = 1", [1, 2], &[0.75, 6.25]),
    ] {
        let step = plan(&["x"], &format!("op = 'matmul'\na = 'x'\n{keys}"));
        sandbox
            .write("p.toml", step.replace("[inputs]", "[inputs]\ng = 'g.npz'"))
            .run("run p.toml --overwrite");
        assert_eq!(sandbox.array("y.npy"), Array::f64(&shape, values.to_vec()), "{keys}");
    }
    sandbox.spmill("matmul x.npy x.npy -o z.npy").fails(&["x.npy is 3 x 2", "2 rows", "transpose"]);
    sandbox.spmill("matmul x.npy g.npz -o z.npy --reduce max").fails(&["x.npy is dense", "`max`"]);
}

/// The order of arithmetic is fixed, although nothing promises that across devices.
#[test]
fn counts_are_obeyed_and_change_no_bit() {
    let sandbox = Sandbox::new();
    sandbox.run("generate normal --shape 130,520 --dtype f16 -o x.npy");
    sandbox.run("generate normal --shape 520,37 --seed 1 -o w.npy");
    let job = "matmul x.npy w.npy --overwrite --report r.json -o";
    sandbox.run(&format!("{job} y.npy --threads 1"));
    assert_close(
        &sandbox.array("y.npy"),
        &sandbox.array("x.npy").matmul(&sandbox.array("w.npy")),
        1e-4,
    );
    let cut = "--row-chunks 2 --col-chunks 2 --inner-chunks 3";
    for (name, dtype) in [("y.npy", "f32"), ("y.safetensors", "bf16")] {
        sandbox.run(&format!("{job} {name} --dtype {dtype}"));
        let whole = sandbox.read(name);
        let call = || sandbox.spmill(&format!("{job} {name} --dtype {dtype} {cut}"));
        for (call, device) in [(call(), "cpu"), (call().on_gpu(3), "cuda:0")] {
            call.succeeds();
            let step = &sandbox.json("r.json")["steps"][0];
            assert_eq!(
                ["row_chunks", "col_chunks", "inner_chunks"].map(|key| step[key].as_u64()),
                [2, 2, 3].map(Some)
            );
            assert!(step["device"] == device && sandbox.read(name) == whole, "{dtype} on {device}");
        }
    }
    sandbox
        .spmill(&format!("{job} z.npy --device-memory 96KiB"))
        .on_gpu(2)
        .env("FAKE_CUDA_BUDGET", 96 << 10)
        .succeeds();
    assert!(sandbox.read("z.npy") == sandbox.read("y.npy"));
}

#[test]
fn every_shape_keeps_a_tight_budget() {
    let sandbox = Sandbox::new();
    sandbox.run("generate normal --shape 400000,24 -o tall.npy");
    sandbox.run("generate normal --shape 24,24 -o small.npy");
    sandbox.run("generate uniform --nodes 24 --edges 99 -o g.spm");
    let turned = "{ from = 'tall', transpose = true }";
    for (a, b) in
        [("'tall'", "'small'"), ("'small'", turned), (turned, "'tall'"), ("'tall'", "'g'")]
    {
        let step = plan(&["tall", "small"], &format!("op = 'matmul'\na = {a}\nb = {b}"));
        sandbox
            .write("p.toml", step.replace("[inputs]", "[inputs]\ng = 'g.spm'"))
            .run("run p.toml --overwrite");
        let roomy = sandbox.read("y.npy");
        sandbox.run_within("run p.toml", 22);
        assert!(sandbox.read("y.npy") == roomy, "{a} by {b}");
    }
    let job = "matmul tall.npy small.npy -o z.npy --memory 22MiB";
    let refusal = sandbox.spmill(&format!("{job} --row-chunks 2")).fails(&["these do"]).err;
    sandbox.run(&format!(
        "{job} {}",
        refusal.split("these do: ").nth(1).unwrap().split('.').next().unwrap()
    ));
}
