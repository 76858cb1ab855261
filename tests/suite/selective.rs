//! Products that keep only some entries, held to the full product.

use std::collections::BTreeSet;

use proptest::{collection::vec, option, prelude::*, sample::select};
use spmill::{Chunks, DenseView, Diagonal, Job, Matmul, Real, Run, SparseMatrix, Step};

use crate::{
    algebra::entries,
    support::{
        Array, Sandbox, Sparse,
        algebra::{EXACT, Matrix, ROUGH, matrix},
        faults::Trial,
        seeded,
    },
};

/// Positions with their values, in the order of the rows and then of the columns.
pub type Entries = Vec<((usize, u32), f64)>;

/// Values that often tie, with those that are hardest to rank.
const AWKWARD: &[f64] = &[0.0, 1.0, 1.0, -1.0, 2.0, 0.1, 1.0, 2.0, f64::INFINITY, f64::NAN];

/// The selective keys of a step, and any chosen rows.
#[derive(Clone, Debug)]
struct Keys {
    mask: Option<Matrix>,
    exclude: Option<Matrix>,
    drops_diagonal: bool,
    threshold: Option<f64>,
    top_k: Option<u64>,
    rows: Option<std::ops::Range<u64>>,
}

fn keys(shape: [usize; 2]) -> impl Strategy<Value = Keys> {
    let pattern = move |likelihood| option::weighted(likelihood, matrix(shape, 1, EXACT, true));
    let threshold = option::weighted(0.3, select(&[-1.0, 0.0, 0.1, 2.0, f64::INFINITY][..]));
    let top_k = option::weighted(0.6, select(&[1, 2, 5, i64::MAX as u64][..]));
    let rows = option::weighted(0.2, (0..=shape[0] as u64).prop_map(|end| end / 3..end));
    (pattern(0.3), pattern(0.4), any::<bool>(), threshold, top_k, rows).prop_map(
        |(mask, exclude, drops_diagonal, threshold, top_k, rows)| {
            let drops_diagonal = drops_diagonal || (mask.is_none() && top_k.is_none());
            Keys { mask, exclude, drops_diagonal, threshold, top_k, rows }
        },
    )
}

fn chunks() -> impl Strategy<Value = Chunks> {
    [1..12u64, 1..5].prop_map(|[rows, columns]| Chunks::new().rows(rows).columns(columns))
}

/// Keeps each row's `top_k` largest entries. NaN is largest, and the earlier entry wins a tie.
pub fn largest(all: Entries, top_k: u64) -> Entries {
    let rows = all.chunk_by(|one, other| one.0.0 == other.0.0).flat_map(|row| {
        let mut row = row.to_vec();
        row.sort_by(|one, other| {
            other.1.partial_cmp(&one.1).unwrap_or(other.1.is_nan().cmp(&one.1.is_nan()))
        });
        row.truncate(top_k as usize);
        row.sort_by_key(|entry| entry.0);
        row
    });
    rows.collect()
}

/// The values' bits, by which NaN equals itself. The two zeros count as one.
pub fn bits(entries: &Entries) -> Vec<((usize, u32), u64)> {
    let bits = |value: f64| if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() };
    entries.iter().map(|&(place, value)| (place, bits(value))).collect()
}

impl Keys {
    /// Applies the keys to a full product of `T`, one after another.
    fn applied<T: Real>(&self, mut kept: Entries) -> Entries {
        if let Some(mask) = &self.mask {
            let value = |place| kept.iter().find(|own| own.0 == place).map_or(0.0, |own| own.1);
            kept = mask.sparse.entries().map(|(place, _)| (place, value(place))).collect();
        }
        let excluded = self.exclude.iter().flat_map(|pattern| pattern.sparse.entries());
        let excluded = BTreeSet::from_iter(excluded.map(|entry| entry.0));
        kept.retain(|(place, _)| !excluded.contains(place));
        kept.retain(|&((row, column), _)| !self.drops_diagonal || row != column as usize);
        let least = T::round_from(self.threshold.unwrap_or(f64::NEG_INFINITY)).widen();
        kept.retain(|&(_, value)| value >= least || value.is_nan());
        kept = largest(kept, self.top_k.unwrap_or(u64::MAX));
        let rows = self.rows.clone().unwrap_or(0..u64::MAX);
        kept.retain(|&((row, _), _)| rows.contains(&(row as u64)));
        kept.iter_mut().for_each(|((row, _), _)| *row -= rows.start as usize);
        kept
    }

    fn op(&self) -> Matmul {
        let mut op = Matmul::new("a", "b");
        op.mask = self.mask.as_ref().map(|_| "mask".into());
        op.exclude = self.exclude.as_ref().map(|_| "exclude".into());
        op.diagonal = self.drops_diagonal.then_some(Diagonal::Drop);
        (op.threshold, op.top_k) = (self.threshold, self.top_k);
        op.rows = self.rows.clone().map(Into::into);
        op
    }

    fn compute<T: Real>(&self, factors: &Factors<'_>, chunks: Chunks) -> Entries {
        let patterns = [("mask", &self.mask), ("exclude", &self.exclude)];
        let patterns = patterns.map(|(name, own)| (name, own.as_ref().map(Matrix::arrays::<f32>)));
        let mut kept = SparseMatrix::<T>::default();
        let mut run = factors.run(self.op(), chunks);
        for (name, pattern) in &patterns {
            run = pattern.iter().fold(run, |run, pattern| run.sparse(*name, pattern.view()));
        }
        run.sparse_into("c", &mut kept).run().unwrap();
        entries(&kept)
    }
}

#[expect(clippy::large_enum_variant, reason = "a case has one")]
enum Factors<'a> {
    Sparse([spmill::SparseView<'a>; 2]),
    Dense([DenseView<'a>; 2]),
}

impl<'a> Factors<'a> {
    fn run(&self, op: Matmul, chunks: Chunks) -> Run<'a> {
        let run = Run::new(Job::new().chunks(chunks).step(Step::new("c", op)));
        match self {
            Self::Sparse([a, b]) => run.sparse("a", *a).sparse("b", *b),
            Self::Dense([a, b]) => run.dense("a", a.clone()).dense("b", b.clone()),
        }
    }

    /// Holds the keys to the `full` product, with and without given chunks.
    fn check<T: Real>(&self, full: Entries, keys: &Keys, chunks: Chunks) {
        let want = bits(&keys.applied::<T>(full));
        assert_eq!(bits(&keys.compute::<T>(self, Chunks::new())), want);
        assert_eq!(bits(&keys.compute::<T>(self, chunks)), want);
    }

    fn check_diagonal(&self, full: &Entries, shape: [usize; 2], chunks: Chunks) {
        let mut diagonal = vec![7f32; shape[0].min(shape[1])];
        let op = Matmul::new("a", "b").diagonal(Diagonal::Only);
        self.run(op, chunks).result_into("c", &mut diagonal).run().unwrap();
        for (at, got) in diagonal.into_iter().enumerate() {
            let want = full.iter().find(|own| own.0 == (at, at as u32)).map_or(0.0, |own| own.1);
            assert!(f64::from(got) == want || got.is_nan() && want.is_nan(), "{got} for {want}");
        }
    }
}

/// Sparse factors, of which the second may have a hub that points at every column.
fn sparse_case() -> impl Strategy<Value = (Matrix, Matrix, Keys)> {
    let sizes = (0..9usize, 0..9usize, select(&[0, 1, 5, 13, 90][..]));
    (sizes, select(&[AWKWARD, ROUGH][..]), any::<bool>()).prop_flat_map(
        |((rows, inner, columns), values, has_hub)| {
            let b = matrix([inner, columns], 1, values, true).prop_map(move |mut b| {
                let weight = |at: usize| if b.weighted { values[at * at % 7] } else { 1.0 };
                let hub = Vec::from_iter((0..columns).map(|at| (at as u32, weight(at))));
                b.sparse.rows.iter_mut().take(has_hub.into()).for_each(|row| row.clone_from(&hub));
                b
            });
            (matrix([rows, inner], 1, values, true), b, keys([rows, columns]))
        },
    )
}

/// The sizes and the values of dense factors. A sampled value may be rounded otherwise, so under a
/// mask they are values whose sums are exact.
fn dense_case() -> impl Strategy<Value = ([usize; 3], Vec<f64>, Keys)> {
    let sizes: [&[usize]; 3] = [&[0, 1, 7, 7, 125], &[0, 1, 3, 20, 300], &[0, 1, 16, 37, 90]];
    sizes.map(select).prop_flat_map(|sizes @ [rows, _, columns]| {
        keys([rows, columns]).prop_flat_map(move |keys| {
            let pools = if keys.mask.is_some() { vec![EXACT] } else { vec![EXACT, &ROUGH[..6]] };
            let values = select(pools).prop_flat_map(|pool| vec(select(pool), 61));
            let values = (values, any::<bool>()).prop_map(|(mut values, has_nan)| {
                values.extend(has_nan.then_some([f64::NAN, f64::INFINITY]).into_iter().flatten());
                values
            });
            (Just(sizes), values, Just(keys))
        })
    })
}

fn check_sparse<T: Real>(a: &Matrix, b: &Matrix, keys: &Keys, chunks: Chunks) {
    let (shape, arrays) =
        ([a.sparse.rows.len(), b.sparse.columns], [a, b].map(Matrix::arrays::<T>));
    let (factors, mut full) =
        (Factors::Sparse([arrays[0].view(), arrays[1].view()]), SparseMatrix::<T>::default());
    factors.run(Matmul::new("a", "b"), Chunks::new()).sparse_into("c", &mut full).run().unwrap();
    factors.check::<T>(entries(&full), keys, chunks);
    if size_of::<T>() == 4 {
        factors.check_diagonal(&entries(&full), shape, chunks);
    }
}

fn check_dense<T: Real>(sizes: [usize; 3], values: &[f64], keys: &Keys, chunks: Chunks) {
    let [rows, depth, columns] = sizes;
    let cycled = |len, step| {
        Vec::from_iter((0..len).map(|at| T::round_from(values[at * step % values.len()])))
    };
    let (a, b) = (cycled(rows * depth, 1), cycled(depth * columns, 5));
    let views = [DenseView::new(&[rows, depth], &a), DenseView::new(&[depth, columns], &b)];
    let (factors, mut full) =
        (Factors::Dense(views.map(Result::unwrap)), vec![T::ZERO; rows * columns]);
    factors.run(Matmul::new("a", "b"), Chunks::new()).result_into("c", &mut full).run().unwrap();
    let place = |at: usize| (at / columns, (at % columns) as u32);
    let full =
        Vec::from_iter(full.iter().enumerate().map(|(at, value)| (place(at), value.widen())));
    if size_of::<T>() == 4 && keys.mask.is_some() {
        factors.check_diagonal(&full, [rows, columns], chunks);
    }
    factors.check::<T>(full, keys, chunks);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_sparse_product_keeps_what_the_full_one_has((a, b, keys) in sparse_case(), chunks in chunks()) {
        check_sparse::<f32>(&a, &b, &keys, chunks);
        check_sparse::<f64>(&a, &b, &keys, chunks);
    }

    #[test]
    fn a_dense_product_keeps_what_the_full_one_has((sizes, values, keys) in dense_case(), chunks in chunks()) {
        check_dense::<f32>(sizes, &values, &keys, chunks);
        check_dense::<f64>(sizes, &values, &keys, chunks);
    }
}

/// Reads a Matrix Market file that the program has written.
pub fn market(sandbox: &Sandbox, name: &str) -> Entries {
    let text = String::from_utf8(sandbox.read(name)).unwrap();
    let entry = |line: &str| {
        let fields = Vec::from_iter(line.split(' ').map(|field| field.parse::<f64>().unwrap()));
        ((fields[0] as usize - 1, fields[1] as u32 - 1), fields.get(2).copied().unwrap_or(1.0))
    };
    text.lines().skip(2).map(entry).collect()
}

/// A = [[1, 2, 0], [0, 1, 1], [3, 0, 1]], both sparse and dense.
fn small() -> Sandbox {
    let (sandbox, values) = (Sandbox::new(), [1.0, 2.0, 0.0, 0.0, 1.0, 1.0, 3.0, 0.0, 1.0]);
    let rows: [&[_]; 3] = [&[(0, 1.0), (1, 2.0)], &[(1, 1.0), (2, 1.0)], &[(0, 3.0), (2, 1.0)]];
    sandbox.write("a.npz", Sparse::new(3, &rows).to_npz());
    sandbox.write("a.npy", Array::f32(&[3, 3], values).to_npy());
    sandbox
}

#[test]
fn the_values_of_a_small_square() {
    let sandbox = small();
    sandbox.write("pairs.txt", "1 0\n");
    for product in ["matmul a.npz a.npz --overwrite", "matmul a.npy a.npy --overwrite"] {
        for (keys, want) in [
            ("--top-k 1", vec![((0, 1), 4.0), ((1, 0), 3.0), ((2, 0), 6.0)]),
            ("--top-k 1 --exclude a.npz", vec![((0, 2), 2.0), ((1, 0), 3.0), ((2, 1), 6.0)]),
            ("--threshold 4", vec![((0, 1), 4.0), ((2, 0), 6.0), ((2, 1), 6.0)]),
            ("--mask a.npz --diagonal drop", vec![((0, 1), 4.0), ((1, 2), 2.0), ((2, 0), 6.0)]),
            ("--mask pairs.txt", vec![((0, 1), 4.0)]),
            ("--transpose-b --top-k 1 --diagonal drop --rows 1:2", vec![((0, 0), 2.0)]),
        ] {
            sandbox.run(&format!("{product} {keys} -o c.mtx"));
            assert_eq!(market(&sandbox, "c.mtx"), want, "{product} {keys}");
        }
        sandbox.run(&format!("{product} --diagonal only -o d.npy"));
        let diagonal = sandbox.array("d.npy");
        assert_eq!((diagonal.shape, diagonal.values), (vec![3], vec![1.0; 3]));
    }
}

#[test]
fn mistakes_are_refused_with_a_way_out() {
    let sandbox = small();
    sandbox.write("wide.npz", Sparse::new(4, &[&[], &[], &[(3, 1.0)]]).to_npz());
    sandbox.write("far.txt", "0 7\n").write("v.npy", Array::f32(&[3], [1.0; 3]).to_npy());
    for (job, words) in [
        ("a.npz a.npz --top-k 0", &["--top-k is at least 1"][..]),
        ("a.npy a.npy --threshold nan", &["--threshold", "not NaN"]),
        ("a.npz a.npz --mask wide.npz", &["wide.npz is 3 x 4", "shape of the product, 3 x 3"]),
        ("a.npy a.npy --exclude wide.npz", &["wide.npz is 3 x 4", "3 x 3"]),
        ("a.npy a.npy --mask far.txt", &["far.txt", "row 7 and column 0", "--transpose"]),
        ("a.npz a.npz --mask a.npy", &["a.npy is dense"]),
        ("a.npz a.npy --top-k 1", &["--top-k", "a.npz is sparse and a.npy is dense"]),
        ("a.npy a.npz --diagonal drop", &["--diagonal", "a.npz is sparse and a.npy is dense"]),
        ("a.npy v.npy --top-k 1", &["v.npy", "two axes"]),
        ("a.npz a.npz --diagonal only --top-k 1", &["--diagonal only", "--top-k"]),
    ] {
        sandbox.spmill(&format!("matmul {job} -o c.spm")).fails(words);
    }
    sandbox.spmill("matmul a.npy a.npy --top-k 1 -o c.npy").fails(&["sparse matrix is written as"]);
}

/// Runs a job in plenty of memory and within `mib`, and returns the second's report.
fn same_bytes_within(sandbox: &Sandbox, job: &str, mib: u64) -> serde_json::Value {
    sandbox.run(&format!("{job} -o roomy.spm --overwrite"));
    sandbox.run_within(&format!("{job} -o tight.spm"), mib);
    assert!(sandbox.read("roomy.spm") == sandbox.read("tight.spm"), "{job}");
    sandbox.json("r.json")
}

#[test]
fn a_second_operand_that_does_not_fit_is_cut_into_panels() {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 30000 --edges 3000000 -o b.spm --dtype f32");
    sandbox.run("generate uniform --nodes 30000 --edges 15000 -o a.spm");
    sandbox.run("generate normal --shape 200,64 -o users.npy");
    sandbox.run("generate normal --shape 100000,64 -o items.npy");
    for job in [
        "matmul a.spm b.spm --top-k 3 --diagonal drop",
        "matmul a.spm b.spm --mask a.spm",
        "matmul users.npy items.npy --transpose-b --top-k 5",
        "matmul users.npy items.npy --transpose-b --threshold 30",
    ] {
        let report = same_bytes_within(&sandbox, job, 32);
        let panels = report["steps"][0]["col_chunks"].as_u64().unwrap();
        let most = 2 * panels * sandbox.read("tight.spm").len() as u64 + (1 << 20);
        assert!(panels > 1 && report["bytes_written"].as_u64().unwrap() < most, "{job}: {report}");
    }
}

#[test]
fn a_second_operand_whose_offsets_do_not_fit_is_filtered_in_order() {
    let sandbox = Sandbox::new();
    let pairs = |count: u64| (0..count).map(|at| format!("{} {}\n", at * at % 97, at * 7 % 89));
    sandbox
        .write("a.txt", String::from_iter(pairs(1500)))
        .write("m.txt", String::from_iter(pairs(700)));
    sandbox.run("import a.txt --shape 97,4000000 -o a.spm");
    sandbox.run("import a.txt --shape 4000000,97 -o b.spm");
    for keys in ["--top-k 3 --exclude m.txt --diagonal drop", "--mask m.txt --threshold 1"] {
        let report = same_bytes_within(&sandbox, &format!("matmul a.spm b.spm {keys}"), 36);
        assert_eq!(report["steps"][0]["schedule"], "sorted terms");
    }
}

#[test]
fn a_product_resumes_under_other_panels() {
    let mut sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 2000 --edges 12000 -o g.spm");
    sandbox.run("generate normal --shape 2000,8 -o x.npy");
    for job in [
        "matmul g.spm g.spm --top-k 4 -o out/y.spm --row-chunks 5",
        "matmul x.npy x.npy --transpose-b --mask g.spm -o out/y.spm --row-chunks 5",
        "matmul g.spm g.spm --diagonal only -o out/y.npy --row-chunks 5",
    ] {
        let trial = Trial::new(sandbox, &format!("{job} --col-chunks 4"));
        for (percent, panels) in [(30, 4), (60, 3), (85, 1), (90, 4)] {
            trial.killed_at(percent);
            let again = trial.other(&format!("{job} --col-chunks {panels} -v"), None);
            let log = trial.finish(again, job).err;
            assert!(percent < 50 || !log.contains("by columns 0:"), "{job} at {percent}%: {log}");
        }
        sandbox = trial.sandbox;
    }
}

#[test]
fn a_gpu_keeps_the_same_entries() {
    let sandbox = Sandbox::new();
    let value = |at: usize| if at == 40 { f64::NAN } else { (at * at % 7) as f64 - 3.0 };
    sandbox.write("x.npy", Array::f32(&[9, 5], (0..45).map(value)).to_npy());
    sandbox.write("w.npy", Array::new("<f2", &[5, 150], (100..850).map(value)).to_npy());
    let pairs = (0..400).map(|at| format!("{} {}\n", at * 7 % 150, at % 8));
    sandbox.write("m.txt", String::from_iter(pairs));
    for (seed, keys) in (1..).zip([
        "--top-k 3",
        "--top-k 2 --exclude m.txt --diagonal drop --threshold 3 --col-chunks 3 --row-chunks 2",
        "--top-k 60 --exclude m.txt --col-chunks 2 --rows 0:2 --dtype f64",
        "--mask m.txt",
        "--mask m.txt --diagonal drop --top-k 4 --col-chunks 4 --row-chunks 3 --dtype f64",
        "--diagonal only --col-chunks 2",
    ]) {
        let job = format!("matmul x.npy w.npy {keys} --overwrite --report r.json");
        sandbox.run(&format!("{job} -o cpu.mtx --device cpu"));
        sandbox.spmill(&format!("{job} -o gpu.mtx")).on_gpu(seed).succeeds();
        assert_ne!(sandbox.json("r.json")["steps"][0]["device"], "cpu");
        assert!(sandbox.read("cpu.mtx") == sandbox.read("gpu.mtx"), "{keys}");
    }
}

#[test]
fn a_panel_ends_early_where_the_columns_are_crowded() {
    let crowded =
        |row: u32| Vec::from_iter((0..200).map(|at| (at, f64::from((row + 3) * at % 11))));
    let rows = Vec::from_iter((0..300).map(crowded));
    let b = Matrix { sparse: Sparse { rows, columns: 1000 }, weighted: true };
    let rows = Vec::from_iter((0..5).map(|row| vec![(row, 1.0), (299 - row, -2.0)]));
    let a = Matrix { sparse: Sparse { rows, columns: 300 }, weighted: true };
    let (threshold, top_k) = (Some(-3.0), Some(150));
    let keys =
        Keys { mask: None, exclude: None, drops_diagonal: true, threshold, top_k, rows: None };
    check_sparse::<f32>(&a, &b, &keys, Chunks::new().columns(4));
}

#[test]
fn a_top_k_table_is_ranked_and_reads_back() {
    let sandbox = small();
    sandbox.run("matmul a.npz a.npz --top-k 2 -o c.mtx");
    for table in ["c.csv", "c.parquet"] {
        sandbox.run(&format!("matmul a.npz a.npz --top-k 2 -o {table}"));
        sandbox.run(&format!("export {table} -o back.mtx --overwrite"));
        assert_eq!(market(&sandbox, "back.mtx"), market(&sandbox, "c.mtx"));
    }
    let want =
        "row,col,value,rank\n0,1,4.0,1\n0,2,2.0,2\n1,0,3.0,1\n1,2,2.0,2\n2,0,6.0,1\n2,1,6.0,2\n";
    assert_eq!(sandbox.read("c.csv"), want.as_bytes());

    // These rows straddle the batches in which a table is written.
    sandbox.run("generate normal --shape 3,2 -o x.npy");
    sandbox.run("generate normal --shape 2,20000 -o w.npy");
    sandbox.run("matmul x.npy w.npy --top-k 17000 -o long.csv");
    let text = String::from_utf8(sandbox.read("long.csv")).unwrap();
    let numbers =
        |line: &str| Vec::from_iter(line.split(',').map(|own| own.parse::<f64>().unwrap()));
    let lines = Vec::from_iter(text.lines().skip(1).map(numbers));
    assert_eq!(lines.len(), 3 * 17_000);
    for row in lines.chunks(17_000) {
        assert!(row.is_sorted_by(|one, next| one[2] >= next[2] && one[3] + 1.0 == next[3]));
    }
}

#[test]
fn patterns_and_vectors_are_matched_by_id() {
    let sandbox = Sandbox::new();
    sandbox.write("users.csv", "id,x\nzoe,1\namy,-1\nbob,2\n");
    sandbox.write("items.csv", "id,x\npen,1\nink,3\ncap,2\n");
    sandbox.write("seen.csv", "user,item\nbob,ink\namy,pen\neve,pen\n");
    sandbox.run("import seen.csv --row user --col item --relabel=separate -o seen.spm");
    let plan = "
        [inputs]
        users = { path = 'users.csv', id = 'id' }
        items = { path = 'items.csv', id = 'id' }
        seen = 'seen.spm'

        [[step]]
        name = 'best'
        op = 'matmul'
        a = 'users'
        b = { from = 'items', transpose = true }
        exclude = 'seen'
        top_k = 1
        output = 'best.csv'

        [[step]]
        name = 'scaled'
        op = 'map_entries'
        a = { from = 'best', transpose = true }
        expr = '10 * items[row] + users[col]'
        top_k = 1
        output = 'scaled.csv'";
    sandbox.write("p.toml", plan).run("run p.toml");
    let text = |name| String::from_utf8(sandbox.read(name)).unwrap();
    assert_eq!(
        text("best.csv"),
        "row,col,value,rank\nzoe,ink,3.0,1\namy,cap,-2.0,1\nbob,cap,4.0,1\n"
    );
    assert_eq!(text("scaled.csv"), "row,col,value,rank\nink,zoe,31.0,1\ncap,bob,22.0,1\n");
}
