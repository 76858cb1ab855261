//! `map`, `add`, `mul` and `concat`, against NumPy's rules written out in f64.

use std::{fs, os::unix::fs::FileExt};

use proptest::{collection::vec, prelude::*, sample::select};

use crate::support::{
    Array, Sandbox,
    dense::{Stored, assert_close, plan, stored},
    seeded,
};

/// An expression: a function or an operator and its arguments, or a name or a number alone.
#[derive(Clone, Debug)]
struct Tree(&'static str, Vec<Tree>);

const NAMES: [&str; 3] = ["a", "b", "c"];

impl Tree {
    fn text(&self) -> String {
        let given: Vec<_> = self.1.iter().map(Self::text).collect();
        match (self.0, &given[..]) {
            (leaf, []) => leaf.into(),
            ("-", [x]) => format!("-{x}"),
            (operator, [x, y]) if operator.len() < 3 => format!("({x} {operator} {y})"),
            (function, _) => format!("{function}({})", given.join(", ")),
        }
    }

    fn value(&self, operands: &[Array]) -> Array {
        let given: Vec<_> = self.1.iter().map(|tree| tree.value(operands)).collect();
        let max = |x: f64, y: f64| if x.is_nan() || y.is_nan() { f64::NAN } else { x.max(y) };
        match NAMES.iter().position(|&name| name == self.0) {
            Some(index) => operands[index].clone(),
            None if given.is_empty() => Array::f64(&[1], [self.0.parse().unwrap()]),
            None if self.0.starts_with("row_") => given[0].fold_rows(|row| {
                let top = row.iter().copied().reduce(max).unwrap();
                match self.0 {
                    "row_sum" => row.iter().sum(),
                    "row_l1" => row.iter().map(|x| x.abs()).sum(),
                    "row_max" => top,
                    _ => row.iter().position(|&x| x == top || x.is_nan()).unwrap() as f64,
                }
            }),
            None => Array::broadcast(&given, |values| match (self.0, values) {
                ("-", &[x]) => -x,
                ("abs", &[x]) => x.abs(),
                ("relu", &[x]) => max(x, 0.0),
                ("+", &[x, y]) => x + y,
                ("-", &[x, y]) => x - y,
                ("*", &[x, y]) => x * y,
                ("max", &[x, y]) => max(x, y),
                ("min", &[x, y]) => -max(-x, -y),
                ("<", &[x, y]) => (x < y).into(),
                (">=", &[x, y]) => (x >= y).into(),
                ("==", &[x, y]) => (x == y).into(),
                ("!=", &[x, y]) => (x != y).into(),
                ("clamp", &[x, low, high]) => -max(-max(x, low), -high),
                ("where", &[condition, x, y]) => [y, x][usize::from(condition != 0.0)],
                other => panic!("{other:?}"),
            }),
        }
    }
}

/// Only operations that are exact on small whole numbers, so that no tolerance hides anything.
fn trees() -> impl Strategy<Value = Tree> {
    let name = select(&NAMES[..]).prop_map(|name| Tree(name, Vec::new()));
    name.prop_recursive(3, 12, 3, |inner| {
        let number = select(&["2", "0.5", "inf"][..]).prop_map(|number| Tree(number, Vec::new()));
        let other = prop_oneof![3 => inner.clone(), 1 => number];
        let call = |names: &'static [&'static str], more: usize| {
            (select(names), inner.clone(), vec(other.clone(), more))
                .prop_map(|(name, first, more)| Tree(name, [vec![first], more].concat()))
        };
        prop_oneof![
            2 => call(&["-", "abs", "relu", "row_sum", "row_l1", "row_max", "row_argmax"], 0),
            4 => call(&["+", "+", "-", "*", "max", "min", "<", ">=", "==", "!="], 1),
            1 => call(&["clamp", "where"], 2),
        ]
    })
}

/// Three arrays that broadcast: each has some of the last axes of one shape, and some of those as 1.
fn operands() -> impl Strategy<Value = Vec<Stored>> {
    let whole = prop_oneof![
        3 => (0..70usize, 1..40usize).prop_map(|(rows, columns)| vec![rows, columns]),
        2 => vec(1..5usize, 1..5),
        1 => select(vec![vec![3, 2500], vec![5000, 3], vec![9000], vec![2, 700, 5]]),
    ];
    whole.prop_flat_map(|whole| {
        let shape = (0..2 * whole.len(), vec(0..4, whole.len())).prop_map(move |(skip, kept)| {
            let axes = whole.iter().zip(kept).map(|(&axis, kept)| if kept > 0 { axis } else { 1 });
            axes.skip(skip.saturating_sub(whole.len())).collect()
        });
        vec(shape.prop_flat_map(|shape| stored(shape, true)), 3)
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_expression_of_any_arrays_is_numpys(tree in trees(), operands in operands(), chunks in 1..6) {
        let sandbox = Sandbox::new();
        NAMES.iter().zip(&operands).for_each(|(name, stored)| stored.save(&sandbox, name));
        let step = format!("op = 'map'\nexpr = '{}'\ndtype = 'f64'", tree.text());
        sandbox.write("p.toml", plan(&NAMES, &step)).run(&format!("run p.toml --row-chunks {chunks}"));
        let arrays: Vec<_> = operands.into_iter().map(|stored| stored.array).collect();
        assert_close(&sandbox.array("y.npy"), &tree.value(&arrays), 0.0);
    }

    #[test]
    fn any_parts_are_joined(
        (along, parts) in (0..2usize, 0..30usize, vec(1..4usize, 0..2)).prop_flat_map(|(along, shared, batch)| {
            let part = (0..25usize).prop_flat_map(move |own| {
                stored([&batch[..], &[[own, shared], [shared, own]][along]].concat(), true)
            });
            (Just(along), vec(part, 1..6))
        }),
        chunks in 1..9,
    ) {
        let sandbox = Sandbox::new();
        let names = &["a", "b", "c", "d", "e"][..parts.len()];
        names.iter().zip(&parts).for_each(|(name, part)| part.save(&sandbox, name));
        let step = format!("op = 'concat'\nparts = {names:?}\naxis = '{}'", ["rows", "columns"][along]);
        sandbox.write("p.toml", plan(names, &step)).run(&format!("run p.toml --row-chunks {chunks}"));
        let (arrays, got): (Vec<_>, _) = (parts.into_iter().map(|part| part.array).collect(), sandbox.array("y.npy"));
        assert_close(&got, &Array::concat(&arrays, arrays[0].shape.len() - 2 + along), 0.0);
        prop_assert_eq!(got.descr.contains('f'), arrays.iter().any(|part| part.descr.contains('f')));
    }
}

fn evaluate(sandbox: &Sandbox, expr: &str) -> Array {
    sandbox.write("p.toml", plan(&NAMES, &format!("op = 'map'\nexpr = '{expr}'")));
    sandbox.run("run p.toml --overwrite");
    sandbox.array("y.npy")
}

fn small() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("a.npy", Array::f32(&[2, 3], [1.0, 4.0, 4.0, 2.0, 0.0, -2.0]).to_npy());
    sandbox.write("b.npy", Array::new("<i8", &[2], [16_777_216.0, 16_777_217.0]).to_npy());
    sandbox.write("c.npy", Array::new("<f2", &[3], [1.0, 2.0, 3.0]).to_npy());
    sandbox
}

#[test]
fn functions_precedence_and_types() {
    let (sandbox, nan, ln_2) = (small(), f64::NAN, 2f64.ln());
    let (full, column) = (&[2, 3][..], &[2, 1][..]);
    for (expr, descr, shape, values) in [
        ("1 - a - 2 * -c ** 2 / 4", "<f4", full, &[0.5, -1.0, 1.5, -0.5, 3.0, 7.5][..]),
        ("sqrt(a)", "<f4", full, &[1.0, 2.0, 2.0, 2f64.sqrt(), 0.0, nan]),
        ("log(a)", "<f4", full, &[0.0, 2.0 * ln_2, 2.0 * ln_2, ln_2, f64::NEG_INFINITY, nan]),
        ("pow(a, `c`)", "<f4", full, &[1.0, 16.0, 64.0, 2.0, 0.0, -8.0]),
        ("row_sum(exp(a - a))", "<f4", column, &[3.0, 3.0]),
        ("row_mean(a)", "<f4", column, &[3.0, 0.0]),
        ("row_std(a)", "<f4", column, &[2f64.sqrt(), (8f64 / 3.0).sqrt()]),
        ("row_l2(a)", "<f4", column, &[33f64.sqrt(), 8f64.sqrt()]),
        ("row_argmax(a)", "<i8", column, &[1.0, 0.0]),
        ("c * 1e+1", "<f2", &[3], &[10.0, 20.0, 30.0]),
        ("b > 16777216", "|b1", &[2], &[0.0, 1.0]),
        ("a * column(b) / 16777216", "<f4", full, &[1.0, 4.0, 4.0, 2.0, 0.0, -2.0]),
    ] {
        let got = evaluate(&sandbox, expr);
        assert_eq!(got.descr, descr, "{expr}");
        assert_close(&got, &Array::f64(shape, values.to_vec()), 2e-7);
    }
    sandbox.run("add a.npy c.npy -o sum.npy");
    assert_eq!(sandbox.array("sum.npy"), Array::f32(full, [2.0, 6.0, 7.0, 3.0, 2.0, 1.0]));
    sandbox.run("mul c.npy c.npy -o square.npy --dtype f64");
    assert_eq!(sandbox.array("square.npy"), Array::f64(&[3], [1.0, 4.0, 9.0]));
}

#[test]
fn mistakes_are_pointed_at_before_any_work() {
    let sandbox = small();
    for (step, words) in [
        ("op = 'map'\nexpr = 'a + sqr(c)'", &["p.toml:9:13: unknown function `sqr`", "^^^"][..]),
        ("op = 'map'\nexpr = '''\na +\n  * c'''", &["p.toml:11:3: expected a name"]),
        ("op = 'map'\nexpr = 'a + cc'", &["did you mean `c`?", "| a + cc\n      |     ^^"]),
        ("op = 'map'\nexpr = '1 + a * b'", &["`b` is a vector of 2", "column(", "|     ^^^^^"]),
        ("op = 'map'\nexpr = 'column(a)'", &["`a` is 2 x 3"]),
        ("op = 'concat'\nparts = ['a', 'c']\naxis = 'columns'", &["a.npy is 2 x 3", "c.npy is 3"]),
        ("op = 'concat'\nparts = []\naxis = 'rows'", &["nothing to join"]),
    ] {
        sandbox.write("p.toml", plan(&NAMES, step)).spmill("explain p.toml").fails(words);
    }
    sandbox.spmill("mul a.npy b.npy -o y.npy").fails(&["a.npy is 2 x 3", "b.npy", "column("]);
    sandbox.write("g.txt", "0 1\n").spmill("add g.txt a.npy -o y.npy").fails(&["is sparse, but"]);
    sandbox.write("p.toml", plan(&NAMES, "op = 'map'\nexpr = 'row_argmax(a) == b'"));
    assert!(sandbox.run("run p.toml").err.contains("make a square"));
}

#[test]
fn the_bytes_do_not_depend_on_budget_threads_or_instructions() {
    let sandbox = Sandbox::new();
    sandbox.run("generate normal --shape 20000,77 -o a.npy");
    sandbox.run("generate normal --shape 77 --dtype f16 -o b.npy");
    let expr = "exp(a * b) / row_l1(a) + log(abs(a)) * row_std(a) - pow(relu(a), b) / row_max(a)";
    sandbox.write("p.toml", plan(&["a", "b"], &format!("op = 'map'\nexpr = '{expr}'")));
    for dtype in ["f32", "f64"] {
        let job = format!("run p.toml --overwrite --dtype {dtype}");
        sandbox.run(&format!("{job} --threads 1"));
        let right = sandbox.read("y.npy");
        for (isa, threads) in spmill::devices().cpu.instruction_sets.into_iter().zip(2..) {
            let call = sandbox.spmill(&format!("{job} --threads {threads} --memory 22MiB"));
            call.env("SPMILL_ISA", isa).succeeds();
            assert!(sandbox.read("y.npy") == right, "{dtype} on {isa}");
        }
    }
}

#[test]
fn a_row_wider_than_the_budget_is_cut_or_refused() {
    const WIDTH: usize = 6_000_001;
    let sandbox = Sandbox::new();
    // Zeros but for the last row, stored as it is and, for `b`, as the columns of its transpose.
    for (name, fortran) in [("a.npy", false), ("b.npy", true)] {
        sandbox.write(name, Array::header("<f4", fortran, &[2, WIDTH]));
        let file = fs::File::options().write(true).open(sandbox.path(name)).unwrap();
        file.write_all_at(bytemuck::cast_slice(&[3f32, 5.0]), 120 + 8 * WIDTH as u64).unwrap();
    }
    let run = |step: &str, mib: u64| {
        sandbox.write("p.toml", plan(&["a", "b"], step));
        sandbox.run_within("run p.toml", mib);
        let values: Vec<f32> = bytemuck::pod_collect_to_vec(&sandbox.read("y.npy")[128..]);
        values.into_iter().enumerate().filter(|&(_, value)| value != 0.0).collect::<Vec<_>>()
    };
    let sum = [(WIDTH - 1, 3.0), (2 * WIDTH - 2, 3.0), (2 * WIDTH - 1, 10.0)];
    assert_eq!(run("op = 'add'\na = 'a'\nb = 'b'", 24), sum);
    let joined =
        [(2 * WIDTH - 1, 3.0), (3 * WIDTH - 2, 3.0), (3 * WIDTH - 1, 5.0), (4 * WIDTH - 1, 5.0)];
    assert_eq!(run("op = 'concat'\nparts = ['a', 'b']\naxis = 'columns'", 24), joined);

    let folding = "op = 'map'\nexpr = 'row_sum(a)'";
    sandbox.write("p.toml", plan(&["a"], folding));
    let refusal = sandbox.spmill("run p.toml --memory 24MiB").fails(&["--memory"]).err;
    let needed = refusal.split("--memory ").nth(1).unwrap().split("MiB").next().unwrap();
    assert_eq!(run(folding, needed.parse().unwrap()), [(1, 8.0)]);
}
