//! `matmul`, `add` and `mul` of two sparse matrices.

use proptest::{prelude::*, sample::select};
use spmill::{Add, Chunks, Convert, Job, Matmul, Mul, Op, Operand, Real, Run, SparseMatrix, Step};

use crate::{
    public_data::python,
    support::{
        Sandbox, Sparse,
        algebra::{EXACT, Matrix, ROUGH, chunks, matrix, reference},
        seeded,
    },
};

/// An operation and its operands. The widest strides leave a product few terms for its columns.
pub fn case(values: &'static [f64]) -> impl Strategy<Value = (&'static str, Matrix, Matrix)> {
    let choices = (
        select(&["matmul", "matmul", "add", "mul"][..]),
        [0..9usize, 0..9, 0..14],
        select(&[1, 1, 700, 300_007][..]),
    );
    choices.prop_flat_map(move |(op, [rows, inner, columns], stride)| {
        let (left, right) = match op {
            "matmul" => (([rows, inner], 1), [inner, columns]),
            _ => (([rows, columns], stride), [rows, columns]),
        };
        (any::<bool>()).prop_flat_map(move |repeats| {
            let parallel = repeats && op != "mul";
            (
                Just(op),
                matrix(left.0, left.1, values, parallel),
                matrix(right, stride, values, parallel),
            )
        })
    })
}

fn compute<T: Real>(op: &str, a: &Matrix, b: &Matrix, chunks: Chunks) -> SparseMatrix<T> {
    let op: Op = match op {
        "matmul" => Matmul::new("a", "b").into(),
        "add" => Add::new("a", "b").into(),
        _ => Mul::new("a", "b").into(),
    };
    let (a, b, mut c) = (a.arrays::<T>(), b.arrays::<T>(), SparseMatrix::default());
    let run = Run::new(Job::new().chunks(chunks).step(Step::new("c", op)));
    run.sparse("a", a.view()).sparse("b", b.view()).sparse_into("c", &mut c).run().unwrap();
    c
}

pub fn entries<T: Real>(matrix: &SparseMatrix<T>) -> Vec<((usize, u32), f64)> {
    assert_eq!(matrix.offsets().len(), matrix.shape()[0] + 1);
    let spans = matrix.offsets().array_windows().enumerate();
    let places = spans
        .flat_map(|(row, &[start, end])| (start as usize..end as usize).map(move |at| (row, at)));
    places.map(|(row, at)| ((row, matrix.columns()[at]), matrix.weights()[at].widen())).collect()
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn results_match_the_reference((op, a, b) in case(EXACT), chunks in chunks()) {
        let want = Vec::from_iter(reference(op, &a.sparse, &b.sparse));
        for chunks in [Chunks::new(), chunks] {
            let single = compute::<f32>(op, &a, &b, chunks);
            prop_assert_eq!(single.shape(), [a.sparse.rows.len(), b.sparse.columns]);
            prop_assert_eq!(&entries(&single), &want);
            prop_assert_eq!(&entries(&compute::<f64>(op, &a, &b, chunks)), &want);
        }
    }

    #[test]
    fn bytes_do_not_depend_on_chunks((op, a, b) in case(ROUGH), chunks in chunks()) {
        let bits = |chunks| {
            let (offsets, columns, weights) = compute::<f32>(op, &a, &b, chunks).into_arrays();
            (offsets, columns, Vec::from_iter(weights.into_iter().map(f32::to_bits)))
        };
        prop_assert_eq!(bits(Chunks::new()), bits(chunks));
    }
}

#[test]
fn diagonals_and_other_equal_patterns() {
    let diagonal = |weights: [f64; 3], weighted| {
        let rows = (0..).zip(weights).map(|entry| vec![entry]).collect();
        Matrix { sparse: Sparse { rows, columns: 3 }, weighted }
    };
    let (d, e, ones) = (
        diagonal([1.0, 2.0, 3.0], true),
        diagonal([4.0, -2.0, 0.0], true),
        diagonal([1.0; 3], false),
    );
    for (op, a, b, want) in [
        ("add", &d, &e, [5.0, 0.0, 3.0]),
        ("mul", &d, &e, [4.0, -4.0, 0.0]),
        ("add", &ones, &d, [2.0, 3.0, 4.0]),
        ("mul", &e, &ones, [4.0, -2.0, 0.0]),
    ] {
        let c = compute::<f32>(op, a, b, Chunks::new());
        assert_eq!(
            (c.offsets(), c.columns(), c.weights()),
            (&[0, 1, 2, 3][..], &[0, 1, 2][..], &want[..])
        );
    }
}

#[test]
fn a_matrix_in_memory_is_reused_and_passed_on() {
    let a =
        Matrix { sparse: Sparse::new(3, &[&[(0, 2.0), (2, 3.0)], &[(1, -1.0)]]), weighted: true };
    let (a, mut turned, mut gram) =
        (a.arrays::<f32>(), SparseMatrix::<f32>::default(), SparseMatrix::<f64>::default());
    for _ in 0..2 {
        let job = Job::new()
            .step(Step::new("t", Convert::new(Operand::new("a").transpose(true))))
            .step(Step::new("gram", Matmul::new("a", "t")));
        let run = Run::new(job).sparse("a", a.view()).sparse_into("t", &mut turned);
        run.sparse_into("gram", &mut gram).run().unwrap();
        assert_eq!(entries(&turned), [((0, 0), 2.0), ((1, 1), -1.0), ((2, 0), 3.0)]);
        assert_eq!(entries(&gram), [((0, 0), 13.0), ((1, 1), 1.0)]);
    }
    assert!(a.view().with_transpose(turned.view().unwrap()).is_ok());
    assert!(a.view().with_transpose(a.view()).is_err());
}

/// The entries of a Matrix Market file, and its line of sizes.
fn market(sandbox: &Sandbox, name: &str) -> Vec<String> {
    let text = String::from_utf8(sandbox.read(name)).unwrap();
    text.lines().filter(|line| !line.starts_with('%')).map(|line| line.replace(".0", "")).collect()
}

#[test]
fn edge_lists_views_and_chosen_rows() {
    let sandbox = Sandbox::new();
    sandbox
        .write("path.txt", "0 1\n1 2\n1 2\n")
        .write("short.txt", "1 0\n")
        .write("rows.txt", "2\n0\n2\n");
    sandbox.run("add path.txt short.txt -o sum.mtx");
    assert_eq!(market(&sandbox, "sum.mtx"), ["3 3 3", "1 2 1", "2 1 1", "3 2 2"]);
    sandbox.run("add path.txt short.txt -o wide.mtx --nodes 5");
    assert_eq!(market(&sandbox, "wide.mtx")[0], "5 5 3");
    sandbox.run("matmul path.txt sum.mtx -o some.mtx --rows rows.txt");
    assert_eq!(market(&sandbox, "some.mtx"), ["3 3 2", "1 1 2", "3 1 2"]);

    let plan = "[inputs]\ng = 'sum.mtx'\n[[step]]\nname = 'walk'\nop = 'matmul'\noutput = 'walk.spm'\n\
                a = { from = 'g', norm = 'row' }\nb = { from = 'g', transpose = true }\n\
                [[step]]\nname = 'twice'\nop = 'add'\na = 'walk'\nb = 'walk'\noutput = 'twice.mtx'";
    sandbox.write("p.toml", plan).run("run p.toml");
    assert_eq!(
        market(&sandbox, "twice.mtx"),
        ["3 3 5", "1 1 2", "1 3 4", "2 2 2", "3 1 2", "3 3 4"]
    );
    let dtype = |file| sandbox.run(&format!("info {file} --json")).out.contains("f64");
    assert_eq!(dtype("walk.spm"), dtype("sum.mtx"), "a view does not widen the result");
}

#[test]
fn mistakes_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("a.npz", Sparse::new(3, &[&[(0, 1.0)], &[]]).to_npz());
    sandbox.write("b.npz", Sparse::new(2, &[&[], &[(1, 1.0)]]).to_npz());
    sandbox.write("twice.txt", "0 0\n0 1\n0 1\n");
    for (job, words) in [
        ("add a.npz b.npz", &["a.npz is 2 x 3", "b.npz is 2 x 2"][..]),
        ("mul a.npz b.npz", &["2 x 3", "2 x 2"]),
        ("matmul a.npz b.npz", &["2 x 3", "2 x 2", "3 rows"]),
        ("matmul b.npz a.npz --reduce max", &["only the sum", "max"]),
        ("mul b.npz twice.txt", &["twice.txt", "(1, 0)", "--duplicates"]),
        ("add b.npz b.npz --dtype f16", &["f32 or f64"]),
    ] {
        sandbox.spmill(&format!("{job} -o c.npz")).fails(words);
        assert!(!sandbox.path("c.npz").exists());
    }
    sandbox.spmill("matmul b.npz a.npz -o c.npy").fails(&[".npz"]);
}

#[test]
fn a_sum_of_matrices_with_other_ids_has_the_nodes_of_both() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "source,target\nb,c\n").write("b.csv", "source,target\nb,d\nb,c\n");
    let plan = "[inputs]\na = { path = 'a.csv', relabel = true }\nb = { path = 'b.csv', relabel = true }\n\
                [[step]]\nname = 'c'\nop = 'add'\na = 'a'\nb = 'b'\nwith_ids = true\noutput = 'c.csv'";
    sandbox.write("p.toml", plan).run("run p.toml");
    assert_eq!(
        String::from_utf8(sandbox.read("c.csv")).unwrap(),
        "source,target,weight\nb,c,2.0\nb,d,1.0\n"
    );
}

#[test]
fn a_product_is_sized_before_the_work() {
    let (sandbox, nodes) = (Sandbox::new(), 2_000_000);
    let star: String = (1..nodes).map(|leaf| format!("0 {leaf}\n")).collect();
    sandbox.write("star.txt", star).run("import star.txt -o star.spm --undirected");
    let job = "matmul star.spm star.spm -o square.spm";
    let forecast = sandbox.run(&format!("{job} --explain --json"));
    let written =
        serde_json::from_str::<serde_json::Value>(&forecast.out).unwrap()["bytes_written"].as_f64();
    assert!((written.unwrap() / (8.0 * (nodes as f64).powi(2)) - 1.0).abs() < 0.05, "{written:?}");
    assert!(forecast.err.contains("entries"), "{}", forecast.err);
    sandbox.spmill(job).fails(&["TiB", "free"]);
    assert!(!sandbox.path("square.spm").exists());
}

/// Runs jobs roomily and in 24 MiB, for the same bytes.
fn same_when_tight(sandbox: &Sandbox, jobs: &[&str]) {
    for job in jobs {
        sandbox.run(&format!("{job} -o roomy.spm --overwrite --threads 3"));
        sandbox.run_within(&format!("{job} -o tight.spm"), 24);
        assert!(sandbox.read("roomy.spm") == sandbox.read("tight.spm"), "{job}");
    }
}

#[test]
fn one_row_may_be_larger_than_the_budget() {
    let (sandbox, width) = (Sandbox::new(), 9_000_000);
    let row = |step: usize| {
        (0..width).step_by(step).map(|column| (column, f64::from(column % 7) - 0.3)).collect()
    };
    sandbox.write("a.npz", Sparse::new(2, &[&[(0, 0.1), (1, 3.0)], &[]]).to_npz());
    for (name, steps) in [("b", [3, 1_000]), ("c", [5, 9])] {
        sandbox.write(
            "big.npz",
            Sparse { rows: steps.map(row).into(), columns: width as usize }.to_npz(),
        );
        sandbox.run(&format!("import big.npz -o {name}.spm"));
    }
    same_when_tight(&sandbox, &["add b.spm c.spm", "mul b.spm c.spm", "matmul a.npz b.spm"]);
    assert!(sandbox.read("tight.spm").len() > 24 << 20);
}

#[test]
fn the_right_operand_may_be_larger_than_the_budget() {
    let sandbox = Sandbox::new();
    sandbox.run("generate uniform --nodes 400000 --edges 200000 -o a.spm");
    sandbox.run("generate power-law --nodes 400000 --edges 7000000 -o b.spm");
    same_when_tight(&sandbox, &["matmul a.spm b.spm"]);
    assert!(sandbox.json("r.json")["steps"][0]["inner_chunks"].as_u64() > Some(4));
    let job = "matmul a.spm b.spm -o c.spm --memory 24MiB";
    let refusal = sandbox.spmill(&format!("{job} --inner-chunks 2")).fails(&["these do"]).err;
    sandbox.run(&format!(
        "{job} {}",
        refusal.split("these do: ").nth(1).unwrap().split('.').next().unwrap()
    ));
}

#[test]
fn power_law_graphs_agree_with_scipy_in_64_mib() {
    let (Some(python), sandbox) = (python("scipy"), Sandbox::new()) else { return };
    sandbox.write("algebra.py", include_str!("algebra.py"));
    python(&sandbox, &["algebra.py", "make"]);
    for (op, other) in [("matmul", "a"), ("add", "b"), ("mul", "b")] {
        sandbox.run_within(&format!("{op} a.npz {other}.npz -o {op}.npz"), 64);
        sandbox.run(&format!(
            "{op} a.npz {other}.npz -o other.npz --overwrite --threads 5 --row-chunks 77"
        ));
        assert!(sandbox.read(&format!("{op}.npz")) == sandbox.read("other.npz"), "{op}");
    }
    python(&sandbox, &["algebra.py", "check"]);
}
