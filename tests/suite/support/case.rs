//! Random jobs with everything awkward in them: empty rows, hubs, rows that end on a segment's
//! edge, parallel entries, loops, odd widths, ties, infinities and NaNs.

use std::fmt;

use proptest::{prelude::*, sample::select};

use super::{
    Array, Call, Sandbox, Sparse,
    reference::{self, Exact},
};

#[derive(Clone, Debug)]
enum Op {
    Matmul {
        reduce: &'static str,
        arg: bool,
    },
    Propagate {
        hops: usize,
        loops: &'static str,
        norm: &'static str,
        keep: &'static str,
        blend: Blend,
    },
}

/// What each hop does after its product, and whether the hops are summed.
#[derive(Clone, Debug)]
struct Blend {
    teleport: Option<f64>,
    clamps: bool,
    /// The first nodes, if any, are fixed.
    fixed: usize,
    sums: bool,
}

/// The weights of the hops in a sum, and the bounds of a clamp.
const WEIGHTS: [f64; 4] = [0.5, -0.25, 2.0, 0.125];
const CLAMP: [f64; 2] = [-0.25, 0.5];

#[derive(Clone)]
pub struct Case {
    op: Op,
    a: Sparse,
    weighted: bool,
    x: Array,
    dtype: Option<&'static str>,
    /// The rows that are kept, if not all.
    rows: Option<Vec<usize>>,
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
            (
                prop::option::weighted(0.3, 0.05..1.0),
                prop::bool::weighted(0.2),
                select(&[0, 0, 1][..]),
                prop::bool::weighted(0.3)
            ),
        )
            .prop_map(|(hops, loops, norm, keep, (teleport, clamps, fixed, sums))| {
                Op::Propagate {
                    hops,
                    loops,
                    norm,
                    keep,
                    blend: Blend { teleport, clamps, fixed, sums },
                }
            }),
    ];
    let degree = prop_oneof![8 => Just(0), 40 => 1..9usize, 2 => select(&[255, 256, 257, 512][..]), 1 => 600..1500usize];
    let shapes =
        (prop::collection::vec(degree, 1..50), 1..70usize, prop_oneof![1..10usize, 1..=widest]);
    let types = (
        select(&["<f2", "<f4", "<f4", "<f4", "<f8", "<i8"][..]),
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
                kind @ 0..4 if wild && !hops && descr != "<i8" => {
                    [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0][kind]
                }
                _ if ties || descr == "<i8" => rng.random_range(-2..3).into(),
                _ => rng.random_range(-1.0..1.0),
            });
            let x = Array::new(descr, &[columns, width], values);
            let nodes = a.rows.len();
            let rows = match rng.random_range(0..6) {
                0 => Some((0..nodes).filter(|_| rng.random()).collect()),
                1 => Some(
                    (0..rng.random_range(1..2 * nodes))
                        .map(|_| rng.random_range(0..nodes))
                        .collect(),
                ),
                _ => None,
            };
            Case { op, a, weighted, x, dtype, rows }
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
        if let Some(rows) = &self.rows {
            sandbox.write(
                "rows.npy",
                Array::new("<i8", &[rows.len()], rows.iter().map(|&row| row as f64)).to_npy(),
            );
        }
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
            Op::Propagate {
                hops,
                loops,
                norm,
                keep,
                blend: Blend { teleport, clamps, fixed, sums },
            } => {
                let list = |numbers: &[f64]| {
                    numbers.iter().map(f64::to_string).collect::<Vec<_>>().join(",")
                };
                let flags = [
                    teleport.map(|teleport| format!(" --teleport {teleport}")),
                    clamps.then(|| format!(" --clamp {}", list(&CLAMP))),
                    (fixed > 0).then(|| format!(" --fixed 0:{fixed}")),
                    sums.then(|| format!(" --weights {}", list(&WEIGHTS[..=hops]))),
                ];
                format!(
                    "propagate a.npz x.npy -o {folder} --hops {hops} --self-loops {loops} --norm {norm} --keep {keep}"
                ) + &flags.into_iter().flatten().collect::<String>()
            }
        };
        let op = op + if self.rows.is_some() { " --rows rows.npy" } else { "" };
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
            Op::Propagate { hops, keep, ref blend, .. } => (if keep == "all" { 1 } else { hops }
                ..=hops)
                .map(|hop| format!("hop_{hop}.npy"))
                .chain(blend.sums.then(|| "sum.npy".into()))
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
        let check = |name: String, values: &[Exact]| {
            let Some(got) = written(name) else { return };
            let descr = match (self.dtype, &*self.x.descr) {
                (Some("f16"), _) => "<f2",
                (Some("f32"), _) | (None, "<i8") => "<f4",
                (Some(_), _) => "<f8",
                (None, descr) => descr,
            };
            let want = self.kept(values);
            assert_eq!((&*got.descr, &got.shape[..]), (descr, &[want.len() / width, width][..]));
            reference::assert_close(&got, &want, relative);
        };
        let (x, mut sum) =
            (values.clone(), values.iter().map(|x| x.times(WEIGHTS[0])).collect::<Vec<_>>());
        for (hop, &weight) in WEIGHTS.iter().enumerate().skip(1).take(hops) {
            (values, args) = reference::matmul(&a, &values, width, reduce, round);
            if let Op::Propagate { blend: Blend { teleport, clamps, fixed, .. }, .. } = self.op {
                for (at, (y, &x)) in values.iter_mut().zip(&x).enumerate() {
                    *y = teleport.map_or(*y, |t| y.times(1.0 - t).plus(x.times(t)));
                    y.value = if clamps { y.value.clamp(CLAMP[0], CLAMP[1]) } else { y.value };
                    *y = if at / width < fixed { x } else { *y };
                    sum[at] = sum[at].plus(y.times(weight));
                }
            }
            check(format!("hop_{hop}.npy"), &values);
        }
        check("sum.npy".into(), &sum);
        if let Some(got) = written("arg.npy".into()) {
            assert_eq!((&*got.descr, got.values), ("<i8", self.kept(&args)));
        }
    }

    /// The kept rows of a result.
    fn kept<T: Clone>(&self, all: &[T]) -> Vec<T> {
        let width = self.x.shape[1];
        let of = |rows: &Vec<usize>| {
            rows.iter().flat_map(|row| &all[row * width..][..width]).cloned().collect()
        };
        self.rows.as_ref().map_or(all.into(), of)
    }
}
