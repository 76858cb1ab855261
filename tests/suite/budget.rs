//! The process stays inside `--memory`, by the kernel's own count of its peak.

use std::{fs, os::unix::fs::FileExt};

use crate::support::Sandbox;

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
