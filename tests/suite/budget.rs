//! The process stays inside `--memory`, by the kernel's own count of its peak.

use std::{fs, os::unix::fs::FileExt};

use crate::support::{Array, Sandbox, is_portable, skip};

#[test]
fn two_hops_over_a_gibibyte_in_64_mebibytes() {
    const NODES: u64 = 1 << 21;
    let sandbox = Sandbox::new();
    sandbox
        .run_within(&format!("generate power-law --nodes {NODES} --edges 20000000 -o g.spm"), 64);
    sandbox.run_within(&format!("generate normal --shape {NODES},128 -o x.npy"), 64);
    sandbox.run_within("propagate g.spm x.npy -o small --hops 2 --keep last", 64);

    sandbox
        .run("propagate g.spm x.npy -o large --hops 2 --keep last --memory 1536MiB --device cpu");
    let [small, large] = ["small", "large"]
        .map(|folder| fs::File::open(sandbox.path(folder).join("hop_2.npy")).unwrap());
    let mut blocks = [vec![0; 1 << 20], vec![0; 1 << 20]];
    for at in (128..128 + (1 << 30)).step_by(1 << 20) {
        small.read_exact_at(&mut blocks[0], at).unwrap();
        large.read_exact_at(&mut blocks[1], at).unwrap();
        assert!(blocks[0] == blocks[1] && blocks[0].iter().any(|&byte| byte != 0), "at byte {at}");
    }
}

#[test]
fn every_command_and_schedule_keeps_a_tight_budget() {
    let sandbox = Sandbox::new();
    for job in [
        "generate power-law --nodes 400000 --edges 3000000 -o edges.csv",
        "generate normal --shape 400000,40 --dtype f16 -o x.npy",
        "import edges.csv -o g.spm --undirected --nodes 400000 --codec zstd",
        "export g.spm -o g.npz",
        "matmul g.npz x.npy -o y.npy --reduce max --arg-output arg.npy",
        "matmul g.spm x.npy -o y.npy --col-chunks 1 --threads 16",
        "matmul g.spm x.npy -o y.npy --inner-chunks 1 --dtype f64",
        "propagate g.spm x.npy -o out --hops 2 --keep 0-2 --norm col --self-loops replace",
    ] {
        sandbox.run_within(job, 32);
    }
}

/// The budget that a job names when it is given too little.
fn least_mib(sandbox: &Sandbox, job: &str) -> u64 {
    let said =
        sandbox.spmill(&format!("{job} --memory 1MiB --overwrite")).fails(&["needs --memory"]).err;
    let (_, rest) = said.split_once("needs --memory ").unwrap();
    rest.split_once("MiB").unwrap().0.parse().unwrap()
}

#[test]
fn many_threads_keep_a_budget_near_the_floor() {
    let sandbox = Sandbox::new();
    sandbox.run("generate uniform --nodes 3000 --edges 24000 -o small.spm");
    sandbox.run("generate normal --shape 3000,130 --dtype f64 -o wide.npy");
    sandbox.run("generate normal --shape 130,300 --dtype f64 -o w.npy");
    let jobs = [
        "generate power-law --nodes 60000 --edges 600000 -o edges.csv",
        "import edges.csv -o g.spm --undirected --nodes 60000",
        "import edges.csv -o named.spm --relabel",
        "propagate small.spm wide.npy -o out --hops 4 --teleport .5 --weights mean --keep 0-4",
        "matmul small.spm wide.npy -o y.npy --reduce max --arg-output arg.npy",
        "matmul wide.npy w.npy -o y.npy",
        "matmul small.spm small.spm -o y.spm",
        "add g.spm g.spm -o y.spm",
        "mul wide.npy wide.npy -o y.csv",
        "export y.csv -o y.parquet --kind dense",
    ];
    for job in jobs {
        let least = least_mib(&sandbox, &format!("{job} --threads 128"));
        assert!(least < 30, "{job} asks for {least} MiB, though it could take fewer threads");
        for (threads, mib) in [(128, least), (64, least + 5), (32, least + 16)] {
            sandbox.run_within(&format!("{job} --threads {threads}"), mib);
        }
    }
}

#[test]
fn weighted_hops_of_one_column_keep_the_budget() {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 1000000 --edges 1000000 -o g.spm");
    sandbox.run("generate normal --shape 1000000,1 -o x.npy");
    for (options, spare) in [
        ("--inner-chunks 8", 0),
        ("--teleport .5 --keep 0-3 --dtype f64", 1),
        ("--rows 5:900000 --dtype f16 --threads 64", 8),
    ] {
        let job = format!("propagate g.spm x.npy -o out --hops 3 --weights mean {options}");
        sandbox.run_within(&job, least_mib(&sandbox, &job) + spare);
    }
}

#[test]
fn a_long_plan_counts_against_the_budget() {
    const STEPS: usize = 5000;
    if is_portable() {
        return skip("the portable layer cannot give back the heap that parsing a plan leaves");
    }
    let sandbox = Sandbox::new();
    let x = Array::f32(&[3], [1.0, 2.0, 3.0]);
    let step = |n| format!("[[step]]\nname = 's{n}'\nop = 'map'\nexpr = 's{} + 1'\n", n - 1);
    let chain: String = (1..=STEPS).map(step).collect();
    // The last step is large enough to take all the memory that the plan leaves.
    let last = "[[step]]\nname = 'g'\nop = 'convert'\nx = 'edges'\noutput = 'g.spm'";
    let inputs = "[inputs]\ns0 = 'x.npy'\nedges = { path = 'edges.csv', undirected = true }";
    sandbox
        .write("x.npy", x.to_npy())
        .write("plan.toml", format!("{inputs}\n{chain}output = 'y.npy'\n{last}"));
    sandbox.run("generate uniform --nodes 100000 --edges 1500000 -o edges.csv");

    let least = least_mib(&sandbox, "run plan.toml");
    assert!(least <= 32, "{least} MiB");
    for mib in [least, least + 8] {
        sandbox.run_within("run plan.toml", mib);
        assert_eq!(sandbox.array("y.npy").values, [5001.0, 5002.0, 5003.0]);
    }
}
