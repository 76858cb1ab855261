//! `tol`, `pagerank` and `svd`: the same bytes however they are cut, and the budget at ten times its size.
//! Their values are held to NumPy and SciPy in the Python package's tests.

use std::env;

use serde_json::Value;

use crate::{
    faults::sandbox,
    public_data::{data, python},
    support::{Array, Sandbox, faults::Trial},
};

const CUTS: [&str; 5] = [
    "--memory 24MiB --threads 1",
    "--row-chunks 3 --col-chunks 3",
    "--col-chunks 7 --inner-chunks 3 --page-cache 0 --memory 24MiB",
    "--row-chunks 2 --inner-chunks 2",
    "--memory 30MiB --col-chunks 2",
];

/// A graph with dead ends, features, and weights for teleports.
fn with_weights() -> Sandbox {
    let sandbox = sandbox();
    sandbox.run("generate power-law --nodes 700 --edges 2500 --seed 3 -o thin.spm");
    let weight = |at: usize| f64::from((at / 7).is_multiple_of(11 + at % 7)) * (1 + at % 5) as f64;
    sandbox.write("p.npy", Array::f32(&[700, 7], (0..4900).map(weight)).to_npy());
    sandbox
}

fn step_of(sandbox: &Sandbox, job: &str) -> Value {
    let report: Value = serde_json::from_str(&sandbox.run(&format!("{job} --json")).out).unwrap();
    report["steps"][0].clone()
}

#[test]
fn no_cut_device_or_shard_changes_a_byte() {
    let sandbox = with_weights();
    for (job, file) in [
        ("pagerank thin.spm --tol 1e-6 -o OUT/r.npy", "r.npy"),
        ("pagerank thin.spm --personalize p.npy --tol 1e-3 -o OUT/r.npy", "r.npy"),
        (
            "propagate thin.spm p.npy --recipe appnp --teleport 0.5 --tol 0.05 --hops 99 -o OUT",
            "last.npy",
        ),
        (
            "propagate thin.spm p.npy --norm row --fixed 0:90 --rows ids.csv --tol 9 --hops 9 -o OUT",
            "last.npy",
        ),
    ] {
        let to = |folder: &str| format!("{} --overwrite", job.replace("OUT", folder));
        let whole = step_of(&sandbox, &to("whole"));
        let want = sandbox.read(&format!("whole/{file}"));
        for cut in CUTS {
            let step = step_of(&sandbox, &format!("{} {cut}", to("cut")));
            assert!(sandbox.read(&format!("cut/{file}")) == want, "{job} {cut}");
            assert_eq!(step["hops"], whole["hops"], "{job} {cut}");
        }
        sandbox.spmill(&format!("{} --col-chunks 2", to("gpu"))).on_gpu(1).succeeds();
        assert!(sandbox.read(&format!("gpu/{file}")) == want, "{job} on a GPU");

        std::fs::remove_dir_all(sandbox.path("cut")).unwrap();
        for shard in [2, 0, 1] {
            sandbox.run(&format!("{} --shard {shard}/3", job.replace("OUT", "cut")));
        }
        assert!(sandbox.read(&format!("cut/{file}")) == want, "{job} in shards");
    }
}

#[test]
fn the_contracts_ranks() {
    let sandbox = Sandbox::new();
    sandbox.write("e.txt", "0 1\n0 2\n1 2\n").run("pagerank e.txt -o r.npy");
    let ranks = sandbox.array("r.npy");
    assert_eq!((&*ranks.descr, &ranks.shape[..]), ("<f8", &[3][..]));
    let wanted = [0.197580, 0.281551, 0.520869];
    assert!(ranks.values.iter().zip(wanted).all(|(got, want)| (got - want).abs() < 1e-6));

    sandbox.write("named.csv", "source,target\nb,c\na,b\na,c\n");
    sandbox.run("import named.csv --relabel -o g.spm");
    sandbox.run("pagerank g.spm -o r.csv");
    let table = String::from_utf8(sandbox.read("r.csv")).unwrap();
    assert!(table.lines().nth(3).unwrap().starts_with("c,0.52086"), "{table}");
}

#[test]
fn the_limit_gives_a_result_and_a_warning_even_when_quiet() {
    let sandbox = with_weights();
    let outcome = sandbox.run("pagerank thin.spm -o r.npy --hops 3 --quiet --json");
    assert!(outcome.err.starts_with("warning: ") && outcome.err.contains("--hops"), "{outcome:?}");
    let step = &serde_json::from_str::<Value>(&outcome.out).unwrap()["steps"][0];
    assert_eq!((&step["hops"], &step["converged"]), (&3.into(), &false.into()));
    assert!((sandbox.array("r.npy").values.iter().sum::<f64>() - 1.0).abs() < 1e-12);

    let log = sandbox.run("pagerank thin.spm -o s.npy -v").err;
    assert!(log.contains("hop 2, change ") && !log.contains("warning"), "{log}");
}

#[test]
fn a_killed_iteration_goes_on_from_a_saved_hop() {
    for job in ["pagerank thin.spm -o out/r.npy", "svd thin.spm --rank 20 -o out"] {
        let trial = Trial::new(with_weights(), job);
        trial.killed_at(70);
        let log = trial.finish(trial.call("-v", None), job).err;
        assert!(
            log.contains("hop ") && !log.contains("hop 4,") && !log.contains("hop 4\n"),
            "{log}"
        );
    }
}

#[test]
fn an_svd_on_a_gpu_has_the_same_values() {
    let sandbox = sandbox();
    for a in ["g.spm", "x.npy --center"] {
        sandbox.run(&format!("svd {a} --rank 3 -o cpu --overwrite"));
        sandbox.spmill(&format!("svd {a} --rank 3 -o gpu --overwrite")).on_gpu(2).succeeds();
        for factor in ["u", "s", "vt"] {
            let [cpu, gpu] = ["cpu", "gpu"].map(|on| sandbox.array(&format!("{on}/{factor}.npy")));
            assert!(cpu.values.iter().zip(gpu.values).all(|(a, b)| (a - b).abs() < 1e-3), "{a}");
        }
    }
}

#[test]
fn a_loose_tolerance_does_not_take_distinct_values_for_copies() {
    let outcome = with_weights().run("svd thin.spm --rank 64 --tol 0.05 -o out");
    assert!(!outcome.err.contains("repeated"), "{outcome:?}");
}

#[test]
fn mistakes_are_named() {
    let sandbox = with_weights();
    let zeros = (0..1400).map(|at| f64::from(at % 2 == 0));
    sandbox.write("zeros.npy", Array::f32(&[700, 2], zeros).to_npy());
    sandbox.write("nan.npy", Array::f32(&[2, 2], [1.0, 2.0, f64::NAN, 4.0]).to_npy());
    sandbox.write("minus.txt", "0 1 1.5\n1 2 -2.5\n").write("nan.txt", "0 1 1.5\n1 2 nan\n");
    let tiny = |scale: f64| (0..600).map(move |at| scale * f64::from(at * at % 17));
    sandbox.write("tiny.npy", Array::f32(&[30, 20], tiny(1e-25)).to_npy());
    sandbox.write("tiniest.npy", Array::new("<f8", &[30, 20], tiny(1e-170)).to_npy());
    sandbox.write("heavy.txt", "0 1 1e308\n0 2 1e308\n");
    sandbox.run("import heavy.txt --dtype f64 -o heavy.spm");
    for (job, words) in [
        ("svd x.npy --rank 8 -o out", &["120 x 7", "--rank 8"][..]),
        ("svd minus.txt --rank 4 -o out", &["3 x 3", "--rank 4"]),
        ("svd minus.txt --rank 20000 --memory 64MiB -o out", &["3 x 3", "--rank 20000"]),
        ("svd tiny.npy --rank 2 --center -o out", &["tiny.npy", "too small", "--dtype f64"]),
        ("svd tiniest.npy --rank 2 -o out", &["tiniest.npy", "too small"]),
        ("pagerank heavy.spm -o r.npy", &["node 0 of heavy.spm", "scale the weights"]),
        ("svd nan.npy --rank 1 -o out", &["nan.npy", "NaN in row 1, column 0"]),
        ("svd nan.txt --rank 1 -o out", &["nan.txt", "NaN in row 2, column 1"]),
        ("svd x.npy --rank 2 --tol 0 -o out", &["--tol is a positive number"]),
        ("pagerank minus.txt -o r.npy", &["minus.txt", "-2.5 in row 2, column 1"]),
        ("pagerank nan.txt -o r.npy", &["nan.txt", "NaN in row 2, column 1"]),
        (
            "pagerank thin.spm --personalize zeros.npy -o r.npy",
            &["column 1 of zeros.npy sums to 0"],
        ),
        ("pagerank g.spm --personalize x.npy -o r.npy", &["x.npy has -", "not negative"]),
        ("pagerank g.spm --personalize p.npy -o r.npy", &["must have 120 rows"]),
        ("pagerank g.spm --teleport 1.5 -o r.npy", &["from 0 to 1"]),
        ("propagate g.spm x.npy --hops 3 --tol 1 --keep all -o out", &["only the last hop"]),
    ] {
        sandbox.spmill(job).fails(words);
    }
}

#[test]
fn each_keeps_its_budget() {
    // In the large run, the graph is ten times the budget, and so are the features and the basis.
    let (nodes, edges) = match env::var_os("SPMILL_TEST_LARGE") {
        Some(_) => (4_000_000, 60_000_000),
        None => (150_000, 1_500_000),
    };
    let sandbox = Sandbox::new();
    sandbox.run(&format!("generate power-law --nodes {nodes} --edges {edges} -o g.spm"));
    sandbox.run(&format!("generate normal --shape {nodes},16 -o x.npy"));
    for job in [
        "pagerank g.spm --tol 1e-4 -o r.npy",
        "propagate g.spm x.npy --recipe mean --teleport 0.9 --tol 1000 --hops 9 -o hops",
        "svd g.spm --rank 8 --center --tol 1e-2 -o factors",
        "svd x.npy --rank 4 -o factors",
    ] {
        sandbox.run_within(job, 24);
        assert_eq!(sandbox.json("r.json")["steps"][0]["converged"], true, "{job}");
    }
}

#[test]
fn the_ranks_of_a_web_crawl() {
    let (Some(crawl), Some(python)) = (data("graphs/cnr-2000.npz"), python("scipy")) else {
        return;
    };
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(crawl, sandbox.path("cnr.npz")).unwrap();
    sandbox.run_within("pagerank cnr.npz --tol 1e-9 -o small.npy", 24);
    sandbox.run("pagerank cnr.npz --tol 1e-9 -o ample.npy");
    assert!(sandbox.read("small.npy") == sandbox.read("ample.npy"));
    let solve = "import numpy as np, scipy.sparse as sp, scipy.sparse.linalg as solvers\n\
                 a = sp.csr_array(sp.load_npz('cnr.npz'), dtype=float); n = a.shape[0]\n\
                 system = sp.eye_array(n) - 0.85 * a * (1 / np.maximum(a.sum(0), 1))\n\
                 y, failed = solvers.bicgstab(system.tocsr(), np.ones(n), rtol=1e-12)\n\
                 assert not failed and abs(y / y.sum() - np.load('small.npy')).sum() < 1e-8";
    python(&sandbox, &["-c", solve]);
}

#[test]
fn the_factors_of_amazon_book() {
    let (Some(books), Some(python)) = (data("graphs/amazon-book.txt.gz"), python("scipy")) else {
        return;
    };
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(books, sandbox.path("books.txt.gz")).unwrap();
    sandbox.run("export books.txt.gz --kind adjacency -o books.npz");
    sandbox.run_within("svd books.npz --rank 64 -o f", 32);
    let step = &sandbox.json("r.json")["steps"][0];
    assert!(step["hops"].as_u64().unwrap() * step["col_chunks"].as_u64().unwrap() <= 30, "{step}");
    let compare = "import numpy as np, scipy.sparse as sp, scipy.sparse.linalg as solvers\n\
                   a = sp.load_npz('books.npz').astype('f4')\n\
                   u, s, vt = (np.load(f'f/{name}.npy') for name in ('u', 's', 'vt'))\n\
                   want = solvers.svds(a, 64, tol=1e-3, rng=0, return_singular_vectors=False)\n\
                   np.testing.assert_allclose(s, np.sort(want)[::-1], 1e-3)\n\
                   for gram in u.T @ u, vt @ vt.T: np.testing.assert_allclose(gram, np.eye(64), atol=2e-5)";
    python(&sandbox, &["-c", compare]);
}
