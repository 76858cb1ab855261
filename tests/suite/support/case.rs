//! Random jobs with everything awkward in them: empty rows, hubs, rows that end on a segment's
//! edge, parallel entries, loops, odd widths, ties, infinities and NaNs.

use std::fmt;

use proptest::{prelude::*, sample::select};

use super::{Array, Call, Sandbox, Sparse, reference};

#[derive(Clone, Debug)]
enum Op {
    Matmul { reduce: &'static str, arg: bool },
    Propagate { hops: usize, loops: &'static str, norm: &'static str, keep: &'static str },
}

#[derive(Clone)]
pub struct Case {
    op: Op,
    a: Sparse,
    weighted: bool,
    x: Array,
    dtype: Option<&'static str>,
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let degrees: Vec<_> = self.a.rows.iter().map(Vec::len).collect();
        write!(
            f,
            "{} on {} {:?}, degrees {degrees:?}",
            self.command("out"),
            self.x.descr,
            self.x.shape
        )
    }
}

/// Cases with up to `widest` columns.
pub fn cases(widest: usize) -> impl Strategy<Value = Case> {
    let op = prop_oneof![
        (select(&["sum", "mean", "min", "max"][..]), any::<bool>()).prop_map(|(reduce, arg)| {
            Op::Matmul { reduce, arg: arg && matches!(reduce, "min" | "max") }
        }),
        (
            1..4usize,
            select(&["keep", "add", "fill", "replace", "remove"][..]),
            select(&["none", "sym", "row", "col"][..]),
            select(&["all", "last"][..]),
        )
            .prop_map(|(hops, loops, norm, keep)| Op::Propagate {
                hops,
                loops,
                norm,
                keep
            }),
    ];
    let degree = prop_oneof![8 => Just(0), 40 => 1..9usize, 2 => select(&[255, 256, 257, 512][..]), 1 => 600..1500usize];
    let shapes =
        (prop::collection::vec(degree, 1..50), 1..70usize, prop_oneof![1..10usize, 1..=widest]);
    let types = (
        select(&["<f2", "<f4", "<f4", "<f8"][..]),
        prop::option::weighted(0.3, select(&["f16", "f32", "f64"][..])),
    );
    (op, shapes, types, any::<[bool; 3]>()).prop_perturb(
        |(op, (degrees, columns, width), (descr, dtype), [weighted, ties, wild]), mut rng| {
            let hops = matches!(op, Op::Propagate { .. });
            let columns = if hops { degrees.len() } else { columns };
            let rows = degrees.into_iter().map(|degree| {
                let mut row: Vec<_> =
                    (0..degree).map(|_| rng.random_range(0..columns as u32)).collect();
                row.sort_unstable();
                // Hops take a square root of the degree. Weights are exact in f32, as the reference assumes.
                let mut weight =
                    || f64::from(rng.random_range(if hops { 0.0 } else { -1.0 }..1.0f32));
                row.into_iter()
                    .map(|column| (column, if weighted { weight() } else { 1.0 }))
                    .collect()
            });
            let a = Sparse { rows: rows.collect(), columns };
            let values = (0..columns * width).map(|_| match rng.random_range(0..400) {
                kind @ 0..4 if wild && !hops => {
                    [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0][kind]
                }
                _ if ties => rng.random_range(-2..3).into(),
                _ => rng.random_range(-1.0..1.0),
            });
            Case { op, a, weighted, x: Array::new(descr, &[columns, width], values), dtype }
        },
    )
}

/// Ways to cut a job.
pub fn cuts() -> impl Strategy<Value = String> {
    let count = |flag, most: u64| {
        prop::option::of(1..=most)
            .prop_map(move |n| n.map_or(String::new(), |n| format!(" --{flag} {n}")))
    };
    (count("row-chunks", 30), count("col-chunks", 6), count("inner-chunks", 9), count("threads", 5))
        .prop_map(|(rows, columns, inner, threads)| rows + &columns + &inner + &threads)
}

impl Case {
    /// A folder with the inputs in it.
    pub fn sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.write("a.npz", self.a.to_npz()).write("x.npy", self.x.to_npy());
        sandbox
    }

    fn command(&self, folder: &str) -> String {
        let op = match self.op {
            Op::Matmul { reduce, arg: false } => {
                format!("matmul a.npz x.npy -o {folder}/hop_1.npy --reduce {reduce}")
            }
            Op::Matmul { reduce, arg: true } => {
                format!(
                    "matmul a.npz x.npy -o {folder}/hop_1.npy --reduce {reduce} --arg-output {folder}/arg.npy"
                )
            }
            Op::Propagate { hops, loops, norm, keep } => {
                format!(
                    "propagate a.npz x.npy -o {folder} --hops {hops} --self-loops {loops} --norm {norm} --keep {keep}"
                )
            }
        };
        let dtype = self.dtype.map_or(String::new(), |dtype| format!("--dtype {dtype}"));
        format!(
            "{op} --duplicates keep {dtype} {}",
            if self.weighted { "" } else { "--unweighted" }
        )
    }

    /// The job, writing to `folder`.
    pub fn call(&self, sandbox: &Sandbox, folder: &str, options: &str) -> Call {
        sandbox.spmill(&format!("{} --overwrite {options}", self.command(folder)))
    }

    fn outputs(&self) -> Vec<String> {
        match self.op {
            Op::Matmul { arg, .. } => ["hop_1", "arg"][..1 + usize::from(arg)]
                .iter()
                .map(|name| format!("{name}.npy"))
                .collect(),
            Op::Propagate { hops, keep, .. } => (if keep == "all" { 1 } else { hops }..=hops)
                .map(|hop| format!("hop_{hop}.npy"))
                .collect(),
        }
    }

    #[track_caller]
    pub fn assert_same_bytes(&self, sandbox: &Sandbox, [one, other]: [&str; 2], how: &str) {
        for name in self.outputs() {
            let same =
                sandbox.read(&format!("{one}/{name}")) == sandbox.read(&format!("{other}/{name}"));
            assert!(same, "{name} differs under {how}");
        }
    }

    /// Checks the results in `folder` against the reference.
    pub fn assert_right(&self, sandbox: &Sandbox, folder: &str) {
        let double = self.x.descr == "<f8" || self.dtype == Some("f64");
        let (relative, round): (_, fn(f64) -> f64) =
            if double { (1e-13, |term| term) } else { (2e-5, |term| f64::from(term as f32)) };
        let (a, hops, reduce) = match self.op {
            Op::Matmul { reduce, .. } => (self.a.clone(), 1, reduce),
            Op::Propagate { hops, loops, norm, .. } => {
                (reference::operator(&self.a, loops, norm), hops, "sum")
            }
        };
        let (mut values, mut args, width) =
            (reference::exact(&self.x), Vec::new(), self.x.shape[1]);
        let written = |name: String| {
            self.outputs().contains(&name).then(|| sandbox.array(&format!("{folder}/{name}")))
        };
        for hop in 1..=hops {
            (values, args) = reference::matmul(&a, &values, width, reduce, round);
            if let Some(got) = written(format!("hop_{hop}.npy")) {
                let descr = self.dtype.map_or(&*self.x.descr, |dtype| match dtype {
                    "f16" => "<f2",
                    "f32" => "<f4",
                    _ => "<f8",
                });
                assert_eq!((&*got.descr, &got.shape[..]), (descr, &[a.rows.len(), width][..]));
                reference::assert_close(&got, &values, relative);
            }
        }
        if let Some(got) = written("arg.npy".into()) {
            assert_eq!((&*got.descr, got.values), ("<i8", args));
        }
    }
}
