//! Chosen rows: `rows` on a product, `select` and `scatter`.

use proptest::{prelude::*, sample::select};

use crate::support::{Array, Sandbox, seeded};

fn ids(ids: impl IntoIterator<Item = usize>) -> Vec<u8> {
    let ids: Vec<_> = ids.into_iter().map(|id| id as f64).collect();
    Array::new("<i8", &[ids.len()], ids).to_npy()
}

fn mask(values: &[bool]) -> Vec<u8> {
    [
        Array::header("|b1", false, &[values.len()]),
        values.iter().map(|&value| value.into()).collect(),
    ]
    .concat()
}

/// A plan of one step, over the inputs that its keys name.
fn step(sandbox: &Sandbox, keys: &str) -> crate::support::Call {
    let inputs = ["x", "ids", "mask"].map(|name| format!("{name} = '{name}.npy'\n")).concat();
    sandbox.write(
        "plan.toml",
        format!("[inputs]\n{inputs}[[step]]\nname = 'y'\noutput = 'y.npy'\n{keys}"),
    );
    sandbox.spmill("run plan.toml --overwrite --memory 20MiB --report r.json")
}

/// The bytes of some rows of an `.npy` file.
fn rows_of(file: &[u8], row_bytes: usize, rows: &[usize]) -> Vec<u8> {
    rows.iter().flat_map(|row| &file[128 + row * row_bytes..][..row_bytes]).copied().collect()
}

#[test]
fn kept_rows_have_the_bytes_of_a_full_run() {
    const NODES: usize = 50_000;
    let sandbox = Sandbox::new();
    sandbox.run(&format!("generate power-law --nodes {NODES} --edges 700000 -o g.spm"));
    sandbox.run(&format!("generate normal --shape {NODES},72 -o x.npy"));
    let listed: Vec<_> = (0..9000).map(|i| i * i % NODES).collect();
    sandbox.write("ids.npy", ids(listed.clone()));
    let rising: Vec<_> = (40..NODES - 7).collect();

    let job = "propagate g.spm x.npy --hops 2 --keep 0-2 --recipe appnp --weights mean --overwrite";
    sandbox.run(&format!("{job} -o all"));
    for how in
        ["", "--memory 24MiB", "--memory 24MiB --col-chunks 1", "--col-chunks 3 --inner-chunks 1"]
    {
        for (flags, rows) in [("ids.npy", &listed), ("40:100 --rows 100:49993", &rising)] {
            sandbox.run(&format!("{job} -o some --rows {flags} {how}"));
            for name in ["hop_0.npy", "hop_1.npy", "hop_2.npy", "sum.npy"] {
                let want = rows_of(&sandbox.read(&format!("all/{name}")), 72 * 4, rows);
                assert!(
                    sandbox.read(&format!("some/{name}"))[128..] == want,
                    "{name}, {flags} {how}"
                );
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn select_and_scatter_move_the_rows_that_are_listed(
        (rows, width, descr) in (1..40usize, 1..9usize, select(&["<f2", "<f4", "<f8", "<i8"][..])),
        listed in prop::collection::vec(0..1000usize, 0..60),
        columns in prop::collection::vec(0..1000usize, 1..6),
        flags in prop::collection::vec(any::<bool>(), 40),
    ) {
        let (sandbox, x) = (Sandbox::new(), Array::new(descr, &[rows, width], (1..=rows * width).map(|i| i as f64)));
        let listed: Vec<_> = listed.iter().map(|id| id % rows).collect();
        let columns: Vec<_> = columns.iter().map(|id| id % width).collect();
        sandbox.write("x.npy", x.to_npy()).write("ids.npy", ids(listed.clone())).write("mask.npy", mask(&flags[..rows]));

        step(&sandbox, &format!("op = 'select'\nx = 'x'\nrows = ['ids', 'mask', '1:']\ncolumns = {columns:?}")).succeeds();
        let all: Vec<_> = listed.iter().copied().chain((0..rows).filter(|&row| flags[row])).chain(1..rows).collect();
        let want = all.iter().flat_map(|row| columns.iter().map(move |column| row * width + column)).map(|at| x.values[at]);
        prop_assert_eq!(sandbox.array("y.npy"), Array::new(descr, &[all.len(), columns.len()], want));

        let places: Vec<_> = (0..rows).map(|row| listed.get(row).unwrap_or(&row) * 2).collect();
        sandbox.write("ids.npy", ids(places.clone()));
        step(&sandbox, "op = 'scatter'\nx = 'x'\nrows = 'ids'\nsize = 80").succeeds();
        let mut want = vec![0.0; 80 * width];
        for (place, row) in places.iter().zip(x.values.chunks(width)) {
            want[place * width..][..width].copy_from_slice(row);
        }
        prop_assert_eq!(sandbox.array("y.npy"), Array::new(descr, &[80, width], want));
    }
}

#[test]
fn a_permutation_of_five_times_the_budget_and_its_inverse() {
    const ROWS: usize = 800_000;
    let (sandbox, order): (_, Vec<_>) =
        (Sandbox::new(), (0..ROWS).map(|row| row * 7919 % ROWS).collect());
    sandbox.run(&format!("generate normal --shape {ROWS},32 -o x.npy"));
    let x = sandbox.write("ids.npy", ids(order.clone())).read("x.npy");
    let run = |keys: &str| {
        step(&sandbox, keys).stays_within(20);
        sandbox.read("y.npy")
    };
    let moved = run("op = 'select'\nx = 'x'\nrows = 'ids'");
    assert!(moved[128..] == rows_of(&x, 128, &order));
    sandbox.write("x.npy", moved);
    assert!(run(&format!("op = 'scatter'\nx = 'x'\nrows = 'ids'\nsize = {ROWS}")) == x);
}

#[test]
fn labels_are_one_hot_and_nan_has_no_class() {
    let sandbox = Sandbox::new();
    sandbox.write("mask.npy", mask(&[true, false, true, true]));
    sandbox.write("x.npy", Array::f32(&[3, 1], [2.0, f64::NAN, 0.0]).to_npy());
    step(&sandbox, "op = 'scatter'\nx = 'x'\nrows = 'mask'\nclasses = 3").succeeds();
    let want = [0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0].map(f64::from);
    assert_eq!(sandbox.array("y.npy"), Array::f32(&[4, 3], want));
    step(&sandbox, "op = 'scatter'\nx = 'x'\nclasses = 2").fails(&[
        "x.npy",
        "row 0",
        "label 2",
        "2 classes",
    ]);
}

#[test]
fn a_wrong_list_is_named_before_any_work() {
    let sandbox = Sandbox::new();
    sandbox
        .write("x.npy", Array::f32(&[3, 2], [0.0; 6]).to_npy())
        .write("mask.npy", mask(&[true; 4]));
    for (list, words) in
        [(3.0, "value 1 is 3,"), (-1.0, "value 1 is -1,"), (0.5, "value 1 is 0.5,")]
    {
        sandbox.write("ids.npy", Array::f32(&[2], [0.0, list]).to_npy());
        step(&sandbox, "op = 'select'\nx = 'x'\nrows = 'ids'").fails(&["ids.npy", words, "3 rows"]);
    }
    for (keys, words) in [
        ("op = 'select'\nrows = 'mask'", "mask.npy has 4 values, but there are 3 rows"),
        ("op = 'select'\ncolumns = '1:3'", "1:3 does not lie within the 2 columns"),
        ("op = 'select'\nrows = '2:1'", "2:1 does not lie"),
        ("op = 'select'\nrows = 'x'", "x.npy is 3 x 2, but ids"),
        ("op = 'scatter'\nrows = '0:2'\nsize = 9", "has 3 rows, but `rows` gives 2"),
        ("op = 'scatter'\nrows = '0:3'", "`size`"),
    ] {
        step(&sandbox, &format!("x = 'x'\n{keys}")).fails(&[words]);
    }
    assert!(!sandbox.path(".spmill").exists());
}
