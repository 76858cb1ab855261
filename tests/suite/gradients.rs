//! The backward passes, and the padded index.

use proptest::{collection::vec, prelude::*, sample::select};
use spmill::{
    Chunks, DenseView, Forward, Gradient, Job, Matmul, Real, Reduce, Run, Side, Step, padded_index,
    padded_index_select, padded_index_select_gradient,
};

use crate::{
    algebra::case,
    support::{
        Array, Sandbox, Sparse,
        algebra::{EXACT, Matrix, ROUGH, chunks, matrix, reference, summed},
        dense::assert_close,
        seeded,
    },
};

const REDUCTIONS: [Reduce; 4] = [Reduce::Sum, Reduce::Mean, Reduce::Min, Reduce::Max];

/// The product, its arg if it has one, and the gradients of the weights and of X, in one job.
fn by_dense<T: Real>(
    a: &Matrix,
    [x, g]: [&[f64]; 2],
    width: usize,
    reduce: Reduce,
    chunks: Chunks,
) -> ([Vec<f64>; 3], Vec<i64>) {
    let (rows, compares) = (a.sparse.rows.len(), matches!(reduce, Reduce::Min | Reduce::Max));
    let [x, g] =
        [x, g].map(|values| Vec::from_iter(values.iter().map(|&value| T::round_from(value))));
    let [mut y, mut da, mut dx] =
        [g.len(), a.sparse.entries().count(), x.len()].map(|len| vec![T::NAN; len]);
    let mut arg = vec![0; if compares { g.len() } else { 0 }];
    let gradient = |wrt| {
        let gradient = Gradient::new(Forward::Matmul, wrt, ["a", "x"], "g").reduce(reduce);
        if compares { gradient.arg("y.arg") } else { gradient }
    };
    let job = Job::new()
        .chunks(chunks)
        .step(Step::new("y", Matmul::new("a", "x").reduce(reduce)))
        .step(Step::new("da", gradient(Side::A)))
        .step(Step::new("dx", gradient(Side::B)));
    let arrays = a.arrays::<T>();
    let run = Run::new(job)
        .sparse("a", arrays.view())
        .dense("x", DenseView::new(&[a.sparse.columns, width], &x).unwrap())
        .dense("g", DenseView::new(&[rows, width], &g).unwrap())
        .result_into("y", &mut y)
        .result_into("da", &mut da)
        .result_into("dx", &mut dx);
    if compares { run.arg_into("y", &mut arg) } else { run }.run().unwrap();
    ([y, da, dx].map(|values| values.into_iter().map(T::widen).collect()), arg)
}

/// The gradients of both operands' weights.
fn by_sparse<T: Real>(op: &str, [a, b, g]: [&Matrix; 3], chunks: Chunks) -> [Vec<f64>; 2] {
    let [mut da, mut db] = [a, b].map(|own| vec![T::NAN; own.sparse.entries().count()]);
    let gradient = |wrt| Gradient::new(op.parse().unwrap(), wrt, ["a", "b"], "g");
    let job = Job::new()
        .chunks(chunks)
        .step(Step::new("da", gradient(Side::A)))
        .step(Step::new("db", gradient(Side::B)));
    let [a, b, g] = [a, b, g].map(Matrix::arrays::<T>);
    let run = Run::new(job).sparse("a", a.view()).sparse("b", b.view()).sparse("g", g.view());
    run.result_into("da", &mut da).result_into("db", &mut db).run().unwrap();
    [da, db].map(|values| values.into_iter().map(T::widen).collect())
}

#[track_caller]
fn close(got: &[f64], want: &[f64], tolerance: f64) {
    let vector = |values: &[f64]| Array::new("<f8", &[values.len()], values.to_vec());
    assert_close(&vector(got), &vector(want), tolerance);
}

#[test]
fn the_table_of_reductions() {
    let sparse = Sparse::new(3, &[&[(0, 2.0), (2, 3.0)], &[], &[(0, 1.0), (1, -1.0), (2, 0.5)]]);
    let (a, x, t) =
        (Matrix { sparse, weighted: true }, [3.0, -1.0, -3.0, 4.0, 2.0, -2.0], 1.0 / 3.0);
    let table: [(_, &[i64], _, _); 4] = [
        (
            [12.0, -8.0, 0.0, 0.0, 7.0, -6.0],
            &[],
            [2.0, 0.0, 2.0, 1.0, 0.0],
            [3.0, 3.0, -1.0, -1.0, 3.5, 3.5],
        ),
        (
            [6.0, -4.0, 0.0, 0.0, 7.0 * t, -2.0],
            &[],
            [1.0, 0.0, 2.0 * t, t, 0.0],
            [4.0 * t, 4.0 * t, -t, -t, 5.0 * t, 5.0 * t],
        ),
        (
            [6.0, -6.0, 0.0, 0.0, 1.0, -4.0],
            &[0, 1, 5, 5, 4, 3],
            [3.0, -2.0, 0.0, 4.0, 2.0],
            [2.0, 0.0, 0.0, -1.0, 0.5, 3.0],
        ),
        (
            [6.0, -2.0, 0.0, 0.0, 3.0, -1.0],
            &[0, 0, 5, 5, 2, 2],
            [2.0, 0.0, 2.0, 0.0, 0.0],
            [3.0, 3.0, 0.0, 0.0, 0.0, 0.0],
        ),
    ];
    for (reduce, (y, arg, da, dx)) in REDUCTIONS.into_iter().zip(table) {
        let (got, positions) = by_dense::<f32>(&a, [&x, &[1.0; 6]], 2, reduce, Chunks::new());
        close(&got.concat(), &[&y[..], &da, &dx].concat(), 1e-6);
        assert_eq!(positions, arg);
    }
}

/// The slope of `loss` along each of some values.
fn slopes(values: &[f64], loss: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    let at = |index: usize, step: f64| {
        let mut moved = values.to_vec();
        moved[index] += step;
        loss(&moved)
    };
    (0..values.len()).map(|index| (at(index, 1e-6) - at(index, -1e-6)) / 2e-6).collect()
}

fn reweighted(a: &Sparse, weights: &[f64]) -> Sparse {
    let mut a = a.clone();
    a.rows.iter_mut().flatten().zip(weights).for_each(|(entry, &weight)| entry.1 = weight);
    a
}

/// The sum of G times the reduced product.
fn loss(a: &Sparse, [x, g]: [&[f64]; 2], width: usize, reduce: Reduce) -> f64 {
    let value = |at: usize| {
        let row = &a.rows[at / width];
        let terms =
            row.iter().map(|&(column, weight)| weight * x[column as usize * width + at % width]);
        match reduce {
            Reduce::Sum => terms.sum(),
            Reduce::Mean => terms.sum::<f64>() / row.len().max(1) as f64,
            Reduce::Min => terms.reduce(f64::min).unwrap_or(0.0),
            _ => terms.reduce(f64::max).unwrap_or(0.0),
        }
    };
    (0..g.len()).map(|at| g[at] * value(at)).sum()
}

/// A, X, G and their width. No weight is 0 and no entry parallel, so that no two terms tie.
fn dense_case() -> impl Strategy<Value = (Matrix, Vec<f64>, Vec<f64>, usize)> {
    (0..7usize, 0..7usize, select(&[0, 1, 3, 4, 13, 16, 47][..])).prop_flat_map(
        |(rows, inner, width)| {
            let values = |rows: usize| vec(-1.0..1.0, rows * width);
            (matrix([rows, inner], 1, &EXACT[2..], false), values(inner), values(rows), Just(width))
        },
    )
}

/// An operation, its operands, and a G that is not bound to the pattern of their result.
fn sparse_case(
    values: &'static [f64],
) -> impl Strategy<Value = (&'static str, Matrix, Matrix, Matrix)> {
    case(values).prop_flat_map(move |(op, a, b)| {
        let stride = [300_007, 700, 1]
            .into_iter()
            .find(|&stride| b.sparse.columns.is_multiple_of(stride))
            .unwrap();
        let g = matrix([a.sparse.rows.len(), b.sparse.columns / stride], stride, values, true);
        (Just(op), Just(a), Just(b), g)
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn dense_gradients_match_finite_differences((a, x, g, width) in dense_case(), reduce in select(&REDUCTIONS[..]), chunks in chunks()) {
        let ([_, da, dx], _) = by_dense::<f64>(&a, [&x, &g], width, reduce, chunks);
        close(&da, &slopes(&a.sparse.csr().2, |moved| loss(&reweighted(&a.sparse, moved), [&x, &g], width, reduce)), 1e-6);
        close(&dx, &slopes(&x, |moved| loss(&a.sparse, [moved, &g], width, reduce)), 1e-6);
        let [whole, cut] = [Chunks::new(), chunks].map(|chunks| by_dense::<f32>(&a, [&x, &g], width, reduce, chunks));
        prop_assert_eq!(whole, cut);
    }

    #[test]
    fn sparse_gradients_match_finite_differences((op, a, b, g) in sparse_case(EXACT), chunks in chunks()) {
        let ([da, db], g) = (by_sparse::<f64>(op, [&a, &b, &g], chunks), summed(g.sparse.entries()));
        let loss = |a: &Sparse, b: &Sparse| {
            reference(op, a, b).iter().map(|(place, value)| value * g.get(place).unwrap_or(&0.0)).sum()
        };
        close(&da, &slopes(&a.sparse.csr().2, |moved| loss(&reweighted(&a.sparse, moved), &b.sparse)), 1e-5);
        close(&db, &slopes(&b.sparse.csr().2, |moved| loss(&a.sparse, &reweighted(&b.sparse, moved))), 1e-5);
    }

    #[test]
    fn sparse_gradients_do_not_depend_on_chunks((op, a, b, g) in sparse_case(ROUGH), chunks in chunks()) {
        let bits = |chunks| Vec::from_iter(by_sparse::<f32>(op, [&a, &b, &g], chunks).concat().into_iter().map(f64::to_bits));
        prop_assert_eq!(bits(Chunks::new()), bits(chunks));
    }
}

/// A plan over `a.spm`, `b.spm`, `x.npy` and `g.npy`, whose last step writes `d.npy`.
fn plan(forward: &str, gradient: &str) -> String {
    format!(
        "[inputs]\na = 'a.spm'\nb = 'b.spm'\nx = 'x.npy'\ng = 'g.npy'\n{forward}\n\
         [[step]]\nname = 'd'\nop = 'gradient'\noutput = 'd.npy'\na = 'a'\n{gradient}"
    )
}

fn sandbox(nodes: usize, width: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    for (seed, name) in ["a", "b"].into_iter().enumerate() {
        sandbox.run(&format!(
            "generate power-law --nodes {nodes} --edges {} --seed {seed} -o {name}.csv",
            3 * nodes
        ));
        sandbox.run(&format!("import {name}.csv --nodes {nodes} --duplicates sum -o {name}.spm"));
    }
    sandbox.run(&format!("generate normal --shape {nodes},{width} -o x.npy"));
    sandbox.run(&format!("generate normal --shape {nodes},{width} -o g.npy --seed 1"));
    sandbox
}

#[test]
fn every_gradient_keeps_a_tight_budget_and_its_bytes() {
    let sandbox = sandbox(400_000, 20);
    let max = "[[step]]\nname = 'y'\nop = 'matmul'\na = 'a'\nb = 'x'\nreduce = 'max'";
    let sparse = |op| format!("[[step]]\nname = 'c'\nop = '{op}'\na = 'a'\nb = 'b'");
    for (forward, gradient) in [
        (String::new(), "of = 'matmul'\nb = 'x'\nupstream = 'g'\nreduce = 'mean'"),
        (max.into(), "of = 'matmul'\nb = 'x'\nupstream = 'g'\nreduce = 'max'\narg = 'y.arg'"),
        (sparse("matmul"), "of = 'matmul'\nb = 'b'\nupstream = 'c'"),
        (sparse("add"), "of = 'mul'\nb = 'b'\nupstream = 'c'"),
    ] {
        for wrt in ["a", "b"] {
            sandbox.write("p.toml", plan(&forward, &format!("wrt = '{wrt}'\n{gradient}")));
            sandbox.run("run p.toml --overwrite --threads 3");
            let roomy = sandbox.read("d.npy");
            sandbox.run_within("run p.toml", 30);
            assert!(sandbox.read("d.npy") == roomy, "{gradient} for {wrt}");
            assert!(sandbox.array("d.npy").values.iter().any(|&value| value != 0.0));
        }
    }
}

#[test]
fn the_product_with_the_transpose_runs_on_a_gpu() {
    let sandbox = sandbox(300, 5);
    sandbox.write(
        "p.toml",
        plan("", "of = 'matmul'\nwrt = 'b'\nb = 'x'\nupstream = 'g'\nreduce = 'mean'"),
    );
    sandbox.run("run p.toml --device cpu");
    let on_cpu = sandbox.read("d.npy");
    sandbox.spmill("run p.toml --overwrite --report r.json").on_gpu(1).succeeds();
    assert_eq!(sandbox.json("r.json")["steps"][0]["device"], "cuda:0");
    assert!(sandbox.read("d.npy") == on_cpu);
}

#[test]
fn mistakes_are_named() {
    let sandbox = sandbox(20, 2);
    sandbox.write("g.npy", Array::new("<i8", &[20, 2], [59.0; 40]).to_npy());
    for (gradient, words) in [
        ("of = 'matmul'\nb = 'x'\nupstream = 'x'\nreduce = 'max'", &["needs its `arg`"][..]),
        ("of = 'matmul'\nb = 'x'\nupstream = 'x'\narg = 'g'", &["only a minimum"]),
        ("of = 'matmul'\nb = 'x'\nupstream = 'x'\nreduce = 'max'\narg = 'x'", &["x.npy", "int64"]),
        (
            "of = 'matmul'\nb = 'x'\nupstream = 'x'\nreduce = 'max'\narg = 'g'",
            &["g.npy has 59 in row"],
        ),
        ("of = 'matmul'\nb = 'x'\nupstream = 'b'", &["20 x 20", "20 x 2"]),
        ("of = 'matmul'\nb = 'b'\nupstream = 'b'\nreduce = 'mean'", &["only the sum"]),
        ("of = 'add'\nb = 'x'\nupstream = 'b'", &["x.npy is dense"]),
        ("of = 'add'\nb = { from = 'b', norm = 'row' }\nupstream = 'b'", &["`convert`"]),
        ("of = 'mull'\nb = 'b'\nupstream = 'b'", &["did you mean `mul`"]),
    ] {
        sandbox
            .write("p.toml", plan("", &format!("wrt = 'a'\n{gradient}")))
            .spmill("run p.toml")
            .fails(words);
    }
}

#[test]
fn the_padded_index_and_its_gradient() {
    let index =
        padded_index(&[0, 4, 7, 9, 10], &[0, 1, 2, 3, 0, 2, 3, 1, 3, 2], &[0, 3, 5]).unwrap();
    assert_eq!(index.node_perm, [2, 3, 0, 1]);
    assert_eq!(index.row_perm, [2, 2, 3, -1, 0, 0, 0, 0, 1, 1, 1, -1]);
    assert_eq!(index.col_perm, [1, 3, 2, -1, 0, 1, 2, 3, 0, 2, 3, -1]);
    assert!(index.mask.iter().copied().eq((0..12).map(|place| place == 3 || place == 11)));
    assert_eq!((index.node_size, index.edge_size), (vec![2, 2], vec![4, 8]));

    let select = |x: &[f64], width: usize| {
        let mut out = vec![9.0; 12 * width];
        padded_index_select(x, width, &index.col_perm, 0.0, &mut out).map(|()| out).unwrap()
    };
    assert_eq!(
        select(&[0.0, 1.0, 2.0, 3.0], 1),
        [1, 3, 2, 0, 0, 1, 2, 3, 0, 2, 3, 0].map(f64::from)
    );
    let (upstream, mut gradient) = (Vec::from_iter((0..24).map(f64::from)), [9.0; 8]);
    padded_index_select_gradient(&upstream[..12], 1, &index.col_perm, &mut gradient[..4]).unwrap();
    assert_eq!(gradient[..4], [12.0, 5.0, 17.0, 18.0]);
    padded_index_select_gradient(&upstream, 2, &index.col_perm, &mut gradient).unwrap();
    let loss = |x: &[f64]| select(x, 2).iter().zip(&upstream).map(|(y, g)| y * g).sum();
    close(&gradient, &slopes(&[0.3; 8], loss), 1e-6);
}

#[test]
fn empty_bins_empty_rows_and_degrees_in_no_bin() {
    let (offsets, columns) = ([0, 0, 1, 5, 7], [3, 0, 1, 2, 3, 0, 1]);
    let index = padded_index(&offsets, &columns, &[0, 2, 2, 3, 4]).unwrap();
    assert_eq!((index.node_perm, index.col_perm), (vec![0, 1, 3], vec![-1, 3, 0, 1]));
    assert_eq!((index.node_size, index.edge_size), (vec![2, 0, 1, 0], vec![2, 0, 2, 0]));
    let index = padded_index(&offsets, &columns, &[0, 1]).unwrap();
    assert_eq!((index.node_perm, index.node_size, index.edge_size), (vec![0], vec![1], vec![0]));
    assert_eq!(padded_index(&offsets, &columns, &[2, 9]).unwrap().node_perm, [2, 3]);
    assert_eq!(padded_index(&offsets, &columns, &[]).unwrap(), Default::default());

    assert!(padded_index(&offsets, &columns, &[3, 1]).is_err());
    assert!(padded_index(&[0, 9, 7], &columns, &[0, 9]).is_err());
    assert!(padded_index(&[], &[], &[0, 9]).is_err());
    for index in [[2], [-2]] {
        let error = padded_index_select(&[1.0f32, 2.0], 1, &index, 0.0, &mut [0.0]).unwrap_err();
        assert!(error.to_string().contains("there are 2 rows"), "{error}");
    }
}
