//! `map_entries`, the norms of a row's entries, sparse `select`, and the reductions of `map`.

use proptest::{collection::vec, option, prelude::*, sample::select};
use spmill::{
    Chunks, Convert, DenseView, Job, Map, MapEntries, Norm, Op, Operand, Run, Select, SparseMatrix,
    Step,
};

use crate::{
    algebra::entries,
    selective::{Entries, bits, largest, market},
    support::{
        Array, Sandbox, Sparse,
        algebra::{EXACT, Matrix, matrix},
        dense::{assert_close, plan},
        faults::Trial,
        seeded,
    },
};

/// An expression, and what it gives for a weight, a row, a column, and `u[row]` and `v[col]`.
type Case = (&'static str, fn([f64; 5]) -> f64);

const WEIGHTS: &[Case] = &[
    ("value", |[value, ..]| value),
    ("2", |_| 2.0),
    ("value * v[col] - u[row]", |[value, _, _, u, v]| value * v - u),
    ("10 * row + col", |[_, row, column, ..]| 10.0 * row + column),
    ("leaky_relu(u[row] + v[col], 0.5)", |[.., u, v]| (u + v).max(0.5 * (u + v))),
    ("value / v[col]", |[value, .., v]| (value / v) as f32 as f64),
];

const CONDITIONS: &[Case] = &[
    ("value > 0.5", |[value, ..]| (value > 0.5).into()),
    ("row < col", |[_, row, column, ..]| (row < column).into()),
    ("u[row] == v[col]", |[.., u, v]| (u == v).into()),
];

/// Runs one step on `a` and some vectors, and returns its sparse result.
fn compute(op: impl Into<Op>, a: &Matrix, vectors: &[(&str, &[f32])], rows: u64) -> Entries {
    let (arrays, mut result) = (a.arrays::<f32>(), SparseMatrix::<f32>::default());
    let job = Job::new().chunks(Chunks::new().rows(rows)).step(Step::new("c", op));
    let run = vectors.iter().fold(Run::new(job), |run, &(name, values)| {
        run.dense(name, DenseView::new(&[values.len()], values).unwrap())
    });
    run.sparse("a", arrays.view()).sparse_into("c", &mut result).run().unwrap();
    entries(&result)
}

/// A matrix, in which one row may be longer than a batch.
fn sparse() -> impl Strategy<Value = Matrix> {
    (0..9usize, select(&[0, 1, 6, 6, 6, 6, 6, 9000][..])).prop_flat_map(|(rows, columns)| {
        matrix([rows, columns], 1, EXACT, columns < 9000).prop_map(move |mut a| {
            let weight = |at: usize| if a.weighted { EXACT[at % 8] } else { 1.0 };
            let hub = Vec::from_iter((0..columns).map(|at| (at as u32, weight(at))));
            a.sparse.rows.iter_mut().skip(1).take(1).for_each(|row| row.clone_from(&hub));
            a
        })
    })
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn entries_are_mapped_chosen_and_ranked(
        a in sparse(),
        (weight, condition) in (select(WEIGHTS), option::of(select(CONDITIONS))),
        top_k in option::of(1..4u64),
        rows in 1..9u64,
    ) {
        // The order of parallel entries that are ranked is left open.
        let top_k = top_k.filter(|_| a.sparse.rows.iter().all(|row| row.is_sorted_by(|x, y| x.0 < y.0)));
        let vector = |len: usize| Vec::from_iter((0..len).map(|at| (at * 5 % 4) as f32 - 1.0));
        let (u, v) = (vector(a.sparse.rows.len()), vector(a.sparse.columns));
        let want = a.sparse.entries().filter_map(|(place @ (row, column), value)| {
            let given = [value, row as f64, column.into(), u[row].into(), v[column as usize].into()];
            condition.is_none_or(|(_, holds)| holds(given) != 0.0).then(|| (place, weight.1(given)))
        });
        let want = top_k.into_iter().fold(want.collect(), largest);

        let mut op = MapEntries::new("a").expr(weight.0);
        (op.r#where, op.top_k) = (condition.map(|(text, _)| text.into()), top_k);
        prop_assert_eq!(bits(&compute(op, &a, &[("u", &u), ("v", &v)], rows)), bits(&want));
    }

    #[test]
    fn a_row_is_normalised_over_its_stored_entries(a in sparse(), norm in select(&[Norm::L2, Norm::Softmax][..])) {
        let got = compute(Convert::new(Operand::new("a").norm(norm)), &a, &[], 1);
        let term = |weight: f64| if norm == Norm::L2 { weight * weight } else { weight.exp() };
        let sums = Vec::from_iter(a.sparse.rows.iter().map(|row| row.iter().map(|own| term(own.1)).sum::<f64>()));
        prop_assert_eq!(got.len(), a.sparse.entries().count());
        for (got, (place, weight)) in got.into_iter().zip(a.sparse.entries()) {
            let sum = sums[place.0];
            let want = if norm == Norm::L2 { weight / sum.sqrt().max(1e-300) } else { term(weight) / sum };
            prop_assert!(got.0 == place && (got.1 - want).abs() <= 1e-6 * want.abs(), "{got:?} for {want}");
        }
    }

    #[test]
    fn a_sparse_choice_stays_sparse(
        a in matrix([7, 6], 1, EXACT, true),
        rows in vec(0..7usize, 0..9),
        mut columns in vec(0..6usize, 0..9),
        rises in any::<bool>(),
    ) {
        if rises {
            columns.sort();
            columns.dedup();
        }
        let mut want = Entries::new();
        for (row, &from) in rows.iter().enumerate() {
            for (column, &own) in (0..).zip(&columns) {
                let found = a.sparse.rows[from].iter().filter(|entry| entry.0 as usize == own);
                want.extend(found.map(|entry| ((row, column), entry.1)));
            }
        }
        let lists = [&rows, &columns].map(|list| Vec::from_iter(list.iter().map(|&at| at as f32)));
        let op = Select::new("a").rows("r").columns("k").sparse(true);
        prop_assert_eq!(compute(op, &a, &[("r", &lists[0]), ("k", &lists[1])], 1), want);
    }
}

#[test]
fn a_random_number_depends_only_on_the_seed_and_the_position() {
    let filled = |step: usize| {
        let row = Vec::from_iter((0..100).step_by(step).map(|column| (column, 1.0)));
        Matrix { sparse: Sparse { rows: vec![row; 100], columns: 100 }, weighted: false }
    };
    let draw = |seed, step, rows| {
        compute(MapEntries::new("a").expr(format!("random({seed})")), &filled(step), &[], rows)
    };
    let all = draw(1, 1, 1);
    assert_eq!(draw(1, 2, 7), Vec::from_iter(all.iter().copied().step_by(2)));
    let is_low = |entry: &(_, f64)| entry.1 < 0.5;
    let both_low = all.iter().zip(&draw(2, 1, 1)).filter(|(x, y)| is_low(x) && is_low(y)).count();
    assert!((2350..2650).contains(&both_low), "{both_low}");
    for tenth in 0..10 {
        let count = all.iter().filter(|entry| (entry.1 * 10.0).floor() == f64::from(tenth)).count();
        assert!((900..1100).contains(&count), "{count} in tenth {tenth}");
    }
}

#[test]
fn vectors_of_any_length_keep_the_budget() {
    let sandbox = Sandbox::new();
    sandbox.run("generate uniform --nodes 6000000 --edges 50000 -o g.spm");
    sandbox.run("generate normal --shape 6000000 -o v.npy");
    let job = "map-entries g.spm --expr v[row]-v[col] --input v=v.npy";
    sandbox.run_within(&format!("{job} -o tight.mtx"), 28);
    let (got, v) = (market(&sandbox, "tight.mtx"), sandbox.array("v.npy").values);
    assert!(got.len() > 49_000);
    for ((row, column), value) in got {
        assert_eq!(value, f64::from((v[row] - v[column as usize]) as f32));
    }
}

#[test]
fn an_edge_list_takes_its_size_from_a_vector_that_is_one_row() {
    let sandbox = Sandbox::new();
    sandbox.write("g.csv", "0,1\n1,2\n");
    sandbox.write("v.npy", Array::f32(&[1, 4], [5.0, 6.0, 7.0, 8.0]).to_npy());
    sandbox.run("map-entries g.csv --expr v[col] --input v=v.npy -o c.mtx");
    assert_eq!(market(&sandbox, "c.mtx"), [((1, 0), 5.0), ((2, 1), 6.0)]);
}

#[test]
fn mapped_entries_resume() {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 3000 --edges 200000 -o g.spm");
    let job = "map-entries g.spm --expr random(1) --where row!=col --top-k 40 -o out/y.spm";
    let trial = Trial::new(sandbox, &format!("{job} --row-chunks 20"));
    trial.killed_at(70);
    assert!(trial.finish(trial.other(&format!("{job} -v"), None), job).err.contains("resuming"));
}

#[test]
fn a_softmax_view_weighs_a_product_and_hops() {
    let sandbox = Sandbox::new();
    let ln = f64::ln;
    let rows: [&[_]; 2] =
        [&[(0, 1000.0), (1, 1000.0 + ln(3.0))], &[(0, f64::NEG_INFINITY), (1, 5.0)]];
    sandbox.write("a.npz", Sparse::new(2, &rows).to_npz());
    sandbox.write("x.npy", Array::f32(&[2], [8.0, 4.0]).to_npy());
    let step = "op = 'matmul'\na = { from = 'a', norm = 'softmax' }\nb = 'x'";
    sandbox.write("p.toml", plan(&["a", "x"], step).replace("a.npy", "a.npz")).run("run p.toml");
    sandbox.run("propagate a.npz x.npy -o out --hops 2 --norm softmax --self-loops keep");
    assert_close(&sandbox.array("y.npy"), &Array::f64(&[2], [5.0, 4.0]), 1e-6);
    assert_close(&sandbox.array("out/hop_2.npy"), &Array::f64(&[2], [4.25, 4.0]), 1e-6);
}

#[test]
fn mistakes_in_entries_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("a.npz", Sparse::new(3, &[&[(0, 1.0)], &[]]).to_npz());
    sandbox.write("v.npy", Array::f32(&[2], [1.0, 2.0]).to_npy());
    for (job, words) in [
        ("a.npz --top-k 0", &["--top-k is at least 1"][..]),
        ("a.npz --expr v[col] --input v=v.npy", &["v.npy is 2", "3 values", "each column"]),
        ("a.npz --where w[row] --input v=v.npy", &["unknown input", "^^^^^^"]),
        ("a.npz --expr v --input v=v.npy", &["`v[row]`"]),
        ("v.npy", &["v.npy is dense"]),
    ] {
        sandbox.spmill(&format!("map-entries {job} -o c.spm")).fails(words);
    }
}

/// Evaluates an expression over `x`, in so many row chunks.
fn evaluate(expr: &str, x: &Array, len: usize, rows: u64) -> Vec<f64> {
    let mut result = vec![0.0; len];
    let job = Job::new().chunks(Chunks::new().rows(rows)).step(Step::new("y", Map::new(expr)));
    let run = Run::new(job).dense("x", DenseView::new(&x.shape, &x.values).unwrap());
    run.result_into("y", &mut result).run().unwrap();
    result
}

#[test]
fn functions_of_each_value_row_and_column() {
    let x = Array::from_fn(&[37, 5], |at| ((at[0] * 7 + at[1] * 3) % 23) as f64 / 4.0 - 3.0);
    let each = |function: fn(f64) -> f64| Vec::from_iter(x.values.iter().copied().map(function));
    let by_column = |fold: &dyn Fn(&[f64]) -> f64| x.transposed().fold_rows(fold).values;
    let mean = |all: &[f64]| all.iter().sum::<f64>() / all.len() as f64;
    let std =
        |all: &[f64]| mean(&Vec::from_iter(all.iter().map(|x| (x - mean(all)).powi(2)))).sqrt();
    let least = |all: &[f64]| all.iter().copied().fold(f64::INFINITY, f64::min);
    let (means, stds) = (by_column(&mean), by_column(&std));
    let powers = x.fold_rows(|row| row.iter().map(|x| x.exp()).sum()).values;
    let placed = |value: &dyn Fn(f64, &[usize]) -> f64| {
        Array::from_fn(&x.shape, |at| value(x.at(at), at)).values
    };
    for (expr, want) in [
        ("sigmoid(x)", each(|x| 1.0 / (1.0 + (-x).exp()))),
        ("tanh(x)", each(f64::tanh)),
        ("log1p(x)", each(f64::ln_1p)),
        ("leaky_relu(x, 0.2)", each(|x| x.max(0.2 * x))),
        ("elu(x)", each(|x| if x > 0.0 { x } else { x.exp_m1() })),
        ("row_min(x)", x.fold_rows(least).values),
        ("softmax(x + 900)", placed(&|x, at| x.exp() / powers[at[0]])),
        ("col_sum(x > 0)", by_column(&|all| all.iter().filter(|&&x| x > 0.0).count() as f64)),
        ("col_min(x)", by_column(&least)),
        ("-col_max(-x)", by_column(&least)),
        ("col_std(x + 1e5)", stds.clone()),
        ("sqrt(col_mean((x - col_mean(x)) ** 2))", stds.clone()),
        ("(x - col_mean(x)) / col_std(x)", placed(&|x, at| (x - means[at[1]]) / stds[at[1]])),
        ("col_sum(row_sum(x))", vec![x.values.iter().sum()]),
        ("col_max(log(x))", vec![f64::NAN; 5]),
    ] {
        let [got, cut] =
            [1, 9].map(|rows| Array::f64(&[want.len()], evaluate(expr, &x, want.len(), rows)));
        assert_close(&got, &Array::f64(&[want.len()], want), 1e-10);
        assert_close(&got, &cut, 0.0);
    }
    // These are x times the normal distribution's function, from its tables.
    let got = evaluate("gelu(x)", &Array::f64(&[3], [-1.0, 0.0, 2.0]), 3, 1);
    assert_close(
        &Array::f64(&[3], got),
        &Array::f64(&[3], [-0.158_655_254, 0.0, 1.954_499_736]),
        1e-9,
    );
}

#[test]
fn sums_of_a_sparse_operand_cost_its_entries_and_other_uses_get_a_note() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", "0 1 2\n5 1 3\n5 299999 4\n").run("import a.txt -o a.spm");
    let write = |step: &str| sandbox.write("p.toml", plan(&["a"], step).replace("a.npy", "a.spm"));
    for (expr, shape, nonzero) in [
        ("row_sum(a)", [300_000, 1], [(1, 5.0), (299_999, 4.0)]),
        ("300000 * col_mean(a)", [1, 300_000], [(0, 2.0), (5, 7.0)]),
    ] {
        write(&format!("op = 'map'\nexpr = '{expr}'"));
        assert!(!sandbox.run("explain p.toml").err.contains("made dense"));
        sandbox.run("run p.toml --overwrite");
        let mut want = Array::f64(&shape, vec![0.0; 300_000]);
        nonzero.into_iter().for_each(|(at, sum)| want.values[at] = sum);
        assert_close(&sandbox.array("y.npy"), &want, 1e-6);
    }
    for (step, way) in [
        ("op = 'map'\nexpr = 'a > 1'", "`map_entries`"),
        ("op = 'select'\nx = 'a'\nrows = '0:2'", "`sparse = true`"),
    ] {
        let said = write(step).run("explain p.toml --overwrite").err;
        assert!(said.contains("a.spm is sparse") && said.contains(way), "{said}");
    }
    sandbox.write("b.txt", "0 2999\n").run("import b.txt -o b.spm");
    assert_eq!(
        sandbox.run("select b.spm --rows 0:1 -o z.npy").err.matches("made dense").count(),
        1
    );
}
